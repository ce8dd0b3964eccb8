//! The node's state, and the reason for it.

use std::time::Duration;

use slog::warn;

use super::Core;
use crate::{
    io::Timer,
    lifecycle::{Phase, RunState},
    member::{Replica, explain_stall},
    types::{ClusterId, FILLER_LEVEL, HistoryEntry, NodeId, Policy, Stall, State, Status, Token},
};

/// A wait is explained in the log once it has lasted this many election timeouts, and then after
/// each pause. Sooner, every healthy start would report missing peers.
const EXPLAIN_TIMEOUTS: u32 = 3;
const EXPLAIN_PAUSE: Duration = Duration::from_secs(60);

/// A node's state in a few numbers, which are cheap to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probe {
    /// The ID of the node's directory.
    pub id: NodeId,
    /// Its cluster, once it is a member.
    pub cluster: Option<ClusterId>,
    /// What it is doing.
    pub state: State,
    /// Its Raft term.
    pub term: u64,
    /// Whether raft has it as the leader of that term.
    pub leading: bool,
    /// The leader that it is in touch with.
    pub leader: Option<NodeId>,
    /// The last entry that it knows to be committed.
    pub commit_index: u64,
    /// The last entry that its state machine has applied.
    pub applied_index: u64,
    /// The first entry in its log.
    pub first_index: u64,
    /// The last entry in its log.
    pub last_index: u64,
    /// Its token, while it leads and has applied its term's first entry.
    pub token: Option<Token>,
    /// The accounted bytes of its own writes until they apply, with those that nobody waits for any
    /// more.
    pub backlog_bytes: usize,
    /// Whether it stays out of elections for want of a witness.
    pub held: bool,
    /// What keeps it from serving.
    pub stall: Option<Stall>,
    /// Whether it has lately handed over for being slow.
    pub gave_way: bool,
    /// Whether it is fenced, because its state differs from the other members'.
    pub diverged: bool,
    /// How many of its snapshots have failed since its start.
    pub snapshot_failures: u64,
    /// How often it has turned a node or a client away since its start.
    pub refused_peers: u64,
    /// How many clients are connected.
    pub clients: usize,
    /// How many may be.
    pub max_clients: usize,
}

impl Core {
    pub(super) fn leader(&self) -> Option<NodeId> {
        Some(self.phase.replica()?.route(&self.io, self.peers())?.leader)
            .filter(|_| !self.run_state.has_ended())
    }

    pub(super) fn term(&self) -> u64 {
        self.phase.replica().map_or(0, |replica| replica.consensus().term())
    }

    pub(super) fn token(&self) -> Option<Token> {
        self.phase.replica()?.token().filter(|_| !self.run_state.has_ended())
    }

    pub(super) fn state(&self) -> State {
        match (&self.run_state, &self.phase) {
            (RunState::Ended(None), _) => State::Stopped,
            (RunState::Ended(Some(_)), _) => State::Failed,
            (_, Phase::Forming(_)) if self.io.settings().expect.is_some() => State::Forming,
            (_, Phase::Refounding(_)) => State::Forming,
            (_, Phase::Member(_, Some(_))) => State::InDoubt,
            (_, Phase::Member(replica, _)) if replica.config().is_known() => {
                let is_caught_up = self
                    .requests
                    .writes
                    .opened_at()
                    .is_some_and(|at| at <= replica.applied())
                    && self.me.stall.is_none()
                    && !self.is_fenced()
                    && replica.config().member(self.me.id).is_some_and(|me| me.replaces.is_none());
                match self.leader() {
                    None => State::NoLeader,
                    Some(_) if is_caught_up => State::Ready,
                    Some(_) => State::Joining,
                }
            }
            _ => State::Joining,
        }
    }

    pub(super) fn reason(&self) -> Option<String> {
        let (io, peers, store) = (&self.io, self.peers(), &self.store);
        Some(match (&self.run_state, &self.phase, self.state()) {
            (_, _, State::Ready) => return None,
            (RunState::Ended(None), ..) if !store.metadata().ended.is_empty() => {
                "the node has left its cluster".into()
            }
            (RunState::Ended(None), ..) => "the node was stopped; it is still a member".into(),
            (RunState::Ended(Some(cause)), ..) => cause.to_string(),
            _ if let Some(stall) = self.me.stall => explain_stall(io, &self.me, stall),
            (_, Phase::Member(replica, None), State::Joining)
                if let Some(why) = replica.explain_fence() =>
            {
                why
            }
            (_, Phase::Forming(formation), _) => formation.explain(io, peers),
            (_, Phase::Refounding(refounding), _) => refounding.explain(store),
            (_, Phase::Joining(joining), _) => joining.explain(io, peers),
            (_, Phase::Member(replica, Some(doubt)), _) => doubt.explain(io, peers, store, replica),
            (_, Phase::Member(replica, _), State::NoLeader)
                if let Some(why) =
                    replica.probation(io, peers, store).and_then(|it| it.explain()) =>
            {
                why
            }
            (_, Phase::Member(replica, _), State::NoLeader) => {
                replica.members(io, peers).explain_no_leader()
            }
            (_, Phase::Member(replica, _), _) => replica.explain_catching_up(self.me.id),
        })
    }

    /// The node's state in a few numbers.
    pub fn probe(&self) -> Probe {
        let replica = self.phase.replica();
        let number = |of: fn(&Replica) -> u64| replica.map_or(0, of);
        Probe {
            id: self.me.claims.unwrap_or(self.me.id),
            cluster: replica.map(|replica| replica.cluster()),
            state: self.state(),
            term: self.term(),
            leading: replica.is_some_and(|replica| replica.consensus().is_leading()),
            leader: self.leader(),
            commit_index: number(|r| r.consensus().committed()),
            applied_index: number(|r| r.applied()),
            first_index: number(|r| r.consensus().log().base()) + 1,
            last_index: number(|r| r.consensus().log().last()),
            token: self.token(),
            backlog_bytes: self.requests.writes.accounted_bytes(),
            held: self.state() == State::NoLeader
                && replica.is_some_and(|r| r.is_held(&self.io, self.peers(), &self.store)),
            stall: self.me.stall,
            gave_way: self.io.timers.is_running(Timer::GaveWay),
            diverged: self.is_fenced(),
            snapshot_failures: number(Replica::snapshot_failures),
            refused_peers: self.io.refused_peers(),
            clients: self.links.client_count(),
            max_clients: self.io.settings().max_clients,
        }
    }

    /// The node's state in full.
    pub fn status(&self) -> Status {
        let (probe, profile) = (self.probe(), &self.me.profile);
        Status {
            name: profile.name.clone(),
            id: probe.id,
            address: profile.address.clone(),
            cluster_id: probe.cluster,
            term: probe.term,
            state: probe.state,
            reason: self.reason(),
            leader: probe.leader.map(|id| self.peers().profile_of(id).name.clone()),
            commit_index: probe.commit_index,
            applied_index: probe.applied_index,
            held: probe.held,
            diverged: probe.diverged,
            skipped: self.store.skipped().iter().map(ToString::to_string).collect(),
            feature_level: self.feature_level(),
            membership: self
                .phase
                .replica()
                .filter(|r| r.config().is_known())
                .map(|r| r.members(&self.io, self.peers()).membership()),
        }
    }

    /// The recent changes of membership, oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.phase
            .replica()
            .iter()
            .flat_map(|replica| replica.config().history())
            .cloned()
            .collect()
    }

    /// The policy, once the node knows it.
    pub fn policy(&self) -> Option<Policy> {
        self.phase
            .replica()
            .map(|replica| replica.config())
            .filter(|r| r.is_known())
            .map(|r| r.policy)
    }

    fn feature_level(&self) -> Option<u32> {
        let config = self.phase.replica().map(Replica::config);
        config.filter(|config| config.is_known()).map(|config| config.feature_level)
    }

    /// Whether the driver may put filler ahead of the writes in the log's files.
    pub fn may_fill_log(&self) -> bool {
        self.feature_level() >= Some(FILLER_LEVEL)
    }

    /// Starts the wait after which the log says why the node is still not ready.
    pub(super) fn explain_soon(&mut self) {
        self.io.timers.start(Timer::ExplainWait, self.io.election_timeout() * EXPLAIN_TIMEOUTS);
    }

    pub(super) fn explain_if_due(&mut self) {
        if self.io.timers.has_expired(Timer::ExplainWait) {
            self.io.timers.start(Timer::ExplainWait, EXPLAIN_PAUSE);
            if let Some(reason) = self.reason() {
                warn!(self.io.logger(), "still {}: {reason}", self.state());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::{
        store::Stored,
        types::{Settings, Time},
    };

    struct Warnings(Arc<Mutex<Vec<String>>>);

    impl slog::Drain for Warnings {
        type Ok = ();
        type Err = slog::Never;

        fn log(&self, record: &slog::Record, _: &slog::OwnedKVList) -> Result<(), slog::Never> {
            if record.level() == slog::Level::Warning {
                self.0.lock().unwrap().push(record.msg().to_string());
            }
            Ok(())
        }
    }

    #[test]
    fn a_wait_is_explained_once_it_lasts_and_then_once_a_minute() {
        let warnings = Arc::default();
        let logger = slog::Logger::root(Warnings(Arc::clone(&warnings)), slog::o!());
        let settings =
            Settings { seeds: vec!["n2:7400".into()], expect: Some(2), ..Settings::new("n1:7400") };
        let stored = Stored::new(None, None).unwrap();
        let mut core = Core::new(settings, stored, [1; 32], Time::default(), logger).unwrap();
        // A longer step would make the ticks late, which has a warning of its own.
        for millis in (0..=63_000).step_by(50) {
            let second = millis / 1000;
            let count = usize::from(second >= 3) + usize::from(second >= 63);
            core.handle_time(Time::from_start(Duration::from_millis(millis)));
            while let Some(output) = core.poll_output() {
                if let crate::io::Output::Write(write) = output {
                    core.handle_written(write.number);
                }
            }
            assert_eq!(warnings.lock().unwrap().len(), count, "at {second} s");
        }
        assert!(warnings.lock().unwrap()[0].contains("waiting for seed n2:7400"));
    }
}
