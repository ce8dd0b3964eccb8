//! Linearizable reads, batched into shared ReadIndex rounds.
//!
//! A reader may only use a round that began after it arrived, so one that comes while a round is
//! open waits for the next, on both sides.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use raft::ReadState;

use crate::{
    Error, ErrorCode, Job, LinkId, Output, RequestId, Time,
    consensus::Consensus,
    context::Env,
    limits::{MAX_WAITING_BYTES, REQUEST_OVERHEAD},
    replica::Route,
};

const MAX_WAITERS: usize = MAX_WAITING_BYTES / REQUEST_OVERHEAD;

/// Requests that wait for one thing, each until its deadline.
#[derive(Default)]
pub struct Waiters {
    requests: Vec<(RequestId, Time)>,
    earliest: Option<Time>,
}

impl Waiters {
    pub fn push(&mut self, request: RequestId, deadline: Time) -> Result<(), Error> {
        if self.requests.len() >= MAX_WAITERS {
            let message = format!(
                "{MAX_WAITERS} such requests are waiting on this node, which is the limit. Let some \
                 finish, and try again."
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        self.requests.push((request, deadline));
        self.earliest = Some(deadline.min(self.earliest_deadline()));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn earliest_deadline(&self) -> Time {
        self.earliest.unwrap_or(Time::NEVER)
    }

    /// Takes the first `count`, or all.
    pub fn take(&mut self, count: usize) -> Vec<RequestId> {
        let taken = self.requests.drain(..count.min(self.requests.len()));
        let taken = taken.map(|(request, _)| request).collect();
        self.earliest.take_if(|_| self.requests.is_empty());
        taken
    }

    /// Fails those whose deadline is at or before `time`, and returns the places that they had.
    pub fn fail(&mut self, env: &mut Env, time: Time, error: &Error) -> Vec<usize> {
        let (mut place, mut failed) = (0, Vec::new());
        self.requests.retain(|&(request, deadline)| {
            if deadline <= time {
                env.fail(request, error.clone());
                failed.push(place);
            }
            place += 1;
            deadline > time
        });
        self.earliest = self.requests.iter().map(|(_, deadline)| *deadline).min();
        failed
    }
}

struct Round {
    number: u64,
    route: Route,
    retry_at: Time,
    /// It serves the readers before this place.
    end: usize,
}

/// The asking side, on any node.
#[derive(Default)]
pub struct Reads {
    /// In order of arrival: the confirmed, those of the open round, and the rest.
    readers: Waiters,
    /// The index that the readers before each place wait for.
    confirmed: VecDeque<(usize, u64)>,
    open: Option<Round>,
    /// The latest round that was answered, with its index, and the one wanted without a reader.
    answered: (u64, u64),
    demanded: u64,
    rounds: u64,
}

impl Reads {
    pub fn push(&mut self, request: RequestId, deadline: Time) -> Result<(), Error> {
        self.readers.push(request, deadline)
    }

    pub fn is_idle(&self) -> bool {
        self.readers.is_empty()
    }

    pub fn earliest_deadline(&self) -> Time {
        self.readers.earliest_deadline()
    }

    pub fn fail(&mut self, env: &mut Env, time: Time, error: &Error) {
        let failed = self.readers.fail(env, time, error);
        self.shift(|end| failed.partition_point(|place| *place < end));
    }

    /// Moves the boundaries forward by the number of readers that have left before each.
    fn shift(&mut self, left_before: impl Fn(usize) -> usize) {
        let ends = self.confirmed.iter_mut().map(|(end, _)| end);
        for end in ends.chain(self.open.iter_mut().map(|round| &mut round.end)) {
            *end -= left_before(*end);
        }
        self.confirmed.retain(|(end, _)| *end > 0);
    }

    /// The number of a round to ask the leader for, if one is due.
    pub fn next_round(&mut self, env: &Env, route: Route) -> Option<u64> {
        self.open.take_if(|round| round.route != route || env.now >= round.retry_at);
        let end = self.readers.requests.len();
        let has_readers = end > self.confirmed.back().map_or(0, |(end, _)| *end);
        if self.open.is_some() || !(has_readers || self.demanded > self.answered.0) {
            return None;
        }
        self.rounds += 1;
        let retry_at = env.now + env.settings.election_timeout;
        self.open = Some(Round { number: self.rounds, route, retry_at, end });
        Some(self.rounds)
    }

    /// Sees to it that a round begins after now, and returns the number that it will at least have.
    pub fn demand_round(&mut self) -> u64 {
        self.demanded = self.rounds + 1;
        self.demanded
    }

    /// The index that this round or a later one gave.
    pub fn confirmed_since(&self, round: u64) -> Option<u64> {
        (self.answered.0 >= round).then_some(self.answered.1)
    }

    pub fn handle_answer(&mut self, number: u64, index: u64) {
        if let Some(round) = self.open.take_if(|round| round.number == number) {
            self.answered = (number, index);
            self.confirmed.extend((round.end > 0).then_some((round.end, index)));
        }
    }

    /// Lets the readers go whose index has been handed to the state machine.
    pub fn release(&mut self, env: &mut Env, handed: u64) {
        let mut count = 0;
        while let Some((end, _)) = self.confirmed.pop_front_if(|(_, index)| *index <= handed) {
            count = end;
        }
        if count > 0 {
            env.emit(Output::Apply(Job::Barrier(self.readers.take(count))));
            self.shift(|_| count);
        }
    }
}

/// Who asked for a round: a link, or with `None` the leader itself.
pub type Askers = BTreeMap<Option<LinkId>, u64>;

/// The leader's side, for one term.
#[derive(Default)]
pub struct ReadIndex {
    waiting: Askers,
    open: Option<(Vec<u8>, Askers)>,
    rounds: u64,
}

impl ReadIndex {
    pub fn ask(&mut self, link: Option<LinkId>, round: u64) {
        let latest = self.waiting.entry(link).or_default();
        *latest = round.max(*latest);
    }

    /// Whether it started a round.
    pub fn start(&mut self, consensus: &mut Consensus, nonce: u64) -> bool {
        // Raft drops a request that comes before the term's first commit.
        if self.open.is_some()
            || self.waiting.is_empty()
            || !consensus.raft().commit_to_current_term()
        {
            return false;
        }
        self.rounds += 1;
        // With a context that was used before, a late answer could vouch for a deposed leader.
        let context = [nonce, consensus.term(), self.rounds].map(u64::to_be_bytes).concat();
        self.open = Some((context.clone(), mem::take(&mut self.waiting)));
        consensus.read_index(context);
        true
    }

    pub fn finish(&mut self, state: &ReadState) -> Askers {
        let round = self.open.take_if(|(context, _)| *context == state.request_ctx);
        round.map(|(_, askers)| askers).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{NodeId, context::Context};

    const ROUTE: Route = Route { leader: NodeId(9), term: 1, link: None };

    fn released(reads: &mut Reads, env: &mut Env, handed: u64) -> Vec<u64> {
        env.outputs.clear();
        reads.release(env, handed);
        match env.outputs.pop_front() {
            Some(Output::Apply(Job::Barrier(requests))) => requests.iter().map(|r| r.0).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn a_reader_never_uses_a_round_that_began_before_it_even_when_others_expire() {
        let (mut reads, env) = (Reads::default(), &mut Context::for_test().env);
        let soon = Time::from_start(Duration::from_millis(1));
        reads.push(RequestId(1), soon).unwrap();
        reads.push(RequestId(2), Time::NEVER).unwrap();
        assert_eq!(reads.next_round(env, ROUTE), Some(1));
        reads.push(RequestId(3), Time::NEVER).unwrap();
        assert_eq!(reads.next_round(env, ROUTE), None);
        reads.fail(env, soon, &Error::new(ErrorCode::Timeout, ""));
        reads.handle_answer(1, 10);
        assert_eq!(reads.next_round(env, ROUTE), Some(2));
        assert!(released(&mut reads, env, 9).is_empty());
        assert_eq!(released(&mut reads, env, 20), [2]);

        assert_eq!(reads.next_round(env, Route { term: 2, ..ROUTE }), Some(3));
        reads.handle_answer(2, 10);
        assert!(released(&mut reads, env, 20).is_empty());
        reads.handle_answer(3, 20);
        assert_eq!(released(&mut reads, env, 20), [3]);
        assert!(reads.is_idle());
    }
}
