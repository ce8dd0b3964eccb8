//! The leader's side of an operator's request.
//!
//! The asking node repeats its request until it is answered, to whoever leads. Each step is worked
//! out afresh from the configuration, whose history says which request made each version, so a new leader
//! carries on where the last one stopped.

mod guard;
mod members;
mod plan;
mod policy;
mod safe_to_stop;
mod step;
mod subjects;
mod transfer;

use std::{collections::BTreeMap, time::Duration};

pub use self::step::View;
use self::{
    members::change_members,
    plan::plan,
    policy::set_policy,
    safe_to_stop::safe_to_stop,
    step::{Scratch, Step},
    transfer::transfer,
};
use super::handover::Successor;
use crate::{
    context::Context,
    format::{Body, proto as pb},
    state::{ClusterConfig, ConfigChange},
    types::{Change, Error, ErrorCode, LinkId, NodeId, Progress, Reply, Request, Time},
};

/// The requests that may be open at once.
const MAX_OPERATIONS: usize = 64;
/// A request is dropped when it has not been repeated for this many election timeouts.
const ABANDONED_TIMEOUTS: u32 = 2;
/// The answers kept, so that a delayed repeat does not start the work again.
const KEPT_ANSWERS: usize = 1024;

struct Operation {
    scratch: Scratch,
    request: Request,
    /// The way to the asking node; `None` if that is this one.
    link: Option<LinkId>,
    deadline: Time,
    repeated: Time,
    progress: Option<Progress>,
    /// A configuration change of it may be in the log and not yet applied.
    is_proposing: bool,
    /// It came when too many were open.
    is_excess: bool,
    invite_at: Time,
}

/// An answer for the node at the end of a link, or with `None` for this node.
pub type Answer = (Option<LinkId>, u64, Result<Reply, Error>);

/// One term's requests. Those that change something take turns, in order of arrival.
#[derive(Default)]
pub struct Operations {
    open: Vec<Operation>,
    answered: std::collections::VecDeque<(u64, Result<Reply, Error>)>,
    answers: Vec<Answer>,
}

impl Operations {
    pub fn handle(
        &mut self,
        cx: &mut Context,
        (from, link): (NodeId, Option<LinkId>),
        (id, timeout): (u64, Duration),
        request: Request,
    ) {
        let now = cx.io.now;
        if let Some((_, answer)) = self.answered.iter().find(|(answered, _)| *answered == id) {
            self.answers.push((link, id, answer.clone()));
        } else if let Some(operation) =
            self.open.iter_mut().find(|operation| operation.scratch.id == id)
        {
            (operation.link, operation.repeated) = (link, now);
            self.answers
                .extend(operation.progress.clone().map(|p| (link, id, Ok(Reply::Progress(p)))));
        } else if self.open.len() < 2 * MAX_OPERATIONS {
            // Even an excess request waits for the configuration: an earlier leader may have made it.
            let (addresses, invited) = Default::default();
            self.open.push(Operation {
                scratch: Scratch {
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
                is_proposing: false,
                is_excess: self.open.len() >= MAX_OPERATIONS,
                invite_at: now,
            });
            cx.io.needs_reconcile = true;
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
        self.open.iter().find_map(|operation| operation.scratch.successor)
    }

    /// The request on whose behalf a newcomer is admitted.
    pub fn inviter_of(&self, id: NodeId) -> Option<u64> {
        self.open.iter().find(|e| e.scratch.invited.contains(&id)).map(|e| e.scratch.id)
    }

    pub fn targets(&self) -> BTreeMap<String, Option<NodeId>> {
        self.open.iter().flat_map(|e| &e.scratch.addresses).map(|a| (a.clone(), None)).collect()
    }

    pub fn invite(&mut self, cx: &mut Context, config: &ClusterConfig) {
        for operation in
            self.open.iter_mut().filter(|operation| !operation.scratch.invited.is_empty())
        {
            if cx.io.now >= operation.invite_at {
                operation.invite_at = cx.io.now + cx.io.settings.heartbeat;
                for &id in
                    operation.scratch.invited.iter().filter(|id| config.member(**id).is_none())
                {
                    let request = operation.scratch.id;
                    cx.send(id, Body::invite(pb::Join { request, ..Default::default() }));
                }
            }
        }
    }

    /// Takes each request a step on. Returns a configuration change to propose, its reason and its request.
    pub fn advance(&mut self, view: &View) -> Option<(ConfigChange, String, u64)> {
        let (now, settings) = (view.cx.io.now, &view.cx.io.settings);
        let (mut config_change, mut is_turn_taken) = (None, false);
        for mut operation in std::mem::take(&mut self.open) {
            let (link, id) = (operation.link, operation.scratch.id);
            operation.is_proposing &= !view.can_reconfigure;
            // While its entry may still commit, a repeat must find it, or it could be refused.
            let silence = now.since(operation.repeated);
            if silence > settings.election_timeout * ABANDONED_TIMEOUTS && !operation.is_proposing {
                continue;
            }
            let has_turn = !is_turn_taken && config_change.is_none();
            is_turn_taken |= operation.request.changes_members() && !operation.scratch.is_watching;
            let progress = match operation.step(view, has_turn) {
                Ok(Step::Wait(_, error))
                    if now >= operation.deadline && !operation.is_proposing =>
                {
                    Err(Err(error))
                }
                Ok(Step::Wait(progress, _) | Step::Finish(progress)) => Ok(Some(progress)),
                Ok(Step::Propose(next, reason)) => {
                    operation.is_proposing = true;
                    config_change = Some((next, reason, id));
                    Ok(None)
                }
                Ok(Step::Done(reply)) => Err(Ok(reply)),
                Err(error) => Err(Err(error)),
            };
            match progress {
                Err(answer) => self.answer(link, id, answer),
                Ok(progress) => {
                    if let Some(progress) = progress.filter(|_| !operation.is_proposing) {
                        if operation.progress.as_ref().is_none_or(|old| old.step != progress.step) {
                            self.answers.push((link, id, Ok(Reply::Progress(progress.clone()))));
                        }
                        operation.progress = Some(progress);
                    }
                    self.open.push(operation);
                }
            }
        }
        config_change
    }
}

impl Operation {
    fn step(&mut self, view: &View, has_turn: bool) -> Result<Step, Error> {
        let scratch = &mut self.scratch;
        if self.is_excess && view.config.made_by(scratch.id).next().is_none() {
            let message =
                format!("{MAX_OPERATIONS} requests are open on the leader; try again later");
            return Err(Error::new(ErrorCode::ChangeInProgress, message));
        }
        match &self.request {
            Request::Plan(change) => plan(view, scratch, change),
            Request::Change(change) => change_members(view, scratch, change, has_turn, false),
            Request::Leave { force } => {
                // A replacement takes the old ID along, which would otherwise stay as a ghost.
                let old = view.config.member(scratch.from).and_then(|member| member.replaces);
                let change =
                    Change::new().remove(old.unwrap_or(scratch.from).to_string()).force(*force);
                change_members(view, scratch, &change, has_turn, true)
            }
            Request::SetPolicy(change) => set_policy(view, scratch, change, has_turn, false),
            Request::Scale(change) => set_policy(view, scratch, change, has_turn, true),
            Request::Transfer(ask) => transfer(view, scratch, ask),
            Request::SafeToStop => safe_to_stop(view, scratch),
            _ => Err(Error::new(ErrorCode::Misuse, "the request is not one for the leader")),
        }
    }
}
