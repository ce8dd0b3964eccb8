//! Lets the module link on macOS, where the interpreter's symbols must be left undefined by name.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
