//! Online backups: a snapshot that holds every write acknowledged before the request.

use std::time::Duration;

use super::{caller::Caller, reads::Reads};
use crate::{
    format::proto as pb,
    io::Io,
    snapshot::read_chunk,
    transport::Links,
    types::{Error, ErrorCode, FileId, LinkId, Reply, SnapshotFile, Time},
};

const MAX_BACKUPS: usize = 16;
/// A backup's file outlives newer snapshots for this long after it was last asked for.
const KEEP: Duration = Duration::from_secs(60);

struct Backup {
    caller: Caller,
    deadline: Time,
    /// The read round that gives the index which the snapshot must reach.
    round: u64,
    index: Option<u64>,
}

#[derive(Default)]
pub struct Backups {
    open: Vec<Backup>,
    kept: Vec<(SnapshotFile, Time)>,
}

impl Backups {
    pub fn push(&mut self, reads: &mut Reads, caller: Caller, deadline: Time) -> Result<(), Error> {
        if self.open.len() >= MAX_BACKUPS {
            let message =
                format!("{MAX_BACKUPS} backups are under way on this node; try again later");
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.open.push(Backup { caller, deadline, round: reads.demand_round(), index: None });
        Ok(())
    }

    pub fn earliest_deadline(&self) -> Time {
        self.open.iter().map(|backup| backup.deadline).min().unwrap_or(Time::NEVER)
    }

    /// Answers the backups that the `current` snapshot, with its index, will do for. Returns the
    /// lowest index that another is waiting for.
    pub fn advance(
        &mut self,
        io: &mut Io,
        links: &mut Links,
        reads: &Reads,
        current: Option<(u64, SnapshotFile)>,
    ) -> Option<u64> {
        let now = io.now();
        self.kept.retain(|(_, asked)| now.since(*asked) < KEEP);
        self.open.retain_mut(|backup| {
            backup.index = backup.index.or(reads.confirmed_since(backup.round));
            let Some((_, file)) =
                current.filter(|(at, _)| backup.index.is_some_and(|index| *at >= index))
            else {
                return backup.caller.keep_alive(io, links);
            };
            self.kept.retain(|(kept, _)| *kept != file);
            self.kept.push((file, now));
            backup.caller.answer(io, links, Ok(Reply::Backup(file)));
            false
        });
        self.open.iter().filter_map(|backup| backup.index).min()
    }

    pub fn keeps(&self, id: FileId) -> bool {
        self.kept.iter().any(|(file, _)| file.id == id)
    }

    pub fn handle_chunk_request(
        &mut self,
        io: &mut Io,
        links: &mut Links,
        link: LinkId,
        ask: &pb::ChunkRequest,
    ) -> Result<(), Error> {
        let Some((file, asked)) = self.kept.iter_mut().find(|(file, _)| file.id.0 == ask.file)
        else {
            let message = "the backup was not read for a minute, and is gone. Take another.";
            return Err(Error::new(ErrorCode::Timeout, message));
        };
        *asked = io.now();
        read_chunk(io, links, *file, ask.offset, link);
        Ok(())
    }

    pub fn fail(&mut self, io: &mut Io, links: &mut Links, time: Time, error: &Error) {
        for backup in self.open.extract_if(.., |backup| backup.deadline <= time) {
            backup.caller.answer(io, links, Err(error.clone()));
        }
    }
}
