//! Ends each call that replaces a node's files at every one of its steps in turn.

use std::{
    cell::Cell,
    fs,
    os::unix::fs::{MetadataExt, chown},
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use tempfile::TempDir;

use super::*;
use crate::{
    Config, Node, OnRemoved, State, StateMachine,
    kv::Store,
    testing::{Cluster, Port},
};

const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static STEPS_LEFT: Cell<Option<u32>> = const { Cell::new(None) };
}

struct Killed;

/// Unwinding runs none of the calls' cleaning up, so it leaves the files that a kill would.
pub(crate) fn end_if_due() {
    let left = STEPS_LEFT.get();
    STEPS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
    if left == Some(0) {
        panic::resume_unwind(Box::new(Killed));
    }
}

/// Whether `call` had more than this many steps, and was ended after them.
fn is_killed_after(steps: u32, call: impl FnOnce()) -> bool {
    STEPS_LEFT.set(Some(steps));
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    STEPS_LEFT.set(None);
    match result {
        Err(payload) if !payload.is::<Killed>() => panic::resume_unwind(payload),
        result => result.is_err(),
    }
}

struct Site {
    root: TempDir,
    port: Port,
}

impl Site {
    fn empty() -> Self {
        Self { root: tempfile::tempdir().unwrap(), port: Port::reserve().unwrap() }
    }

    /// A stopped node with `value` in a snapshot, a log behind that, and someone else's file.
    fn holding(value: &str) -> Self {
        let site = Self::empty();
        let node = site.start();
        node.kv().put("key", value).wait().unwrap();
        node.backup(site.backup()).wait().unwrap();
        for key in ["a", "b"] {
            node.kv().put(key, vec![7; 600 << 10]).wait().unwrap();
        }
        fs::write(site.data_dir().join("notes"), "mine").unwrap();
        site
    }

    fn data_dir(&self) -> PathBuf {
        self.root.path().join("data")
    }

    fn backup(&self) -> PathBuf {
        self.root.path().join("backup")
    }

    fn config(&self) -> Config {
        let mut config = Config::new(self.data_dir(), self.port.address().to_string());
        // These tests found hundreds of clusters, and no other node ever runs.
        config.is_address_new = true;
        config.expect(1).request_timeout(PATIENCE)
    }

    fn start(&self) -> Node<Store> {
        Node::start(self.config(), Store::default()).unwrap()
    }

    fn value(&self) -> Option<String> {
        let value = self.start().kv().get("key").wait().unwrap();
        value.map(|value| String::from_utf8(value).unwrap())
    }

    /// What was set aside. Nothing else may be there but the node's files and the notes.
    fn set_aside(&self) -> Vec<PathBuf> {
        let mut found = entries(&self.data_dir());
        for name in ["identity", "log", "snapshots"] {
            found.remove(found.iter().position(|path| path.ends_with(name)).unwrap());
        }
        found.retain(|path| !path.ends_with("notes"));
        assert!(
            found.iter().all(|path| path.to_string_lossy().contains("/set-aside-")),
            "{found:?}"
        );
        found
    }
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let found = fs::read_dir(directory).into_iter().flatten();
    let mut found: Vec<_> = found.map(|entry| entry.unwrap().path()).collect();
    found.sort();
    found
}

fn tree(root: &Path) -> Vec<PathBuf> {
    entries(root).into_iter().flat_map(|path| [tree(&path), vec![path]].concat()).collect()
}

#[track_caller]
fn assert_is_the_old_data(set_aside: &Path, old: &Inspection) {
    let found = inspect(set_aside).unwrap();
    assert!(found.in_doubt, "{found:?}");
    assert_eq!(
        (found.id, found.last_index, found.snapshot_index),
        (old.id, old.last_index, old.snapshot_index)
    );
    let (directory, offline) = read(&lock(set_aside).unwrap()).unwrap();
    verify_snapshot(&directory, &offline).unwrap();
}

/// After each kill, one directory is started as it is, and on another the call is repeated.
fn kill_at_every_step(call: impl Fn(&Path) -> Outcome, new: Option<&str>, repeat_is_idle: bool) {
    let mut commits = Vec::new();
    for (steps, repeats) in (0..).flat_map(|steps| [(steps, false), (steps, true)]) {
        let site = Site::holding("old");
        let (root, old) = (site.data_dir(), inspect(site.data_dir()).unwrap());
        if !is_killed_after(steps, || drop(call(&root))) {
            break;
        }
        let (files, found) = (tree(&root), inspect(&root).unwrap());
        assert_eq!(tree(&root), files);
        let is_new = found != old;
        assert!(!is_new || found.id.is_none(), "step {steps}: {found:?}");
        commits.push(is_new);

        if repeats {
            call(&root);
        }
        let expected = if is_new || repeats { new } else { Some("old") };
        assert_eq!(site.value().as_deref(), expected, "step {steps}");
        let now = inspect(&root).unwrap();
        assert_eq!(now.cluster_id != old.cluster_id, is_new || repeats, "step {steps}");
        let set_aside = site.set_aside();
        let count = usize::from(is_new) + usize::from(repeats && !(is_new && repeat_is_idle));
        assert_eq!(set_aside.len(), count, "step {steps}");
        if let Some(first) = set_aside.first() {
            assert_is_the_old_data(first, &old);
        }
        assert_eq!(fs::read(root.join("notes")).unwrap(), b"mine");
    }
    // There is one commit, with steps on both sides of it.
    commits.dedup();
    assert_eq!(commits, [false, true]);
}

#[test]
fn reset_survives_a_kill_at_every_step() {
    kill_at_every_step(|root| reset(root).unwrap(), None, true);
}

#[test]
fn recover_survives_a_kill_at_every_step() {
    kill_at_every_step(|root| recover(root).unwrap(), Some("old"), true);
}

#[test]
fn restore_survives_a_kill_at_every_step() {
    let source = Site::holding("new");
    kill_at_every_step(|root| restore(root, source.backup()).unwrap(), Some("new"), false);
}

#[test]
fn import_survives_a_kill_at_every_step() {
    let (source, mut state) = (Site::empty(), Vec::new());
    let node = source.start();
    node.kv().put("key", "new").wait().unwrap();
    let snapshot = node.read(crate::Consistency::Linearizable, Store::snapshot).wait().unwrap();
    snapshot.unwrap().write_to(&mut state).unwrap();
    kill_at_every_step(|root| import(root, &state[..]).unwrap(), Some("new"), false);
}

#[test]
fn a_restore_into_a_new_directory_survives_a_kill_at_every_step() {
    let source = Site::holding("new");
    for steps in 0.. {
        let site = Site::empty();
        if !is_killed_after(steps, || drop(restore(site.data_dir(), source.backup()).unwrap())) {
            assert!(steps > 0);
            break;
        }
        if let Err(error) = inspect(site.data_dir()) {
            assert_eq!(error.code(), ErrorCode::InvalidConfig, "step {steps}: {error}");
            restore(site.data_dir(), source.backup()).unwrap();
        }
        assert_eq!(site.value().as_deref(), Some("new"), "step {steps}");
        assert_eq!(site.set_aside(), [] as [PathBuf; 0]);
    }
}

#[test]
fn a_start_that_rejoins_survives_a_kill_at_every_step() {
    let mut cluster = Cluster::start(2, Store::default).unwrap();
    cluster.node(1).leave(true).wait().unwrap();
    cluster.node(1).stopped().wait().unwrap();
    cluster.stop(1).unwrap();
    let (left, old) = (cluster.data_dir(1), inspect(cluster.data_dir(1)).unwrap());
    for steps in 0.. {
        let site = Site::empty();
        for path in tree(&left) {
            let copy = site.data_dir().join(path.strip_prefix(&left).unwrap());
            fs::create_dir_all(if path.is_dir() { &copy } else { copy.parent().unwrap() }).unwrap();
            if path.is_file() {
                fs::copy(path, copy).unwrap();
            }
        }
        let start = || Node::start(site.config().on_removed(OnRemoved::Rejoin), Store::default());
        if !is_killed_after(steps, || assert_eq!(start().unwrap().status().name, "n2")) {
            assert!(steps > 0);
            break;
        }
        let status = start().unwrap().status();
        assert_ne!(Some(status.id), old.id);
        // An empty directory with this config would found a cluster.
        assert_eq!((status.state, status.cluster_id), (State::Joining, None), "step {steps}");
        let [set_aside] = &site.set_aside()[..] else { panic!("step {steps}") };
        assert_is_the_old_data(set_aside, &old);
    }
}

#[test]
fn a_log_that_was_being_moved_file_by_file_ends_up_whole() {
    let site = Site::holding("old");
    let (root, old) = (site.data_dir(), inspect(site.data_dir()).unwrap());
    let committed = root.join("raftwright-committed");
    for steps in 0.. {
        assert!(is_killed_after(steps, || drop(reset(&root))));
        if committed.exists() {
            break;
        }
    }
    let aside =
        entries(&committed).into_iter().find(|path| path.join("identity").exists()).unwrap();
    fs::create_dir(aside.join("log")).unwrap();
    fs::rename(root.join("log/CURRENT"), aside.join("log/CURRENT")).unwrap();
    assert_is_the_old_data(&reset(&root).unwrap().set_aside.unwrap(), &old);
}

#[test]
fn the_files_keep_their_owner() {
    let site = Site::holding("old");
    let root = site.data_dir();
    // Only root can give the files away. For anyone else they must stay that user's own.
    for path in tree(&root) {
        let _ = chown(path, Some(4321), Some(4321));
    }
    let owner = |path: &Path| path.metadata().unwrap().uid();
    let before = owner(&root.join("identity"));
    mark_restored(&root).unwrap();
    recover(&root).unwrap();
    assert_eq!(tree(&root).into_iter().find(|path| owner(path) != before), None);
}
