//! A cleanly stopped member's files are damaged, one at a time.

use std::{collections::BTreeSet, fs, path::Path};

use raftwright::{State, offline};
use raftwright_cli::local::{Node, ensure, wait_for};
use rustix::process::Signal;

use super::{assert_ends_with, files};
use crate::run::{conclude, formed_with, offline, wait_for_replacement, writing};

/// The file's name without its number.
fn kind(path: &Path) -> String {
    let name = path.file_name().unwrap().to_str().unwrap();
    match name.split_once('.') {
        Some(("LOG", _)) => "LOG".into(),
        Some((_, extension)) => extension.into(),
        None => name.split('-').next().unwrap().into(),
    }
}

/// Starts it, and tells whether it becomes ready. If not, it has ended with `corrupt`.
fn runs(node: &mut Node) -> bool {
    node.start().unwrap();
    let is_ready = wait_for("it to be ready or to end", || match node.process()?.ended()? {
        Some(_) => Ok(false),
        None => ensure(node.client.status()?.state == State::Ready, || "not ready".into())
            .map(|()| true),
    });
    is_ready.unwrap() || {
        assert_ends_with(node, "corrupt", &["`raftwright reset`"]);
        false
    }
}

#[test]
fn damage_to_each_kind_of_file_is_refused_or_harmless() {
    let mut cluster = formed_with(3, &["--snapshot-every", "40"]);
    let writers = writing(&cluster, 0..2);
    let old = cluster.status(2).unwrap();
    let node = &mut cluster[2];
    let has_snapshot = || files(&node.data_dir.join("snapshots")).len() == 1;
    wait_for("a snapshot", || ensure(has_snapshot(), || "there is none".into())).unwrap();
    node.end(Signal::TERM).unwrap();

    let flip: fn(&mut Vec<u8>) = |bytes| match bytes.len() {
        0 => bytes.extend([0xff; 20]),
        len => bytes[len / 2..].iter_mut().for_each(|byte| *byte ^= 0x10),
    };
    let cut: fn(&mut Vec<u8>) = |bytes| bytes.truncate(bytes.len() * 2 / 3);
    let kinds: BTreeSet<_> = files(&node.data_dir).iter().map(|path| kind(path)).collect();
    let mut refused = BTreeSet::new();
    for (wanted, damage) in kinds.iter().flat_map(|kind| [(kind, flip), (kind, cut)]) {
        // A start removes what a stop has left unfinished.
        assert!(runs(node));
        node.end(Signal::TERM).unwrap();
        let before = offline::inspect(&node.data_dir).unwrap();
        let paths = files(&node.data_dir).into_iter().filter(|path| kind(path) == *wanted);
        let sound: Vec<_> = paths.map(|path| (fs::read(&path).unwrap(), path)).collect();
        for (mut bytes, path) in sound.clone() {
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        // A shortened log would be mended from the leader's, so only this can show one.
        let seen = offline::inspect(&node.data_dir);
        if runs(node) {
            assert_eq!(seen, Ok(before), "{wanted}");
            node.end(Signal::TERM).unwrap();
        } else {
            refused.insert(&**wanted);
            // The refusal has lost nothing, so the file's own bytes are a cure too.
            for (bytes, path) in sound.iter().filter(|(_, path)| path.exists()) {
                fs::write(path, bytes).unwrap();
            }
        }
    }
    assert!(refused.is_superset(&["CURRENT", "MANIFEST", "identity", "snapshot", "sst"].into()));

    fs::write(node.data_dir.join("log/CURRENT"), "").unwrap();
    assert!(!runs(node));
    offline(node, &["reset", "--yes"]).success();
    node.start().unwrap();
    wait_for_replacement(&cluster, 2, &old);
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}
