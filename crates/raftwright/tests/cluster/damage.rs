//! Each file of a cleanly stopped node, damaged at many places. The node is alone, so nothing could
//! hide a loss by mending it.

use std::fs;

use raftwright::{ErrorCode, offline};

use crate::{ledger::Ledger, rig::*};

/// Small files are damaged at every byte.
const PLACES: usize = 400;

#[test]
fn no_flipped_bit_or_cut_end_changes_what_a_directory_holds() {
    let site = Site::new();
    // Each start and stop adds to the manifest, and the backup leaves a snapshot.
    for numbers in [0..5, 5..10] {
        let node = site.start(Ledger::default());
        node.backup(site.root.path().join("backup")).wait().unwrap();
        write(&node, numbers);
    }
    let sound = offline::inspect(site.data_dir()).unwrap();
    let files = tree(&site.data_dir()).into_iter().filter(|(path, _)| path.is_file());
    for (path, bytes) in files {
        // RocksDB's diary and its copy of the options are long, and never read.
        let name = path.file_name().unwrap().to_str().unwrap();
        let places =
            if name.starts_with("LOG") || name.starts_with("OPTIONS") { 3 } else { PLACES };
        for at in (0..bytes.len()).step_by(bytes.len() / places + 1) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            for (damage, damaged) in [("a flip", &flipped[..]), ("a cut", &bytes[..at])] {
                fs::write(&path, damaged).unwrap();
                match offline::inspect(site.data_dir()) {
                    Ok(found) => assert_eq!(found, sound, "{damage} at byte {at} of {name}"),
                    // A flip can turn the format's number into a later one.
                    Err(error) if error.code() == ErrorCode::IncompatibleVersion => {
                        assert_eq!(name, "identity", "{error}")
                    }
                    Err(error) => assert_eq!(error.code(), ErrorCode::Corrupt, "{name}: {error}"),
                }
            }
        }
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(lines(&site.start(Ledger::default())).len(), 10);
}

#[test]
fn a_start_on_a_shortened_manifest_deletes_nothing() {
    let site = Site::used();
    let log = site.data_dir().join("log");
    let manifest = log.join(fs::read_to_string(log.join("CURRENT")).unwrap().trim());
    let sound = fs::read(&manifest).unwrap();
    for len in (0..sound.len()).step_by(10) {
        fs::write(&manifest, &sound[..len]).unwrap();
        assert_fails(site.try_start(), ErrorCode::Corrupt, &["MANIFEST", "`raftwright reset`"]);
    }
    fs::write(&manifest, sound).unwrap();
    assert_eq!(lines(&site.start(Ledger::default())).len(), 20);
}
