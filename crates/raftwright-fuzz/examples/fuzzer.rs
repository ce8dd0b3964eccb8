//! libFuzzer around the target that `FUZZ_TARGET` names. It first writes the target's seeds into
//! the directory `FUZZ_SEEDS`, if that is set.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use raftwright_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn write_seeds() {
    let Some(directory) = env::var_os("FUZZ_SEEDS") else { return };
    for (number, input) in TARGET.inputs().iter().enumerate() {
        let path = Path::new(&directory).join(format!("seed-{number}"));
        fs::write(path, input).expect("FUZZ_SEEDS is a directory that this user can write");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.run)(input));
