//! Prints the C header, from the source of `raftwright-ffi`.

use std::{error::Error, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(here.join("cbindgen.toml"))?)
        .with_src(here.join("../../../crates/raftwright-ffi/src/lib.rs"))
        .generate()?
        .write(&mut header);
    let header = String::from_utf8(header)?
        // cbindgen takes the pointers in cbindgen.toml for names, and puts a space after them.
        .replace("char * ", "char *")
        .replace("_t ** ", "_t **")
        .replace("_t * ", "_t *");
    print!("{header}");
    Ok(())
}
