//! The cluster under measurement, and the client that loads it.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    path::Path,
    time::{Duration, Instant},
};

use raftwright::{
    Command, Config, Consistency, Digest, Error, Fatal, Node, OutputCodec, Snapshot, StateMachine,
    Status, testing::Port,
};

use crate::{Result, latencies::Latencies};

pub const NODES: usize = 3;
pub const MIB: u64 = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Counter {
    pub count: u64,
    /// How many MiB of filler its snapshots carry, as those of a large state would.
    pub ballast: u64,
}

impl StateMachine for Counter {
    type Output = u64;

    fn apply(&mut self, _: Command<'_>) -> std::result::Result<u64, Fatal> {
        self.count += 1;
        Ok(self.count)
    }

    fn snapshot(&self) -> std::result::Result<Snapshot, Fatal> {
        let Self { count, ballast } = *self;
        Ok(Snapshot::stream(move |to| {
            to.write_all(&count.to_be_bytes())?;
            // Random, so that no layer below can compress it away.
            let mut filler = vec![0; (ballast.min(1) * MIB) as usize];
            File::open("/dev/urandom")?.read_exact(&mut filler)?;
            Ok((0..ballast).try_for_each(|_| to.write_all(&filler))?)
        }))
    }

    fn restore(&mut self, from: &mut dyn Read) -> std::result::Result<(), Fatal> {
        let mut count = [0; 8];
        from.read_exact(&mut count)?;
        let ballast = io::copy(from, &mut io::sink())? / MIB;
        *self = Self { count: u64::from_be_bytes(count), ballast };
        Ok(())
    }

    fn output_codec(&self) -> Option<OutputCodec<u64>> {
        let encode = |count: &u64, to: &mut Vec<u8>| {
            to.extend(count.to_be_bytes());
            Ok(())
        };
        Some(OutputCodec::new(encode, |bytes| Ok(u64::from_be_bytes(bytes.try_into()?))))
    }

    fn digest(&self) -> std::result::Result<Option<Digest>, Fatal> {
        Ok(Some(Digest::bytes(self.count.to_be_bytes())))
    }
}

/// Loopback addresses, and the ports that keep them reserved.
pub fn reserve(count: usize) -> Result<(Vec<String>, Vec<Port>)> {
    let ports = (0..count).map(|_| Ok(Port::reserve()?)).collect::<Result<Vec<_>>>()?;
    Ok((ports.iter().map(|port| port.address().to_string()).collect(), ports))
}

pub fn name(number: usize) -> String {
    format!("n{}", number + 1)
}

/// The config of one node, where all of `seeds` are founders and other settings are the defaults.
pub fn config(directory: &Path, number: usize, listen: &str, seeds: &[String]) -> Config {
    let name = name(number);
    Config::new(directory.join(&name), listen).name(name).seeds(seeds).expect(seeds.len() as u32)
}

/// Starts a founder at each address, and gives them once they are ready, with the leader first.
pub fn found(
    directory: &Path,
    addresses: &[String],
    ballast: u64,
    configure: impl Fn(Config) -> Config,
) -> Result<Vec<Node<Counter>>> {
    let start = |(number, listen): (usize, &String)| {
        let config = configure(config(directory, number, listen, addresses));
        Ok(Node::start(config, Counter { count: 0, ballast })?)
    };
    let mut nodes = addresses.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
    nodes.iter().try_for_each(await_ready)?;
    let leader = nodes.iter().position(|node| leads(&node.status())).ok_or("no node leads")?;
    nodes.swap(0, leader);
    Ok(nodes)
}

pub fn await_ready(node: &Node<impl StateMachine>) -> Result<()> {
    Ok(node.with_timeout(TIMEOUT).ready().wait()?)
}

pub fn count(node: &Node<Counter>) -> Result<u64> {
    let node = node.with_timeout(TIMEOUT);
    Ok(node.read(Consistency::Linearizable, |counter| counter.count).wait()?)
}

/// Figures count only if every node has applied each acknowledged write once.
pub fn check_counts(nodes: &[Node<Counter>], written: u64) -> Result<()> {
    nodes.iter().try_for_each(|node| check_count(count(node)?, written))
}

pub fn check_count(count: u64, written: u64) -> Result<()> {
    if count != written {
        return Err(format!("{written} writes were acknowledged, but a node has {count}").into());
    }
    Ok(())
}

pub fn leads(status: &Status) -> bool {
    status.leader.as_ref() == Some(&status.name)
}

/// Keeps `in_flight` requests going from this thread for as long as `more` says, then waits for the
/// last. `more` is given the time and the number sent.
pub fn pipeline<H, T>(
    in_flight: usize,
    mut more: impl FnMut(Instant, u64) -> bool,
    mut send: impl FnMut() -> H,
    mut wait: impl FnMut(H) -> std::result::Result<T, Error>,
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

/// For `pipeline`: goes on for this long.
pub fn lasting(length: Duration) -> impl Fn(Instant, u64) -> bool {
    let end = Instant::now() + length;
    move |now, _| now < end
}
