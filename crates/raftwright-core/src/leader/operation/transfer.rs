//! An operator's request to move leadership. The voter that takes over is the one that answers it.

use super::{
    step::{Scratch, Step, await_confirmation},
    subjects::find_member,
};
use crate::{
    leader::handover::Successor,
    leader::view::View,
    state::{Member, names},
    types::{Error, ErrorCode, Progress, Transfer},
};

pub(super) fn transfer(view: &View, scratch: &mut Scratch, ask: &Transfer) -> Result<Step, Error> {
    let (me, config) = (view.peers.me.id, view.config);
    scratch.successor = None;
    // A leader that was deposed must neither claim success nor refuse from an old configuration.
    if !view.has_led(scratch.started) {
        return Ok(await_confirmation());
    }
    let named = ask.to.as_deref().map(|name| find_member(view, name)).transpose()?;
    if named.map_or(ask.from != Some(me), |member| member.id == me) {
        return Ok(Step::done_with_members(view));
    }
    let others = config.voters().filter(|voter| voter.id != me);
    let candidates: Vec<&Member> = named.map_or_else(|| others.collect(), |member| vec![member]);
    let listed = names(candidates.iter().copied()).join(", ");
    let refuse =
        |code, why: String| Error::new(code, format!("{} still leads: {why}", config.name_of(me)));
    if candidates.is_empty() {
        let why = "it is the only voter. Add others first, with `raftwright change --add`.";
        return Err(refuse(ErrorCode::Misuse, why.into()));
    } else if candidates.iter().all(|member| !member.voter) {
        let why = format!(
            "{listed} is not a voter. Name a voter, or run `raftwright change --promote {listed}`."
        );
        return Err(refuse(ErrorCode::Misuse, why));
    } else if candidates.iter().all(|member| view.health_of(member.id).silent.is_some()) {
        let why = format!("no answer from {listed}. See `raftwright members`.");
        return Err(refuse(ErrorCode::Unreachable, why));
    }
    // Writes wait during a handover, so it starts only to a voter that is there right now.
    let is_fit = |member: &&Member| {
        view.health_of(member.id).caught_up.is_some()
            && view.has_answered(member.id, scratch.started)
    };
    if !candidates.iter().any(is_fit) {
        let why = format!("{listed} had not caught up by the deadline. See `raftwright members`.");
        let step = Progress::step(format!("waiting for {listed} to catch up"));
        return Ok(Step::Wait(step, refuse(ErrorCode::NotCaughtUp, why)));
    }
    scratch.successor = Some(named.map_or(Successor::Best, |member| Successor::Named(member.id)));
    let message = "nobody had taken over by the deadline, though a voter may yet. See `raftwright \
                   members`, and try again.";
    Ok(Step::Wait(Progress::step("handing over"), Error::new(ErrorCode::Timeout, message)))
}
