//! The table of past membership changes.

use raftwright::HistoryEntry;

use crate::terminal;

pub fn render(history: &[HistoryEntry]) -> String {
    if history.is_empty() {
        return "No history: this node is not a member yet. `raftwright status` says why.".into();
    }
    let head = ["VERSION", "VOTERS", "OUTGOING", "REASON"].map(String::from);
    let rows = history.iter().map(|entry| {
        let outgoing =
            if entry.outgoing.is_empty() { "-".into() } else { entry.outgoing.join(",") };
        [entry.version.to_string(), entry.voters.join(","), outgoing, entry.reason.clone()]
    });
    terminal::table([head].into_iter().chain(rows))
}
