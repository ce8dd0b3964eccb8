//! The leader's side of an operator's request.
//!
//! The asking node repeats its request until it is answered, to whoever leads. Each step is worked
//! out afresh from the roster, whose history says which request made each version, so a new leader
//! carries on where the last one stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Change, Progress, guard::Seats, members, plan::plan, policy, transfer::transfer};
use crate::{
    Error, ErrorCode, LinkId, Membership, NodeId, Time,
    admin::{Reply, Request},
    consensus::Consensus,
    context::Context,
    health::{Verdict, Verdicts, has_answered, is_confirmed},
    proto::{self as pb, Body},
    replica::Successor,
    roster::{Amendment, Member, Roster},
};

/// The requests that may be open at once.
const MAX_ERRANDS: usize = 64;
/// A request is dropped when it has not been repeated for this many election timeouts.
const ABANDONED_TIMEOUTS: u32 = 2;
/// The answers kept, so that a delayed repeat does not start the work again.
const KEPT_ANSWERS: usize = 1024;

/// What the leader knows.
pub struct View<'a> {
    pub cx: &'a Context,
    pub consensus: &'a Consensus,
    pub roster: &'a Roster,
    pub health: &'a Verdicts,
    /// Whether the roster is final, and an amendment could be proposed now.
    pub can_amend: bool,
    pub membership: &'a dyn Fn() -> Membership,
}

impl View<'_> {
    pub(super) fn verdict(&self, id: NodeId) -> Verdict {
        self.health.get(&id).copied().unwrap_or_default()
    }

    pub(super) fn seats<'m>(&self, voters: impl Iterator<Item = &'m Member>) -> Seats {
        Seats(voters.map(|voter| (voter.name().into(), self.verdict(voter.id).healthy)).collect())
    }

    pub fn is_confirmed(&self, since: Time) -> bool {
        is_confirmed(self.cx, self.consensus, self.health, since)
    }

    /// Whether a majority has answered after `since`. A leader that was deposed before that would
    /// otherwise report from its old roster that there is nothing to do.
    pub(super) fn has_led(&self, since: Time) -> bool {
        self.roster.margin(|id| has_answered(self.cx, self.consensus, id, since)).is_some()
    }
}

/// What a request needs next.
pub(super) enum Step {
    /// The error is its answer should the deadline pass.
    Wait(Progress, Error),
    /// Its last amendment has been proposed, so it can no longer be refused.
    Finish(Progress),
    Amend(Amendment, String),
    Done(Reply),
}

/// What the steps of one request remember between them.
pub(super) struct Memory {
    pub id: u64,
    pub from: NodeId,
    pub started: Time,
    /// The addresses to dial, and the nodes there that are to be admitted.
    pub addresses: BTreeSet<String>,
    pub invited: BTreeSet<NodeId>,
    /// When everything but the members' health had been checked.
    pub checked: Option<Time>,
    /// It has made its change and only watches, so the next request may have its turn.
    pub is_watching: bool,
    /// Whom leadership should be handed to now.
    pub successor: Option<Successor>,
}

struct Errand {
    memory: Memory,
    request: Request,
    /// The way to the asking node; `None` if that is this one.
    link: Option<LinkId>,
    deadline: Time,
    repeated: Time,
    progress: Option<Progress>,
    /// An amendment of it may be in the log and not yet applied.
    is_amending: bool,
    /// It came when too many were open.
    is_excess: bool,
    invite_at: Time,
}

/// An answer for the node at the end of a link, or with `None` for this node.
pub type Answer = (Option<LinkId>, u64, Result<Reply, Error>);

/// One term's requests. Those that change something take turns, in order of arrival.
#[derive(Default)]
pub struct Errands {
    open: Vec<Errand>,
    answered: std::collections::VecDeque<(u64, Result<Reply, Error>)>,
    answers: Vec<Answer>,
}

impl Errands {
    pub fn handle(
        &mut self,
        cx: &mut Context,
        (from, link): (NodeId, Option<LinkId>),
        (id, timeout): (u64, Duration),
        request: Request,
    ) {
        let now = cx.env.now;
        if let Some((_, answer)) = self.answered.iter().find(|(answered, _)| *answered == id) {
            self.answers.push((link, id, answer.clone()));
        } else if let Some(errand) = self.open.iter_mut().find(|errand| errand.memory.id == id) {
            (errand.link, errand.repeated) = (link, now);
            self.answers
                .extend(errand.progress.clone().map(|p| (link, id, Ok(Reply::Progress(p)))));
        } else if self.open.len() < 2 * MAX_ERRANDS {
            // Even an excess request waits for the roster: an earlier leader may have made it.
            let (addresses, invited) = Default::default();
            self.open.push(Errand {
                memory: Memory {
                    id,
                    from,
                    started: now,
                    addresses,
                    invited,
                    checked: None,
                    is_watching: false,
                    successor: None,
                },
                request,
                link,
                deadline: now + timeout,
                repeated: now,
                progress: None,
                is_amending: false,
                is_excess: self.open.len() >= MAX_ERRANDS,
                invite_at: now,
            });
            cx.env.stirred = true;
        }
    }

    fn answer(&mut self, link: Option<LinkId>, id: u64, answer: Result<Reply, Error>) {
        self.answered.truncate(KEPT_ANSWERS - 1);
        self.answered.push_front((id, answer.clone()));
        self.answers.push((link, id, answer));
    }

    pub fn take_answers(&mut self) -> Vec<Answer> {
        std::mem::take(&mut self.answers)
    }

    /// Whether an operator is choosing the voters, so that autopilot should not.
    pub fn holds_autopilot(&self) -> bool {
        self.open.iter().any(|e| matches!(e.request, Request::Change(_) | Request::Leave { .. }))
    }

    /// Whom the oldest request for a transfer wants leadership handed to.
    pub fn successor(&self) -> Option<Successor> {
        self.open.iter().find_map(|errand| errand.memory.successor)
    }

    /// The request on whose behalf a newcomer is admitted.
    pub fn inviter_of(&self, id: NodeId) -> Option<u64> {
        self.open.iter().find(|e| e.memory.invited.contains(&id)).map(|e| e.memory.id)
    }

    pub fn targets(&self) -> BTreeMap<String, Option<NodeId>> {
        self.open.iter().flat_map(|e| &e.memory.addresses).map(|a| (a.clone(), None)).collect()
    }

    pub fn invite(&mut self, cx: &mut Context, roster: &Roster) {
        for errand in self.open.iter_mut().filter(|errand| !errand.memory.invited.is_empty()) {
            if cx.env.now >= errand.invite_at {
                errand.invite_at = cx.env.now + cx.env.settings.heartbeat;
                for &id in errand.memory.invited.iter().filter(|id| roster.member(**id).is_none()) {
                    let request = errand.memory.id;
                    cx.send(id, Body::invite(pb::Join { request, ..Default::default() }));
                }
            }
        }
    }

    /// Takes each request a step on. Returns an amendment to propose, its reason and its request.
    pub fn advance(&mut self, view: &View) -> Option<(Amendment, String, u64)> {
        let (now, settings) = (view.cx.env.now, &view.cx.env.settings);
        let (mut amendment, mut is_turn_taken) = (None, false);
        for mut errand in std::mem::take(&mut self.open) {
            let (link, id) = (errand.link, errand.memory.id);
            errand.is_amending &= !view.can_amend;
            // While its entry may still commit, a repeat must find it, or it could be refused.
            let silence = now.since(errand.repeated);
            if silence > settings.election_timeout * ABANDONED_TIMEOUTS && !errand.is_amending {
                continue;
            }
            let has_turn = !is_turn_taken && amendment.is_none();
            is_turn_taken |= errand.request.changes_members() && !errand.memory.is_watching;
            let progress = match errand.step(view, has_turn) {
                Ok(Step::Wait(_, error)) if now >= errand.deadline && !errand.is_amending => {
                    Err(Err(error))
                }
                Ok(Step::Wait(progress, _) | Step::Finish(progress)) => Ok(Some(progress)),
                Ok(Step::Amend(next, reason)) => {
                    errand.is_amending = true;
                    amendment = Some((next, reason, id));
                    Ok(None)
                }
                Ok(Step::Done(reply)) => Err(Ok(reply)),
                Err(error) => Err(Err(error)),
            };
            match progress {
                Err(answer) => self.answer(link, id, answer),
                Ok(progress) => {
                    if let Some(progress) = progress.filter(|_| !errand.is_amending) {
                        if errand.progress.as_ref().is_none_or(|old| old.step != progress.step) {
                            self.answers.push((link, id, Ok(Reply::Progress(progress.clone()))));
                        }
                        errand.progress = Some(progress);
                    }
                    self.open.push(errand);
                }
            }
        }
        amendment
    }
}

impl Errand {
    fn step(&mut self, view: &View, has_turn: bool) -> Result<Step, Error> {
        let memory = &mut self.memory;
        if self.is_excess && view.roster.made_by(memory.id).next().is_none() {
            let message = format!("{MAX_ERRANDS} requests are open on the leader; try again later");
            return Err(Error::new(ErrorCode::ChangeInProgress, message));
        }
        match &self.request {
            Request::Plan(change) => plan(view, memory, change),
            Request::Change(change) => members::change(view, memory, change, has_turn, false),
            Request::Leave { force } => {
                // A replacement takes the old ID along, which would otherwise stay as a ghost.
                let old = view.roster.member(memory.from).and_then(|member| member.replaces);
                let change =
                    Change::new().remove(old.unwrap_or(memory.from).to_string()).force(*force);
                members::change(view, memory, &change, has_turn, true)
            }
            Request::SetPolicy(change) => policy::set(view, memory, change, has_turn, false),
            Request::Scale(change) => policy::set(view, memory, change, has_turn, true),
            Request::Transfer(ask) => transfer(view, memory, ask),
            Request::SafeToStop => safe_to_stop(view, memory),
            _ => Err(Error::new(ErrorCode::Misuse, "the request is not one for the leader")),
        }
    }
}

/// The wait of a request whose turn has not come.
pub(super) fn queue(view: &View, has_turn: bool) -> Option<Step> {
    if has_turn && view.can_amend && !view.roster.is_joint() {
        return None;
    }
    let message = "another change of membership was still under way at the deadline, so this one \
                   was not made. See `raftwright members`, and try again.";
    let error = Error::new(ErrorCode::ChangeInProgress, message);
    Some(Step::Wait(Progress::step("waiting for another change to finish"), error))
}

pub(super) fn await_confirmation() -> Step {
    let message = "the members' health could not be confirmed before the deadline, so nothing was \
                   decided. Try again with a longer timeout.";
    Step::Wait(
        Progress::step("checking that the members answer"),
        Error::new(ErrorCode::Timeout, message),
    )
}

fn safe_to_stop(view: &View, memory: &Memory) -> Result<Step, Error> {
    if !view.is_confirmed(memory.started) {
        return Ok(await_confirmation());
    }
    let (roster, name) = (view.roster, view.roster.name_of(memory.from));
    for set in [roster.voters().collect::<Vec<_>>(), roster.outgoing().collect()] {
        let is_up = |voter: &Member| voter.id != memory.from && view.verdict(voter.id).healthy;
        let seats = Seats(set.iter().map(|voter| (voter.name().into(), is_up(voter))).collect());
        if !set.is_empty() && seats.tolerance().is_none() {
            let message = format!(
                "stopping {name} would leave {}, so the cluster would stop too. Wait until \
                 `raftwright members` shows a failure tolerance of 1 or more.",
                seats.arithmetic()
            );
            return Err(Error::new(ErrorCode::WouldLoseQuorum, message));
        }
    }
    Ok(Step::Done(Reply::Membership((view.membership)())))
}
