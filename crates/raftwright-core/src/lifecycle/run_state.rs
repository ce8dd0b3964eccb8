//! Whether the node runs, is stopping, or has ended.

use std::time::Duration;

use crate::{
    client::Requests,
    io::{Io, Timer},
    member::Replica,
    transport::Peers,
    types::{Error, ErrorCode},
};

/// A stop ends after this many election timeouts, whatever is unfinished.
const STOP_TIMEOUTS: u32 = 2;
/// However long the election timeout, a stop ends before a driver or a supervisor gives up on it.
const LONGEST_STOP: Duration = Duration::from_secs(5);

pub enum RunState {
    Running,
    /// It takes no more requests. `has_led` says that it has led meanwhile, with a voter to hand
    /// over to.
    Stopping {
        has_led: bool,
    },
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

    /// Begins a stop, unless one has begun. Returns whether it did.
    pub fn begin_stop(&mut self, io: &mut Io) -> bool {
        let is_running = matches!(self, Self::Running);
        if is_running {
            *self = Self::Stopping { has_led: false };
            io.timers.start(
                Timer::StopDeadline,
                LONGEST_STOP.min(io.election_timeout() * STOP_TIMEOUTS),
            );
        }
        is_running
    }

    /// Whether a stop has nothing more to wait for: the node's requests have ended, and any
    /// leadership has passed on.
    pub fn may_end(
        &mut self,
        io: &Io,
        peers: Peers,
        replica: Option<&Replica>,
        requests: &Requests,
    ) -> bool {
        let Self::Stopping { has_led } = self else { return false };
        let has_successor = replica.is_some_and(|replica| replica.has_successor(peers));
        *has_led |= has_successor;
        let is_done = match replica.and_then(|replica| replica.route(io, peers)) {
            // The successor may need this node's vote.
            None => !*has_led,
            Some(_) => !has_successor && requests.is_idle(),
        };
        is_done || io.timers.has_expired(Timer::StopDeadline)
    }

    /// Ends the node, with the error that stopped it, if any.
    pub fn end(&mut self, cause: Option<Error>) {
        debug_assert!(!self.has_ended(), "the first cause stays");
        *self = Self::Ended(cause);
    }
}
