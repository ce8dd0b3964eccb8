//! The options of `/kv`, the routes of `/lock`, and expiry under a wall clock that jumps.

mod clock_jump;

use raftwright::State;
use raftwright_cli::local::{Answer, Client};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::run::{formed, wait_for_state};

/// Checks the status, and the error's code unless that is empty.
#[track_caller]
fn ask(node: &Client, request: &str, body: &str, status: u16, code: &str) -> Answer {
    let (method, path) = request.split_once(' ').unwrap();
    let answer = node.send(method, path, body).unwrap();
    assert_eq!(answer.status, status, "{request}: {}", answer.text());
    if !code.is_empty() {
        assert_eq!(parsed(&answer)["error"]["code"], code, "{request}");
    }
    answer
}

#[track_caller]
fn done(node: &Client, request: &str, body: &str) -> Answer {
    ask(node, request, body, 200, "")
}

fn parsed(answer: &Answer) -> Value {
    serde_json::from_slice(&answer.body).unwrap()
}

fn header(answer: &Answer, name: &str) -> Option<f64> {
    let value = answer.headers.get(format!("raftwright-{name}"))?;
    Some(value.to_str().unwrap().parse().unwrap())
}

#[test]
fn writes_take_conditions_and_a_time_to_live() {
    let cluster = formed(1);
    let node = &cluster[0].client;
    assert_eq!(header(&done(node, "PUT /kv/k?absent&ttl=30d", "a"), "revision"), Some(1.0));
    ask(node, "PUT /kv/k?absent", "b", 409, "compare_failed");
    done(node, "POST /kv/k?revision=1", "c");
    ask(node, "DELETE /kv/k?revision=1", "", 409, "compare_failed");
    let read = done(node, "GET /kv/k", "");
    assert_eq!((&*read.text(), header(&read, "revision")), ("ac", Some(2.0)));
    assert!((29.9..=30.0).contains(&(header(&read, "ttl").unwrap() / 86400.0)));
    done(node, "PUT /kv/k?revision=2&prev=ac", "d");
    assert_eq!(header(&done(node, "GET /kv/k", ""), "ttl"), None);

    for request in [
        "PUT /kv/k?ttl=0s",
        "PUT /kv/k?ttl=30",
        "PUT /kv/k?ttl=11years",
        "PUT /kv/k?revision=-1",
        "PUT /kv/k?absent&revision=3",
        "PUT /kv/k?lock=l",
        "GET /kv/k?limit=5",
        "GET /kv/k?prefix&limit=0",
        "DELETE /kv/?prefix",
        "DELETE /kv/?prefix=k",
        "DELETE /kv/k?prefix&revision=3",
        "PUT /lock/l",
        "PUT /lock/?ttl=5s",
        "DELETE /lock/l",
    ] {
        ask(node, request, "", 400, "misuse");
    }
    assert_eq!(done(node, "GET /kv/k", "").text(), "d");
}

#[test]
fn a_prefix_is_scanned_page_by_page_and_deleted() {
    let cluster = formed(1);
    let node = &cluster[0].client;
    for key in ["a", "b/1+&", "b/%ff", "c"] {
        done(node, &format!("PUT /kv/{key}"), "\"\n");
    }
    let first = parsed(&done(node, "GET /kv/b/?prefix&limit=1", ""));
    let entry = json!({"key": "b/1+&", "value": "\"\n", "revision": 2, "created": 2, "ttl": null});
    assert_eq!((&first["entries"], &first["revision"]), (&json!([entry]), &json!(4)));
    let next = format!("GET /kv/b/?prefix&after={}", first["next"].as_str().unwrap());
    let second = parsed(&done(node, &next, ""));
    assert_eq!(
        (&second["entries"][0]["key_hex"], &second["next"]),
        (&json!("622fff"), &json!(null))
    );

    done(node, "DELETE /kv/b/?prefix", "");
    let left = parsed(&done(node, "GET /kv/?prefix", ""));
    let keys: Vec<_> = left["entries"].as_array().unwrap().iter().map(|e| &e["key"]).collect();
    assert_eq!(keys, ["a", "c"]);
}

#[test]
fn a_lock_guards_writes_until_it_is_released() {
    let cluster = formed(1);
    let node = &cluster[0].client;
    let acquire = || parsed(&done(node, "PUT /lock/l?ttl=1h", "me"))["fence"].as_u64().unwrap();
    let fence = acquire();
    ask(node, "PUT /lock/l?ttl=1h&wait=50ms", "you", 409, "lock_held");
    let holder = parsed(&done(node, "GET /lock/l", ""));
    assert_eq!((&holder["owner"], &holder["fence"]), (&json!("me"), &json!(fence)));
    let requests = ["PUT /kv/k?lock=l&", "POST /lock/l?ttl=2h&", "DELETE /lock/l?"];
    let requests = requests.map(|request| format!("{request}fence={fence}"));
    requests.iter().for_each(|request| drop(done(node, request, "")));
    ask(node, "GET /lock/l", "", 404, "not_found");
    assert!(acquire() > fence);
    requests.iter().for_each(|request| drop(ask(node, request, "", 409, "lock_lost")));
}

#[test]
fn beyond_loopback_locks_are_off_like_keys() {
    let mut cluster = crate::run::cluster(1);
    let open = cluster[0].http_address().replace("127.0.0.1", "0.0.0.0");
    cluster.add_flags(&["--http", &open]);
    cluster[0].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    ask(&cluster[0].client, "PUT /lock/l?ttl=1s", "", 403, "unauthenticated");
}

#[test]
fn a_node_that_is_cut_off_gives_its_age_and_refuses_past_the_maximum() {
    let mut cluster = formed(3);
    let node = cluster[0].client.clone();
    done(&node, "PUT /kv/k", "v");
    assert!(header(&done(&node, "GET /kv/k?max_age=30s", ""), "age").unwrap() <= 30.0);
    for other in [1, 2] {
        cluster[other].end(Signal::KILL).unwrap();
    }
    wait_for_state(&cluster, 0, State::NoLeader, &[]);
    cluster
        .wait_for("the age to grow", || {
            let age = header(&done(&node, "GET /kv/k?stale", ""), "age").unwrap();
            raftwright_cli::local::ensure(age > 1.0, || format!("it is {age}"))
        })
        .unwrap();
    ask(&node, "GET /kv/k?max_age=1s", "", 503, "too_stale");
    ask(&node, "GET /kv/?prefix&max_age=1s", "", 503, "too_stale");
    assert_eq!(done(&node, "GET /kv/k?max_age=1h", "").text(), "v");
    assert!(header(&ask(&node, "GET /kv/x?stale", "", 404, "not_found"), "age").unwrap() > 1.0);
}
