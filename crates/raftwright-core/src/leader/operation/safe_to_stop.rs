//! Whether the quorum would survive the stop of the node that asks.

use super::{
    guard::VoterSet,
    step::{Scratch, Step, await_confirmation},
};
use crate::{
    leader::view::View,
    state::Member,
    types::{Error, ErrorCode},
};

pub(super) fn safe_to_stop(view: &View, scratch: &Scratch) -> Result<Step, Error> {
    if !view.is_confirmed(scratch.started) {
        return Ok(await_confirmation());
    }
    let (config, name) = (view.config, view.config.name_of(scratch.from));
    for set in [config.voters().collect::<Vec<_>>(), config.outgoing().collect()] {
        let is_up = |voter: &Member| voter.id != scratch.from && view.health_of(voter.id).healthy;
        let voter_set =
            VoterSet(set.iter().map(|voter| (voter.name().into(), is_up(voter))).collect());
        if !set.is_empty() && voter_set.tolerance().is_none() {
            let message = format!(
                "stopping {name} would leave {}, so the cluster would stop too. Wait until \
                 `raftwright members` shows a failure tolerance of 1 or more.",
                voter_set.arithmetic()
            );
            return Err(Error::new(ErrorCode::WouldLoseQuorum, message));
        }
    }
    Ok(Step::done_with_members(view))
}
