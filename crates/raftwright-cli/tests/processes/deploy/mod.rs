//! The files in `deploy/`. Their own arguments and variables start real nodes, with only the host
//! names, ports and paths replaced.

mod alerts;
mod kubernetes;
mod systemd;

use std::{fs, path::Path};

use raftwright_cli::local::{Client, ensure, wait_for};

/// A file of the repository.
fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

fn replaced(text: &str, pairs: &[(String, String)]) -> String {
    pairs.iter().fold(text.into(), |text, (from, to)| text.replace(from, to))
}

#[track_caller]
fn wait_for_answer(node: &Client, path: &str, status: u16) {
    let answered = wait_for(&format!("{path} to give {status}"), || {
        let answer = node.get(path)?;
        ensure(answer.status == status, || answer.text())
    });
    answered.unwrap();
}
