//! The end of a node: a stop, which changes no membership, or a failure.

use std::time::Duration;

use slog::{error, info};

use super::{Core, Phase};
use crate::{
    Error, ErrorCode, Output, Time,
    admin::{Reply, Request},
    identity::final_refusal,
    proto as pb,
};

/// A stop ends after this many election timeouts, whatever is unfinished.
const STOP_TIMEOUTS: u32 = 2;
/// However long the election timeout, a stop ends before a driver or a supervisor gives up on it.
const LONGEST_STOP: Duration = Duration::from_secs(5);

pub enum Life {
    Running,
    Stopping { deadline: Time, has_led: bool },
    Ended(Option<Error>),
}

impl Life {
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
        if let Life::Running = self.life {
            let env = &mut self.cx.env;
            let deadline =
                env.now + LONGEST_STOP.min(env.settings.election_timeout * STOP_TIMEOUTS);
            self.life = Life::Stopping { deadline, has_led: false };
            (env.stirred, self.is_dirty) = (true, true);
        }
    }

    /// Ends the node with an error from the driver: a failed disk, state machine or thread.
    pub fn handle_failure(&mut self, error: Error) {
        self.survive(Err(error));
    }

    /// Ends the node if a member says that it must not run.
    pub(super) fn heed_refusal(&mut self, refusal: &pb::Refusal) {
        let error = Error::from(refusal);
        if !refusal.is_final || !error.code().is_identity() {
            return;
        }
        let record = self.cx.disk.record_mut();
        record.clear_vouched();
        if let ErrorCode::Removed | ErrorCode::Superseded = error.code() {
            record.ended = error.code().to_string();
        }
        // The change that removed this node is complete, even if the leader's answer was lost.
        if let Phase::Member(replica, _) = &self.phase {
            let (roster, is_removed) = (replica.roster(), error.code() == ErrorCode::Removed);
            let mut after = replica.settled_membership(&self.cx);
            after.members.retain(|member| member.id != self.cx.me.id);
            self.requests.calls.complete(|id, request| {
                let entered = roster.made_by(id).any(|entry| !entry.outgoing.is_empty());
                let is_done = (entered && replica.is_leaving(&self.cx))
                    || (is_removed && matches!(request, Request::Leave { .. }));
                is_done.then(|| Reply::Membership(after.clone()))
            });
        }
        let has_left = error.code() == ErrorCode::Removed && self.requests.calls.is_leaving();
        self.end((!has_left).then(|| final_refusal(&self.cx.env.settings, &error)));
    }

    pub(super) fn survive(&mut self, result: Result<(), Error>) {
        if let Err(error) = result {
            self.end(Some(error));
        }
    }

    pub(super) fn stop_if_done(&mut self) {
        if !self.life.is_stopping() {
            return;
        }
        let route = self.replica().and_then(|replica| replica.route(&self.cx));
        let has_successor = self.replica().is_some_and(|replica| replica.has_successor(&self.cx));
        let Life::Stopping { deadline, has_led } = &mut self.life else { return };
        *has_led |= has_successor;
        let is_done = match route {
            // The successor may need this node's vote.
            None => !*has_led,
            Some(_) => !has_successor && self.requests.is_idle(),
        };
        if is_done || self.cx.env.now >= *deadline {
            self.end(None);
        }
    }

    fn end(&mut self, cause: Option<Error>) {
        if self.life.has_ended() {
            return;
        }
        self.life = Life::Ended(cause.clone());
        if let Some(refusal) = self.life.refusal() {
            self.requests.fail(&mut self.cx, Time::NEVER, &refusal);
            self.awaiting_ready.fail(
                &mut self.cx.env,
                Time::NEVER,
                cause.as_ref().unwrap_or(&refusal),
            );
        }
        self.answer_askers();
        self.tell_summary();
        let env = &mut self.cx.env;
        match &cause {
            Some(cause) => error!(env.logger, "stopped by {cause}"),
            None => info!(env.logger, "stopped"),
        }
        // After any other failure, what has gathered for the disk may be half of a step.
        if cause.as_ref().is_none_or(|cause| cause.code().is_identity()) {
            self.cx.disk.write(env, Vec::new());
        }
        env.emit(Output::Stopped(cause));
    }
}
