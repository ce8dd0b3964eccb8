//! Bytes on a socket, split anywhere: through the frame reader, and from a stranger into a core.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use raftwright::fuzzing::{Frames, PREAMBLE, encode_frames, is_plain};
use raftwright_core::{
    Closed, ErrorCode, FileId, SnapshotFile,
    admin::{self, Reply, Request},
};

use crate::{
    cluster::{Cluster, ELECTION_TIMEOUT, End, HELLO, REHEARSAL, REQUESTS, tell},
    forge::splice,
    schema::{self, Value},
    tape::{Tape, seed},
    words::{check_text, unless_refused},
};

const LIMIT: usize = 300;
const MAX_FRAMES: usize = 12;
const TIMEOUT: Duration = Duration::from_millis(120);

pub fn run(input: &[u8]) {
    let tape = &mut Tape(input);
    let (part, sizes) = (tape.below(8), [(); 3].map(|()| 1 + usize::from(tape.byte())));
    match part {
        0 => read_stream(tape.0, &sizes),
        1 => {
            let pieces = std::iter::from_fn(|| (!tape.is_empty()).then(|| tape.piece()));
            round_trip(pieces.map(Bytes::copy_from_slice).collect(), &sizes);
        }
        2 => read_as_client(tape),
        3 => {
            let mut cluster = Cluster::formed();
            cluster.start(3);
            converse(cluster, tape, &sizes);
        }
        // A node by itself is cheaper: one that is forming, or the only voter.
        _ => {
            let mut cluster = Cluster::new();
            if part > 4 {
                let settings = &mut cluster.machines[0].settings;
                (settings.seeds, settings.expect) = (Vec::new(), Some(1));
            }
            cluster.start(0);
            cluster.run_for(Duration::from_millis(5));
            converse(cluster, tape, &sizes);
        }
    }
}

fn reads<'a>(mut stream: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    let next = move |size: &usize| stream.split_off(..stream.len().min(*size));
    sizes.iter().cycle().map_while(next).take_while(|read| !read.is_empty())
}

/// The frames, and what the junk after them is called.
fn decode(stream: &[u8], sizes: &[usize]) -> (Vec<Bytes>, Option<String>) {
    let (mut reader, mut frames) = (Frames::default(), Vec::new());
    for mut read in reads(stream, sizes) {
        loop {
            match reader.next(&mut read, LIMIT) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break assert!(read.is_empty(), "some bytes were left unread"),
                Err(junk) => return (frames, Some(junk)),
            }
        }
    }
    (frames, None)
}

fn read_stream(stream: &[u8], sizes: &[usize]) {
    let ((frames, junk), split) = (decode(stream, &[usize::MAX]), decode(stream, sizes));
    assert_eq!((&frames, junk.is_some()), (&split.0, split.1.is_some()));
    junk.iter().chain(&split.1).for_each(|junk| check_text(junk));
    // Another protocol is named by as much of it as has arrived.
    if stream.starts_with(PREAMBLE) {
        assert_eq!(junk, split.1);
        assert!(is_plain(stream));
    } else {
        assert_eq!(is_plain(stream), junk.is_none());
    }
    assert!(frames.iter().all(|frame| frame.len() <= LIMIT));
    assert!(stream.starts_with(&encode_frames(&frames, usize::MAX)), "a frame was made up");
}

fn round_trip(frames: Vec<Bytes>, sizes: &[usize]) {
    let (read, junk) = decode(&encode_frames(&frames, sizes[0]), &sizes[1..]);
    let fitting = frames.iter().take_while(|frame| frame.len() <= LIMIT).count();
    assert_eq!((&read[..], junk.is_some()), (&frames[..fitting], fitting < frames.len()));
}

/// What an admin client makes of a frame from whatever it has dialled.
fn read_as_client(tape: &mut Tape<'_>) {
    let frame = Bytes::copy_from_slice(tape.0);
    unless_refused(admin::check_hello(frame.clone()), ErrorCode::ALL);
    let file = SnapshotFile { id: FileId::new(1).unwrap(), size: 1, checksum: 0 };
    unless_refused(admin::chunk(file, frame.clone()).transpose(), ErrorCode::ALL);
    if let Some(Ok(reply)) = admin::reply(1, frame) {
        assert_eq!(serde_json::from_slice(&serde_json::to_vec(&reply).unwrap()).ok(), Some(reply));
    }
}

fn request(id: u64, json: &[u8]) -> Vec<u8> {
    let frame = admin::request(id, &Request::Status, TIMEOUT);
    schema::with("Frame", &frame, "request.json", Value::LengthDelimited(json.into()))
}

/// A stranger's side of one connection. Its frames have the right checksums, unless it says not.
fn converse(mut cluster: Cluster, tape: &mut Tape<'_>, sizes: &[usize]) {
    let Some(end) = cluster.connect(0) else { return };
    let (hints, mut reader, mut sent) = (cluster.hints(0), Frames::default(), Vec::new());
    // An admin client that sends only requests, whatever is in them, is owed an answer to each.
    let (mut is_owed, mut asked) = (true, Vec::new());
    while !tape.is_empty() && sent.len() < MAX_FRAMES {
        let (id, kind) = (sent.len() as u64, tape.below(8));
        is_owed &= if sent.is_empty() { kind == 0 } else { kind == 1 };
        let frame = match kind {
            0 => admin::hello().into(),
            1 => {
                asked.push(id);
                request(id, tape.piece())
            }
            2 => tape.piece().into(),
            3 => hints.edit_some(tape, "Frame", &REHEARSAL.samples[&(HELLO, 0)]),
            4 => {
                let json = tape.pick(&REQUESTS);
                hints.edit_some(tape, "Frame", &request(id, json.as_bytes()))
            }
            5 => hints.edit_some(tape, "Frame", &[]),
            _ => {
                let sample = REHEARSAL.samples.values().nth(tape.below(REHEARSAL.samples.len()));
                hints.edit_some(tape, "Frame", sample.unwrap())
            }
        };
        tell(|| format!("SENT{}", schema::show("Frame", &frame)));
        let mut bytes = encode_frames(&[frame.into()], usize::MAX);
        bytes.drain(..if sent.is_empty() { 0 } else { PREAMBLE.len() });
        if kind == 7 {
            bytes = splice(tape, &bytes);
        }
        reads(&bytes, sizes).for_each(|read| deliver(&mut cluster, end, &mut reader, read));
        sent.push(kind);
        cluster.run_for(Duration::from_millis(3));
    }
    cluster.run_for(TIMEOUT + ELECTION_TIMEOUT / 4);
    cluster.check_reports();
    if is_owed && !sent.is_empty() {
        check_answers(&cluster, end, &asked);
    }
}

fn deliver(
    cluster: &mut Cluster,
    end @ (machine, link): End,
    reader: &mut Frames,
    mut read: &[u8],
) {
    while cluster.is_open(end)
        && let Some(core) = cluster.core(machine)
    {
        match reader.next(&mut read, core.frame_limit(link)) {
            Ok(Some(frame)) => core.handle_frame(link, frame),
            Ok(None) => return core.handle_receiving(link),
            Err(junk) => cluster.hang_up(end, Closed::Junk(junk)),
        }
    }
}

/// Each request has had one answer by its deadline, which the client can read and show.
fn check_answers(cluster: &Cluster, end: End, asked: &[u64]) {
    let (hello, replies) = cluster.received.split_first().expect("a hello is answered");
    assert_eq!(admin::check_hello(hello.clone()), Ok(()));
    // A node that has left says goodbye instead.
    if !cluster.is_open(end) {
        return assert!(cluster.probe(end.0).is_none(), "a request cost its client the link");
    }
    let mut answers: BTreeMap<_, _> = asked.iter().map(|id| (*id, 0)).collect();
    for (id, count) in &mut answers {
        for reply in replies.iter().filter_map(|frame| admin::reply(*id, frame.clone())) {
            match unless_refused(reply, ErrorCode::ALL) {
                Some(Reply::Progress(progress)) => check_text(&progress.step),
                Some(Reply::Plan(plan)) => {
                    plan.to_string().split('\n').for_each(check_text);
                    *count += 1;
                }
                _ => *count += 1,
            }
        }
    }
    assert!(answers.values().all(|count| *count == 1), "the answers by request: {answers:?}");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let frames = [admin::hello(), Bytes::new(), request(1, b"\"status\"").into()];
    let stream = encode_frames(&frames, usize::MAX);
    let streams = [&stream[..], b"GET / HTTP/1.1\r\n", b"HTTP/1.1 400", b"\x16\x03\x01\x02\x00"];
    let mut seeds: Vec<_> = streams.iter().map(|stream| seed(&[0, 0, 2, 8], &[stream])).collect();
    seeds.push(seed(&[1, 4, 0, 6], &[b"one", b"", &[7; LIMIT], &[7; LIMIT + 1]]));
    for (number, sample) in REHEARSAL.samples.values().enumerate() {
        seeds.push(seed(&[2, 0, 0, 0], &[sample]));
        seeds.push(vec![4, 9, 0, 99, 3, 0, 6, number as u8, 0]);
    }
    for json in REQUESTS {
        seeds.extend([3, 5].map(|part| seed(&[part, 9, 0, 99, 0, 1], &[json.as_bytes()])));
    }
    let mut cluster = Cluster::formed();
    let end = cluster.connect(0).unwrap();
    let requests = REQUESTS[..10].iter().map(|json| request(1, json.as_bytes()).into());
    for frame in [admin::hello()].into_iter().chain(requests) {
        cluster.in_flight.push((end, Some(frame)));
        cluster.run_for(TIMEOUT);
    }
    seeds.extend(cluster.received.iter().map(|reply| seed(&[2, 0, 0, 0], &[reply])));
    seeds
}
