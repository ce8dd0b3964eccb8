//! The cluster under measurement, and the client that loads it.

use std::{collections::VecDeque, io::Read, net::TcpListener, path::Path, time::Instant};

use raftwright::{Command, Config, Error, Fatal, Node, Snapshot, StateMachine, Status};

use crate::{Result, latencies::Latencies};

pub const NODES: usize = 3;
pub const COMMAND: [u8; 128] = [b'x'; 128];

pub struct Counter(pub u64);

impl StateMachine for Counter {
    type Output = u64;

    fn apply(&mut self, _: Command<'_>) -> std::result::Result<u64, Fatal> {
        self.0 += 1;
        Ok(self.0)
    }

    fn snapshot(&self) -> std::result::Result<Snapshot, Fatal> {
        Ok(Snapshot::bytes(self.0.to_string()))
    }

    fn restore(&mut self, from: &mut dyn Read) -> std::result::Result<(), Fatal> {
        self.0 = std::io::read_to_string(from)?.parse()?;
        Ok(())
    }
}

pub fn free_addresses() -> Result<Vec<String>> {
    let listeners: Vec<_> = (0..NODES).map(|_| TcpListener::bind("127.0.0.1:0")).collect();
    listeners.into_iter().map(|listener| Ok(listener?.local_addr()?.to_string())).collect()
}

/// Starts one of the founders, with every other setting at its default.
pub fn start(
    directory: &Path,
    number: usize,
    addresses: &[String],
    secret: Option<&str>,
) -> Result<Node<Counter>> {
    let name = format!("n{}", number + 1);
    let listen = addresses.get(number).ok_or("there is no address for this node")?;
    let config = Config::new(directory.join(&name), listen).name(name).seeds(addresses);
    let config = secret.into_iter().fold(config, Config::secret);
    Ok(Node::start(config.expect(addresses.len() as u32), Counter(0))?)
}

pub fn leads(status: &Status) -> bool {
    status.leader.as_ref() == Some(&status.name)
}

/// Keeps `in_flight` requests going from this thread for as long as `more` says, then waits for the
/// last. `more` is given the time and the number sent.
pub fn pipeline<H>(
    in_flight: usize,
    mut more: impl FnMut(Instant, u64) -> bool,
    mut send: impl FnMut() -> H,
    mut wait: impl FnMut(H) -> std::result::Result<u64, Error>,
) -> Result<Latencies> {
    let mut window: VecDeque<(Instant, H)> = VecDeque::with_capacity(in_flight);
    let (mut latencies, mut sent, mut now) = (Latencies::start(), 0, Instant::now());
    loop {
        while window.len() < in_flight && more(now, sent) {
            window.push_back((now, send()));
            sent += 1;
        }
        let Some((began, handle)) = window.pop_front() else { return Ok(latencies.finish()) };
        wait(handle)?;
        now = Instant::now();
        latencies.record(now - began);
    }
}
