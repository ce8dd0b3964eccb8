//! One blocking connection to a node.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use bytes::Bytes;
use raftwright_core::{
    Error, Progress, SnapshotFile, Time,
    admin::{self, CHUNK_BYTES, Reply, Request},
    limits::{MAX_FRAME_BYTES, MAX_HELLO_BYTES},
};

use crate::{
    clock::Clock,
    net::{
        frame::{Decoder, Encoder},
        system_lookup,
    },
    thread,
};

/// Stands in for a timeout too long for the system to count.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long past a request's deadline the node's reason for failing it may take to arrive.
const GRACE: Duration = Duration::from_secs(2);
/// Chunks asked for ahead. They hide the round trip, and weigh little in the node's memory.
const WINDOW: u64 = 4;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// No connection was made.
    #[error(transparent)]
    Dial(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refusal(#[from] Error),
}

pub(super) fn timed_out(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}

#[derive(Clone, Copy)]
pub(super) struct Deadline(Clock, Time);

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self(Clock::start(), Time::from_start(timeout.min(LONGEST_WAIT)))
    }

    pub fn left(self) -> io::Result<Duration> {
        let left = self.1.since(self.0.now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    encoder: Encoder,
    decoder: Decoder,
    /// Read from the stream, and not yet decoded.
    unread: Vec<u8>,
    calls: u64,
}

impl Connection {
    pub fn open(address: &str, deadline: Deadline) -> Result<Self, Fault> {
        let stream = dial(&resolve(address, deadline)?, deadline).map_err(Fault::Dial)?;
        stream.set_nodelay(true)?;
        let (encoder, decoder) = (Encoder::default(), Decoder::new());
        let mut connection = Self { stream, encoder, decoder, unread: vec![], calls: 0 };
        connection.send(admin::hello(), deadline)?;
        admin::check_hello(connection.receive(MAX_HELLO_BYTES, deadline)?)?;
        Ok(connection)
    }

    /// Sends a request once, and waits for its last reply.
    pub fn call(
        &mut self,
        request: &Request,
        mut deadline: Deadline,
        on_progress: &mut dyn FnMut(&Progress),
    ) -> io::Result<Result<Reply, Error>> {
        self.calls += 1;
        let timeout = deadline.left()?;
        self.send(admin::request(self.calls, request, timeout), deadline)?;
        if !is_local(request) {
            deadline = Deadline::after(timeout + GRACE);
        }
        loop {
            match admin::reply(self.calls, self.receive(MAX_FRAME_BYTES, deadline)?) {
                Some(Ok(Reply::Progress(progress))) => on_progress(&progress),
                Some(reply) => return Ok(reply),
                None => {}
            }
        }
    }

    /// Gives `store` the bytes of a file that the node has offered. Each chunk may take `timeout`.
    pub fn download(
        &mut self,
        file: SnapshotFile,
        timeout: Duration,
        mut store: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Fault> {
        let (mut asked, mut received) = (0, 0);
        while received < file.size {
            let deadline = Deadline::after(timeout);
            while asked < file.size.min(received + WINDOW * CHUNK_BYTES) {
                self.send(admin::chunk_request(file, asked), deadline)?;
                asked += CHUNK_BYTES;
            }
            let (offset, data) = loop {
                if let Some(chunk) = admin::chunk(file, self.receive(MAX_FRAME_BYTES, deadline)?) {
                    break chunk?;
                }
            };
            if (offset, data.len() as u64) != (received, CHUNK_BYTES.min(file.size - received)) {
                return Err(io::Error::other("it sent another chunk than was asked for").into());
            }
            store(&data)?;
            received += data.len() as u64;
        }
        Ok(())
    }

    fn send(&mut self, frame: Bytes, deadline: Deadline) -> io::Result<()> {
        self.encoder.push(frame);
        // A plain write suppresses SIGPIPE, and a vectored one may not.
        let bytes: Vec<u8> = self.encoder.slices().flat_map(|slice| slice.to_vec()).collect();
        self.encoder.advance(bytes.len());
        self.stream.set_write_timeout(Some(deadline.left()?))?;
        self.stream.write_all(&bytes)
    }

    fn receive(&mut self, limit: usize, deadline: Deadline) -> io::Result<Bytes> {
        loop {
            let mut input = &self.unread[..];
            let decoded = self.decoder.decode(&mut input, || limit);
            self.unread.drain(..self.unread.len() - input.len());
            if let Some(frame) =
                decoded.map_err(|junk| io::Error::other(format!("it sent {junk}")))?
            {
                return Ok(frame);
            }
            let mut buffer = [0; 32 << 10];
            self.stream.set_read_timeout(Some(deadline.left()?))?;
            match self.stream.read(&mut buffer) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(count) => self.unread.extend_from_slice(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Whether a node answers at once and by itself.
pub(super) fn is_local(request: &Request) -> bool {
    matches!(request, Request::Status | Request::History | Request::Policy)
}

/// The system's resolver has no time limit, so it runs on a thread that can be left behind.
fn resolve(address: &str, deadline: Deadline) -> Result<Vec<SocketAddr>, Fault> {
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    let (sender, answers) = crossbeam_channel::bounded(1);
    let address = address.to_owned();
    thread::spawn("lookup", move || drop(sender.send(system_lookup()(&address))))?;
    let answers = answers.recv_timeout(deadline.left().map_err(Fault::Dial)?);
    let late = |_| Err(io::Error::other("its name did not resolve in time"));
    answers.unwrap_or_else(late).map_err(Fault::Dial)
}

/// Tries each address with its share of the time, so that a silent one leaves some for the next.
fn dial(addresses: &[SocketAddr], deadline: Deadline) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("its name has no address"));
    for (tried, address) in addresses.iter().enumerate() {
        let share = deadline.left()? / (addresses.len() - tried) as u32;
        result = TcpStream::connect_timeout(address, share);
        if result.is_ok() {
            break;
        }
    }
    result
}
