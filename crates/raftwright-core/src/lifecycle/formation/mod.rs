//! Founding a cluster: single-decree Paxos on who the founders are.
//!
//! A proposer needs the agreement of every seed and every founder. Nodes that share a seed
//! therefore cannot choose two foundings, and since each promise is synced before it is sent, a
//! crash cannot make them either.

mod survey;

use std::collections::BTreeSet;

use self::survey::{Plan, survey};
use crate::{
    context::Context,
    format::{Body, JoinState, proto as pb},
    transport::Peer,
    types::limits::printable,
    types::{NodeId, Policy, Time},
};

fn rank(ballot: &pb::Ballot) -> (u64, u64) {
    (ballot.round, ballot.proposer)
}

struct Attempt {
    ballot: pb::Ballot,
    quorum: BTreeSet<NodeId>,
    waiting: BTreeSet<NodeId>,
    /// This node's own idea, until a promise reports a founding that may have been chosen.
    founding: pb::Founding,
    adopted: (u64, u64),
    is_accepting: bool,
    send_at: Time,
}

#[derive(Default)]
pub struct Formation {
    attempt: Option<Attempt>,
    /// When to propose, once there is a plan.
    start_at: Option<Time>,
    highest_round: u64,
    defeats: u32,
    /// Answers that wait for the vote to be durable.
    answers: Vec<(NodeId, Body)>,
    chosen: Option<pb::Founding>,
    tell_at: Time,
}

impl Formation {
    /// The founding, once it is known to be chosen.
    pub fn chosen(&self) -> Option<&pb::Founding> {
        self.chosen.as_ref()
    }

    pub fn explain(&self, cx: &Context) -> String {
        match (&self.chosen, survey(cx)) {
            (Some(founding), _) => {
                let names = founding.founders.iter().map(|f| f.get_profile().name.as_str());
                format!(
                    "it is agreed that {} found the cluster, and none of them has answered as a \
                     member yet. If their data is lost, empty every node's data directory.",
                    printable(&names.collect::<Vec<_>>().join(", "))
                )
            }
            (None, Ok(_)) => "every seed has answered, and the founders are being agreed on".into(),
            (None, Err(why)) => why,
        }
    }

    pub fn handle(&mut self, cx: &mut Context, from: NodeId, body: Body) {
        cx.io.needs_reconcile = true;
        match body {
            Body::prepare(prepare) => self.answer(cx, from, prepare.get_ballot(), None),
            Body::accept(accept) => {
                self.answer(cx, from, accept.get_ballot(), Some(accept.get_founding()));
            }
            Body::promise(promise) => {
                self.count(cx, from, promise.get_ballot(), promise.vote.as_ref())
            }
            Body::accepted(accepted) => self.count(cx, from, accepted.get_ballot(), None),
            Body::founded(founding) => self.chosen = Some(founding),
            _ => {}
        }
    }

    /// The acceptor.
    fn answer(
        &mut self,
        cx: &mut Context,
        to: NodeId,
        ballot: &pb::Ballot,
        accept: Option<&pb::Founding>,
    ) {
        let mut vote = cx.disk.metadata().get_vote().clone();
        let is_highest = rank(ballot) >= rank(vote.get_promised());
        if is_highest {
            vote.set_promised(ballot.clone());
            if let Some(founding) = accept {
                vote.set_accepted(ballot.clone());
                vote.set_founding(founding.clone());
            }
            if to != cx.me.id {
                // Let the other proposer finish.
                self.start_at = Some(cx.io.now + cx.io.settings.election_timeout);
            }
        }
        if vote != *cx.disk.metadata().get_vote() {
            cx.disk.metadata_mut().set_vote(vote.clone());
        }
        let ballot = Some(ballot.clone()).into();
        let answer = match accept {
            Some(_) if is_highest => Body::accepted(pb::Accepted { ballot, ..Default::default() }),
            _ => {
                Body::promise(pb::Promise { ballot, vote: Some(vote).into(), ..Default::default() })
            }
        };
        self.answers.retain(|(node, _)| *node != to);
        self.answers.push((to, answer));
    }

    /// The proposer, on a promise with its vote, or on an acceptance.
    fn count(
        &mut self,
        cx: &mut Context,
        from: NodeId,
        ballot: &pb::Ballot,
        vote: Option<&pb::Vote>,
    ) {
        let Some(attempt) = self.attempt.as_mut().filter(|a| a.ballot == *ballot) else { return };
        if let Some(vote) = vote {
            if rank(vote.get_promised()) > rank(ballot) {
                self.highest_round = self.highest_round.max(vote.get_promised().round);
                self.defeats = (self.defeats + 1).min(8);
                let timeout = cx.io.settings.election_timeout;
                self.start_at = Some(cx.io.now + timeout + cx.io.jitter(timeout * self.defeats));
                self.attempt = None;
                return;
            }
            if !attempt.is_accepting && rank(vote.get_accepted()) > attempt.adopted {
                attempt.adopted = rank(vote.get_accepted());
                attempt.founding = vote.get_founding().clone();
            }
        }
        if vote.is_some() == attempt.is_accepting {
            return;
        }
        attempt.waiting.remove(&from);
        if !attempt.waiting.is_empty() {
            return;
        }
        if attempt.is_accepting {
            self.chosen = self.attempt.take().map(|attempt| attempt.founding);
        } else {
            attempt.is_accepting = true;
            attempt.waiting = attempt.quorum.clone();
            attempt.send_at = cx.io.now;
        }
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if cx.disk.metadata_is_durable() {
            for (to, answer) in std::mem::take(&mut self.answers) {
                self.deliver(cx, to, answer);
            }
        }
        let (now, pause) = (cx.io.now, cx.io.settings.heartbeat * 2);
        if let Some(founding) = &self.chosen {
            if now >= self.tell_at {
                self.tell_at = now + pause;
                tell_founders(cx, founding);
            }
            return;
        }
        let is_there = |id: &NodeId| {
            *id == cx.me.id
                || cx.links.peer(*id).is_some_and(|p| p.join_state() == JoinState::Unformed)
        };
        self.attempt.take_if(|attempt| !attempt.waiting.iter().all(is_there));
        if self.attempt.is_none() {
            self.consider(cx);
        }
        let Some(attempt) = self.attempt.as_mut().filter(|a| now >= a.send_at) else { return };
        attempt.send_at = now + pause;
        let ballot = Some(attempt.ballot.clone()).into();
        let request = if attempt.is_accepting {
            let founding = Some(attempt.founding.clone()).into();
            Body::accept(pb::Accept { ballot, founding, ..Default::default() })
        } else {
            Body::prepare(pb::Prepare { ballot, ..Default::default() })
        };
        for to in attempt.waiting.clone() {
            self.deliver(cx, to, request.clone());
        }
    }

    fn deliver(&mut self, cx: &mut Context, to: NodeId, body: Body) {
        if to == cx.me.id { self.handle(cx, to, body) } else { cx.send(to, body) }
    }

    /// Starts an attempt if there is a plan. Nodes take turns by ID, so that they rarely collide.
    fn consider(&mut self, cx: &mut Context) {
        let now = cx.io.now;
        let Ok(Plan { quorum, founders }) = survey(cx) else {
            self.start_at.take_if(|at| *at <= now);
            return;
        };
        let ahead = cx.links.peers().filter(|peer| peer.id < cx.me.id).count() as u32;
        if now < *self.start_at.get_or_insert(now + cx.io.settings.heartbeat * ahead) {
            return;
        }
        self.start_at = None;
        // This node is in its own quorum, so its promise outlasts a restart, and no ballot that
        // reached the second phase is ever used again.
        let promised = cx.disk.metadata().get_vote().get_promised().round;
        self.highest_round = self.highest_round.max(promised).saturating_add(1);
        let policy = cx.io.settings.policy;
        let min_voters =
            if policy.min_voters > 0 { policy.min_voters } else { founders.len() as u32 };
        self.attempt = Some(Attempt {
            ballot: pb::Ballot {
                round: self.highest_round,
                proposer: cx.me.id.0,
                ..Default::default()
            },
            waiting: quorum.clone(),
            quorum,
            founding: pb::Founding {
                cluster: cx.io.mint(),
                founders: founders.iter().map(Into::into).collect(),
                policy: Some((&Policy { min_voters, ..policy }).into()).into(),
                ..Default::default()
            },
            adopted: (0, 0),
            is_accepting: false,
            send_at: now,
        });
    }
}

pub fn is_founder(founding: &pb::Founding, id: NodeId) -> bool {
    founding.founders.iter().any(|founder| founder.id == id.0)
}

/// Gives a chosen founding to the founders that lack it. The first election may need their votes.
pub fn tell_founders(cx: &mut Context, founding: &pb::Founding) {
    let lacks = |peer: &&Peer| peer.join_state().cluster().is_none();
    let peers = cx.links.peers().filter(lacks).map(|peer| peer.id);
    for id in peers.filter(|id| is_founder(founding, *id)).collect::<Vec<_>>() {
        cx.send(id, Body::founded(founding.clone()));
    }
}
