//! Which leaders wrote a log, so that two histories can be told apart.
//!
//! Raft takes two entries of one index and term for equal. That fails once a majority has forgotten a
//! term, and uses it again. So each leader stamps its entries with a random nonce, and a hash over the
//! runs of equal term and nonce stands for the whole log up to an index. Unlike a hash of every entry,
//! it can still be looked up after those entries have been trimmed.

use std::collections::VecDeque;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha12Rng;

use crate::format::proto as pb;

/// The spans that are kept of entries that may be gone: two for each of 256 leaders.
const KEPT_SPANS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Span {
    first_index: u64,
    term: u64,
    nonce: u64,
    hash: u64,
}

/// It begins at a log's first stamped entry, and depends only on the entries from there on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lineage(VecDeque<Span>);

impl Lineage {
    /// Takes the next entry. `nonce` is 0 if it has none.
    pub fn push(&mut self, index: u64, term: u64, nonce: u64) {
        let parent = match self.0.back() {
            Some(last) if (last.term, last.nonce) == (term, nonce) => return,
            None if nonce == 0 => return,
            last => last.map_or(0, |last| last.hash),
        };
        // Members of every build must agree on this, and ChaCha's output is fixed by its definition.
        let mut seed = [0; 32];
        seed.copy_from_slice([parent, index, term, nonce].map(u64::to_le_bytes).as_flattened());
        let hash = ChaCha12Rng::from_seed(seed).next_u64().max(1);
        self.0.push_back(Span { first_index: index, term, nonce, hash });
    }

    /// Forgets the entries from `index` on, which are overwritten.
    pub fn truncate(&mut self, index: u64) {
        self.0.truncate(self.0.partition_point(|span| span.first_index < index));
    }

    /// Forgets the oldest spans, of those that begin by `committed`.
    pub fn prune(&mut self, committed: u64) {
        if self.0.len() > KEPT_SPANS {
            self.0.drain(..self.begun_by(committed).saturating_sub(KEPT_SPANS));
        }
    }

    fn begun_by(&self, index: u64) -> usize {
        self.0.partition_point(|span| span.first_index <= index)
    }

    fn span_at(&self, index: u64) -> Option<&Span> {
        self.0.get(self.begun_by(index).checked_sub(1)?)
    }

    /// The hash of the log up to one of its entries, or 0 if that is unknown.
    pub fn hash_at(&self, index: u64) -> u64 {
        self.span_at(index).map_or(0, |span| span.hash)
    }

    /// Whether another log, which has `hash` at one of this log's indexes, is of another history.
    pub fn contradicts(&self, index: u64, hash: u64) -> bool {
        hash != 0 && self.span_at(index).is_some_and(|span| span.hash != hash)
    }

    /// Whether the entry at one of this log's indexes has a stamp other than `nonce`.
    pub fn has_other_nonce(&self, index: u64, nonce: u64) -> bool {
        self.span_at(index).is_some_and(|span| span.nonce != nonce)
    }

    pub fn to_proto(&self) -> impl Iterator<Item = pb::Span> {
        let stored = |&Span { first_index, term, nonce, hash }: &Span| pb::Span {
            first_index,
            term,
            nonce,
            hash,
            ..Default::default()
        };
        self.0.iter().map(stored)
    }

    /// `None` unless the spans are in order, and begin by `last_index`.
    pub fn from_proto(spans: &[pb::Span], last_index: u64) -> Option<Self> {
        let span = |&pb::Span { first_index, term, nonce, hash, .. }: &pb::Span| Span {
            first_index,
            term,
            nonce,
            hash,
        };
        let is_sound = spans.is_sorted_by(|a, b| a.first_index < b.first_index)
            && spans.last().is_none_or(|last| last.first_index <= last_index);
        is_sound.then(|| Self(spans.iter().map(span).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries from index 1 on, each with its term and nonce.
    fn of(entries: &[(u64, u64)]) -> Lineage {
        let mut lineage = Lineage::default();
        (1..).zip(entries).for_each(|(index, &(term, nonce))| lineage.push(index, term, nonce));
        lineage
    }

    #[test]
    fn logs_differ_from_the_first_entry_that_another_leader_wrote_for_ever() {
        let ours = of(&[(1, 0), (1, 7), (2, 0), (2, 8), (3, 0), (3, 9)]);
        let theirs = of(&[(1, 0), (1, 7), (2, 0), (2, 5), (3, 0), (3, 9)]);
        let differs = |index| ours.contradicts(index, theirs.hash_at(index));
        assert_eq!([1, 2, 3, 4, 5, 6].map(differs), [false, false, false, true, true, true]);
        assert_eq!(ours.hash_at(1), 0, "nothing is known before the first stamp");
        assert_eq!(ours.hash_at(2), 543111326239908243, "the hash is part of the format");
    }

    #[test]
    fn an_overwritten_tail_leaves_no_trace() {
        let mut lineage = of(&[(1, 7), (1, 7), (2, 0), (2, 8)]);
        lineage.truncate(2);
        lineage.push(2, 3, 0);
        assert_eq!(lineage, of(&[(1, 7), (3, 0)]));
    }

    #[test]
    fn only_committed_spans_are_pruned_and_what_is_gone_contradicts_nothing() {
        let entries: Vec<_> = (1..=2000).map(|term| (term, term)).collect();
        let (whole, mut lineage) = (of(&entries), of(&entries));
        lineage.prune(1000);
        assert!(!lineage.contradicts(488, 1) && lineage.contradicts(489, 1));
        assert_eq!(lineage.hash_at(1001), whole.hash_at(1001));
        let stored: Vec<_> = lineage.to_proto().collect();
        assert_eq!(Lineage::from_proto(&stored, 2000), Some(lineage));
        assert_eq!(Lineage::from_proto(&stored, 1999), None);
    }
}
