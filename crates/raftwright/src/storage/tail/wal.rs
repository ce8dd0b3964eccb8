//! Tells a torn end of the write-ahead files from damage to what had been synced.
//!
//! Each record is one write batch. A power cut can tear the write that was being synced, and the
//! writes before it that asked for no sync. Any of their sectors may have reached the disk, so a
//! valid record after a bad one proves nothing by itself. Its [stamp](super::stamp) does:
//!
//! ```text
//! | synced | synced | no sync | no sync | being synced |
//!                   |<---- unsynced --->|
//!      corrupt      |               torn
//! ```

use super::{
    Damage, filler,
    records::{self, Fault, SECTOR},
    stamp::Stamp,
};

/// Release 0.1.0 wrote no stamps. What it left unsynced was a commit index, in a record below this
/// size. A record with an entry is larger.
const UNSTAMPED_UNSYNCED: usize = 64;

/// The start of a write batch.
struct Batch {
    /// Each operation takes the next sequence number.
    sequence: u64,
    operations: u32,
    stamp: Option<Stamp>,
}

impl Batch {
    fn parse(head: &[u8]) -> Option<Self> {
        let (sequence, rest) = head.split_first_chunk()?;
        let (operations, items) = rest.split_first_chunk()?;
        Some(Self {
            sequence: u64::from_le_bytes(*sequence),
            operations: u32::from_le_bytes(*operations),
            stamp: Stamp::find(items),
        })
    }

    fn next_sequence(&self) -> u64 {
        self.sequence.wrapping_add(self.operations.into())
    }

    fn is_next_after(&self, last: Option<&Self>) -> bool {
        last.is_none_or(|last| self.sequence == last.next_sequence())
    }

    /// Whether the run that wrote `last` wrote this too, with something between the two.
    fn is_well_after(&self, last: Option<&Self>) -> bool {
        let salt = |batch: &Self| batch.stamp.map(|stamp| stamp.salt);
        last.is_none_or(|last| self.sequence > last.next_sequence() && salt(self) == salt(last))
    }

    fn unsynced(&self) -> usize {
        self.stamp.map_or(UNSTAMPED_UNSYNCED, |stamp| stamp.unsynced as usize)
    }
}

/// How much to keep of each file. They are the live ones, oldest first.
pub fn scan(files: &[Vec<u8>]) -> Result<Vec<usize>, Damage> {
    let (mut lengths, mut last) = (Vec::new(), None);
    for (number, file) in files.iter().enumerate() {
        let (len, fault) = read_whole_records(file, &mut last);
        lengths.push(len);
        let (Some(fault), later) = (fault, &files[number + 1..]) else { continue };
        // Bytes that stand for no record, such as a file system's padding, hide no loss.
        let follows_on = |next: &Vec<u8>| read_batch(next, 0, last.as_ref()).is_ok();
        if last.is_some() && later.first().is_some_and(follows_on) {
            continue;
        }
        if let Fault::WrongByte(at) = fault {
            return Err(Damage::wrong_byte(number, at));
        }
        if is_witnessed(file, len, later, last.as_ref())
            || (fault == Fault::Blank && was_outgrown(file, len, last.as_ref()))
        {
            return Err(Damage { file: number, at: len, finding: "in a write that was synced" });
        }
        // Nothing after an unsynced write was acknowledged, since a sync covers every file.
        lengths.resize(files.len(), 0);
        break;
    }
    Ok(lengths)
}

/// Where the records that follow on from `last` end, and why if more than filler is after them.
fn read_whole_records(file: &[u8], last: &mut Option<Batch>) -> (usize, Option<Fault>) {
    let (mut len, written) = (0, filler::trim(file).len());
    while len < written {
        match read_batch(file, len, last.as_ref()) {
            Ok((batch, end)) => (*last, len) = (Some(batch), end),
            Err(fault) => return (len, Some(fault)),
        }
    }
    (len, None)
}

fn read_batch(file: &[u8], start: usize, last: Option<&Batch>) -> Result<(Batch, usize), Fault> {
    let record = records::read(file, start)?;
    let batch = Batch::parse(&record.head).filter(|batch| batch.is_next_after(last));
    batch.map(|batch| (batch, record.end)).ok_or(Fault::Other)
}

/// Whether a later record says that the one at `start` had been synced.
fn is_witnessed(file: &[u8], start: usize, later: &[Vec<u8>], last: Option<&Batch>) -> bool {
    let mut passed = 0;
    for (file, from) in [(file, start)].into_iter().chain(later.iter().map(|it| (&it[..], 0))) {
        for (at, head) in records::search(file, from) {
            let (distance, batch) = (passed + at - from, Batch::parse(&head));
            // With no record before it to go by, the damaged one could pass for a later one.
            let is_itself = last.is_none() && distance == 0;
            if !is_itself
                && batch.is_some_and(|it| it.is_well_after(last) && distance >= it.unsynced())
            {
                return true;
            }
        }
        passed += filler::trim(&file[from..]).len();
    }
    false
}

/// Whether the record at `start` asked for a sync, and more than filler is after it. Then the sync
/// had finished, even if no later record can be read.
fn was_outgrown(file: &[u8], start: usize, last: Option<&Batch>) -> bool {
    let Some(record) = records::read_unchecked(file, start) else { return false };
    let batch = Batch::parse(&record.head).filter(|batch| batch.is_next_after(last));
    let syncs = batch.and_then(|batch| batch.stamp).is_some_and(|stamp| stamp.syncs);
    let rest = file.get(record.end..).unwrap_or_default();
    let may_be_padding = file.len().is_multiple_of(SECTOR) && records::is_zeros(rest);
    syncs && !filler::trim(rest).is_empty() && !may_be_padding
}
