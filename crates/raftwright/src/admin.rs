//! A client that asks a running node about its cluster.

use std::{
    fmt,
    io::{self, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use bytes::Bytes;
use raftwright_core::{
    Error, ErrorCode, HistoryEntry, Membership, Status, Time,
    admin::{self, Reply, Request},
    limits::{self, MAX_FRAME_BYTES, MAX_HELLO_BYTES},
};

use crate::{
    clock::Clock,
    net::{
        frame::{Decoder, Encoder},
        system_lookup,
    },
    thread,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Stands in for a timeout too long for the system to count.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A blocking client for any node's Raft address, whatever service or language embeds the node.
/// It is not a member, and it reconnects when it needs to.
///
/// ```no_run
/// let mut admin = raftwright::Admin::connect("127.0.0.1:7401")?;
/// for member in admin.members()?.members {
///     println!("{} at {}", member.name, member.address);
/// }
/// # Ok::<(), raftwright::Error>(())
/// ```
pub struct Admin {
    address: String,
    timeout: Duration,
    connection: Option<Connection>,
    calls: u64,
}

impl Admin {
    /// Connects to the node at `host:port`. This and each later call may take 5 seconds.
    ///
    /// # Errors
    ///
    /// `invalid_config` for a malformed address, `unreachable` if no node answers there in time,
    /// or the node's own refusal.
    pub fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_timeout(address, DEFAULT_TIMEOUT)
    }

    /// As [`connect`](Self::connect), with another time limit for this and each later call.
    pub fn connect_timeout(address: &str, timeout: Duration) -> Result<Self, Error> {
        limits::check_address(address)?;
        let mut admin = Self { address: address.to_owned(), timeout, connection: None, calls: 0 };
        let opened = Connection::open(address, Deadline::after(timeout));
        admin.connection = Some(opened.map_err(|fault| admin.explain(fault))?);
        Ok(admin)
    }

    /// What the node is doing and why, and its view of the cluster.
    pub fn status(&mut self) -> Result<Status, Error> {
        match self.call(&Request::Status)? {
            Reply::Status(status) => Ok(*status),
            _ => Err(self.wrong_reply()),
        }
    }

    /// The members and their health.
    ///
    /// # Errors
    ///
    /// `no_leader` if the node has not joined a cluster yet, with what it waits for.
    pub fn members(&mut self) -> Result<Membership, Error> {
        let Status { membership, state, reason, .. } = self.status()?;
        membership.ok_or_else(|| {
            let reason = reason.unwrap_or_else(|| "ask another node".into());
            let message =
                format!("the node at {} is {state}, and knows no members: {reason}", self.address);
            Error::new(ErrorCode::NoLeader, message)
        })
    }

    /// The recent changes of membership, oldest first.
    pub fn history(&mut self) -> Result<Vec<HistoryEntry>, Error> {
        match self.call(&Request::History)? {
            Reply::History(history) => Ok(history),
            _ => Err(self.wrong_reply()),
        }
    }

    fn call(&mut self, request: &Request) -> Result<Reply, Error> {
        let deadline = Deadline::after(self.timeout);
        self.calls += 1;
        loop {
            let reused = self.connection.is_some();
            let connection = self.connection.take();
            let opened = connection.map_or_else(|| Connection::open(&self.address, deadline), Ok);
            let called = opened.and_then(|mut connection| {
                let reply = connection.call(self.calls, request, deadline)?;
                self.connection = Some(connection);
                Ok(reply)
            });
            match called {
                Ok(reply) => return reply,
                // Nodes restart, and close idle connections. Asking twice is safe only because
                // these requests change nothing.
                Err(Fault::Io(error)) if reused && !timed_out(&error) => {}
                Err(fault) => return Err(self.explain(fault)),
            }
        }
    }

    fn explain(&self, fault: Fault) -> Error {
        let finding = match fault {
            Fault::Refusal(error) => return error,
            Fault::Io(error) if timed_out(&error) => {
                format!("nothing answered within {}", humantime::format_duration(self.timeout))
            }
            Fault::Io(error) => error.to_string(),
        };
        let message = format!(
            "no Raftwright node answered at {}: {finding}. Check that the node runs, and that \
             this is its Raft address",
            self.address
        );
        Error::new(ErrorCode::Unreachable, message)
    }

    fn wrong_reply(&self) -> Error {
        let message = format!(
            "the node at {} answered another question than it was asked; use a client of its release",
            self.address
        );
        Error::new(ErrorCode::IncompatibleVersion, message)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("address", &self.address).finish_non_exhaustive()
    }
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refusal(#[from] Error),
}

fn timed_out(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}

#[derive(Clone, Copy)]
struct Deadline(Clock, Time);

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self(Clock::start(), Time::from_start(timeout.min(LONGEST_WAIT)))
    }

    fn left(self) -> io::Result<Duration> {
        let left = self.1.since(self.0.now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

struct Connection {
    stream: TcpStream,
    encoder: Encoder,
    decoder: Decoder,
    /// Read from the stream, and not yet decoded.
    unread: Vec<u8>,
}

impl Connection {
    fn open(address: &str, deadline: Deadline) -> Result<Self, Fault> {
        let stream = dial(&resolve(address, deadline)?, deadline)?;
        stream.set_nodelay(true)?;
        let mut connection =
            Self { stream, encoder: Encoder::default(), decoder: Decoder::new(), unread: vec![] };
        connection.send(admin::hello(), deadline)?;
        admin::check_hello(connection.receive(MAX_HELLO_BYTES, deadline)?)?;
        Ok(connection)
    }

    fn call(
        &mut self,
        id: u64,
        request: &Request,
        deadline: Deadline,
    ) -> io::Result<Result<Reply, Error>> {
        self.send(admin::request(id, request), deadline)?;
        loop {
            if let Some(reply) = admin::reply(id, self.receive(MAX_FRAME_BYTES, deadline)?) {
                return Ok(reply);
            }
        }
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
            let mut buffer = [0; 8192];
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

/// The system's resolver has no time limit, so it runs on a thread that can be left behind.
fn resolve(address: &str, deadline: Deadline) -> Result<Vec<SocketAddr>, Fault> {
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    let (sender, answers) = crossbeam_channel::bounded(1);
    let address = address.to_owned();
    thread::spawn("lookup", move || drop(sender.send(system_lookup()(&address))))?;
    let answers = answers.recv_timeout(deadline.left()?);
    Ok(answers.map_err(|_| io::Error::other("its name did not resolve in time"))??)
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
