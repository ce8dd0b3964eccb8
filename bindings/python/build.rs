//! Lets the module link on macOS, where the interpreter's symbols must be left undefined by name.

fn main() {
    // Otherwise an edit to any Python file would rebuild the module.
    println!("cargo::rerun-if-changed=build.rs");
    pyo3_build_config::add_extension_module_link_args();
}
