//! A code that the library gains needs an exception class too.

#[test]
fn every_code_has_an_exception_class() {
    let classes = include_str!("../package/raftwright/errors.py");
    for code in raftwright::ErrorCode::ALL {
        assert!(classes.contains(&format!("    code = \"{code}\"\n")), "{code} has no class");
    }
}
