//! The Raft port: taken, shared by mistake, or spoken to in another protocol.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
};

use raftwright::{Admin, Config, ErrorCode, Node};

use crate::{ledger::Ledger, rig::*};

/// Sends the bytes, and gives all that comes back before the node hangs up.
fn exchange(address: &str, bytes: &[u8]) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn junk_is_named_in_the_log_and_harms_nothing() {
    for (junk, named) in [
        (&b"GET /status HTTP/1.1\r\nHost: x\r\n\r\n"[..], "an HTTP request"),
        (b"\x16\x03\x01\x00\x05hello", "a TLS handshake"),
        (b"\x1b[2J\r\n", r"x1b[2J"),
        (b"RAFTWRT\n\xff\xff\xff\xff\0\0\0\0", "a frame of 4294967295 bytes"),
        (b"RAFTWRT\n\0\x01\0\x01\0\0\0\0", "a frame of 65537 bytes"),
        (b"RAFTWRT\n\0\0\0\x01\0\0\0\0x", "fails its checksum"),
    ] {
        // The log of junk is rate-limited, so each kind gets a node.
        let (site, logs) = (Site::new(), Logs::default());
        let node = ready(site.config().logger(logs.logger()), Ledger::default());
        exchange(&site.address, junk);
        eventually(named, || logs.contains(named));
        assert_eq!(node.propose("a").wait(), Ok(1));
    }
}

#[test]
fn an_http_client_is_told_which_port_this_is() {
    let site = Site::new();
    let _node = site.start(Ledger::default());
    let answer = exchange(&site.address, b"GET / HTTP/1.1\r\n\r\n");
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 400") && body.contains("Raft port"), "{answer}");
    assert!(head.ends_with(&format!("Content-Length: {}", body.len())), "{answer}");
}

#[test]
fn a_sound_frame_that_is_no_hello_is_hung_up_on() {
    let site = Site::new();
    let node = site.start(Ledger::default());
    for payload in [&b""[..], b"\xff\xff\xff\xff", b"not a hello"] {
        let header = [(payload.len() as u32).to_be_bytes(), crc32fast::hash(payload).to_be_bytes()];
        exchange(&site.address, &[b"RAFTWRT\n", header.as_flattened(), payload].concat());
    }
    assert_eq!(node.propose("a").wait(), Ok(1));
}

#[test]
fn silent_connections_do_not_keep_others_out() {
    let site = Site::new();
    let node = site.start(Ledger::default());
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(&site.address).unwrap()).collect();
    assert_eq!(node.propose("a").wait(), Ok(1));
    eventually("an admin client gets in", || Admin::connect(&site.address).is_ok());
}

#[test]
fn a_port_in_use_is_refused_before_anything_is_written() {
    let site = Site::new();
    let _taken = TcpListener::bind(&site.address).unwrap();
    assert_fails(site.try_start(), ErrorCode::InvalidConfig, &[&site.address, "in use"]);
    assert!(files(site.root.path()).is_empty());
}

#[test]
fn a_wildcard_is_refused_before_anything_is_written() {
    let site = Site::new();
    for wildcard in ["0.0.0.0:7400", "[::]:7400"] {
        let started = Node::start(site.config().advertise(wildcard), Ledger::default());
        assert_fails(started, ErrorCode::InvalidConfig, &["wildcard"]);
    }
    assert!(files(site.root.path()).is_empty());
}

#[test]
fn port_zero_advertises_the_port_that_was_bound() {
    let site = Site::new();
    let node = ready(Config::new(site.data_dir(), "127.0.0.1:0").expect(1), Ledger::default());
    assert_eq!(Admin::connect(node.address()).unwrap().status().unwrap().address, node.address());
}
