//! The log, in RocksDB.
//!
//! An entry's key is `e` and its big-endian index. The other keys sort after all entries, so a new
//! table overlaps only the newest of the old ones, and compaction leaves the rest alone.

use std::{
    fs,
    ops::{ControlFlow, Range},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use raftwright_core::{Error, ErrorCode, LogEntry, Stored, Write, offline::Offline};
use rocksdb::{
    BlockBasedOptions, DB, DBCompressionType, DBRecoveryMode, ErrorKind, FlushOptions, LogLevel,
    Options, ReadOptions, WriteBatch, WriteOptions,
};

use super::{CURE_FOR_DAMAGE, DataDir, corrupt, directory, exit, failed, seal};
use crate::thread::SignalsBlocked;

const HARD_STATE: &[u8] = b"hard_state";
const RECORD: &[u8] = b"record";
/// Written at creation, to tell this log from an empty database.
const MARK: &[u8] = b"raftwright";

/// At most two memtables exist, and they are nearly all of RocksDB's memory.
const MEMTABLE_BYTES: usize = 8 << 20;

fn entry_key(index: u64) -> [u8; 9] {
    let mut key = [b'e'; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

fn options() -> Result<Options, rocksdb::Error> {
    // Every read sorts the memtable's range deletions anew, so their number is bounded.
    let mut options =
        Options::default().get_options_from_string("memtable_max_range_deletions=256")?;
    options.set_paranoid_checks(true);
    // A last record that is cut short was never acknowledged. Any other damage refuses the open,
    // where the default mode would silently drop everything after it. This rules out recycling
    // log files, whose stale tails look like damage.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_compression_type(DBCompressionType::None);

    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_max_write_buffer_number(2);
    // There is one writer.
    options.set_allow_concurrent_memtable_write(false);
    options.set_enable_write_thread_adaptive_yield(false);
    // A table with a deletion in it is compacted at once, when most of its neighbours' entries are
    // dead. The trigger by count is set high enough not to copy them just before that.
    options.add_compact_on_deletion_collector_factory(1, 1, 0.0);
    options.set_level_zero_file_num_compaction_trigger(8);
    options.set_target_file_size_base(16 << 20);
    options.set_max_open_files(64);
    options.set_table_cache_num_shard_bits(0);
    options.set_max_file_opening_threads(1);
    // Tables are written out steadily, so that a sync of the log never queues behind a whole one.
    options.set_bytes_per_sync(1 << 20);
    // Entries are read rarely, once and in order, so a cache would not be hit.
    let mut table = BlockBasedOptions::default();
    table.disable_cache();
    table.set_block_size(64 << 10);
    options.set_block_based_table_factory(&table);

    options.set_max_manifest_file_size(4 << 20);
    options.set_manifest_preallocation_size(64 << 10);
    options.set_log_level(LogLevel::Warn);
    options.set_max_log_file_size(1 << 20);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    Ok(options)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    Create,
}

fn open_database(path: &Path, access: Access) -> Result<DB, Error> {
    // RocksDB starts its background threads here.
    let _blocked = SignalsBlocked::new();
    let opened = options().and_then(|mut options| {
        options.create_if_missing(access == Access::Create);
        match access {
            Access::Read => DB::open_for_read_only(&options, path, false),
            Access::Write | Access::Create => DB::open(&options, path),
        }
    });
    exit::spare_forked_children();
    opened.map_err(|error| explain("open", path, &error))
}

fn explain(action: &str, path: &Path, error: &rocksdb::Error) -> Error {
    let text = error.as_ref();
    match error.kind() {
        // Only on a network file system does a second node get past the directory's own lock.
        ErrorKind::IOError if text.contains("While lock file") => directory::locked(path),
        ErrorKind::IOError if text.contains("No such file") && action == "open" => {
            corrupt(path, format_args!("has lost a file ({text})"))
        }
        ErrorKind::Corruption | ErrorKind::NotFound | ErrorKind::NotSupported => {
            corrupt(path, format_args!("is damaged ({text})"))
        }
        _ => failed(action, path, text),
    }
}

pub(super) fn exists(path: &Path) -> bool {
    path.join("CURRENT").exists()
}

/// Whether this is a node's log, and not some other database.
pub(super) fn is_marked(path: &Path) -> bool {
    let has_mark = |database: DB| database.get(MARK).is_ok_and(|mark| mark.is_some());
    exists(path) && open_database(path, Access::Read).is_ok_and(has_mark)
}

/// Creates an empty log, or finishes creating one.
pub(super) fn create(path: &Path) -> Result<(), Error> {
    let database = open_database(path, Access::Create)?;
    let marked = database.put_opt(MARK, b"", &write_options(true));
    marked.map_err(|error| explain("create", path, &error))
}

fn write_options(sync: bool) -> WriteOptions {
    let mut options = WriteOptions::default();
    options.set_sync(sync);
    options
}

pub(crate) struct Log {
    // Fields drop in order: the database closes while the directory is still locked.
    database: DB,
    path: PathBuf,
    directory: Arc<DataDir>,
}

impl Log {
    pub(super) fn open(
        path: PathBuf,
        directory: Arc<DataDir>,
        access: Access,
    ) -> Result<Self, Error> {
        let lost = || corrupt(&path, "is missing or has lost files, but this node has run before");
        // RocksDB always has a write-ahead file, but would open without one, as of its last flush.
        let has_wal = match fs::read_dir(&path) {
            Ok(files) => {
                files.flatten().any(|file| file.path().extension() == Some("log".as_ref()))
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
            Err(error) => return Err(failed("read", &path, error)),
        };
        if !has_wal || !exists(&path) {
            return Err(lost());
        }
        seal::check(&path)?;
        let database = open_database(&path, access)?;
        let log = Self { database, path: path.clone(), directory };
        log.get(MARK)?.ok_or_else(lost)?;
        Ok(log)
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.database.get(key).map_err(|error| explain("read", &self.path, &error))
    }

    /// Reads everything that the core starts from.
    pub fn load(&self) -> Result<Stored, Error> {
        let (record, hard_state) = (self.get(RECORD)?, self.get(HARD_STATE)?);
        let stored = Stored::new(record.as_deref(), hard_state.as_deref());
        let mut stored = stored.map_err(|error| self.locate(error))?;
        self.scan(0..u64::MAX, |entry, _| stored.push(&entry).map(ControlFlow::Continue))?;
        Ok(stored)
    }

    /// Reads everything for an offline call. `carry` gets each entry that a recovery would keep.
    pub fn replay(
        &self,
        mut carry: impl FnMut((LogEntry, usize)) -> Result<(), Error>,
    ) -> Result<Offline, Error> {
        let (record, hard_state) = (self.get(RECORD)?, self.get(HARD_STATE)?);
        let fingerprint = self.directory.fingerprint();
        let offline = Offline::new(record.as_deref(), hard_state.as_deref(), fingerprint);
        let mut offline = offline.map_err(|error| self.locate(error))?;
        self.scan(0..u64::MAX, |entry, len| {
            let carried = offline.push(&entry)?;
            carried.map_or(Ok(()), |entry| carry((entry, len))).map(ControlFlow::Continue)
        })?;
        offline.inspect().map_err(|error| self.locate(error))?;
        Ok(offline)
    }

    /// The entries from the start of `indexes`, up to the one that passes `max_bytes` or a gap.
    pub fn fetch(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<LogEntry>, Error> {
        let (first, mut entries, mut bytes) = (indexes.start, Vec::new(), 0);
        self.scan(indexes, |entry, len| {
            if entry.index() != first + entries.len() as u64 {
                return Ok(ControlFlow::Break(()));
            }
            entries.push(entry);
            bytes += len;
            Ok(if bytes > max_bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(entries)
    }

    fn scan(
        &self,
        indexes: Range<u64>,
        mut visit: impl FnMut(LogEntry, usize) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(entry_key(indexes.end));
        let mut cursor = self.database.raw_iterator_opt(options);
        cursor.seek(entry_key(indexes.start));
        while let Some(value) = cursor.value() {
            let entry = LogEntry::decode(Bytes::copy_from_slice(value));
            let flow = entry.and_then(|entry| visit(entry, value.len()));
            if flow.map_err(|error| self.locate(error))?.is_break() {
                break;
            }
            cursor.next();
        }
        cursor.status().map_err(|error| explain("read", &self.path, &error))
    }

    /// The core does not know where the bytes that it refuses came from.
    fn locate(&self, error: Error) -> Error {
        let located = format!("in {:?}: {}", self.path, error.message());
        match error.code() {
            code @ ErrorCode::Corrupt => Error::new(code, format!("{located}. {CURE_FOR_DAMAGE}")),
            code @ ErrorCode::IncompatibleVersion => Error::new(code, located),
            _ => error,
        }
    }

    /// Makes the writes as one, with one sync if any of them needs it.
    pub fn write(&self, writes: &[Write]) -> Result<(), Error> {
        let mut batch = WriteBatch::default();
        let mut buffer = Vec::new();
        let (mut record, mut hard_state, mut sync) = (None, None, false);
        let mut deleted: Vec<Range<u64>> = Vec::new();
        for write in writes {
            for range in write.delete.iter().filter(|range| !range.is_empty()) {
                batch.delete_range(entry_key(range.start), entry_key(range.end));
                deleted.push(range.clone());
            }
            for entry in &write.entries {
                buffer.clear();
                entry.encode_into(&mut buffer);
                batch.put(entry_key(entry.index()), &buffer);
                deleted.retain(|range| !range.contains(&entry.index()));
            }
            record = write.record.as_ref().or(record);
            hard_state = Some(&write.hard_state);
            sync |= write.sync;
        }
        for range in &deleted {
            // RocksDB counts only deletions of single keys as a reason to compact.
            batch.delete(entry_key(range.start));
        }
        for (key, value) in [(RECORD, record), (HARD_STATE, hard_state)] {
            if let Some(value) = value {
                batch.put(key, value);
            }
        }
        let explain = |error| explain("write to", &self.path, &error);
        // Tables may go only once the deletion that covers them is durable.
        let options = write_options(sync || !deleted.is_empty());
        self.database.write_opt(batch, &options).map_err(explain)?;
        for range in deleted {
            // Unlike a compaction, this frees a table without reading it. It includes its last key.
            let (first, last) = (entry_key(range.start), entry_key(range.end - 1));
            self.database.delete_file_in_range(first, last).map_err(explain)?;
        }
        Ok(())
    }

    /// Starts to free the space of deleted entries, which otherwise waits for more writes.
    pub fn reclaim(&self) -> Result<(), Error> {
        let mut options = FlushOptions::default();
        options.set_wait(false);
        self.database.flush_opt(&options).map_err(|error| explain("write to", &self.path, &error))
    }

    /// Moves everything into tables. Unlike a write-ahead file's, their lengths are on record, so
    /// the next start notices one that was cut short. The seal does as much for that record.
    pub fn close(self) -> Result<(), Error> {
        self.database.flush().map_err(|error| explain("write to", &self.path, &error))?;
        drop(self.database);
        seal::write(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::DirLock;

    fn open(root: &Path) -> Log {
        let directory = DataDir::open_or_create(DirLock::create(root).unwrap().into()).unwrap();
        Arc::new(directory).open_log().unwrap()
    }

    fn write(delete: Option<Range<u64>>, indexes: Range<u8>, term: u8) -> Write {
        // An entry's term is its field 2, and its index is its field 3.
        let entry = |index| LogEntry::decode(vec![2 << 3, term, 3 << 3, index].into()).unwrap();
        let (delete, entries) = (delete.into_iter().collect(), indexes.map(entry).collect());
        Write { number: 0, record: None, hard_state: vec![term], delete, entries, sync: true }
    }

    fn fetch(log: &Log, indexes: Range<u64>, max_bytes: usize) -> Vec<(u64, u64)> {
        let entries = log.fetch(indexes, max_bytes).unwrap();
        entries.iter().map(|entry| (entry.index(), entry.term())).collect()
    }

    #[test]
    fn grouped_writes_take_effect_in_order_and_survive_compaction() {
        let root = tempfile::tempdir().unwrap();
        let log = open(root.path());
        log.write(&[write(None, 1..10, 1)]).unwrap();
        log.database.compact_range(None::<&[u8]>, None::<&[u8]>);
        let group =
            [write(Some(5..10), 5..8, 2), write(Some(7..8), 0..0, 2), write(Some(1..4), 7..8, 3)];
        log.write(&group).unwrap();
        log.database.compact_range(None::<&[u8]>, None::<&[u8]>);
        drop(log);

        let log = open(root.path());
        assert_eq!(fetch(&log, 4..100, usize::MAX), [(4, 1), (5, 2), (6, 2), (7, 3)]);
        assert_eq!(fetch(&log, 3..100, usize::MAX), []);
        assert_eq!(log.get(HARD_STATE).unwrap(), Some(vec![3]));
    }

    #[test]
    fn a_fetch_stops_at_its_end_its_limit_or_a_gap() {
        let root = tempfile::tempdir().unwrap();
        let log = open(root.path());
        log.write(&[write(None, 1..4, 1), write(None, 5..7, 1)]).unwrap();
        assert_eq!(fetch(&log, 1..3, usize::MAX), [(1, 1), (2, 1)]);
        assert_eq!(fetch(&log, 1..7, 0), [(1, 1)]);
        assert_eq!(fetch(&log, 2..7, usize::MAX), [(2, 1), (3, 1)]);
    }
}
