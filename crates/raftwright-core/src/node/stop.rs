//! The end of a node: a stop, which changes no membership, or a failure.

use std::time::Duration;

use slog::{error, info};

use super::{Core, phase::Phase};
use crate::{
    format::proto as pb,
    io::Output,
    lifecycle::final_refusal,
    types::{Error, ErrorCode, Reply, Request, Time},
};

/// A stop ends after this many election timeouts, whatever is unfinished.
const STOP_TIMEOUTS: u32 = 2;
/// However long the election timeout, a stop ends before a driver or a supervisor gives up on it.
const LONGEST_STOP: Duration = Duration::from_secs(5);

pub enum RunState {
    Running,
    Stopping { deadline: Time, has_led: bool },
    Ended(Option<Error>),
}

impl RunState {
    pub fn is_stopping(&self) -> bool {
        matches!(self, Self::Stopping { .. })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Ended(_))
    }

    /// Why no request is taken.
    pub fn refusal(&self) -> Option<Error> {
        let message = match self {
            Self::Running => return None,
            Self::Stopping { .. } => "the node is stopping; use another node".into(),
            Self::Ended(None) => "the node has stopped; use another node".into(),
            Self::Ended(Some(cause)) => format!("the node has stopped, after {cause}"),
        };
        Some(Error::new(ErrorCode::Stopped, message))
    }
}

impl Core {
    /// Begins a stop: the node takes no more requests, finishes those that it has, and hands
    /// leadership over. [`Output::Stopped`] follows within two election timeouts, and within five
    /// seconds.
    pub fn handle_stop(&mut self) {
        if let RunState::Running = self.run_state {
            let io = &mut self.cx.io;
            let deadline = io.now + LONGEST_STOP.min(io.settings.election_timeout * STOP_TIMEOUTS);
            self.run_state = RunState::Stopping { deadline, has_led: false };
            (io.needs_reconcile, self.is_dirty) = (true, true);
        }
    }

    /// Ends the node with an error from the driver: a failed disk, state machine or thread.
    pub fn handle_failure(&mut self, error: Error) {
        self.fail_on_error(Err(error));
    }

    /// Ends the node if a member says that it must not run.
    pub(super) fn handle_refusal(&mut self, refusal: &pb::Refusal) {
        let error = Error::from(refusal);
        if !refusal.is_final || !error.code().is_identity() {
            return;
        }
        let metadata = self.cx.disk.metadata_mut();
        metadata.clear_vouched();
        if let ErrorCode::Removed | ErrorCode::Superseded = error.code() {
            metadata.ended = error.code().to_string();
        }
        // The change that removed this node is complete, even if the leader's answer was lost.
        if let Phase::Member(replica, _) = &self.phase {
            let (config, is_removed) = (replica.config(), error.code() == ErrorCode::Removed);
            let mut after = replica.settled_membership(&self.cx);
            after.members.retain(|member| member.id != self.cx.me.id);
            self.requests.forwarded.complete(|id, request| {
                let entered = config.made_by(id).any(|entry| !entry.outgoing.is_empty());
                let is_done = (entered && replica.is_leaving(&self.cx))
                    || (is_removed && matches!(request, Request::Leave { .. }));
                is_done.then(|| Reply::Membership(after.clone()))
            });
        }
        let has_left = error.code() == ErrorCode::Removed && self.requests.forwarded.is_leaving();
        self.end((!has_left).then(|| final_refusal(&self.cx.io.settings, &error)));
    }

    pub(super) fn fail_on_error(&mut self, result: Result<(), Error>) {
        if let Err(error) = result {
            self.end(Some(error));
        }
    }

    pub(super) fn stop_if_done(&mut self) {
        if !self.run_state.is_stopping() {
            return;
        }
        let route = self.replica().and_then(|replica| replica.route(&self.cx));
        let has_successor = self.replica().is_some_and(|replica| replica.has_successor(&self.cx));
        let RunState::Stopping { deadline, has_led } = &mut self.run_state else { return };
        *has_led |= has_successor;
        let is_done = match route {
            // The successor may need this node's vote.
            None => !*has_led,
            Some(_) => !has_successor && self.requests.is_idle(),
        };
        if is_done || self.cx.io.now >= *deadline {
            self.end(None);
        }
    }

    fn end(&mut self, cause: Option<Error>) {
        if self.run_state.has_ended() {
            return;
        }
        self.run_state = RunState::Ended(cause.clone());
        if let Some(refusal) = self.run_state.refusal() {
            self.requests.fail(&mut self.cx, Time::NEVER, &refusal);
            self.awaiting_ready.fail(
                &mut self.cx.io,
                Time::NEVER,
                cause.as_ref().unwrap_or(&refusal),
            );
        }
        self.answer_published_requests();
        self.report_summary();
        let io = &mut self.cx.io;
        match &cause {
            Some(cause) => error!(io.logger, "stopped by {cause}"),
            None => info!(io.logger, "stopped"),
        }
        // After any other failure, what has gathered for the disk may be half of a step.
        if cause.as_ref().is_none_or(|cause| cause.code().is_identity()) {
            self.cx.disk.write(io, Vec::new());
        }
        io.emit(Output::Stopped(cause));
    }
}
