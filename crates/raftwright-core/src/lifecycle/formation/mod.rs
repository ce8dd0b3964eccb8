//! Founding a cluster: single-decree Paxos on who the founders are.
//!
//! A proposer needs the agreement of every seed and every founder. Nodes that share a seed
//! therefore cannot choose two foundings, and since each promise is synced before it is sent, a
//! crash cannot make them either.
//!
//! Seeds that were all wiped have forgotten their promises. So a node takes no part until it has
//! listened for its old cluster, and none while that is calling.

mod survey;

use std::collections::{BTreeMap, BTreeSet};

use self::survey::{FoundingPlan, are_seeds_empty, survey};
use super::lookout::{Call, Lookout};
use crate::{
    format::{Body, JoinState, proto as pb},
    io::{Io, Timer},
    store::Store,
    transport::{LocalNode, Peers},
    types::limits::printable,
    types::{NodeId, Policy},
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
}

#[derive(Default)]
pub struct Formation {
    attempt: Option<Attempt>,
    highest_round: u64,
    defeats: u32,
    /// Answers that wait for the vote to be durable.
    answers: Vec<(NodeId, Body)>,
    chosen: Option<pb::Founding>,
    lookout: Lookout,
    has_changed: bool,
}

impl Formation {
    /// The founding, once it is known to be chosen.
    pub fn chosen(&self) -> Option<&pb::Founding> {
        self.chosen.as_ref()
    }

    /// Whether it has taken a frame, from a peer or from itself, since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn handle_call(&mut self, call: Call) {
        self.lookout.handle_call(call);
    }

    /// The addresses of the nodes whose cluster has a claim on this one.
    pub fn callers(&self) -> impl Iterator<Item = &String> {
        self.lookout.calls().map(|call| &call.address)
    }

    fn may_take_part(&self, io: &Io) -> bool {
        self.lookout.has_listened(io) && self.callers().next().is_none()
    }

    /// The addresses to dial besides the seeds: those of unformed peers, of any founders proposed,
    /// and of callers. The seeds come first, since the address may have passed to another cluster.
    pub fn targets(
        &self,
        io: &Io,
        peers: Peers,
        store: &Store,
    ) -> BTreeMap<String, Option<NodeId>> {
        let unformed = peers.all().filter(|peer| peer.join_state() == JoinState::Unformed);
        let founders = store.metadata().get_vote().get_founding().founders.iter();
        let founders = founders.map(|founder| &founder.get_profile().address);
        let callers = self.callers().filter(|_| are_seeds_empty(io, peers));
        let addresses = unformed.map(|peer| &peer.profile.address).chain(founders).chain(callers);
        addresses
            .filter(|address| peers.may_dial(address))
            .map(|address| (address.clone(), None))
            .collect()
    }

    pub fn explain(&self, io: &Io, peers: Peers) -> String {
        match (&self.chosen, survey(io, peers)) {
            (Some(founding), _) => {
                let names = founding.founders.iter().map(|f| f.get_profile().name.as_str());
                format!(
                    "it is agreed that {} found the cluster, and none of them has answered as a \
                     member yet. If their data is lost, empty every node's data directory.",
                    printable(&names.collect::<Vec<_>>().join(", "))
                )
            }
            (None, Ok(_)) if let Some(caller) = self.callers().next() => format!(
                "the node at {caller} expects a member of its cluster here, so this node founds \
                 none. Dialling it: {}",
                peers.links.describe(caller)
            ),
            (None, Ok(_)) if !self.lookout.has_listened(io) => {
                "listening for a running cluster, before founding one".into()
            }
            (None, Ok(_)) => "every seed has answered, and the founders are being agreed on".into(),
            (None, Err(why)) => why,
        }
    }

    pub fn handle(
        &mut self,
        io: &mut Io,
        me: &LocalNode,
        store: &mut Store,
        from: NodeId,
        body: Body,
    ) {
        self.has_changed = true;
        match body {
            Body::prepare(_) | Body::accept(_) if !self.may_take_part(io) => {}
            Body::prepare(prepare) => self.answer(io, me, store, from, prepare.get_ballot(), None),
            Body::accept(accept) => {
                self.answer(io, me, store, from, accept.get_ballot(), Some(accept.get_founding()));
            }
            Body::promise(promise) => {
                self.count(io, from, promise.get_ballot(), promise.vote.as_ref())
            }
            Body::accepted(accepted) => self.count(io, from, accepted.get_ballot(), None),
            Body::founded(founding) => self.chosen = Some(founding),
            _ => {}
        }
    }

    /// The acceptor.
    fn answer(
        &mut self,
        io: &mut Io,
        me: &LocalNode,
        store: &mut Store,
        to: NodeId,
        ballot: &pb::Ballot,
        accept: Option<&pb::Founding>,
    ) {
        let mut vote = store.metadata().get_vote().clone();
        let is_highest = rank(ballot) >= rank(vote.get_promised());
        if is_highest {
            vote.set_promised(ballot.clone());
            if let Some(founding) = accept {
                vote.set_accepted(ballot.clone());
                vote.set_founding(founding.clone());
            }
            if to != me.id {
                // Let the other proposer finish.
                io.timers.start(Timer::ProposeFounding, io.election_timeout());
            }
        }
        if vote != *store.metadata().get_vote() {
            store.set_formation_vote(vote.clone());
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
    fn count(&mut self, io: &mut Io, from: NodeId, ballot: &pb::Ballot, vote: Option<&pb::Vote>) {
        let Some(attempt) = self.attempt.as_mut().filter(|a| a.ballot == *ballot) else { return };
        if let Some(vote) = vote {
            if rank(vote.get_promised()) > rank(ballot) {
                self.highest_round = self.highest_round.max(vote.get_promised().round);
                self.defeats = (self.defeats + 1).min(8);
                let timeout = io.election_timeout();
                let pause = timeout + io.jitter(timeout * self.defeats);
                io.timers.start(Timer::ProposeFounding, pause);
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
            io.timers.stop(Timer::ResendProposal);
        }
    }

    pub fn advance(&mut self, io: &mut Io, peers: Peers, store: &mut Store) {
        self.lookout.note_refounders(io, peers);
        self.lookout.advance(io, peers);
        if store.metadata_is_durable() {
            for (to, answer) in std::mem::take(&mut self.answers) {
                self.deliver(io, peers, store, to, answer);
            }
        }
        let pause = io.heartbeat() * 2;
        if let Some(founding) = &self.chosen {
            if !io.timers.is_running(Timer::ResendFounding) {
                io.timers.start(Timer::ResendFounding, pause);
                tell_founders(io, peers, founding);
            }
            return;
        }
        let is_there = |id: &NodeId| {
            *id == peers.me.id
                || peers.get(*id).is_some_and(|p| p.join_state() == JoinState::Unformed)
        };
        self.attempt.take_if(|attempt| !attempt.waiting.iter().all(is_there));
        if self.attempt.is_none() && self.may_take_part(io) {
            self.consider(io, peers, store);
        }
        let Some(attempt) = self.attempt.as_mut() else { return };
        if io.timers.is_running(Timer::ResendProposal) {
            return;
        }
        io.timers.start(Timer::ResendProposal, pause);
        let ballot = Some(attempt.ballot.clone()).into();
        let request = if attempt.is_accepting {
            let founding = Some(attempt.founding.clone()).into();
            Body::accept(pb::Accept { ballot, founding, ..Default::default() })
        } else {
            Body::prepare(pb::Prepare { ballot, ..Default::default() })
        };
        for to in attempt.waiting.clone() {
            self.deliver(io, peers, store, to, request.clone());
        }
    }

    fn deliver(&mut self, io: &mut Io, peers: Peers, store: &mut Store, to: NodeId, body: Body) {
        if to == peers.me.id {
            self.handle(io, peers.me, store, to, body)
        } else {
            peers.send(io, to, body)
        }
    }

    /// Starts an attempt if there is a plan. Nodes take turns by ID, so that they rarely collide.
    fn consider(&mut self, io: &mut Io, peers: Peers, store: &Store) {
        let Ok(FoundingPlan { quorum, founders }) = survey(io, peers) else {
            if io.timers.has_expired(Timer::ProposeFounding) {
                io.timers.stop(Timer::ProposeFounding);
            }
            return;
        };
        let ahead = peers.all().filter(|peer| peer.id < peers.me.id).count() as u32;
        if !io.timers.is_set(Timer::ProposeFounding) {
            io.timers.start(Timer::ProposeFounding, io.heartbeat() * ahead);
        }
        if io.timers.is_running(Timer::ProposeFounding) {
            return;
        }
        io.timers.stop(Timer::ProposeFounding);
        io.timers.stop(Timer::ResendProposal);
        // This node is in its own quorum, so its promise outlasts a restart, and no ballot that
        // reached the second phase is ever used again.
        let promised = store.metadata().get_vote().get_promised().round;
        self.highest_round = self.highest_round.max(promised).saturating_add(1);
        let policy = io.settings().policy;
        let min_voters =
            if policy.min_voters > 0 { policy.min_voters } else { founders.len() as u32 };
        self.attempt = Some(Attempt {
            ballot: pb::Ballot {
                round: self.highest_round,
                proposer: peers.me.id.0,
                ..Default::default()
            },
            waiting: quorum.clone(),
            quorum,
            founding: pb::Founding {
                cluster: io.mint(),
                founders: founders.iter().map(Into::into).collect(),
                policy: Some((&Policy { min_voters, ..policy }).into()).into(),
                ..Default::default()
            },
            adopted: (0, 0),
            is_accepting: false,
        });
    }
}

pub fn is_founder(founding: &pb::Founding, id: NodeId) -> bool {
    founding.founders.iter().any(|founder| founder.id == id.0)
}

/// Gives a chosen founding to the founders that lack it. The first election may need their votes.
pub fn tell_founders(io: &mut Io, peers: Peers, founding: &pb::Founding) {
    let waiting = peers.all().filter(|peer| peer.join_state().cluster().is_none());
    for id in waiting.map(|peer| peer.id).filter(|id| is_founder(founding, *id)) {
        peers.send(io, id, Body::founded(founding.clone()));
    }
}
