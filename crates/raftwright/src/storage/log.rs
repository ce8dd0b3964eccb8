//! The log, in RocksDB.
//!
//! An entry's key is its big-endian index. Trimmed entries stay until their whole table can go.

use std::{
    ops::{ControlFlow, Range},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use raftwright_core::{Error, ErrorCode, LogEntry, Stored, Write, offline::Offline};
use rocksdb::{
    ColumnFamily, DB, DEFAULT_COLUMN_FAMILY_NAME, FlushOptions, ReadOptions, WriteBatch,
    WriteOptions,
};
use tempfile::TempDir;

use super::{
    CURE_FOR_DAMAGE, DataDir, corrupt,
    database::{self, Access, ENTRIES, explain},
    failed, seal,
    tail::{Torn, filler::Filler, stamp::Stamper},
};

const HARD_STATE: &[u8] = b"hard_state";
const RECORD: &[u8] = b"record";
/// Written at creation, to tell this log from an empty database.
const MARK: &[u8] = b"raftwright";
/// Room in a batch for what is not an entry, so that it seldom has to grow and be copied.
const BATCH_SLACK: usize = 256;

fn entry_key(index: u64) -> [u8; 8] {
    index.to_be_bytes()
}

pub(super) fn exists(path: &Path) -> bool {
    path.join("CURRENT").exists()
}

/// Whether this is a node's log, and not some other database.
pub(super) fn is_marked(path: &Path) -> bool {
    let has_mark = |database: DB| database.get(MARK).is_ok_and(|mark| mark.is_some());
    let preview = Torn::find(path, Access::Read).and_then(|torn| torn.preview()).ok().flatten();
    let path = preview.as_ref().map_or(path, TempDir::path);
    exists(path) && database::open(path, Access::Read).is_ok_and(has_mark)
}

/// Creates an empty log, or finishes creating one.
pub(super) fn create(path: &Path) -> Result<(), Error> {
    if exists(path) {
        Torn::find(path, Access::Create)?.cut()?;
    }
    let database = database::open(path, Access::Create)?;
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
    pub(super) database: DB,
    /// What the database reads, if it is torn and may not be changed.
    _preview: Option<TempDir>,
    path: PathBuf,
    pub(super) stamper: Stamper,
    filler: Filler,
    torn_ends: Vec<PathBuf>,
    directory: Arc<DataDir>,
}

impl Log {
    pub(super) fn open(
        path: PathBuf,
        directory: Arc<DataDir>,
        access: Access,
    ) -> Result<Self, Error> {
        let lost = || corrupt(&path, "is missing or has lost files, but this node has run before");
        let current = path.join("CURRENT");
        if !current.try_exists().map_err(|error| failed("read", &path, error))? {
            return Err(lost());
        }
        seal::check(&path)?;
        let torn = Torn::find(&path, access)?;
        let open = |access, preview: Option<TempDir>, torn_ends| {
            let database = match &preview {
                Some(preview) => database::open_preview(preview.path(), &path)?,
                None => database::open(&path, access)?,
            };
            let (path, stamper, directory) = (path.clone(), Stamper::new()?, directory.clone());
            let (_preview, filler) = (preview, Filler::default());
            let log = Self { database, _preview, path, stamper, filler, torn_ends, directory };
            log.get(MARK)?.ok_or_else(lost)?;
            Ok(log)
        };
        let preview = torn.preview()?;
        if access == Access::Read {
            return open(access, preview, Vec::new());
        }
        // Nothing is cut from a log that would be refused anyway.
        if preview.is_some() {
            open(Access::Read, preview, Vec::new())?;
        }
        open(access, None, torn.cut()?)
    }

    /// Tells of the torn ends that were cut off when the log opened.
    pub fn warn_if_torn(&self, logger: &slog::Logger) {
        for path in &self.torn_ends {
            slog::warn!(logger,
                "the log ended in an unfinished write, as it may after a crash or a power cut, and \
                 that was cut off";
                "kept_in" => ?path);
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn directory(&self) -> &DataDir {
        &self.directory
    }

    /// The files that a start would need now, besides the write-ahead files.
    pub(super) fn needed_files(&self) -> Vec<PathBuf> {
        let tables = self.database.live_files().unwrap_or_default();
        let names = tables.iter().map(|table| table.name.trim_start_matches('/'));
        let manifest = database::manifest(&self.path).ok().flatten();
        names.chain(["CURRENT"]).map(|name| self.path.join(name)).chain(manifest).collect()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.database.get(key).map_err(|error| explain("read", &self.path, &error))
    }

    /// Reads everything that the core starts from.
    pub fn load(&self) -> Result<Stored, Error> {
        let (record, hard_state) = (self.get(RECORD)?, self.get(HARD_STATE)?);
        let stored = Stored::new(record.as_deref(), hard_state.as_deref());
        let mut stored = stored.map_err(|error| self.locate(error))?;
        self.scan(stored.base() + 1..u64::MAX, |entry, _| {
            stored.push(&entry).map(ControlFlow::Continue)
        })?;
        Ok(stored)
    }

    /// Reads everything for an offline call. `carry` gets each entry that a recovery would keep.
    pub fn replay(
        &self,
        mut carry: impl FnMut(LogEntry) -> Result<(), Error>,
    ) -> Result<Offline, Error> {
        let (record, hard_state) = (self.get(RECORD)?, self.get(HARD_STATE)?);
        let fingerprint = self.directory.fingerprint();
        let offline = Offline::new(record.as_deref(), hard_state.as_deref(), fingerprint);
        let mut offline = offline.map_err(|error| self.locate(error))?;
        self.scan(offline.base() + 1..u64::MAX, |entry, _| {
            offline.push(&entry)?.map_or(Ok(()), &mut carry).map(ControlFlow::Continue)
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
        let mut cursor = self.database.raw_iterator_cf_opt(self.entries(), options);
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
        let bytes: usize =
            writes.iter().flat_map(|w| &w.entries).map(LogEntry::accounted_bytes).sum();
        let sync = writes.iter().any(|write| write.sync);
        let mut batch = self.new_batch(bytes, sync);
        let (entries, mut buffer) = (self.entries(), Vec::new());
        let (mut record, mut hard_state, mut base) = (None, None, 0);
        for write in writes {
            for range in &write.delete {
                // A deletion of trimmed entries would overlap the old tables, and have them copied.
                let start = range.start.max(write.base + 1);
                if start < range.end {
                    batch.delete_range_cf(entries, entry_key(start), entry_key(range.end));
                }
            }
            for entry in &write.entries {
                buffer.clear();
                entry.encode_into(&mut buffer);
                batch.put_cf(entries, entry_key(entry.index()), &buffer);
            }
            record = write.metadata.as_ref().or(record);
            (hard_state, base) = (Some(&write.hard_state), write.base);
        }
        for (key, value) in [(RECORD, record), (HARD_STATE, hard_state)] {
            if let Some(value) = value {
                batch.put(key, value);
            }
        }
        self.write_batch(batch, sync)?;
        // Tables may go only once the record that no longer counts on them is durable.
        if sync && record.is_some() { self.drop_tables(base) } else { Ok(()) }
    }

    fn new_batch(&self, bytes: usize, sync: bool) -> WriteBatch {
        let mut batch = WriteBatch::with_capacity_bytes(bytes + BATCH_SLACK);
        batch.put_log_data(self.stamper.stamp(sync));
        batch
    }

    fn write_batch(&self, batch: WriteBatch, sync: bool) -> Result<(), Error> {
        let bytes = batch.size_in_bytes();
        self.written(self.database.write_opt(batch, &write_options(sync)))?;
        self.stamper.written(bytes, sync);
        self.filler.written(bytes, sync);
        Ok(())
    }

    /// Makes room for the next writes, so that their syncs are quicker.
    pub(super) fn fill(&self) -> Result<(), Error> {
        self.filler.top_up(&self.path).map_err(|error| failed("write to", &self.path, error))
    }

    /// Frees, without reading them, the tables that have no entry after `base`.
    fn drop_tables(&self, base: u64) -> Result<(), Error> {
        let (first, last) = (entry_key(0), entry_key(base));
        self.written(self.database.delete_file_in_range_cf(self.entries(), first, last))
    }

    /// Starts to free what is left of the entries up to a durable `base`, which otherwise waits for
    /// the next trim.
    pub fn reclaim(&self, base: u64) -> Result<(), Error> {
        self.drop_tables(base)?;
        // In one table with the newest entries, the deletion would overlap all that lie between.
        self.flush(true)?;
        let mut batch = self.new_batch(0, false);
        batch.delete_range_cf(self.entries(), entry_key(0), entry_key(base + 1));
        self.write_batch(batch, false)?;
        self.flush(false)
    }

    /// Moves everything into tables. Unlike a write-ahead file's, their lengths are on record, so
    /// the next start notices one that was cut short. The seal does as much for that record.
    pub fn close(self) -> Result<(), Error> {
        self.flush(true)?;
        drop(self.database);
        seal::write(&self.path)
    }

    /// Closes a log that has failed, and leaves its files as a killed process would.
    pub(super) fn abandon(self) -> Arc<DataDir> {
        drop(self.database);
        self.directory
    }

    pub(super) fn flush(&self, wait: bool) -> Result<(), Error> {
        let mut options = FlushOptions::default();
        options.set_wait(wait);
        let families = [DEFAULT_COLUMN_FAMILY_NAME, ENTRIES].map(|name| self.family(name));
        self.written(self.database.flush_cfs_opt(&families, &options))
    }

    fn entries(&self) -> &ColumnFamily {
        self.family(ENTRIES)
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.database.cf_handle(name).expect("the database opens with both families")
    }

    fn written(&self, result: Result<(), rocksdb::Error>) -> Result<(), Error> {
        result.map_err(|error| explain("write to", &self.path, &error))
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
        Write {
            number: 0,
            metadata: None,
            hard_state: vec![term],
            base: 0,
            delete,
            entries,
            sync: true,
            sets_aside: false,
        }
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
        log.database.compact_range_cf(log.entries(), None::<&[u8]>, None::<&[u8]>);
        let group =
            [write(Some(5..10), 5..8, 2), write(Some(7..8), 0..0, 2), write(Some(1..4), 7..8, 3)];
        log.write(&group).unwrap();
        log.database.compact_range_cf(log.entries(), None::<&[u8]>, None::<&[u8]>);
        drop(log);

        let log = open(root.path());
        assert_eq!(fetch(&log, 4..100, usize::MAX), [(4, 1), (5, 2), (6, 2), (7, 3)]);
        assert_eq!(fetch(&log, 3..100, usize::MAX), []);
        assert_eq!(log.get(HARD_STATE).unwrap(), Some(vec![3]));
    }

    #[test]
    fn a_trim_drops_whole_tables_uncopied_and_a_snapshot_also_deletes_the_tail_after_it() {
        let root = tempfile::tempdir().unwrap();
        let log = open(root.path());
        let tables = || {
            log.database.wait_for_compact(&Default::default()).unwrap();
            let mut tables = log.database.live_files().unwrap();
            tables.retain(|table| table.column_family_name == ENTRIES);
            tables.sort_by_key(|table| table.start_key.clone());
            tables.into_iter().map(|table| table.name).collect::<Vec<_>>()
        };
        let cut =
            |delete, base| Write { base, metadata: Some(vec![]), ..write(Some(delete), 0..0, 1) };
        for first in [1, 11, 21] {
            log.write(&[write(None, first..first + 10, 1)]).unwrap();
            log.flush(true).unwrap();
        }
        let before = tables();
        log.write(&[cut(1..20, 19)]).unwrap();
        log.flush(true).unwrap();
        assert_eq!((before.len(), &tables()[..]), (3, &before[1..]));
        assert_eq!(fetch(&log, 20..100, usize::MAX).len(), 11);

        log.write(&[Write { base: 19, ..write(None, 31..32, 1) }]).unwrap();
        log.reclaim(19).unwrap();
        log.flush(true).unwrap();
        assert_eq!((tables().contains(&before[1]), tables().contains(&before[2])), (false, true));

        log.write(&[cut(20..32, 25), Write { base: 25, ..write(None, 26..27, 2) }]).unwrap();
        assert_eq!(fetch(&log, 26..100, usize::MAX), [(26, 2)]);
        log.reclaim(25).unwrap();
        assert_eq!((fetch(&log, 25..100, 0), fetch(&log, 26..100, 0)), (vec![], vec![(26, 2)]));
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
