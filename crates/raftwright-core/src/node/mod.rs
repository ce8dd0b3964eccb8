//! The core as its driver sees it: one node, composed of the other modules.

mod input;
mod report;
mod stop;

use std::collections::BTreeMap;

use slog::{Logger, info};

pub use self::report::Probe;
use self::stop::Life;
use crate::{
    Error, ErrorCode, NodeId, Output, Settings, State, Stored, Time,
    admission::Joining,
    consensus::tick_interval,
    context::{Context, Env},
    disk::Disk,
    formation::{self, Formation},
    identity::{self, Standing},
    link::Links,
    proto as pb,
    read::{Reads, Waiters},
    replica::{Replica, Requests},
    write::Writes,
};

/// A node's life goes through these in order, and may skip one.
enum Phase {
    Forming(Box<Formation>),
    Joining(Joining),
    Member(Box<Replica>),
}

/// One node's protocol.
///
/// A driver's turn is [`handle_time`](Self::handle_time), then any other inputs, then
/// [`poll_output`](Self::poll_output) until it gives `None`. It then sleeps until
/// [`next_deadline`](Self::next_deadline) or the next input. Inputs may also come between two
/// outputs, and those about links or files that the core has forgotten are harmless.
///
/// `raft` may panic. A driver that catches a panic must not use the core again.
pub struct Core {
    cx: Context,
    phase: Phase,
    life: Life,
    requests: Requests,
    awaiting_ready: Waiters,
    tick_at: Time,
    /// Whether an input has come since the last turn.
    is_dirty: bool,
    reported: Option<report::Summary>,
}

impl Core {
    /// Starts a node. `seed` is all the randomness that it will have, and must be new at each start.
    pub fn new(
        settings: Settings,
        stored: Stored,
        seed: [u8; 32],
        now: Time,
        logger: Logger,
    ) -> Result<Self, Error> {
        stored.check()?;
        let Stored { record, hard, snapshot, log } = stored;
        let (mut env, mut disk) = (Env::new(settings, seed, now, logger), Disk::new(record, hard));
        let me = identity::establish(&mut env, &mut disk)?;
        info!(env.logger, "starting"; "name" => &me.profile.name, "id" => %me.id, "address" => &me.profile.address);
        let requests = Requests { writes: Writes::new(&mut env), reads: Reads::default() };
        let mut cx = Context { env, me, disk, links: Links::default() };
        let phase = match Standing::of(&cx.disk) {
            Standing::Unformed => Phase::Forming(Box::default()),
            Standing::Joining => Phase::Joining(Joining::default()),
            Standing::Member(cluster) => {
                Phase::Member(Box::new(Replica::new(&mut cx, cluster, snapshot, log)?))
            }
        };
        let mut core = Self {
            cx,
            phase,
            life: Life::Running,
            requests,
            awaiting_ready: Waiters::default(),
            tick_at: now,
            is_dirty: true,
            reported: None,
        };
        core.announce();
        Ok(core)
    }

    /// The next thing to do.
    pub fn poll_output(&mut self) -> Option<Output> {
        while self.cx.env.outputs.is_empty() && self.is_dirty && !self.life.has_ended() {
            let result = self.turn();
            self.is_dirty = self.cx.env.stirred;
            self.survive(result);
        }
        self.cx.env.outputs.pop_front()
    }

    /// When to call [`handle_time`](Self::handle_time) at the latest.
    pub fn next_deadline(&self) -> Time {
        if self.life.has_ended() {
            return Time::NEVER;
        }
        let replica = self.replica().map_or(Time::NEVER, |r| r.next_deadline(self.cx.env.now));
        self.tick_at.min(replica).min(self.earliest_request_deadline())
    }

    fn replica(&self) -> Option<&Replica> {
        match &self.phase {
            Phase::Member(replica) => Some(replica),
            _ => None,
        }
    }

    fn turn(&mut self) -> Result<(), Error> {
        let cx = &mut self.cx;
        if cx.env.now >= self.tick_at {
            // Counted from now, so that ticks missed in a pause are not replayed in a burst.
            self.tick_at = cx.env.now + tick_interval(&cx.env.settings);
            cx.env.stirred = true;
            cx.links.expire(&mut cx.env);
            if let Phase::Member(replica) = &mut self.phase {
                replica.tick(cx);
            }
        }
        self.expire_requests();
        self.advance()?;
        if std::mem::take(&mut self.cx.env.stirred) {
            self.attend()?;
            self.advance()?;
        }
        self.cx.disk.flush(&mut self.cx.env);
        if self.report() == State::Ready {
            for request in self.awaiting_ready.take(usize::MAX) {
                self.cx.env.emit(Output::Done { request, result: Ok(()) });
            }
        }
        self.stop_if_done();
        Ok(())
    }

    fn advance(&mut self) -> Result<(), Error> {
        match &mut self.phase {
            Phase::Member(replica) => replica.advance(&mut self.cx, &mut self.requests),
            _ => {
                self.cx.links.take_interrupted();
                Ok(())
            }
        }
    }

    /// The duties that are off the path of a write.
    fn attend(&mut self) -> Result<(), Error> {
        let cx = &mut self.cx;
        if let Phase::Forming(formation) = &mut self.phase {
            formation.advance(cx);
            let chosen = formation.chosen().filter(|f| formation::is_founder(f, cx.me.id)).cloned();
            let is_looking = cx.env.settings.expect.is_some() || !cx.env.settings.seeds.is_empty();
            if let Some(founding) = chosen {
                self.found(&founding)?;
            } else if is_looking && cx.links.peers().any(|peer| peer.standing().cluster().is_some())
            {
                Standing::Joining.store(&mut cx.disk);
                self.phase = Phase::Joining(Joining::default());
            }
        }
        let cx = &mut self.cx;
        match &mut self.phase {
            Phase::Forming(_) => {}
            Phase::Joining(joining) => joining.advance(cx),
            Phase::Member(replica) => {
                replica.attend(cx, self.life.is_stopping());
                let founding = cx.disk.record().get_vote().get_founding();
                let has_newcomer = cx.links.peers().any(|peer| peer.standing().cluster().is_none());
                if has_newcomer && founding.cluster == replica.cluster().0 {
                    formation::tell_founders(cx, &founding.clone());
                }
            }
        }
        self.announce();
        let targets = self.targets();
        let Context { env, me, links, .. } = &mut self.cx;
        links.dial(env, me, targets);
        Ok(())
    }

    fn found(&mut self, founding: &pb::Founding) -> Result<(), Error> {
        let replica = Replica::found(&mut self.cx, founding)?;
        info!(self.cx.env.logger, "founded a cluster"; "cluster" => %replica.cluster());
        self.phase = Phase::Member(Box::new(replica));
        Ok(())
    }

    fn announce(&mut self) {
        let mut presence = self.replica().map(|r| r.presence(&self.cx)).unwrap_or_default();
        (presence.standing, presence.cluster) = Standing::of(&self.cx.disk).to_wire();
        self.cx.links.announce(&mut self.cx.env, presence);
    }

    /// The addresses to dial, each with the node that should answer, if that is known.
    fn targets(&self) -> BTreeMap<String, Option<NodeId>> {
        let cx = &self.cx;
        let mut targets = self.replica().map(|replica| replica.targets(cx)).unwrap_or_default();
        if let Phase::Forming(_) = self.phase {
            let unformed = cx.links.peers().filter(|peer| peer.standing() == Standing::Unformed);
            targets.extend(unformed.map(|peer| (peer.profile.address.clone(), None)));
        }
        if self.replica().is_none_or(|replica| replica.route(cx).is_none()) {
            targets.extend(
                cx.links.leader_hints(cx.me.id).map(|(id, address)| (address.into(), Some(id))),
            );
            let seeds = cx.env.settings.seeds.iter().filter(|seed| **seed != cx.me.profile.address);
            targets.extend(seeds.map(|seed| (seed.clone(), None)));
        }
        targets
    }

    fn earliest_request_deadline(&self) -> Time {
        let Requests { writes, reads } = &self.requests;
        writes
            .earliest_deadline()
            .min(reads.earliest_deadline())
            .min(self.awaiting_ready.earliest_deadline())
    }

    fn expire_requests(&mut self) {
        let now = self.cx.env.now;
        if now < self.earliest_request_deadline() {
            return;
        }
        let reason =
            self.reason().unwrap_or_else(|| "the cluster did not keep up; try again".into());
        let timeout = Error::new(ErrorCode::Timeout, format!("the deadline passed: {reason}"));
        let error = match self.replica().and_then(|replica| replica.route(&self.cx)) {
            Some(_) => timeout.clone(),
            None => {
                Error::new(ErrorCode::NoLeader, format!("no leader before the deadline: {reason}"))
            }
        };
        self.requests.writes.fail(&mut self.cx.env, now, &error);
        self.requests.reads.fail(&mut self.cx.env, now, &error);
        self.awaiting_ready.fail(&mut self.cx.env, now, &timeout);
    }
}
