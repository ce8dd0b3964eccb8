//! Nodes whose names are looked up in a table, so that no real name server is asked.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::*;
use crate::{Config, Node, State, kv::Store, start::start, testing::Port};

const PATIENCE: Duration = Duration::from_secs(60);
const SEEDS: [&str; 3] = ["n0.test:7400", "n1.test:7400", "n2.test:7400"];

struct Names {
    table: Arc<Mutex<HashMap<String, Vec<SocketAddr>>>>,
    directory: TempDir,
}

impl Names {
    fn new() -> Self {
        Self { table: Arc::default(), directory: tempfile::tempdir().unwrap() }
    }

    fn point(&self, name: &str, ports: &[&Port]) {
        let answers = ports.iter().map(|port| port.address()).collect();
        self.table.lock().insert(name.into(), answers);
    }

    fn lookup(&self) -> Lookup {
        let table = self.table.clone();
        Arc::new(move |name| {
            table.lock().get(name).cloned().ok_or(io::Error::other("no such name"))
        })
    }

    fn config(&self, number: usize, port: &Port) -> Config {
        let config =
            Config::new(self.directory.path().join(number.to_string()), port.address().to_string());
        config.name(format!("n{number}")).advertise(SEEDS[number]).seeds(SEEDS).expect(3)
    }

    fn start(&self, number: usize, port: &Port) -> Node<Store> {
        start(&self.config(number, port), Store::default(), self.lookup()).unwrap()
    }
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn ports() -> [Port; 3] {
    [(); 3].map(|()| Port::reserve().unwrap())
}

fn await_ready(nodes: &[Node<Store>]) {
    nodes.iter().for_each(|node| node.with_timeout(PATIENCE).ready().wait().unwrap());
}

#[test]
fn late_names_form_a_cluster_and_new_addresses_reconnect_it() {
    let (names, first, second) = (Names::new(), ports(), ports());
    let nodes = [0, 1, 2].map(|number| names.start(number, &first[number]));
    eventually("the status names the unresolved seeds", || {
        let reason = nodes[0].status().reason.unwrap();
        SEEDS[1..].iter().all(|seed| reason.contains(seed)) && reason.contains("no such name")
    });
    assert_eq!(nodes[0].status().state, State::Forming);

    // Each name's first answer is one where nothing listens.
    (0..3).for_each(|number| names.point(SEEDS[number], &[&second[number], &first[number]]));
    await_ready(&nodes);
    let cluster = nodes[0].status().cluster_id;

    // The first node runs on, so it has to look the others up again.
    let [stayer, moved @ ..] = nodes;
    drop(moved);
    let third = ports();
    let moved = [1, 2].map(|number| names.start(number, &third[number]));
    (1..3).for_each(|number| names.point(SEEDS[number], &[&third[number]]));
    await_ready(&moved);
    await_ready(&[stayer]);
    assert_eq!(moved[0].status().cluster_id, cluster);
}

#[test]
fn a_hung_lookup_holds_up_neither_other_names_nor_a_stop() {
    let (names, ports) = (Names::new(), ports());
    let (_never, hang) = crossbeam_channel::bounded::<()>(0);
    let [hung, answered] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let lookup: Lookup = Arc::new({
        let (hung, answered) = (hung.clone(), answered.clone());
        move |name| {
            if name == SEEDS[1] {
                hung.fetch_add(1, Ordering::SeqCst);
                let _ = hang.recv();
            } else if name == SEEDS[2] && hung.load(Ordering::SeqCst) > 0 {
                answered.fetch_add(1, Ordering::SeqCst);
            }
            Err(io::Error::other("no such name"))
        }
    });
    let node = start(&names.config(0, &ports[0]), Store::default(), lookup).unwrap();
    eventually("the other name is tried again and again", || answered.load(Ordering::SeqCst) >= 3);
    assert_eq!(node.stop(), Ok(()));
    assert_eq!(hung.load(Ordering::SeqCst), 1);
}
