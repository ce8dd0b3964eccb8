//! The admin client.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use raftwright::{Admin, ErrorCode, State};

use crate::rig::*;

#[test]
fn it_reports_what_the_node_does_and_reconnects_after_a_restart() {
    let mut cluster = cluster(3);
    let mut admin = Admin::connect_timeout(cluster.address(1), PATIENCE).unwrap();
    assert_eq!(admin.status().unwrap().id, cluster.node(1).status().id);
    assert_eq!(admin.history().unwrap(), cluster.node(1).history());
    let names: Vec<_> = admin.members().unwrap().members.into_iter().map(|m| m.name).collect();
    assert_eq!(names, ["n1", "n2", "n3"]);

    cluster.restart(1).unwrap();
    assert_eq!(admin.status().unwrap().name, "n2");
    cluster.stop(1).unwrap();
    assert_fails(admin.status(), ErrorCode::Unreachable, &[cluster.address(1), "refused"]);
    cluster.restart(1).unwrap();
    assert_eq!(admin.status().unwrap().name, "n2");
}

#[test]
fn a_node_without_a_cluster_says_what_it_waits_for() {
    let (site, seed) = (Site::new(), Site::new());
    let _node = site.start_waiting_for(&seed);
    let mut admin = Admin::connect_timeout(&site.address, PATIENCE).unwrap();
    assert_eq!(admin.status().unwrap().state, State::Forming);
    assert_fails(admin.members(), ErrorCode::NoLeader, &["forming", &seed.address]);
}

#[test]
fn an_address_that_is_not_a_nodes_is_explained() {
    assert_fails(Admin::connect("127.0.0.1"), ErrorCode::InvalidConfig, &["no port"]);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let web_server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
        listener
    });
    let connected = Admin::connect_timeout(&address, PATIENCE);
    assert_fails(connected, ErrorCode::Unreachable, &["an HTTP response", "Raft address"]);

    let _silent = web_server.join().unwrap();
    assert_fails(Admin::connect_timeout(&address, SHORT), ErrorCode::Unreachable, &["within 50ms"]);
}
