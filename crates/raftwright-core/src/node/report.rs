//! The node's state, and the reason for it.

use std::time::Duration;

use slog::{info, warn};

use super::{Core, Phase, stop::Life};
use crate::{ClusterId, Event, HistoryEntry, NodeId, Output, Policy, State, Status, Time};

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
    /// When it last heard from a leader, or as the leader from a majority.
    pub heard_leader: Option<Time>,
}

/// What [`Event::Status`] reports a change of: the state, term, leader and membership version.
pub type Summary = (State, u64, Option<NodeId>, u64);

impl Core {
    fn leader(&self) -> Option<NodeId> {
        Some(self.replica()?.route(&self.cx)?.leader)
    }

    fn state(&self) -> State {
        match (&self.life, &self.phase) {
            (Life::Ended(None), _) => State::Stopped,
            (Life::Ended(Some(_)), _) => State::Failed,
            (_, Phase::Forming(_)) if self.cx.env.settings.expect.is_some() => State::Forming,
            (_, Phase::Member(_, Some(_))) => State::InDoubt,
            (_, Phase::Member(replica, _)) if replica.roster().is_known() => {
                let is_caught_up =
                    self.requests.writes.opened_at().is_some_and(|at| at <= replica.applied())
                        && replica
                            .roster()
                            .member(self.cx.me.id)
                            .is_some_and(|me| me.replaces.is_none());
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
        let cx = &self.cx;
        Some(match (&self.life, &self.phase, self.state()) {
            (_, _, State::Ready) => return None,
            (Life::Ended(None), ..) if !cx.disk.record().ended.is_empty() => {
                "the node has left its cluster".into()
            }
            (Life::Ended(None), ..) => "the node was stopped; it is still a member".into(),
            (Life::Ended(Some(cause)), ..) => cause.to_string(),
            (_, Phase::Forming(formation), _) => formation.explain(cx),
            (_, Phase::Joining(joining), _) => joining.explain(cx),
            (_, Phase::Member(replica, Some(doubt)), _) => doubt.explain(cx, replica),
            (_, Phase::Member(replica, _), State::NoLeader) => replica.explain_no_leader(cx),
            (_, Phase::Member(replica, _), _) => replica.explain_catching_up(cx),
        })
    }

    /// The node's state in a few numbers.
    pub fn probe(&self) -> Probe {
        let replica = self.replica();
        let number = |of: fn(&crate::replica::Replica) -> u64| replica.map_or(0, of);
        Probe {
            id: self.cx.me.claims.unwrap_or(self.cx.me.id),
            cluster: replica.map(|replica| replica.cluster()),
            state: self.state(),
            term: number(|r| r.consensus().term()),
            leading: replica.is_some_and(|replica| replica.consensus().is_leading()),
            leader: self.leader().filter(|_| !self.life.has_ended()),
            commit_index: number(|r| r.consensus().committed()),
            applied_index: number(|r| r.applied()),
            first_index: number(|r| r.consensus().log().base()) + 1,
            last_index: number(|r| r.consensus().log().last()),
            heard_leader: replica.and_then(|replica| replica.heard_leader()),
        }
    }

    /// The node's state in full.
    pub fn status(&self) -> Status {
        let (probe, profile) = (self.probe(), &self.cx.me.profile);
        Status {
            name: profile.name.clone(),
            id: probe.id,
            address: profile.address.clone(),
            cluster_id: probe.cluster,
            term: probe.term,
            state: probe.state,
            reason: self.reason(),
            leader: probe.leader.map(|id| self.name_of(id)),
            commit_index: probe.commit_index,
            applied_index: probe.applied_index,
            membership: self
                .replica()
                .filter(|r| r.roster().is_known())
                .map(|r| r.membership(&self.cx)),
        }
    }

    /// The recent changes of membership, oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.replica().iter().flat_map(|replica| replica.roster().history()).cloned().collect()
    }

    /// The policy, once the node knows it.
    pub fn policy(&self) -> Option<Policy> {
        self.replica().map(|replica| replica.roster()).filter(|r| r.is_known()).map(|r| r.policy)
    }

    /// The name of this node or of a peer.
    fn name_of(&self, id: NodeId) -> String {
        self.cx.links.peer(id).map_or(&self.cx.me.profile, |peer| &peer.profile).name.clone()
    }

    /// Tells the log and the driver of a change in the summary, and returns the state.
    pub(super) fn report(&mut self) -> State {
        let (state, leader) = (self.state(), self.leader());
        let (term, version) =
            self.replica().map_or((0, 0), |r| (r.consensus().term(), r.roster().version));
        let summary = (state, term, leader, version);
        let before = self.reported.replace(summary);
        if before != Some(summary) {
            let logger = &self.cx.env.logger;
            if let Some(leader) =
                leader.filter(|_| before.is_none_or(|b| (b.1, b.2) != (term, leader)))
            {
                info!(logger, "{} leads", self.name_of(leader); "term" => term);
            }
            if before.is_none_or(|before| before.0 != state) {
                info!(logger, "now {state}");
                self.explain_at =
                    self.cx.env.now + self.cx.env.settings.election_timeout * EXPLAIN_TIMEOUTS;
            }
            self.cx.env.stirred = true;
            self.cx.env.emit(Output::Event(Event::Status));
        }
        if self.cx.env.now >= self.explain_at {
            self.explain_at = self.cx.env.now + EXPLAIN_PAUSE;
            if let Some(reason) = self.reason() {
                warn!(self.cx.env.logger, "still {state}: {reason}");
            }
        }
        state
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::{Settings, Stored};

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
        for (second, count) in [(0, 0), (2, 0), (3, 1), (62, 1), (63, 2)] {
            core.handle_time(Time::from_start(Duration::from_secs(second)));
            while core.poll_output().is_some() {}
            assert_eq!(warnings.lock().unwrap().len(), count, "at {second} s");
        }
        assert!(warnings.lock().unwrap()[0].contains("waiting for seed n2:7400"));
    }
}
