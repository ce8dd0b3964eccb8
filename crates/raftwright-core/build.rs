//! Compiles the wire and disk formats. The generator is pure Rust, so no `protoc` is needed.

use std::{env, fs, path::PathBuf};

use protobuf_codegen_pure::{Codegen, Customize};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?).join("proto");
    fs::create_dir_all(&out)?;
    Codegen::new()
        .out_dir(&out)
        .include("proto")
        .inputs(["proto/state.proto", "proto/disk.proto", "proto/wire.proto"])
        .customize(Customize {
            carllerche_bytes_for_bytes: Some(true),
            gen_mod_rs: Some(true),
            ..Customize::default()
        })
        .run()?;
    Ok(())
}
