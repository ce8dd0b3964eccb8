
/// Whether this run has the bug. `scripts/plant-bugs` appends this to its copy of the core's `lib.rs`.
fn planted(bug: &str) -> bool {
    static CHOSEN: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    CHOSEN.get_or_init(|| std::env::var("RAFTWRIGHT_PLANTED").unwrap_or_default()) == bug
}
