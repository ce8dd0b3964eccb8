//! What the offline calls have in common, and `inspect` and `reset`.

use std::{fs, path::Path};

use raftwright::{Error, ErrorCode, offline};

use crate::{ledger::Ledger, rig::*};

type Call = fn(&Path) -> Result<(), Error>;

/// The calls that need a node's files.
const CALLS: [Call; 5] = [
    |path| offline::inspect(path).map(drop),
    |path| offline::vouch(path).map(drop),
    |path| offline::mark_restored(path).map(drop),
    |path| offline::plan_recovery(path).map(drop),
    |path| offline::recover(path).map(drop),
];

#[test]
fn every_call_refuses_a_directory_in_use() {
    let site = Site::used();
    let (node, path) = (site.start(Ledger::default()), site.data_dir());
    let backup = node.backup(site.root.path().join("backup")).wait().unwrap();
    let others = [
        offline::reset(&path),
        offline::restore(&path, backup.path),
        offline::import(&path, &b"a"[..]),
    ];
    for result in others.map(|r| r.map(drop)).into_iter().chain(CALLS.map(|call| call(&path))) {
        assert_fails(result, ErrorCode::DataDirLocked, &["stop that"]);
    }
    assert_eq!(node.propose("a").wait(), Ok(21));
}

#[test]
fn a_mistyped_directory_is_neither_created_nor_filled() {
    let site = Site::new();
    for call in CALLS {
        assert_fails(call(&site.data_dir()), ErrorCode::InvalidConfig, &["does not exist"]);
        assert_fails(call(site.root.path()), ErrorCode::InvalidConfig, &["is not a Raftwright"]);
    }
    assert_fails(offline::reset(site.data_dir()), ErrorCode::InvalidConfig, &["does not exist"]);
    let outcome = offline::reset(site.root.path()).unwrap();
    assert_eq!((outcome.set_aside, outcome.now), (None, None));
    assert!(files(site.root.path()).is_empty());
}

#[test]
fn inspect_describes_a_stopped_or_crashed_node_and_writes_nothing() {
    let site = Site::used();
    let (node, crashed) = (site.start(Ledger::default()), site.root.path().join("crashed"));
    write(&node, 0..5);
    // The files of a running, quiet node are what a crash would leave.
    copy_tree(&site.data_dir(), &crashed);
    let status = node.status();
    drop(node);

    let before = tree(site.root.path());
    for (path, in_doubt) in [(site.data_dir(), false), (crashed, true)] {
        let found = offline::inspect(&path).unwrap();
        assert_eq!((found.id, found.cluster_id), (Some(status.id), status.cluster_id));
        assert_eq!((found.term, found.last_index), (status.term, status.commit_index));
        assert_eq!((&*found.members[0].address, found.in_doubt), (&*site.address, in_doubt));
        assert_eq!(offline::plan_recovery(&path), Ok(found));
    }
    assert!(tree(site.root.path()) == before);
}

#[test]
fn each_reset_sets_its_data_aside_under_a_name_of_its_own() {
    let site = Site::new();
    let set_aside = ["a", "b", "c"].map(|line| {
        assert_eq!(site.start(Ledger::default()).propose(line).wait(), Ok(1));
        let outcome = offline::reset(site.data_dir()).unwrap();
        assert!(outcome.now.unwrap().verdict.contains("a new node"));
        assert_eq!(offline::reset(site.data_dir()).unwrap().set_aside, None);
        (line, outcome.set_aside.unwrap())
    });
    for (line, path) in set_aside {
        assert_eq!(path.parent(), Some(&*site.data_dir()));
        let other = Site::new();
        fs::rename(path, other.data_dir()).unwrap();
        assert_eq!(lines(&other.start(Ledger::default())), [line]);
    }
}

#[test]
fn only_a_member_can_be_vouched_for_or_recovered() {
    let (site, seed) = (Site::new(), Site::new());
    drop(site.start_waiting_for(&seed));
    let before = tree(&site.data_dir());
    assert_fails(offline::vouch(site.data_dir()), ErrorCode::Misuse, &["has not joined"]);
    assert_fails(offline::recover(site.data_dir()), ErrorCode::Misuse, &["nothing to recover"]);
    assert!(tree(&site.data_dir()) == before);
}

#[test]
fn a_directory_restored_from_before_it_joined_gets_a_new_id() {
    let (site, seed) = (Site::new(), Site::new());
    let id = || site.start_waiting_for(&seed).status().id;
    let first = id();
    assert_eq!(id(), first);
    offline::mark_restored(site.data_dir()).unwrap();
    assert_ne!(id(), first);
}
