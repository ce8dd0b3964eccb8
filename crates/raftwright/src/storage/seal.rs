//! The record of a clean stop: how far RocksDB's manifest went, and its checksum.
//!
//! RocksDB takes a manifest whose end is cut off or damaged for the result of a crash. It would open
//! as of an earlier flush, and delete the later tables, so the node would forget entries and votes.
//!
//! The file `log/SEAL` has one line: the manifest's name, its length and its CRC-32. A manifest only
//! grows until it is replaced, so a seal never has to be withdrawn.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use raftwright_core::Error;

use super::{corrupt, failed, sync_parent};

const SEAL: &str = "SEAL";

/// To be called once the database in `log` has closed.
pub(super) fn write(log: &Path) -> Result<(), Error> {
    let path = log.join(SEAL);
    let write = || {
        let current = fs::read_to_string(log.join("CURRENT"))?;
        let name = current.trim();
        let manifest = fs::read(log.join(name))?;
        File::open(log.join(name))?.sync_all()?;
        let line = format!("{name} {} {}\n", manifest.len(), crc32fast::hash(&manifest));
        let mut options = File::options();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(line.as_bytes())?;
        file.sync_all()?;
        sync_parent(&path)
    };
    write().map_err(|error| failed("write", &path, error))
}

/// Refuses a manifest that is not as the last clean stop left it. A seal that is missing or cut
/// short says nothing, since a crash leaves it so.
pub(crate) fn check(log: &Path) -> Result<(), Error> {
    let read = |name: &str| match fs::read(log.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error: io::Error| failed("read", &log.join(name), error)),
    };
    let (seal, current) = (read(SEAL)?, read("CURRENT")?);
    let Some((name, len, checksum)) = parse(&seal) else { return Ok(()) };
    if current.trim_ascii() != name.as_bytes()
        || read(name)?.get(..len).map(crc32fast::hash) == Some(checksum)
    {
        return Ok(());
    }
    Err(corrupt(&log.join(name), "is not as the node left it when it stopped"))
}

fn parse(seal: &[u8]) -> Option<(&str, usize, u32)> {
    let mut words = str::from_utf8(seal).ok()?.strip_suffix('\n')?.split(' ');
    Some((words.next()?, words.next()?.parse().ok()?, words.next()?.parse().ok()?))
}
