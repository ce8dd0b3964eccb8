//! Promise 6: every node has the same published data at the same index.
//!
//! A node may apply several publications in a turn, so each leaves a receipt: a key of its own,
//! which nothing deletes. The receipts show which have applied and in what term, and their number
//! puts the versions of the data in order.

use std::collections::BTreeMap;

use raftwright_core::{Error, ErrorCode, Publication, Published, Token};

use crate::{Rule, Ticket, Verdict, violation::require};

const RECEIPT: &str = "receipt/";

struct Proposal {
    token: Option<Token>,
    refused: Option<ErrorCode>,
}

struct Version {
    /// Each receipt's term.
    receipts: BTreeMap<Ticket, u64>,
    data: Published,
    /// The lowest and highest index at which a node held it.
    from: u64,
    to: u64,
}

#[derive(Default)]
pub(crate) struct Publications {
    proposals: BTreeMap<Ticket, Proposal>,
    versions: BTreeMap<usize, Version>,
    /// The latest version that clients know of.
    known: usize,
    /// For each waiting read, `known` when it began.
    reads: BTreeMap<Ticket, usize>,
}

fn receipts(data: &Published) -> BTreeMap<Ticket, u64> {
    let ticket = |key: &str| key.strip_prefix(RECEIPT)?.parse().ok().map(Ticket);
    data.iter().filter_map(|(key, item)| Some((ticket(key)?, item.term))).collect()
}

impl Version {
    fn follows(&self, older: &Self) -> bool {
        older.receipts.iter().all(|(ticket, term)| self.receipts.get(ticket) == Some(term))
    }
}

impl Publications {
    /// Returns the publication with its receipt.
    pub fn proposed(
        &mut self,
        ticket: Ticket,
        plain: Publication,
        token: Option<Token>,
    ) -> Publication {
        self.proposals.insert(ticket, Proposal { token, refused: None });
        plain.set(format!("{RECEIPT}{}", ticket.0), "")
    }

    /// A node holds other data than it did. Returns its version, for `holds`.
    pub fn appeared(&mut self, index: u64, data: &Published) -> Verdict<usize> {
        let new = Version { receipts: receipts(data), data: data.clone(), from: index, to: index };
        let number = new.receipts.len();
        if let Some(Version { data: first, .. }) = self.versions.get(&number) {
            require!(first == data, SamePublished, "it has {data:?}, and another had {first:?}");
            return Ok(number);
        }
        let (before, after) = self.neighbours(number);
        let fits = before.is_none_or(|v| new.follows(v)) && after.is_none_or(|v| v.follows(&new));
        require!(fits, SamePublished, "{data:?} has lost or repeated a publication");
        for (ticket, &term) in &new.receipts {
            let Some(&Proposal { token, refused }) = self.proposals.get(ticket) else {
                return Err(Rule::AtMostOnce.broken(format!("nobody published {ticket:?}")));
            };
            require!(refused.is_none(), FailedNeverApplies, "{ticket:?} had failed: {refused:?}");
            let is_fenced_off = token.is_some_and(|token| token.fence() != term);
            require!(
                !is_fenced_off,
                Fenced,
                "{ticket:?} has {token:?}, and applied in term {term}"
            );
        }
        self.versions.insert(number, new);
        Ok(number)
    }

    /// A node holds this version as of `index`.
    pub fn holds(&mut self, index: u64, number: usize) -> Verdict {
        let (before, after) = self.neighbours(number);
        let fits = before.is_none_or(|v| v.to < index) && after.is_none_or(|v| index < v.from);
        require!(fits, SamePublished, "another node had not {number} publications at {index}");
        if let Some(version) = self.versions.get_mut(&number) {
            (version.from, version.to) = (version.from.min(index), version.to.max(index));
        }
        Ok(())
    }

    fn neighbours(&self, number: usize) -> (Option<&Version>, Option<&Version>) {
        let before = self.versions.range(..number).next_back();
        let after = self.versions.range(number + 1..).next();
        (before.map(|(_, version)| version), after.map(|(_, version)| version))
    }

    /// A node that holds `data` has acknowledged this publication.
    pub fn acknowledged(&mut self, ticket: Ticket, data: &Published) -> Verdict {
        let receipts = receipts(data);
        require!(receipts.contains_key(&ticket), SamePublished, "{ticket:?} has not applied");
        // Later ones may have applied in the same turn. They are committed, so reads see them too.
        self.known = self.known.max(receipts.len());
        Ok(())
    }

    pub fn failed(&mut self, ticket: Ticket, error: &Error) -> Verdict {
        self.reads.remove(&ticket);
        if let Some(proposal) = self.proposals.get_mut(&ticket).filter(|_| !error.outcome_unknown())
        {
            let latest = self.versions.values().next_back();
            let has_applied = latest.is_some_and(|version| version.receipts.contains_key(&ticket));
            require!(
                !has_applied,
                FailedNeverApplies,
                "{ticket:?} applied, yet ended with {error}"
            );
            proposal.refused = Some(error.code());
        }
        Ok(())
    }

    pub fn read_began(&mut self, ticket: Ticket) {
        self.reads.insert(ticket, self.known);
    }

    pub fn read_served(&mut self, ticket: Ticket, data: &Published) -> Verdict {
        let Some(due) = self.reads.remove(&ticket) else { return Ok(()) };
        let seen = receipts(data).len();
        require!(seen >= due, FreshReads, "it read {seen} publications; clients knew of {due}");
        self.known = self.known.max(seen);
        Ok(())
    }

    /// Keeps only the data as of `index`, as the least that a cluster founded on it may hold.
    pub fn truncate(&mut self, index: u64) {
        // An overwritten tail may hold a fenced publication in its token's own term.
        for proposal in self.proposals.values_mut() {
            proposal.refused.take_if(|code| *code == ErrorCode::NotLeader);
        }
        self.versions.retain(|_, version| version.from <= index);
        let last = self.versions.pop_last();
        self.known = last.as_ref().map_or(0, |(number, _)| *number);
        let from_the_start = |(number, version)| (number, Version { from: 0, to: 0, ..version });
        self.versions = last.map(from_the_start).into_iter().collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data after these tickets, each with the term in which it applied.
    fn data(receipts: &[(usize, u64)]) -> Published {
        let item = |(ticket, term): &(usize, u64)| {
            (format!("{RECEIPT}{ticket}"), serde_json::json!({ "value": "", "term": term }))
        };
        serde_json::from_value(receipts.iter().map(item).collect()).unwrap()
    }

    fn hold(checks: &mut Publications, index: u64, receipts: &[(usize, u64)]) -> Option<Rule> {
        let held = checks.appeared(index, &data(receipts)).and_then(|n| checks.holds(index, n));
        held.err().map(|violation| violation.rule)
    }

    /// Ticket 0 applied by index 10, ticket 1 has the token of term 2, and ticket 2 was refused.
    fn begun() -> Publications {
        let mut checks = Publications::default();
        for (ticket, fence) in [0, 2, 0, 0].into_iter().enumerate() {
            let _ = checks.proposed(Ticket(ticket), Publication::new(), Token::new(fence));
        }
        checks.failed(Ticket(2), &Error::new(ErrorCode::NotLeader, "")).unwrap();
        assert_eq!(hold(&mut checks, 10, &[(0, 2)]), None);
        checks
    }

    #[test]
    fn data_that_differs_or_should_not_be_there_is_caught() {
        for (index, receipts, rule) in [
            (11, &[(0, 2), (1, 2)][..], None),
            (10, &[(0, 2), (1, 2)], Some(Rule::SamePublished)),
            (11, &[], Some(Rule::SamePublished)),
            (11, &[(3, 2)], Some(Rule::SamePublished)),
            (11, &[(0, 3), (3, 3)], Some(Rule::SamePublished)),
            (11, &[(0, 2), (1, 3)], Some(Rule::Fenced)),
            (11, &[(0, 2), (2, 2)], Some(Rule::FailedNeverApplies)),
            (11, &[(0, 2), (9, 2)], Some(Rule::AtMostOnce)),
        ] {
            assert_eq!(hold(&mut begun(), index, receipts), rule, "{receipts:?} at {index}");
        }
    }

    #[test]
    fn a_read_or_a_recovery_that_misses_a_publication_is_caught() {
        let mut checks = begun();
        checks.acknowledged(Ticket(0), &data(&[(0, 2)])).unwrap();
        checks.read_began(Ticket(7));
        assert_eq!(checks.read_served(Ticket(7), &data(&[])).unwrap_err().rule, Rule::FreshReads);
        checks.truncate(10);
        assert_eq!(hold(&mut checks, 3, &[]), Some(Rule::SamePublished));
    }
}
