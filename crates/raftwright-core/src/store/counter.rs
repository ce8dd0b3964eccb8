//! The counter by which peers can tell that this disk was reverted, and what it has seen of theirs.
//!
//! Both are in the hard state, so they ride on whatever write comes next.

use super::Store;
use crate::{
    format::proto as pb,
    io::Io,
    state::ClusterConfig,
    types::NodeId,
    types::limits::{MAX_COUNTER, MAX_MEMBERS},
};

/// A vouch moves the counter this far, which is past anything that a peer can have seen of it.
const VOUCH_JUMP: u64 = 1 << 32;
/// How far a sighting may run ahead of the disk. Usually this node's own next step takes it along.
const UNSYNCED_STEPS: u64 = 3;

impl Store {
    pub fn counter(&self) -> u64 {
        self.hard.counter
    }

    /// Whether the counter's last step has been synced.
    pub fn counter_is_durable(&self) -> bool {
        self.durable.counter == self.hard.counter
    }

    /// The counter to announce, or 0. It is synced, or a power cut would look like a revert. And it is
    /// of this run: a peer that echoed the one on the disk would be a witness of nothing.
    pub fn public_counter(&self) -> u64 {
        let is_of_this_run = self.first_step.is_some_and(|first| self.durable.counter >= first);
        if is_of_this_run { self.durable.counter } else { 0 }
    }

    /// Whether an operator has vouched for this run.
    pub fn is_vouched(&self) -> bool {
        self.is_vouched
    }

    /// Whether the node stopped cleanly, or was vouched for, and has not counted on since.
    pub fn is_clean(&self) -> bool {
        self.hard.clean_at == self.hard.counter
    }

    /// Takes the counter one step on, and past what peers have `seen` of it.
    pub fn step_counter(&mut self, seen: u64) {
        self.hard.counter = self.hard.counter.max(seen).saturating_add(1);
        self.first_step.get_or_insert(self.hard.counter);
    }

    /// Syncs the counter, unless some other write has taken it along. It does the same for a sighting
    /// that has leapt, as after an absence, or a power cut would leave this node a witness of nothing.
    pub fn sync_counter(&mut self, io: &mut Io) {
        let has_leapt = self.unsynced_steps.values().any(|steps| *steps > UNSYNCED_STEPS);
        if self.syncing.counter < self.hard.counter || has_leapt {
            self.write(io, Vec::new());
        }
    }

    pub fn mark_clean(&mut self) {
        self.hard.clean_at = self.hard.counter;
    }

    /// Takes an operator's word that this disk is current, whatever peers have `seen` of it.
    pub fn vouch_for_counter(&mut self, seen: u64) {
        self.hard.counter = self.hard.counter.max(seen).saturating_add(VOUCH_JUMP);
        self.mark_clean();
        self.is_vouched = true;
    }

    /// Remembers a counter that a member has announced.
    pub fn record_sighting(&mut self, node: NodeId, counter: u64) {
        let seen = &mut self.hard.seen;
        let place = seen.iter().position(|sighting| sighting.node == node.0);
        let old = place.map_or(0, |place| seen[place].counter);
        if counter <= old || counter >= MAX_COUNTER {
            return;
        }
        match place {
            Some(place) => seen[place].counter = counter,
            None if seen.len() >= 2 * MAX_MEMBERS => return,
            None => seen.push(pb::Sighting { node: node.0, counter, ..Default::default() }),
        }
        *self.unsynced_steps.entry(node).or_default() += counter - old;
    }

    /// Forgets the counters of removed members.
    pub fn forget_sightings(&mut self, config: &ClusterConfig) {
        self.hard.seen.retain(|sighting| config.tombstone(NodeId(sighting.node)).is_none());
    }
}
