//! The crate's private parsers, for this repository's fuzz targets. None of it is API.

use std::{
    io::Read,
    net::SocketAddr,
    path::Path,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use raftwright_core::{ClusterId, Error, FileId, Position, Receipts, SnapshotFile, Time, Write};

use crate::{
    Command, Config, Node, StateMachine,
    frame::{self, Decoder, Encoder, Opening},
    kv,
    request::block_until,
    security::Source,
    service::{
        answer::answer,
        streams::Streams,
        wire::{self, Ask},
    },
    storage::{
        DataDir, DirLock, seal, snapshot,
        tail::{self, stamp::Stamper},
    },
};

/// What each direction of a connection starts with.
pub const PREAMBLE: &[u8] = frame::PREAMBLE;

/// The frame reader of one connection.
pub struct Frames(Decoder);

impl Default for Frames {
    fn default() -> Self {
        Self(Decoder::new())
    }
}

impl Frames {
    /// Consumes `input` up to the end of the next frame. The error names what came instead.
    pub fn next(&mut self, input: &mut &[u8], limit: usize) -> Result<Option<Bytes>, String> {
        self.0.decode(input, || limit).map_err(|junk| junk.to_string())
    }
}

/// Whether a stream that starts so is taken for frames without TLS.
pub fn is_plain(start: &[u8]) -> bool {
    matches!(Opening::of(start), Opening::Plain)
}

/// The stream of these frames, from a socket that takes at most `per_write` bytes at a time.
pub fn encode_frames(frames: &[Bytes], per_write: usize) -> Vec<u8> {
    let (mut encoder, mut stream) = (Encoder::default(), Vec::new());
    frames.iter().for_each(|frame| encoder.push(frame.clone()));
    while !encoder.is_empty() {
        let mut written = 0;
        for slice in encoder.slices() {
            let taken = &slice[..slice.len().min(per_write - written)];
            stream.extend_from_slice(taken);
            written += taken.len();
        }
        encoder.advance(written);
    }
    stream
}

/// The state machine's stream in a snapshot file.
pub fn read_snapshot(path: &Path, expected: SnapshotFile) -> Result<Vec<u8>, Error> {
    let (mut reader, mut stream) = (snapshot::Reader::open(path, expected, &|| false)?, Vec::new());
    // The reader keeps its error for `finish`.
    let _ = reader.read_to_end(&mut stream);
    reader.finish().map(|()| stream)
}

/// The receipts in a snapshot file.
pub fn read_receipts(path: &Path, expected: SnapshotFile) -> Result<Receipts, Error> {
    snapshot::receipts(path, expected)
}

/// What `restore` would store for a backup: its snapshot file, its entries and the last write.
pub fn open_backup(path: &Path) -> Result<(Option<SnapshotFile>, Write), Error> {
    let id = FileId::new(1).expect("it is not zero");
    let mut backup = crate::backup::Source::file(path)?.verify(&std::env::temp_dir())?;
    let mut write = backup.last_write(id)?;
    backup.read_log(|entry| {
        write.entries.push(entry);
        Ok(())
    })?;
    Ok((backup.snapshot_file(id), write))
}

/// Reads a data directory's identity file.
pub fn open_directory(path: &Path) -> Result<(), Error> {
    DataDir::open(Arc::new(DirLock::create(path)?)).map(drop)
}

/// Holds a log's manifest against its seal.
pub fn check_seal(log: &Path) -> Result<(), Error> {
    seal::check(log)
}

/// Parses the body of a client's ask, and gives it as it would be sent again.
pub fn parse_ask(body: &Bytes) -> Result<Bytes, Error> {
    wire::decode::<Ask>(body).map(|ask| wire::encode(&ask))
}

/// Parses a member's answer to an ask, and reads it as each kind of call would.
pub fn parse_answer(body: &Bytes) -> Result<(), Error> {
    wire::decode(body).map(kv::remote::read_in_every_way)
}

/// Serves one client's asks in order, on this thread. `None` stands for one that was still waiting
/// after `patience`, and was cancelled.
pub fn serve_asks<M: StateMachine>(
    node: &Node<M>,
    bodies: &[Bytes],
    patience: Duration,
) -> Vec<Option<Result<Bytes, Error>>> {
    let streams = Streams::default();
    let serve = |body| {
        let mut answering = pin!(async {
            let answer =
                answer(node.shared.clone(), streams.clone(), wire::decode(body)?, Time::NEVER);
            Ok(wire::encode(&answer.await?))
        });
        block_until(Some(Instant::now() + patience), |context| answering.as_mut().poll(context))
    };
    bodies.iter().map(serve).collect()
}

/// A committed command.
pub fn command(bytes: &[u8], term: u64, elapsed: Duration) -> Command<'_> {
    let position = Position::new(ClusterId::new(1).expect("1 is not zero"), 1, 0);
    Command { bytes, position, term, elapsed, version: 0 }
}

/// Whether [`Config::validate`] would neither look up a name nor open a file.
pub fn needs_nothing_outside(config: &Config) -> bool {
    let given = config.credentials();
    let sources = [given.secret, given.ca, given.cert, given.key];
    sources.iter().flatten().all(|source| matches!(source, Source::Text(_)))
        && !config.listen_address().is_ok_and(|(to, _)| to.parse::<SocketAddr>().is_err())
}

pub use tail::{filler::BYTE as FILLER, records::append as append_record};

/// How much of each write-ahead file a start keeps, unless it refuses them.
pub fn scan_wals(files: &[Vec<u8>]) -> Option<Vec<usize>> {
    tail::wal::scan(files).ok()
}

/// The same for a manifest.
pub fn scan_manifest(file: &[u8]) -> Option<usize> {
    tail::manifest::scan(file).ok().map(|manifest| manifest.len)
}

/// Lays out a write-ahead file as a node's log does.
pub struct WalWriter {
    /// What has been written.
    pub file: Vec<u8>,
    sequence: u64,
    stamper: Stamper,
}

impl Default for WalWriter {
    fn default() -> Self {
        Self { file: Vec::new(), sequence: 0, stamper: Stamper::with_salt(*b"any salt") }
    }
}

impl WalWriter {
    /// Appends a write batch of one operation.
    pub fn write(&mut self, operation: &[u8], sync: bool) {
        self.sequence += 1;
        let (sequence, stamp) = (self.sequence.to_le_bytes(), self.stamper.stamp(sync));
        let batch =
            [&sequence[..], &[1, 0, 0, 0, 3, stamp.len() as u8], &stamp, operation].concat();
        append_record(&mut self.file, &batch);
        self.stamper.written(batch.len(), sync);
    }
}
