//! The store's snapshot format.
//!
//! A magic word, a format byte and the revision, then records that each start with a kind byte, the
//! last of them `END`. Numbers are little-endian, and bytes follow their 32-bit length. State of
//! another sort, such as an expiry or a lock, is one more kind of record. The file around all this
//! carries the checksum.

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    sync::Arc,
};

use super::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Store, store::Entry};

const MAGIC: [u8; 4] = *b"RWKV";
const FORMAT: u8 = 1;

const END: u8 = 0;
/// The revisions that created and last changed a key, the key, and its value.
const ENTRY: u8 = 1;

pub(super) fn write(store: &Store, to: &mut dyn Write) -> io::Result<()> {
    let mut to = BufWriter::new(to);
    to.write_all(&MAGIC)?;
    to.write_all(&[FORMAT])?;
    to.write_all(&store.revision.to_le_bytes())?;
    for (key, entry) in &store.entries {
        to.write_all(&[ENTRY])?;
        to.write_all(&entry.created.to_le_bytes())?;
        to.write_all(&entry.modified.to_le_bytes())?;
        for bytes in [&**key, entry.value.as_slice()] {
            to.write_all(&(bytes.len() as u32).to_le_bytes())?;
            to.write_all(bytes)?;
        }
    }
    to.write_all(&[END])?;
    to.flush()
}

pub(super) fn read(from: &mut dyn Read) -> io::Result<Store> {
    read_records(&mut BufReader::new(from)).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => unreadable("it ends early"),
        _ => error,
    })
}

fn read_records(from: &mut impl Read) -> io::Result<Store> {
    if array(from)? != MAGIC {
        return Err(unreadable("another state machine wrote it; check the data directory"));
    }
    let [format] = array(from)?;
    if format != FORMAT {
        let why =
            format!("its format is {format}, and this build reads {FORMAT}; upgrade this node");
        return Err(unreadable(&why));
    }
    let mut store = Store { revision: u64::from_le_bytes(array(from)?), ..Store::new() };
    loop {
        match array(from)? {
            [END] if from.read(&mut [0])? == 0 => return Ok(store),
            [END] => return Err(unreadable("there is more after its end")),
            [ENTRY] => {
                let created = u64::from_le_bytes(array(from)?);
                let modified = u64::from_le_bytes(array(from)?);
                let key = bytes(from, MAX_KEY_BYTES)?;
                let value = Arc::new(bytes(from, MAX_VALUE_BYTES)?);
                store.entries.insert_mut(key.into(), Entry { value, created, modified });
            }
            [kind] => {
                return Err(unreadable(&format!(
                    "this build has no record {kind}; upgrade this node"
                )));
            }
        }
    }
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut array = [0; N];
    from.read_exact(&mut array)?;
    Ok(array)
}

fn bytes(from: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let length = u32::from_le_bytes(array(from)?) as usize;
    if length > limit {
        return Err(unreadable(&format!("a field has {length} bytes, and the limit is {limit}")));
    }
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn unreadable(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("kv cannot read this snapshot: {why}"))
}

#[cfg(test)]
mod tests {
    use super::{super::Operation, *};

    const STORED: &[u8] = b"RWKV\x01\x02\0\0\0\0\0\0\0\
        \x01\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0k\x02\0\0\0ab\0";

    fn appended(writes: &[(&[u8], &[u8])]) -> Store {
        let mut store = Store::new();
        for (key, value) in writes {
            store.execute(&Operation::Append { key, value }.encode().unwrap());
        }
        store
    }

    fn written(store: &Store) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(store, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn the_format_is_as_stored_snapshots_have_it() {
        assert_eq!(written(&appended(&[(b"k", b"a"), (b"k", b"b")])), STORED);
    }

    #[test]
    fn a_store_comes_back_whole_with_its_revisions() {
        let (key, value) = (vec![0; MAX_KEY_BYTES], vec![0xff; MAX_VALUE_BYTES]);
        for store in [Store::new(), appended(&[(b"z", b""), (&key, &value), (b"z", b"\0")])] {
            assert_eq!(read(&mut written(&store).as_slice()).unwrap(), store);
        }
    }

    #[test]
    fn a_snapshot_that_is_cut_foreign_or_newer_says_so() {
        let why = |mut bytes: &[u8]| read(&mut bytes).unwrap_err().to_string();
        for end in 0..STORED.len() {
            assert!(why(&STORED[..end]).contains("ends early"));
        }
        assert!(why(&[STORED, b"x"].concat()).contains("after its end"));
        for (offset, reason) in
            [(0, "another state machine"), (4, "format is 9"), (13, "no record 9"), (33, "limit")]
        {
            let mut bytes = STORED.to_vec();
            bytes[offset] = 9;
            assert!(why(&bytes).contains(reason), "{}", why(&bytes));
        }
    }
}
