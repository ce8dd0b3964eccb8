//! The map, and what each operation does to it.

use std::{fmt, io::Read, sync::Arc};

use raftwright_core::Error;
use rpds::RedBlackTreeMapSync;

use super::{Operation, operation::check_value, snapshot};
use crate::{Command, Fatal, Snapshot, StateMachine};

/// The key-value state machine. Start a [`Node`](crate::Node) with it, and call
/// [`kv`](crate::Node::kv) there.
///
/// A clone takes constant time and shares all that neither side changes, so taking a snapshot
/// holds up no write, however large the map.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Store {
    pub(super) entries: RedBlackTreeMapSync<Box<[u8]>, Entry>,
    /// Counts the writes that changed the map. It is replicated state: a member that began counting
    /// later, after a snapshot, could never agree with the others.
    pub(super) revision: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    /// A `Vec`, so that an append to a value that no snapshot shares does not copy it.
    pub value: Arc<Vec<u8>>,
    /// The revision that created the key.
    pub created: u64,
    /// The revision that last changed it.
    pub modified: u64,
}

/// What a command did to a [`Store`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// The key was set, or appended to.
    #[non_exhaustive]
    Stored {
        /// The length of its value now.
        length: usize,
    },
    /// The key was removed.
    Deleted,
    /// Nothing changed: the key was absent, or did not have the value that was asked for.
    Unchanged,
    /// Nothing changed: the command was malformed, or past a limit.
    Refused(Error),
}

impl Store {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// A key's value.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.entries.get(key.as_ref()).map(|entry| entry.value.as_slice())
    }

    /// Every key and value, in order of key.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.entries.iter().map(|(key, entry)| (&**key, entry.value.as_slice()))
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.entries.size()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn execute(&mut self, command: &[u8]) -> Output {
        match Operation::decode(command) {
            Err(error) => Output::Refused(error),
            Ok(Operation::Put { key, value }) => self.put(key, value),
            Ok(Operation::Append { key, value }) => self.append(key, value),
            Ok(Operation::Delete { key }) => self.delete(key),
            Ok(Operation::CompareAndSet { key, previous, value }) => match self.get(key) {
                Some(current) if current == previous => self.put(key, value),
                _ => Output::Unchanged,
            },
        }
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Output {
        self.revision += 1;
        let created = self.entries.get(key).map_or(self.revision, |entry| entry.created);
        let entry = Entry { value: Arc::new(value.to_vec()), created, modified: self.revision };
        self.entries.insert_mut(key.into(), entry);
        Output::Stored { length: value.len() }
    }

    fn append(&mut self, key: &[u8], tail: &[u8]) -> Output {
        let Some(entry) = self.entries.get_mut(key) else { return self.put(key, tail) };
        let length = entry.value.len() + tail.len();
        if let Err(error) = check_value(length) {
            return Output::Refused(error);
        }
        self.revision += 1;
        entry.modified = self.revision;
        Arc::make_mut(&mut entry.value).extend_from_slice(tail);
        Output::Stored { length }
    }

    fn delete(&mut self, key: &[u8]) -> Output {
        if !self.entries.remove_mut(key) {
            return Output::Unchanged;
        }
        self.revision += 1;
        Output::Deleted
    }
}

impl StateMachine for Store {
    type Output = Output;

    fn apply(&mut self, command: Command<'_>) -> Result<Output, Fatal> {
        Ok(self.execute(command.bytes()))
    }

    fn snapshot(&self) -> Result<Snapshot, Fatal> {
        let captured = self.clone();
        Ok(Snapshot::stream(move |to| Ok(snapshot::write(&captured, to)?)))
    }

    fn restore(&mut self, from: &mut dyn Read) -> Result<(), Fatal> {
        // The old map goes first, so that the two are never in memory together. If the new one
        // cannot be read, the node stops.
        *self = Self::new();
        *self = snapshot::read(from)?;
        Ok(())
    }
}

/// Keys and values are users' data, and stay out of logs.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("keys", &self.len())
            .field("revision", &self.revision)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use raftwright_core::ErrorCode;

    use super::{super::MAX_VALUE_BYTES, Operation::*, *};

    fn run(store: &mut Store, operation: Operation) -> Output {
        store.execute(&operation.encode().unwrap())
    }

    #[test]
    fn each_operation_reports_what_it_did() {
        let (store, key) = (&mut Store::new(), b"k".as_slice());
        let stored = |length| Output::Stored { length };
        for (operation, output, after) in [
            (Delete { key }, Output::Unchanged, None),
            (CompareAndSet { key, previous: b"", value: b"x" }, Output::Unchanged, None),
            (Append { key, value: b"a" }, stored(1), Some("a")),
            (Append { key, value: b"bc" }, stored(3), Some("abc")),
            (CompareAndSet { key, previous: b"ab", value: b"x" }, Output::Unchanged, Some("abc")),
            (CompareAndSet { key, previous: b"abc", value: b"" }, stored(0), Some("")),
            (CompareAndSet { key, previous: b"", value: b"x" }, stored(1), Some("x")),
            (Put { key, value: b"yz" }, stored(2), Some("yz")),
            (Delete { key }, Output::Deleted, None),
        ] {
            assert_eq!(run(store, operation), output, "{operation:?}");
            assert_eq!(store.get(key), after.map(str::as_bytes), "{operation:?}");
        }
        assert_eq!(store.revision, 6);
    }

    #[test]
    fn a_refusal_changes_nothing() {
        let store = &mut Store::new();
        run(store, Put { key: b"k", value: &vec![1; MAX_VALUE_BYTES - 1] });
        run(store, Append { key: b"k", value: b"x" });
        let before = store.clone();

        let mut oversized = b"\x01\x01\x01\x01\0\0\0k\x02".to_vec();
        oversized.extend((MAX_VALUE_BYTES as u32 + 1).to_le_bytes());
        oversized.resize(oversized.len() + MAX_VALUE_BYTES + 1, 0);
        for (command, code) in [
            (Append { key: b"k", value: b"x" }.encode().unwrap(), ErrorCode::TooLarge),
            (oversized, ErrorCode::TooLarge),
            (b"put k v".to_vec(), ErrorCode::Misuse),
            (Vec::new(), ErrorCode::Misuse),
        ] {
            assert!(matches!(store.execute(&command), Output::Refused(e) if e.code() == code));
            assert_eq!(*store, before);
        }
    }

    #[test]
    fn a_captured_store_shares_its_values_and_never_sees_later_writes() {
        let store = &mut Store::new();
        for key in [b"a", b"b", b"c", b"d"] {
            run(store, Put { key, value: key });
        }
        let captured = store.clone();
        run(store, Append { key: b"a", value: b"!" });
        run(store, Put { key: b"b", value: b"!" });
        run(store, Delete { key: b"c" });

        assert_eq!(captured.len(), 4);
        assert!(captured.iter().all(|(key, value)| key == value));
        assert!(std::ptr::eq(captured.get("d").unwrap(), store.get("d").unwrap()));
    }
}
