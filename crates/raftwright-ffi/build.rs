//! How the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor != "apple") {
        // The number is RAFTWRIGHT_ABI_VERSION.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libraftwright.so.1");
        // The library registers handlers for exit and fork, so `dlclose` must not unmap it.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}
