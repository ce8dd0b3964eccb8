//! What the writers were told, to hold against what the cluster kept.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{Client, Problem, Result, ensure};

/// Keeps each value far below the limit, however long the writers run.
const TOKENS_PER_KEY: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Acknowledged,
    /// The node said that it did not apply.
    Refused,
    /// The node said that it cannot tell, or never answered.
    Unknown,
}

/// Every write so far. Write number `n` appends the token `n,` to a key that it shares with its
/// neighbours, so the values also show the order in which a node applied them.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    writes: Vec<Write>,
    tally: Tally,
    last_acknowledged: Option<Instant>,
    longest_gap: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Write {
    writer: usize,
    outcome: Outcome,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub acknowledged: usize,
    pub failed: usize,
    pub first_failure: Option<String>,
}

impl Tally {
    pub fn ensure_none_failed(&self) -> Result {
        let Some(first) = &self.first_failure else { return Ok(()) };
        Err(Problem(format!("{} writes failed, the first with: {first}", self.failed)))
    }
}

impl Ledger {
    pub(super) fn path(token: usize) -> String {
        format!("/kv/tokens/{}", token / TOKENS_PER_KEY)
    }

    /// The token for a write that is about to be sent.
    pub(super) fn begin(&mut self, writer: usize) -> usize {
        self.writes.push(Write { writer, outcome: Outcome::Unknown });
        self.writes.len() - 1
    }

    pub(super) fn end(&mut self, token: usize, outcome: Outcome, failure: Option<String>) {
        self.writes[token].outcome = outcome;
        match outcome {
            Outcome::Acknowledged => {
                self.tally.acknowledged += 1;
                self.longest_gap = self.take_longest_gap();
                self.last_acknowledged = Some(Instant::now());
            }
            _ => self.tally.failed += 1,
        }
        self.tally.first_failure = self.tally.first_failure.take().or(failure);
    }

    /// The longest time without an acknowledgement since the last call, the present one included.
    pub(super) fn take_longest_gap(&mut self) -> Duration {
        let open = self.last_acknowledged.map(|time| time.elapsed()).unwrap_or_default();
        std::mem::take(&mut self.longest_gap).max(open)
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// The tokens that a node holds, in its order. `query` chooses the kind of read.
    pub(super) fn read(&self, node: &Client, query: &str) -> Result<Vec<usize>> {
        let mut tokens = Vec::new();
        for first in (0..self.writes.len()).step_by(TOKENS_PER_KEY) {
            let answer = node.get(&format!("{}{query}", Self::path(first)))?;
            if answer.status != 404 {
                for token in String::from_utf8(answer.success()?)?.split_terminator(',') {
                    tokens.push(token.parse()?);
                }
            }
        }
        Ok(tokens)
    }

    /// Checks that each acknowledged write is there once and in its writer's order, that no refused
    /// one is, and that no other is there twice.
    pub(super) fn audit(&self, tokens: &[usize]) -> Result {
        let mut seen = vec![false; self.writes.len()];
        let mut latest = HashMap::new();
        for &token in tokens {
            let write = self.writes.get(token);
            let write = write.ok_or_else(|| Problem(format!("write {token} was never sent")))?;
            ensure(!seen[token], || format!("write {token} was applied twice"))?;
            seen[token] = true;
            ensure(write.outcome != Outcome::Refused, || {
                format!("write {token} was refused, yet applied")
            })?;
            if write.outcome == Outcome::Acknowledged {
                let earlier = latest.insert(write.writer, token);
                ensure(earlier < Some(token), || {
                    format!("write {token} was applied out of order")
                })?;
            }
        }
        let is_lost =
            |token: &usize| self.writes[*token].outcome == Outcome::Acknowledged && !seen[*token];
        let lost: Vec<usize> = (0..seen.len()).filter(is_lost).collect();
        ensure(lost.is_empty(), || {
            format!("{} acknowledged writes are lost, from {}", lost.len(), lost[0])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};

    #[test]
    fn a_gap_lasts_until_a_write_is_acknowledged() {
        const MINUTE: Duration = Duration::from_secs(60);
        let last_acknowledged = Instant::now().checked_sub(MINUTE);
        let mut ledger = Ledger { last_acknowledged, ..Ledger::default() };
        for outcome in [Refused, Unknown, Acknowledged] {
            let token = ledger.begin(0);
            ledger.end(token, outcome, None);
            assert!(ledger.take_longest_gap() >= MINUTE, "{outcome:?}");
        }
        assert!(ledger.take_longest_gap() < MINUTE);
    }

    #[test]
    fn the_audit_catches_each_way_to_break_a_promise() {
        let mut ledger = Ledger::default();
        for outcome in [Acknowledged, Unknown, Refused, Acknowledged] {
            let token = ledger.begin(0);
            ledger.end(token, outcome, None);
        }
        for sound in [&[0, 3][..], &[0, 1, 3], &[0, 3, 1]] {
            ledger.audit(sound).unwrap();
        }
        for (tokens, fault) in [
            (&[0][..], "lost"),
            (&[0, 3, 3], "twice"),
            (&[0, 1, 1, 3], "twice"),
            (&[0, 2, 3], "refused"),
            (&[3, 0], "out of order"),
            (&[0, 3, 4], "never sent"),
        ] {
            assert!(ledger.audit(tokens).unwrap_err().0.contains(fault), "{tokens:?}");
        }
    }
}
