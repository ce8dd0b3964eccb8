//! The store's commands, and their format.
//!
//! A command is a format byte, a kind byte, and fields in order of tag. A field is a tag byte, a
//! little-endian 32-bit length, and that many bytes. An option, such as a time to live, is one more
//! tag, and a new operation is one more kind.
//!
//! What a build does not know it refuses whole, never applying a part. A member that knows more
//! would apply the same command, so nothing new may be proposed until every member supports it.

use raftwright_core::{Error, ErrorCode};

use super::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

const FORMAT: u8 = 1;

const PUT: u8 = 1;
const APPEND: u8 = 2;
const DELETE: u8 = 3;
const COMPARE_AND_SET: u8 = 4;

const KEY: u8 = 1;
const VALUE: u8 = 2;
const PREVIOUS: u8 = 3;

/// A write to a [`Store`](super::Store).
///
/// [`Client`](super::Client) builds these. They are public for hosts that propose bytes themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// Sets a key.
    Put {
        /// The key.
        key: &'a [u8],
        /// Its new value.
        value: &'a [u8],
    },
    /// Adds to the end of a key's value. An absent key counts as empty.
    Append {
        /// The key.
        key: &'a [u8],
        /// What to add.
        value: &'a [u8],
    },
    /// Removes a key, if it exists.
    Delete {
        /// The key.
        key: &'a [u8],
    },
    /// Sets a key only if it exists with a given value.
    CompareAndSet {
        /// The key.
        key: &'a [u8],
        /// The value that it must have.
        previous: &'a [u8],
        /// Its new value.
        value: &'a [u8],
    },
}

impl<'a> Operation<'a> {
    /// The command to propose, unless the key or a value is past its limit.
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        self.check()?;
        let (kind, fields): (u8, &[(u8, &[u8])]) = match *self {
            Self::Put { key, value } => (PUT, &[(KEY, key), (VALUE, value)]),
            Self::Append { key, value } => (APPEND, &[(KEY, key), (VALUE, value)]),
            Self::Delete { key } => (DELETE, &[(KEY, key)]),
            Self::CompareAndSet { key, previous, value } => {
                (COMPARE_AND_SET, &[(KEY, key), (VALUE, value), (PREVIOUS, previous)])
            }
        };
        let size = 2 + fields.iter().map(|(_, bytes)| 5 + bytes.len()).sum::<usize>();
        let mut command = Vec::with_capacity(size);
        command.extend([FORMAT, kind]);
        for (tag, bytes) in fields {
            command.push(*tag);
            command.extend((bytes.len() as u32).to_le_bytes());
            command.extend_from_slice(bytes);
        }
        Ok(command)
    }

    /// Reads a command, and checks it as [`encode`](Self::encode) does.
    pub fn decode(command: &'a [u8]) -> Result<Self, Error> {
        let [format, kind, rest @ ..] = command else { return Err(malformed("it is too short")) };
        if *format != FORMAT {
            let found = format!("its format is {format}, and this build reads {FORMAT}");
            return Err(malformed(&found));
        }
        let mut rest = rest;
        let mut field = |tag| take_field(&mut rest, tag);
        let operation = match *kind {
            PUT => Self::Put { key: field(KEY)?, value: field(VALUE)? },
            APPEND => Self::Append { key: field(KEY)?, value: field(VALUE)? },
            DELETE => Self::Delete { key: field(KEY)? },
            COMPARE_AND_SET => Self::CompareAndSet {
                key: field(KEY)?,
                value: field(VALUE)?,
                previous: field(PREVIOUS)?,
            },
            kind => return Err(malformed(&format!("this build has no operation {kind}"))),
        };
        if let [tag, ..] = rest {
            return Err(malformed(&format!("this build has no field {tag} in that operation")));
        }
        operation.check()?;
        Ok(operation)
    }

    fn check(&self) -> Result<(), Error> {
        match *self {
            Self::Delete { key } => check_key(key),
            Self::Put { key, value } | Self::Append { key, value } => {
                check_key(key).and(check_value(value.len()))
            }
            Self::CompareAndSet { key, previous, value } => {
                check_key(key).and(check_value(previous.len().max(value.len())))
            }
        }
    }
}

fn take_field<'a>(rest: &mut &'a [u8], tag: u8) -> Result<&'a [u8], Error> {
    let field = rest.strip_prefix(&[tag]).and_then(|field| {
        let (length, bytes) = field.split_first_chunk()?;
        bytes.split_at_checked(u32::from_le_bytes(*length) as usize)
    });
    let (bytes, after) = field.ok_or_else(|| malformed("a field is missing or cut short"))?;
    *rest = after;
    Ok(bytes)
}

fn malformed(why: &str) -> Error {
    let cure = "Nothing was changed. Write through Node::kv, or encode a kv::Operation";
    Error::new(ErrorCode::Misuse, format!("this is not a kv command: {why}. {cure}"))
}

pub(super) fn check_key(key: &[u8]) -> Result<(), Error> {
    match key.len() {
        0 => Err(Error::new(ErrorCode::Misuse, "the key is empty; give it at least one byte")),
        1..=MAX_KEY_BYTES => Ok(()),
        length => Err(Error::new(
            ErrorCode::TooLarge,
            format!("the key has {length} bytes, and the limit is {MAX_KEY_BYTES}; shorten it"),
        )),
    }
}

pub(super) fn check_value(length: usize) -> Result<(), Error> {
    if length <= MAX_VALUE_BYTES {
        return Ok(());
    }
    let message = format!(
        "the value would have {length} bytes, and the limit is {MAX_VALUE_BYTES}; spread it over \
         several keys. Nothing was changed"
    );
    Err(Error::new(ErrorCode::TooLarge, message))
}

#[cfg(test)]
mod tests {
    use raftwright_core::limits::MAX_COMMAND_BYTES;

    use super::*;

    const SWAP: Operation = Operation::CompareAndSet { key: b"k", previous: b"", value: b"\0\xff" };

    #[test]
    fn the_format_is_as_stored_logs_have_it() {
        let stored: [(Operation, &[u8]); 4] = [
            (Operation::Put { key: b"k", value: b"v" }, b"\x01\x01\x01\x01\0\0\0k\x02\x01\0\0\0v"),
            (Operation::Append { key: b"k", value: b"" }, b"\x01\x02\x01\x01\0\0\0k\x02\0\0\0\0"),
            (Operation::Delete { key: b"k" }, b"\x01\x03\x01\x01\0\0\0k"),
            (SWAP, b"\x01\x04\x01\x01\0\0\0k\x02\x02\0\0\0\0\xff\x03\0\0\0\0"),
        ];
        for (operation, bytes) in stored {
            assert_eq!(operation.encode().unwrap(), bytes);
            assert_eq!(Operation::decode(bytes), Ok(operation));
        }
    }

    #[test]
    fn what_is_cut_short_or_unknown_is_refused_whole() {
        let command = SWAP.encode().unwrap();
        let mut bad: Vec<_> = (0..command.len()).map(|end| command[..end].to_vec()).collect();
        bad.push([&command[..], b"\x09\0\0\0\0"].concat());
        bad.push([b"\x02", &command[1..]].concat());
        bad.push([b"\x01\x63", &command[2..]].concat());
        bad.push(b"\x01\x03\x01\xff\xff\xff\xffk".to_vec());
        for command in bad {
            let error = Operation::decode(&command).unwrap_err();
            assert_eq!(error.code(), ErrorCode::Misuse, "{command:?}");
        }
    }

    #[test]
    fn the_limits_are_exact_and_the_largest_command_can_be_proposed() {
        let bytes = vec![7; MAX_VALUE_BYTES + 1];
        let encode = |key: usize, previous: usize, value: usize| {
            let [key, previous, value] = [key, previous, value].map(|length| &bytes[..length]);
            let command = Operation::CompareAndSet { key, previous, value }.encode();
            command.map(|command| command.len()).map_err(|error| error.code())
        };
        assert!(
            encode(MAX_KEY_BYTES, MAX_VALUE_BYTES, MAX_VALUE_BYTES).unwrap() < MAX_COMMAND_BYTES
        );
        assert_eq!(encode(MAX_KEY_BYTES + 1, 0, 0), Err(ErrorCode::TooLarge));
        assert_eq!(encode(1, MAX_VALUE_BYTES + 1, 0), Err(ErrorCode::TooLarge));
        assert_eq!(encode(1, 0, MAX_VALUE_BYTES + 1), Err(ErrorCode::TooLarge));
        assert_eq!(encode(0, 0, 0), Err(ErrorCode::Misuse));
    }
}
