//! The core as its driver sees it: one node, composed of the other modules.

mod events;
mod input;
mod operator;
mod phase;
mod report;
mod stop;
#[cfg(test)]
mod tests;

use slog::{Logger, info, warn};

pub use self::report::Probe;
use self::{events::Reported, phase::Phase, stop::RunState};
use crate::{
    client::{Requests, Waiters, Writes},
    consensus::tick_interval,
    context::Context,
    io::{Io, Output},
    lifecycle::establish,
    member::{Replica, Stalls},
    store::{Store, Stored},
    transport::Links,
    types::{Error, ErrorCode, Settings, State, Time},
};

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
    run_state: RunState,
    requests: Requests,
    awaiting_ready: Waiters,
    tick_at: Time,
    /// Whether an input has come since the last turn.
    is_dirty: bool,
    reported: Reported,
    explain_at: Time,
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
        let Stored { metadata, hard, snapshot, log } = stored;
        let (mut io, mut disk) = (Io::new(settings, seed, now, logger), Store::new(metadata, hard));
        let me = establish(&mut io, &mut disk)?;
        info!(io.logger, "starting"; "name" => &me.profile.name, "id" => %me.id, "address" => &me.profile.address);
        let (reads, forwarded, backups, published) = Default::default();
        let requests =
            Requests { writes: Writes::new(&mut io), reads, forwarded, backups, published };
        let mut cx = Context { io, me, disk, links: Links::default(), stalls: Stalls::default() };
        let phase = Phase::start(&mut cx, snapshot, log)?;
        let mut core = Self {
            cx,
            phase,
            run_state: RunState::Running,
            requests,
            awaiting_ready: Waiters::default(),
            tick_at: now,
            is_dirty: true,
            reported: Reported::default(),
            explain_at: Time::NEVER,
        };
        core.handle_doubt();
        core.announce();
        Ok(core)
    }

    /// The next thing to do.
    pub fn poll_output(&mut self) -> Option<Output> {
        while self.cx.io.outputs.is_empty()
            && !self.run_state.has_ended()
            && (self.is_dirty || self.is_leader_unreported())
        {
            let result = self.turn();
            self.is_dirty = self.cx.io.needs_reconcile;
            self.fail_on_error(result);
        }
        self.cx.io.outputs.pop_front()
    }

    /// When to call [`handle_time`](Self::handle_time) at the latest.
    pub fn next_deadline(&self) -> Time {
        if self.run_state.has_ended() {
            return Time::NEVER;
        }
        let replica = self.replica().map_or(Time::NEVER, |r| r.next_deadline(self.cx.io.now));
        self.tick_at.min(replica).min(self.earliest_request_deadline())
    }

    fn replica(&self) -> Option<&Replica> {
        match &self.phase {
            Phase::Member(replica, _) => Some(replica),
            _ => None,
        }
    }

    fn turn(&mut self) -> Result<(), Error> {
        let cx = &mut self.cx;
        if cx.io.now >= self.tick_at {
            let pause = cx.io.now.since(self.tick_at);
            if pause > cx.io.settings.election_timeout {
                warn!(cx.io.logger, "this process was paused or starved"; "ms" => pause.as_millis() as u64);
            }
            // Counted from now, so that ticks missed in a pause are not replayed in a burst.
            self.tick_at = cx.io.now + tick_interval(&cx.io.settings);
            cx.io.needs_reconcile = true;
            cx.links.expire(&mut cx.io);
            cx.stalls.tick(&cx.io, &cx.disk);
            if let Phase::Member(replica, _) = &mut self.phase {
                replica.tick(cx);
            }
        }
        self.expire_requests();
        self.advance()?;
        if std::mem::take(&mut self.cx.io.needs_reconcile) {
            self.reconcile()?;
            self.advance()?;
        }
        self.cx.disk.flush(&mut self.cx.io);
        self.answer_published_requests();
        if self.report_summary() == State::Ready {
            for request in self.awaiting_ready.take(usize::MAX) {
                self.cx.io.emit(Output::Done { request, result: Ok(()) });
            }
        }
        self.explain_if_due();
        self.stop_if_done();
        Ok(())
    }

    fn advance(&mut self) -> Result<(), Error> {
        match &mut self.phase {
            Phase::Member(replica, _) => replica.advance(&mut self.cx, &mut self.requests),
            _ => {
                self.cx.links.take_interrupted();
                Ok(())
            }
        }
    }

    /// The duties that are off the path of a write.
    fn reconcile(&mut self) -> Result<(), Error> {
        self.advance_phase()?;
        let config = match &self.phase {
            Phase::Member(replica, _) => Some(replica.config()),
            _ => None,
        };
        self.requests.forwarded.release(&mut self.cx, config);
        self.requests.published.keep_waiting(&mut self.cx);
        self.announce();
        self.report_details();
        let targets = self.targets();
        let Context { io, me, links, .. } = &mut self.cx;
        links.dial(io, me, targets);
        Ok(())
    }

    fn earliest_request_deadline(&self) -> Time {
        self.requests.earliest_deadline().min(self.awaiting_ready.earliest_deadline())
    }

    fn expire_requests(&mut self) {
        let now = self.cx.io.now;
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
        self.requests.fail(&mut self.cx, now, &error);
        self.awaiting_ready.fail(&mut self.cx.io, now, &timeout);
    }
}
