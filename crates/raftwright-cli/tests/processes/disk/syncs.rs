//! No acknowledgement or vote leaves before its sync. Killing a node cannot show that, since the
//! kernel keeps what it wrote, so this compares what each node sent with what it had synced by then.

use std::collections::{BTreeMap, HashMap};

use protobuf::{Message as _, UnknownFields, well_known_types::Empty};
use raft::eraftpb::{Message, MessageType::*};
use rustix::process::Signal;

use super::{
    faulty_disk,
    trace::{Call, Event, Trace},
};
use crate::run::online;

/// A Protocol Buffers message of any type.
fn fields(bytes: &[u8]) -> UnknownFields {
    Empty::parse_from_bytes(bytes).unwrap().unknown_fields
}

/// What a node would still have after a power loss.
#[derive(Default)]
struct Durable {
    /// RocksDB's write batches, end to end, for each write-ahead file.
    batches: BTreeMap<String, Vec<u8>>,
    term: u64,
    vote: u64,
    last_index: u64,
}

impl Durable {
    fn sync(&mut self, path: &str, file: &[u8]) {
        const BLOCK: usize = 32 << 10;
        const HARD_STATE: &[u8] = b"\x0ahard_state";
        let mut batches = Vec::new();
        for mut block in file.chunks(BLOCK) {
            while let [_, _, _, _, low, high, _, rest @ ..] = block {
                let (part, next) = rest.split_at(u16::from_le_bytes([*low, *high]).into());
                batches.extend(part);
                block = next;
            }
        }
        // Each batch ends with the hard state, after its length.
        if let Some(at) = batches.windows(HARD_STATE.len()).rposition(|key| key == HARD_STATE) {
            let hard = fields(&batches[at + HARD_STATE.len() + 1..]);
            let number =
                |field| hard.get(field).map_or(0, |v| [&v.varint[..], &v.fixed64].concat()[0]);
            (self.term, self.vote, self.last_index) = (number(1), number(2), number(4));
        }
        self.batches.insert(path.into(), batches);
    }

    fn holds(&self, value: &str) -> bool {
        self.batches
            .values()
            .flat_map(|all| all.windows(value.len()))
            .any(|at| at == value.as_bytes())
    }

    /// The kind of promise that a message makes, if any, and whether the disk backs it.
    fn backs(&self, m: &Message) -> Option<(&'static str, bool)> {
        let (promise, is_stored) = match m.msg_type {
            MsgRequestVote => ("own vote", self.vote == m.from),
            MsgRequestVoteResponse if !m.reject => ("vote", self.vote == m.to),
            MsgAppendResponse if !m.reject => ("entries", self.last_index >= m.index),
            MsgAppend | MsgHeartbeat | MsgHeartbeatResponse => ("term", true),
            _ => return None,
        };
        Some((promise, self.term > m.term || self.term == m.term && is_stored))
    }
}

/// The bytes of one direction of a link.
#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    taken: usize,
    read: usize,
}

impl Stream {
    /// The Raft messages that these bytes complete.
    fn offer(&mut self, more: &[u8]) -> Vec<Message> {
        const PREAMBLE: usize = 8;
        const RAFT_FIELD: u32 = 4;
        self.bytes.truncate(self.taken);
        self.bytes.extend(more);
        let mut messages = Vec::new();
        while let Some([a, b, c, d, _, _, _, _, rest @ ..]) = self.bytes.get(PREAMBLE + self.read..)
            && let Some(frame) = rest.get(..u32::from_be_bytes([*a, *b, *c, *d]) as usize)
        {
            if let Some(raft) = fields(frame).get(RAFT_FIELD) {
                messages.push(Message::parse_from_bytes(&raft.length_delimited[0]).unwrap());
            }
            self.read += 8 + frame.len();
        }
        messages
    }
}

/// For each kind of promise: how many were made, and how many of them too early.
fn audit(calls: &[Call]) -> BTreeMap<&'static str, (usize, usize)> {
    let mut files = HashMap::<_, Vec<u8>>::new();
    let mut streams = HashMap::<_, Stream>::new();
    let mut nodes = HashMap::<_, Durable>::new();
    let mut promises = Vec::new();
    for Call { node, path, event } in calls {
        match event {
            Event::Wrote(bytes) => files.entry(path).or_default().extend(bytes),
            Event::Synced { len, .. } => {
                if let Some(file) = files.get(path) {
                    let records = &file[..file.len().min(*len as usize)];
                    nodes.entry(node).or_default().sync(path, records);
                }
            }
            Event::Sending(bytes) => {
                let (messages, durable) =
                    (streams.entry(path).or_default().offer(bytes), nodes.entry(node).or_default());
                promises.extend(messages.iter().filter_map(|message| durable.backs(message)));
            }
            Event::Sent(count) => streams.entry(path).or_default().taken += count,
            Event::Acknowledged(value) => {
                let holders = nodes.values().filter(|node| node.holds(value)).count();
                promises.push(("write", holders >= 2));
            }
        }
    }
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for (promise, is_backed) in promises {
        let (made, early) = counts.entry(promise).or_default();
        (*made, *early) = (*made + 1, *early + usize::from(!is_backed));
    }
    counts
}

/// The trace of nodes that answer once they have written, and sync only before their next write.
fn with_late_syncs(calls: &[Call]) -> Vec<Call> {
    let (mut late, mut owed) = (Vec::new(), HashMap::new());
    for call in calls.iter().cloned() {
        match call.event {
            Event::Synced { .. } => _ = owed.insert(call.path.clone(), call),
            _ => late.extend(owed.remove(&call.path).into_iter().chain([call])),
        }
    }
    late
}

#[test]
fn no_vote_or_acknowledgement_leaves_before_its_sync() {
    let disk = faulty_disk();
    let (trace, mut cluster) = (Trace::begin(&disk), disk.cluster(3));
    (0..3).for_each(|node| disk.control(&cluster[node], "slow */log/*.log"));
    cluster.start(0..3).unwrap();
    for round in 0..4 {
        let leader = cluster.wait_for_voters(3).unwrap();
        for number in 0..9 {
            let value = format!("value-{round}-{number}");
            let answer = cluster[number % 3].client.send("PUT", "/kv/key?timeout=30s", &value);
            answer.unwrap().success().unwrap();
            trace.note_acknowledged(&value);
        }
        online(&cluster[leader], &["transfer", &cluster[(leader + 1) % 3].name]).completed();
    }
    let leader = cluster.wait_for_voters(3).unwrap();
    cluster[leader].end(Signal::TERM).unwrap();
    cluster.wait_for_voters(3).unwrap();
    cluster.running().into_iter().for_each(|node| _ = cluster[node].end(Signal::TERM).unwrap());

    let calls = trace.calls();
    let (real, late) = (audit(&calls), audit(&with_late_syncs(&calls)));
    assert!(real.keys().eq(&["entries", "own vote", "term", "vote", "write"]), "{real:?}");
    assert!(real.values().all(|(_, early)| *early == 0), "made, and too early: {real:?}");
    for promise in ["entries", "own vote", "vote"] {
        assert!(late[promise].1 > 0, "the audit accepts late syncs: {late:?}");
    }
    let unsynced = calls.into_iter().filter(|call| !matches!(call.event, Event::Synced { .. }));
    let never = audit(&unsynced.collect::<Vec<_>>());
    assert!(never.values().all(|(made, early)| made == early), "{never:?}");
}
