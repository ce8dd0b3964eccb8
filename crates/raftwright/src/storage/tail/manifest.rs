//! Finds the whole records of a manifest, and the write-ahead files that they count on.
//!
//! RocksDB syncs several records as one, and they carry no stamp, so the manifest cannot show
//! whether a bad one had been synced. The other files can. RocksDB deletes a file only after it has
//! synced the record that frees it, so a manifest that is cut at its first bad record loses nothing
//! if every file that it then needs is still there. RocksDB checks that for the tables only.

use std::ops::Range;

use super::{
    Damage,
    records::{self, Fault},
};

/// The tags that RocksDB's `VersionEdit::EncodeTo` writes first, and that have one number each.
const LOG_NUMBER: u64 = 2;
const PREVIOUS_LOG_NUMBER: u64 = 9;
const NEXT_FILE_NUMBER: u64 = 3;
const MAX_COLUMN_FAMILY: u64 = 203;
const MIN_LOG_NUMBER_TO_KEEP: u64 = 10;

pub struct Manifest {
    /// Where its whole records end.
    pub len: usize,
    /// The number of the oldest live write-ahead file is in this range.
    pub oldest_wal: Range<u64>,
}

pub fn scan(file: &[u8]) -> Result<Manifest, Damage> {
    let (mut len, mut oldest_wal) = (0, 0..0);
    while len < file.len() {
        let record = match records::read(file, len) {
            Ok(record) => record,
            Err(Fault::WrongByte(at)) => return Err(Damage::wrong_byte(0, at)),
            Err(Fault::Blank | Fault::Other) => break,
        };
        len = record.end;
        match Edit::parse(&record.head) {
            // A flush names the oldest file to keep, in the last edit of its atomic group. A
            // recovery names only a bound, and has just made the file.
            Edit { min_wal: Some(min), next_file } if min > oldest_wal.start => {
                oldest_wal = min..next_file.unwrap_or(min.saturating_add(1));
            }
            // A new database has no such edit until it is opened again.
            Edit { next_file: Some(next), .. } if oldest_wal.start == 0 => oldest_wal.end = next,
            _ => {}
        }
    }
    Ok(Manifest { len, oldest_wal })
}

/// The little that a scan needs of one record.
#[derive(Default)]
struct Edit {
    min_wal: Option<u64>,
    next_file: Option<u64>,
}

impl Edit {
    fn parse(mut head: &[u8]) -> Self {
        let mut edit = Self::default();
        while let (Some(tag), Some(number)) = (varint(&mut head), varint(&mut head)) {
            match tag {
                LOG_NUMBER | PREVIOUS_LOG_NUMBER | MAX_COLUMN_FAMILY => {}
                NEXT_FILE_NUMBER => edit.next_file = Some(number),
                MIN_LOG_NUMBER_TO_KEEP => edit.min_wal = Some(number),
                _ => break,
            }
        }
        edit
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}
