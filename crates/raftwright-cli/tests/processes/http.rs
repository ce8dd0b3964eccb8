//! The HTTP routes.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    thread,
    time::Duration,
};

use raftwright::{
    State,
    kv::{MAX_KEY_BYTES, MAX_VALUE_BYTES},
    limits::MAX_COMMAND_BYTES,
};
use raftwright_cli::local::{Answer, Client, Cluster, Result, Writers, ensure, wait_for};
use rustix::process::Signal;

use crate::run::{cluster, conclude, formed, wait_for_state};

#[track_caller]
fn assert_error(answer: Result<Answer>, status: u16, code: &str, word: &str) {
    let answer = answer.unwrap();
    assert_eq!(answer.status, status, "{}", answer.text());
    assert_eq!(answer.headers["content-type"], "application/json");
    let json: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
    assert_eq!(json["error"]["code"], code, "{json}");
    assert!(json["error"]["message"].as_str().unwrap().contains(word), "{json}");
}

#[track_caller]
fn done(node: &Client, method: &str, path: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    node.send(method, path, body).unwrap().success().unwrap()
}

#[track_caller]
fn value(node: &Client, path: &str) -> Vec<u8> {
    done(node, "GET", path, "")
}

/// Sends bytes that a client library would not, and gives the whole answer.
fn raw(cluster: &Cluster, request: &[u8]) -> String {
    let mut stream = TcpStream::connect(cluster[0].http_address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(request).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn each_write_through_one_node_is_read_at_once_through_another() {
    let cluster = formed(3);
    let [a, b, c] = [0, 1, 2].map(|node| &cluster[node].client);
    assert_error(a.get("/kv/k"), 404, "not_found", "\"k\"");
    assert_error(a.send("PUT", "/kv/k?prev=", "x"), 409, "compare_failed", "?prev");
    done(a, "PUT", "/kv/k", "one");
    assert_eq!(value(b, "/kv/k"), b"one");
    done(b, "POST", "/kv/k?timeout=30s", ", two");
    assert_eq!(value(c, "/kv/k?stale=false"), b"one, two");
    assert_error(c.send("PUT", "/kv/k?prev=one", "x"), 409, "compare_failed", "?prev");
    done(c, "PUT", "/kv/k?prev=one%2C+two", "");
    assert_eq!(value(a, "/kv/k"), b"");
    assert_eq!(value(a, "/kv/k?stale"), b"");
    done(a, "DELETE", "/kv/k", "");
    assert_error(b.get("/kv/k"), 404, "not_found", "\"k\"");
    done(b, "DELETE", "/kv/k", "");
    assert_eq!(value(c, "/healthz"), b"ok\n");
    assert_eq!(value(c, "/readyz"), b"ready\n");
}

#[test]
fn keys_values_and_prev_may_hold_any_bytes() {
    let cluster = formed(1);
    let node = &cluster[0].client;
    let bytes: Vec<u8> = (0..=255).collect();
    let encoded: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
    let path = format!("/kv/{encoded}");
    assert_error(node.get(&path), 404, "not_found", "\\xff");
    done(node, "PUT", &path, &bytes);
    let answer = node.get(&path).unwrap();
    assert_eq!(answer.headers["content-type"], "application/octet-stream");
    assert_eq!(answer.body, bytes);
    done(node, "PUT", &format!("{path}?prev={encoded}"), "swapped");
    assert_eq!(value(node, &path), b"swapped");

    let keys = ["a/b", "a/b/", "a//b", "/a/b", "a/../b", "b", "a+b", "a%20b", "a%252Fb"];
    keys.iter().for_each(|key| drop(done(node, "PUT", &format!("/kv/{key}"), key)));
    keys.iter().for_each(|key| assert_eq!(value(node, &format!("/kv/{key}")), key.as_bytes()));
    assert_eq!(value(node, "/kv/a%2Fb"), b"a/b");
}

#[test]
fn a_malformed_request_gets_a_json_error_and_changes_nothing() {
    let cluster = formed(1);
    let node = &cluster[0].client;
    for (method, path, status, word) in [
        ("PUT", "/kv/k?timeout=soon", 400, "with a unit"),
        ("PUT", "/kv/k?timeout=5", 400, "with a unit"),
        ("GET", "/kv/k?timeout=0s", 400, "more than 0"),
        ("GET", "/kv/k?timeout=9999999years", 400, "at most"),
        ("GET", "/kv/k?stale=perhaps", 400, "true or false"),
        ("PUT", "/kv/k?perv=x", 400, "?prev"),
        ("PUT", "/kv/k?prev=x&prev=y", 400, "twice"),
        ("POST", "/kv/k?prev=x", 400, "?timeout"),
        ("DELETE", "/kv/k?prev=x", 400, "?timeout"),
        ("PUT", "/kv/", 400, "empty"),
        ("GET", "/kv/", 400, "empty"),
        ("GET", "/", 404, "/kv/KEY"),
        ("PUT", "/k", 404, "/kv/KEY"),
        ("OPTIONS", "/kv/k", 405, "OPTIONS"),
        ("POST", "/status", 405, "POST"),
    ] {
        assert_error(node.send(method, path, ""), status, "misuse", word);
    }
    assert_eq!(node.send("POST", "/status", "").unwrap().headers["allow"], "GET,HEAD");
    let cut_short =
        raw(&cluster, b"PUT /kv/k HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf");
    assert!(
        cut_short.starts_with("HTTP/1.1 400") && cut_short.contains("incomplete"),
        "{cut_short}"
    );
    assert!(raw(&cluster, b"\x16\x03\x01 junk\r\n\r\n").starts_with("HTTP/1.1 400"));
    assert_error(node.get("/kv/k"), 404, "not_found", "k");
}

#[test]
fn an_oversized_write_is_refused_and_the_largest_is_replicated() {
    let cluster = formed(3);
    let writers = Writers::start(cluster.clients(0..3)).unwrap();
    let [a, b] = [0, 1].map(|node| &cluster[node].client);
    let (limit, largest) = (MAX_VALUE_BYTES.to_string(), vec![7; MAX_VALUE_BYTES]);
    let path = format!("/kv/{}", "k".repeat(MAX_KEY_BYTES));
    done(a, "PUT", &format!("{path}?timeout=30s"), &largest);

    for size in [MAX_VALUE_BYTES + 1, MAX_COMMAND_BYTES + 1] {
        assert_error(a.send("PUT", &path, vec![0; size]), 413, "too_large", &limit);
    }
    assert_error(b.send("POST", &format!("{path}?timeout=30s"), "x"), 413, "too_large", &limit);
    for method in ["GET", "PUT", "DELETE"] {
        assert_error(a.send(method, &format!("{path}k"), ""), 413, "too_large", "key");
    }
    let head = format!("PUT {path} HTTP/1.1\r\nHost: a\r\n");
    let announced = format!("{head}Expect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n");
    let chunk = format!("100000\r\n{}\r\n", "x".repeat(1 << 20));
    let chunked = format!("{head}Transfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n", chunk.repeat(4));
    for request in [announced, chunked] {
        let answer = raw(&cluster, request.as_bytes());
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("too_large"), "{answer}");
    }
    assert!(value(b, &path) == largest);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

/// Opens connections that send `request` and read nothing, until `probe` is refused. Small requests
/// still work then, and the probe works again once those connections are gone.
#[track_caller]
fn assert_bounded(
    cluster: &Cluster,
    request: &[u8],
    word: &str,
    probe: impl Fn() -> Result<Answer>,
) {
    let (usual, mut stalled) = (probe().unwrap().status, Vec::new());
    let refusal = loop {
        assert!(stalled.len() < 200, "nothing pushed back");
        let mut stream = TcpStream::connect(cluster[0].http_address()).unwrap();
        // The probe may have taken the last room, so that this one is refused.
        let _ = stream.write_all(request);
        stalled.push(stream);
        match probe() {
            Ok(answer) if answer.status != usual => break answer,
            _ => {}
        }
    };
    assert_error(Ok(refusal), 503, "overloaded", word);
    assert!(stalled.len() * MAX_VALUE_BYTES > 32 << 20, "refused with room to spare");
    done(&cluster[0].client, "DELETE", "/kv/small?timeout=30s", "");
    assert_eq!(value(&cluster[0].client, "/healthz"), b"ok\n");
    drop(stalled);
    wait_for("room", || ensure(probe()?.status == usual, || "still refused".into())).unwrap();
}

#[test]
fn answers_that_are_not_read_take_bounded_memory() {
    let cluster = formed(1);
    let node = &cluster[0].client;
    done(node, "PUT", "/kv/k?timeout=30s", vec![7; MAX_VALUE_BYTES]);
    // The kernel's buffers may take the first few.
    let requests = "GET /kv/k?stale HTTP/1.1\r\nHost: a\r\n\r\n".repeat(16);
    assert_bounded(&cluster, requests.as_bytes(), "answers", || node.get("/kv/k?stale"));
}

#[test]
fn bodies_that_are_not_finished_take_bounded_memory() {
    let (cluster, body) = (formed(1), "x".repeat(MAX_VALUE_BYTES));
    let head = format!("PUT /kv/k HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", body.len());
    // An unknown option is refused once the body has been read, and spares the disk.
    let probe = || cluster[0].client.send("PUT", "/kv/k?unknown", &body);
    assert_bounded(&cluster, (head + &body[1..]).as_bytes(), "bodies", probe);
}

#[test]
fn of_racing_compare_and_sets_exactly_one_wins() {
    let cluster = formed(3);
    let nodes = cluster.clients((0..9).map(|racer| racer % 3));
    done(&nodes[0], "PUT", "/kv/lock", "free");
    let statuses: Vec<u16> = thread::scope(|scope| {
        let race = |(racer, node): (usize, Client)| {
            scope.spawn(move || {
                node.send("PUT", "/kv/lock?prev=free&timeout=30s", racer.to_string())
            })
        };
        let racers: Vec<_> = nodes.iter().cloned().enumerate().map(race).collect();
        racers.into_iter().map(|racer| racer.join().unwrap().unwrap().status).collect()
    });
    assert_eq!(statuses.iter().filter(|status| **status == 409).count(), 8, "{statuses:?}");
    let winner = statuses.iter().position(|status| *status == 200).unwrap();
    assert_eq!(value(&nodes[0], "/kv/lock"), winner.to_string().as_bytes());
}

#[test]
fn without_a_quorum_a_write_says_whether_it_may_apply_and_a_stale_read_answers() {
    let mut cluster = cluster(3);
    // The leader must still lead when the first write reaches it, however busy the machine.
    cluster.add_flags(&["--election-timeout", "3s"]);
    cluster.start(0..3).unwrap();
    let leader = cluster.wait_for_voters(3).unwrap();
    let (node, others) = (cluster[leader].client.clone(), [(leader + 1) % 3, (leader + 2) % 3]);
    done(&node, "PUT", "/kv/k", "old");
    others.iter().for_each(|other| assert!(!cluster[*other].end(Signal::KILL).unwrap().success()));

    assert_error(node.send("PUT", "/kv/unknown?timeout=500ms", "x"), 504, "outcome_unknown", "");
    wait_for_state(&cluster, leader, State::NoLeader, &[]);
    assert_error(node.send("PUT", "/kv/k?timeout=100ms", "new"), 503, "no_leader", "");
    assert_error(node.get("/kv/k?timeout=100ms"), 503, "no_leader", "");
    assert_error(node.get("/readyz"), 503, "not_ready", "no_leader: ");
    assert_eq!(value(&node, "/healthz"), b"ok\n");
    assert_eq!(value(&node, "/kv/k?stale"), b"old");

    cluster.start(others).unwrap();
    cluster.wait_for_voters(3).unwrap();
    done(&node, "PUT", "/kv/later?timeout=30s", "x");
    assert_eq!(value(&node, "/kv/k"), b"old");
}

#[test]
fn readyz_gives_the_reason_while_a_node_waits() {
    let mut cluster = cluster(3);
    cluster[0].start().unwrap();
    wait_for_state(&cluster, 0, State::Forming, &[]);
    assert_error(cluster[0].client.get("/readyz"), 503, "not_ready", &cluster[1].address());
}

#[test]
fn beyond_loopback_kv_needs_insecure_and_the_probes_do_not() {
    let mut cluster = cluster(1);
    let open = cluster[0].http_address().replace("127.0.0.1", "0.0.0.0");
    cluster.add_flags(&["--http", &open]);
    cluster[0].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    let node = cluster[0].client.clone();
    for method in ["GET", "PUT", "POST", "DELETE"] {
        assert_error(node.send(method, "/kv/k", ""), 403, "unauthenticated", "--insecure");
    }
    assert_eq!(value(&node, "/readyz"), b"ready\n");

    cluster[0].end(Signal::TERM).unwrap();
    assert!(cluster[0].log().contains("/kv is off"));
    cluster.add_flags(&["--insecure"]);
    cluster[0].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    assert_error(node.get("/kv/k"), 404, "not_found", "k");
}
