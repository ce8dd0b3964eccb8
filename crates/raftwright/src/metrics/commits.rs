//! Times a leader's writes to the log until they commit.

use std::collections::VecDeque;

use prometheus::Histogram;
use raftwright_core::{Core, Time, Write};

/// The last index of each write that has not committed, and when the core asked for it.
#[derive(Default)]
pub(crate) struct Commits(VecDeque<(u64, Time)>);

impl Commits {
    pub fn note(&mut self, write: &Write, now: Time) {
        self.0.extend(write.entries.last().map(|entry| (entry.index(), now)));
    }

    /// Call this after each turn.
    pub fn observe(&mut self, core: &Core, now: Time, histogram: &Histogram) {
        if self.0.is_empty() {
            return;
        }
        let probe = core.probe();
        // A follower hears of a commit late, and its entries may be overwritten.
        if !probe.leading {
            return self.0.clear();
        }
        while let Some((_, at)) = self.0.pop_front_if(|(index, _)| *index <= probe.commit_index) {
            histogram.observe(now.since(at).as_secs_f64());
        }
    }
}
