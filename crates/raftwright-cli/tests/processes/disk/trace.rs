//! The system calls of all nodes in one order, as `faulty_disk.c` records them.

use std::{
    fs::{self, File, Metadata},
    io::Write,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::UNIX_EPOCH,
};

use crate::preload::Preload;

pub struct Trace(PathBuf);

#[derive(Clone)]
pub struct Call {
    pub node: String,
    /// The file or socket.
    pub path: String,
    pub event: Event,
}

#[derive(Clone)]
pub enum Event {
    /// Recorded afterwards, and only for RocksDB's records in its write-ahead files.
    Wrote(Vec<u8>),
    /// Recorded afterwards, with the length that the file had before.
    Synced { file: FileKey, len: u64 },
    /// Recorded before any of it can have left.
    Sending(Vec<u8>),
    /// How much of that the socket took.
    Sent(usize),
    /// A client was told that this value is stored.
    Acknowledged(String),
}

/// A file's inode and birth time, which a rename keeps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey(u64, u64);

impl FileKey {
    pub fn of(file: &Metadata) -> Self {
        let born = file.created().map(|time| time.duration_since(UNIX_EPOCH).unwrap());
        Self(file.ino(), born.unwrap_or_default().as_nanos() as u64)
    }
}

impl Trace {
    pub fn begin(disk: &Preload) -> Self {
        File::create_new(disk.shared_file()).unwrap();
        Self(disk.shared_file())
    }

    pub fn note_acknowledged(&self, value: &str) {
        let line = format!("client\tacknowledged {value}\t\t\n");
        File::options().append(true).open(&self.0).unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// A kill can cut a line short, and nothing has relied on that call yet.
    pub fn calls(&self) -> Vec<Call> {
        fs::read_to_string(&self.0).unwrap().lines().filter_map(parse).collect()
    }
}

fn parse(line: &str) -> Option<Call> {
    let fields: Vec<_> = line.split('\t').collect();
    let [node, event, path, hex] = fields[..] else { return None };
    let bytes = || -> Option<Vec<u8>> {
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok())
            .collect()
    };
    let event = match event.split(' ').collect::<Vec<_>>()[..] {
        ["wrote"] => Event::Wrote(bytes()?),
        ["synced", inode, born, len] => Event::Synced {
            file: FileKey(inode.parse().ok()?, born.parse().ok()?),
            len: len.parse().ok()?,
        },
        ["sending"] => Event::Sending(bytes()?),
        ["sent", count] => Event::Sent(count.parse().ok()?),
        ["acknowledged", value] => Event::Acknowledged(value.into()),
        _ => return None,
    };
    Some(Call { node: node.into(), path: path.into(), event })
}
