//! The real storage on a disk that fills up, fails, loses power or damages files.

mod damage;
mod failures;
mod power_loss;
mod syncs;
mod trace;

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::preload::Preload;

fn faulty_disk() -> Preload {
    Preload::compile(include_str!("faulty_disk.c"))
}

/// Every file under a directory, in order.
fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    found.sort();
    found
}
