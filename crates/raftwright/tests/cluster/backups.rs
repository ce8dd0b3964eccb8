//! Backups, and clusters that are founded on one or on an application's own bytes.

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
};

use raftwright::{Admin, ErrorCode, Node, offline};

use crate::{ledger::Ledger, rig::*};

#[test]
fn a_backup_under_writes_holds_every_earlier_write_and_founds_a_new_cluster() {
    let (cluster, shelf) = (cluster(3), tempfile::tempdir().unwrap());
    let follower = cluster.node((cluster.leader().unwrap() + 1) % 3);
    // Many chunks, so that the window has to move.
    let bulk: Vec<_> = (0..20).map(|n| follower.propose(n.to_string().repeat(50_000))).collect();
    let count = bulk.into_iter().map(|handle| handle.wait().unwrap()).max().unwrap();
    let (acknowledged, done) = (AtomicUsize::new(count), AtomicBool::new(false));
    let backups = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                acknowledged.store(cluster.node(0).propose("more").wait().unwrap(), SeqCst);
            }
        });
        let mut admin = Admin::connect_timeout(follower.address(), PATIENCE).unwrap();
        let local = (acknowledged.load(SeqCst), follower.backup(shelf.path().join("a")).wait());
        let remote = (acknowledged.load(SeqCst), admin.backup(shelf.path().join("b")));
        done.store(true, SeqCst);
        [local, remote]
    });
    assert_eq!(files(shelf.path()).len(), 2);

    let (all, old) = (lines(follower), follower.status());
    for (count, backup) in backups {
        let (backup, site) = (backup.unwrap(), Site::new());
        let metadata = backup.path.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.permissions().mode() & 0o077), (backup.bytes, 0));
        assert_eq!(offline::restore(site.data_dir(), &backup.path).unwrap().set_aside, None);
        let node = site.start(Ledger::default());
        let restored = lines(&node);
        assert!(restored.len() >= count && all.starts_with(&restored));
        assert_eq!(voters(&membership(&node)), ["solo"]);
        assert!(node.status().cluster_id != old.cluster_id && node.status().term > old.term);
    }
}

#[test]
fn a_backup_replaces_an_earlier_one_and_nothing_else() {
    let site = Site::used();
    let node = site.start(Ledger::default());
    let (path, notes) = (site.root.path().join("backup"), site.root.path().join("notes"));
    let first = node.backup(&path).wait().unwrap();
    write(&node, 0..5);
    let mut admin = Admin::connect_timeout(&site.address, PATIENCE).unwrap();
    assert!(admin.backup(&path).unwrap().bytes > first.bytes);

    fs::write(&notes, "mine").unwrap();
    for (path, why) in [
        (notes.clone(), "is not a Raftwright backup"),
        (site.data_dir(), "is not a Raftwright backup"),
        (site.root.path().join("missing/backup"), "a directory that exists"),
        (site.root.path().join("missing/"), "a directory that exists"),
        (files(&site.data_dir().join("snapshots")).remove(0), "a node's own"),
    ] {
        assert_fails(node.backup(&path).wait(), ErrorCode::InvalidConfig, &[why]);
        assert_fails(admin.backup(&path), ErrorCode::InvalidConfig, &[why]);
    }
    assert_eq!(fs::read(notes).unwrap(), b"mine");
    assert_eq!(files(site.root.path()).len(), 3);
}

#[test]
fn a_backup_that_fails_leaves_the_earlier_one_and_no_other_file() {
    let (site, shelf) = (Site::used(), tempfile::tempdir().unwrap());
    let (node, path) = (site.start(Ledger::default()), shelf.path().join("backup"));
    node.backup(&path).wait().unwrap();
    let before = tree(shelf.path());
    // With no write since, the next backup is of the same file.
    for snapshot in files(&site.data_dir().join("snapshots")) {
        let mut bytes = fs::read(&snapshot).unwrap();
        bytes[1000] ^= 1;
        fs::write(snapshot, bytes).unwrap();
    }
    let mut admin = Admin::connect_timeout(&site.address, PATIENCE).unwrap();
    for result in [node.backup(&path).wait(), admin.backup(&path)] {
        assert_fails(result, ErrorCode::Corrupt, &["checksum", "another member"]);
    }
    assert_eq!(node.propose("a").wait(), Ok(21));
    node.stop().unwrap();
    assert_fails(node.backup(&path).wait(), ErrorCode::Stopped, &[]);
    assert_fails(admin.backup(&path), ErrorCode::Unreachable, &[]);
    assert!(tree(shelf.path()) == before);
}

#[test]
fn a_bad_backup_is_refused_before_anything_is_written() {
    let (used, new) = (Site::used(), Site::new());
    let path = used.root.path().join("backup");
    used.start(Ledger::default()).backup(&path).wait().unwrap();
    let (sound, before) = (fs::read(&path).unwrap(), tree(&used.data_dir()));
    let changed = |at: usize, byte: u8, is_summed: bool| {
        let (mut bytes, end) = (sound.clone(), sound.len() - 4);
        bytes[at] = byte;
        if is_summed {
            let checksum = crc32fast::hash(&bytes[..end]);
            bytes[end..].copy_from_slice(&checksum.to_be_bytes());
        }
        bytes
    };
    let assert_refused = |path: &Path, code, words| {
        for site in [&used, &new] {
            assert_fails(offline::restore(site.data_dir(), path), code, &[words]);
        }
        assert!(!new.data_dir().exists() && tree(&used.data_dir()) == before, "{words}");
    };
    for (bytes, code, words) in [
        (changed(1000, 0xff, false), ErrorCode::Corrupt, "damaged"),
        (sound[..sound.len() - 1].to_vec(), ErrorCode::Corrupt, "cut short"),
        (sound[..10].to_vec(), ErrorCode::Corrupt, "cut short"),
        (Vec::new(), ErrorCode::Corrupt, "not a Raftwright backup"),
        (b"line 1\n".repeat(100), ErrorCode::Corrupt, "raftwright import"),
        (changed(11, 2, true), ErrorCode::IncompatibleVersion, "format 2"),
        (changed(12, 0xff, true), ErrorCode::Corrupt, "not a Raftwright snapshot"),
        (changed(16, 0xff, true), ErrorCode::Corrupt, "cannot be restored"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused(&path, code, words);
    }
    assert_refused(&path.with_extension("missing"), ErrorCode::InvalidConfig, "cannot be read");
    assert_refused(used.root.path(), ErrorCode::InvalidConfig, "not a regular file");
}

#[test]
fn imported_data_founds_a_cluster_that_grows_and_can_be_backed_up() {
    let sites = [Site::new(), Site::new(), Site::new(), Site::new()];
    let outcome = offline::import(sites[0].data_dir(), &b"a\nb\n"[..]).unwrap();
    assert!(outcome.now.unwrap().verdict.contains("imported"));
    let first = sites[0].start(Ledger::default());
    let join =
        |at: usize, name| ready(sites[at].joiner(name, &[first.address()]), Ledger::default());
    let others = [join(1, "n2"), join(2, "n3")];
    await_voters(&first, &["n2", "n3", "solo"]);
    assert!(others.iter().all(|node| lines(node) == ["a", "b"]));

    let backup = others[0].backup(sites[3].root.path().join("backup")).wait().unwrap();
    offline::restore(sites[3].data_dir(), backup.path).unwrap();
    assert_eq!(lines(&sites[3].start(Ledger::default())), ["a", "b"]);
}

#[test]
fn an_input_that_cannot_be_imported_changes_nothing() {
    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the source broke"))
        }
    }

    let (used, new) = (Site::used(), Site::new());
    let backup = used.start(Ledger::default()).backup(used.root.path().join("backup")).wait();
    let (backup, before) = (fs::read(backup.unwrap().path).unwrap(), tree(&used.data_dir()));
    for site in [&used, &new] {
        let inputs: [(Box<dyn Read>, _); 3] = [
            (Box::new(io::empty()), "is empty"),
            (Box::new(&backup[..]), "raftwright restore"),
            (Box::new(io::repeat(b'a').take(100_000).chain(Broken)), "the source broke"),
        ];
        for (input, why) in inputs {
            assert_fails(offline::import(site.data_dir(), input), ErrorCode::InvalidConfig, &[why]);
        }
    }
    assert!(!new.data_dir().exists() && tree(&used.data_dir()) == before);
}

#[test]
fn imported_bytes_that_the_state_machine_cannot_read_are_named_as_such() {
    let site = Site::new();
    offline::import(site.data_dir(), &b"\xff\xfe"[..]).unwrap();
    for _ in 0..2 {
        let node = Node::start(site.config(), Ledger::default()).unwrap();
        let words = ["were imported", "raftwright import"];
        assert_fails(node.stopped().wait(), ErrorCode::StateMachine, &words);
    }
    assert!(offline::import(site.data_dir(), &b"a\n"[..]).unwrap().set_aside.is_some());
    assert_eq!(lines(&site.start(Ledger::default())), ["a"]);
}
