//! The requests that a core owes an output.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use raftwright_core::{RequestId, Time};

use crate::{Rule, Ticket, Verdict, clients::Ask, violation::require};

#[derive(Default)]
pub(super) struct Requests {
    owed: BTreeMap<RequestId, (Ticket, Ask, Time)>,
    deadlines: BTreeSet<(Time, RequestId)>,
    /// Numbers to use again, as a driver may. Without reuse, a second output is plainer to see.
    free: Option<Vec<RequestId>>,
    issued: u64,
}

impl Requests {
    pub fn new(reuse_numbers: bool) -> Self {
        Self { free: reuse_numbers.then(Vec::new), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.owed.is_empty()
    }

    pub fn open(&mut self, ticket: Ticket, ask: Ask, deadline: Time) -> RequestId {
        self.issued += 1;
        let request = self.free.as_mut().and_then(Vec::pop).unwrap_or(RequestId(self.issued));
        self.owed.insert(request, (ticket, ask, deadline));
        self.deadlines.insert((deadline, request));
        request
    }

    /// The ticket of a request that has not ended.
    pub fn waiting(&self, request: RequestId) -> Verdict<Ticket> {
        let ticket = self.owed.get(&request).map(|(ticket, ..)| *ticket);
        ticket.ok_or_else(|| Rule::OneAnswer.broken(format!("{request:?} has ended, and goes on")))
    }

    pub fn answer(&mut self, request: RequestId) -> Verdict<(Ticket, Ask)> {
        let Some((ticket, ask, deadline)) = self.owed.remove(&request) else {
            return Err(
                Rule::OneAnswer.broken(format!("{request:?} was not waiting for an output"))
            );
        };
        self.deadlines.remove(&(deadline, request));
        if let Some(free) = &mut self.free {
            free.push(request);
        }
        Ok((ticket, ask))
    }

    /// A core that sleeps until `wake` must owe nothing sooner.
    pub fn check_sleep(&self, wake: Time) -> Verdict {
        let late = self.deadlines.first().filter(|(deadline, _)| *deadline < wake);
        let late = late.map(|(_, request)| self.owed[request]);
        require!(late.is_none(), OneAnswer, "it sleeps until {wake:?}, and owes {late:?}");
        Ok(())
    }

    pub fn abandon(&mut self) -> impl Iterator<Item = Ticket> {
        self.deadlines.clear();
        mem::take(&mut self.owed).into_values().map(|(ticket, ..)| ticket)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_second_output_or_a_missed_deadline_is_caught() {
        let at = |seconds| Time::from_start(Duration::from_secs(seconds));
        let mut requests = Requests::new(false);
        let request = requests.open(Ticket(0), Ask::Read, at(5));
        requests.check_sleep(at(5)).unwrap();
        assert_eq!(requests.check_sleep(at(6)).unwrap_err().rule, Rule::OneAnswer);
        requests.answer(request).unwrap();
        requests.check_sleep(at(6)).unwrap();
        assert_eq!(requests.answer(request).unwrap_err().rule, Rule::OneAnswer);
    }
}
