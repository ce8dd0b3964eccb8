//! The record format of RocksDB's write-ahead files and manifests (its `db/log_format.h`).
//!
//! A file is a series of 32 KiB blocks. A record is one fragment, or one in each block that it
//! spans. A fragment is a masked CRC-32C, a length, a kind and a payload. Space at the end of a
//! block that is too small for that header is padding.

use std::iter;

use super::filler;

pub const BLOCK: usize = 32 << 10;
pub const HEADER: usize = 7;
/// The least that a disk writes as one.
pub const SECTOR: usize = 512;
/// How much of a record's payload is kept. All that a scan needs is at its start.
const HEAD: usize = 256;

const FULL: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

const CRC_MASK: u32 = 0xa282_ead8;
const CRC_POLYNOMIAL: u32 = 0x82f6_3b78;

pub struct Record {
    /// The first bytes of the payload.
    pub head: Vec<u8>,
    pub end: usize,
}

/// What the fragment that ends a file's whole records looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One of its sectors is all zeros or all filler, as one is that was never written.
    Blank,
    /// It would be valid but for the byte at this offset. A power cut loses whole sectors.
    WrongByte(usize),
    /// It is cut short, or it holds whatever the disk held before.
    Other,
}

#[derive(Clone, Copy)]
struct Fragment {
    at: usize,
    checksum: u32,
    len: u16,
    kind: u8,
}

impl Fragment {
    /// What the header at this offset claims.
    fn claimed(file: &[u8], at: usize) -> Option<Self> {
        let &[a, b, c, d, low, high, kind] = file.get(at..)?.first_chunk()?;
        let (checksum, len) = (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([low, high]));
        Some(Self { at, checksum, len, kind })
    }

    fn valid(file: &[u8], at: usize) -> Option<Self> {
        Self::claimed(file, at).filter(|fragment| fragment.is_valid(file))
    }

    fn end(self) -> usize {
        self.at + HEADER + usize::from(self.len)
    }

    fn payload(self, file: &[u8]) -> Option<&[u8]> {
        file.get(self.at + HEADER..self.end()).filter(|_| self.end() <= block_end(self.at))
    }

    /// The checksum covers the kind and the payload.
    fn crc(self, file: &[u8]) -> Option<u32> {
        self.payload(file).map(|_| crc32c::crc32c(&file[self.at + HEADER - 1..self.end()]))
    }

    fn is_valid(self, file: &[u8]) -> bool {
        (FULL..=LAST).contains(&self.kind) && self.crc(file).map(mask) == Some(self.checksum)
    }

    fn begins_record(self) -> bool {
        matches!(self.kind, FULL | FIRST)
    }

    fn ends_record(self) -> bool {
        matches!(self.kind, FULL | LAST)
    }

    fn fault(self, file: &[u8]) -> Fault {
        let end = self.end().min(block_end(self.at)).min(file.len());
        let is_blank = |sector: usize| {
            let (from, to) = (sector * SECTOR, (sector + 1) * SECTOR);
            let part = &file[from.max(self.at)..to.min(file.len())];
            is_zeros(part) || filler::trim(part).is_empty()
        };
        // A wrong length may reach into the filler after the fragment.
        let wrong_length = self.wrong_length_byte(file);
        if wrong_length.is_none() && (self.at / SECTOR..end.div_ceil(SECTOR)).any(is_blank) {
            return Fault::Blank;
        }
        // Where the fragment has only one byte in a sector, that byte may be the lost sector.
        let is_alone = |at: usize| {
            (at == self.at && (at + 1).is_multiple_of(SECTOR))
                || (at + 1 == end && at.is_multiple_of(SECTOR))
        };
        match wrong_length.or_else(|| self.wrong_checked_byte(file)) {
            Some(at) if !is_alone(at) => Fault::WrongByte(at),
            _ => Fault::Other,
        }
    }

    fn wrong_length_byte(self, file: &[u8]) -> Option<usize> {
        let is_wrong = |byte: &usize| {
            (1..=255)
                .any(|error| Self { len: self.len ^ (error << (8 * byte)), ..self }.is_valid(file))
        };
        (0..2).find(is_wrong).map(|byte| self.at + 4 + byte)
    }

    /// Finds a single wrong byte in the checksum, or in what it covers.
    fn wrong_checked_byte(self, file: &[u8]) -> Option<usize> {
        let crc = self.crc(file)?;
        let difference = (mask(crc) ^ self.checksum).to_le_bytes();
        match difference.iter().filter(|&&byte| byte != 0).count() {
            0 => return None,
            1 => return difference.iter().position(|&byte| byte != 0).map(|byte| self.at + byte),
            _ => {}
        }
        // A CRC is linear, so two differ by the CRC of the error alone. Run backwards from the end,
        // that shrinks to one byte where the error is.
        let mut error = crc ^ self.checksum.wrapping_sub(CRC_MASK).rotate_left(15);
        for at in (self.at + HEADER - 1..self.end()).rev() {
            for _ in 0..8 {
                let had_carry = error >> 31 == 1;
                error = if had_carry { (error ^ CRC_POLYNOMIAL) << 1 | 1 } else { error << 1 };
            }
            if error <= 0xff {
                return Some(at);
            }
        }
        None
    }
}

fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(CRC_MASK)
}

fn block_end(at: usize) -> usize {
    (at / BLOCK + 1) * BLOCK
}

fn skip_padding(at: usize) -> usize {
    if at + HEADER > block_end(at) { block_end(at) } else { at }
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// More bytes than a record with this much payload can take up.
pub fn size_bound(payload: usize) -> usize {
    payload + HEADER * (payload / (BLOCK - HEADER) + 3)
}

/// The record after the one that ends at `start`.
pub fn read(file: &[u8], start: usize) -> Result<Record, Fault> {
    let mut record = Record { head: Vec::new(), end: start };
    loop {
        let fragment = Fragment::claimed(file, skip_padding(record.end)).ok_or(Fault::Other)?;
        if !fragment.is_valid(file) || fragment.begins_record() != (record.end == start) {
            return Err(fragment.fault(file));
        }
        record.extend(fragment, file);
        if fragment.ends_record() {
            return Ok(record);
        }
    }
}

impl Record {
    fn extend(&mut self, fragment: Fragment, file: &[u8]) {
        let payload = fragment.payload(file).unwrap_or_default();
        self.head.extend(payload.iter().take(HEAD - self.head.len()));
        self.end = fragment.end();
    }
}

/// What the headers of the damaged record after `start` claim. No checksum backs that, so its head
/// is only what shares a sector with its first header.
pub fn read_unchecked(file: &[u8], start: usize) -> Option<Record> {
    let first = Fragment::claimed(file, skip_padding(start)).filter(|it| it.begins_record())?;
    let sector_end = (first.at / SECTOR + 1) * SECTOR;
    let head = file.get(first.at + HEADER..sector_end.min(first.end()).min(file.len()))?.to_vec();
    let mut last = first;
    while !last.ends_record() {
        let next = Fragment::claimed(file, block_end(last.at));
        last = next.filter(|next| matches!(next.kind, MIDDLE | LAST))?;
    }
    Some(Record { head, end: last.end() })
}

/// The offset and the head of each record from `from` on whose beginning is intact. After damage,
/// it tries each offset until it finds a valid fragment.
pub fn search(file: &[u8], from: usize) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let valid_from = |from: usize| (from..file.len()).find_map(|at| Fragment::valid(file, at));
    let fragments = iter::successors(valid_from(from), move |last| valid_from(last.end()));
    fragments.filter(|fragment| fragment.begins_record()).map(|first| {
        let mut record = Record { head: Vec::new(), end: first.at };
        record.extend(first, file);
        // At the end of a block, the first fragment may be shorter than a head.
        if !first.ends_record()
            && let Some(second) = Fragment::valid(file, first.end())
        {
            record.extend(second, file);
        }
        (first.at, record.head)
    })
}

/// Appends a record as RocksDB would.
#[cfg(any(test, feature = "fuzzing"))]
pub fn append(file: &mut Vec<u8>, mut payload: &[u8]) {
    let mut is_first = true;
    while is_first || !payload.is_empty() {
        file.resize(skip_padding(file.len()), 0);
        let room = block_end(file.len()) - file.len() - HEADER;
        let (part, rest) = payload.split_at(room.min(payload.len()));
        let kind = match (is_first, rest.is_empty()) {
            (true, true) => FULL,
            (true, false) => FIRST,
            (false, false) => MIDDLE,
            (false, true) => LAST,
        };
        file.extend(mask(crc32c::crc32c_append(crc32c::crc32c(&[kind]), part)).to_le_bytes());
        file.extend((part.len() as u16).to_le_bytes());
        file.push(kind);
        file.extend(part);
        (payload, is_first) = (rest, false);
    }
}
