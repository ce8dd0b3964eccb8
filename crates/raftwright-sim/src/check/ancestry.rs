//! Once a cluster has more than one history, they never mix, and no node goes from one to another.

use std::collections::HashMap;

use super::Applied;
use crate::{Verdict, ledger::Ledger, violation::require};

/// The tree of all histories.
#[derive(Default)]
pub(crate) struct Ancestry {
    /// The state that each command was first applied to.
    applied_to: HashMap<Applied, Ledger>,
    parents: HashMap<Ledger, Ledger>,
}

impl Ancestry {
    pub fn applied(&mut self, before: Ledger, command: Applied, after: Ledger) -> Verdict {
        let first = *self.applied_to.entry(command).or_insert(before);
        require!(
            first == before,
            NeverMixes,
            "it applied {command:?} to {before:?}, not {first:?}"
        );
        self.parents.insert(after, before);
        Ok(())
    }

    pub fn restored(&self, before: Ledger, after: Ledger) -> Verdict {
        let mut line = std::iter::successors(Some(after), |state| self.parents.get(state).copied());
        let continues = line.any(|state| state == before);
        require!(
            continues,
            NeverMixes,
            "it overwrote {before:?} with {after:?}, of another history"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Rule, Ticket};

    #[test]
    fn a_command_or_a_snapshot_on_top_of_another_history_is_caught() {
        let mut ancestry = Ancestry::default();
        let mut apply = |before: Ledger, ticket| {
            let command = Applied {
                ticket: Ticket(ticket),
                index: 1,
                offset: 0,
                term: 1,
                elapsed: Duration::ZERO,
            };
            let mut after = before;
            after.apply(command);
            ancestry.applied(before, command, after).map(|()| after).map_err(|found| found.rule)
        };
        let root = Ledger::default();
        let (ours, theirs) = (apply(root, 1).unwrap(), apply(root, 2).unwrap());
        let later = apply(theirs, 3).unwrap();
        assert_eq!(apply(ours, 3), Err(Rule::NeverMixes));
        assert!(ancestry.restored(root, later).is_ok() && ancestry.restored(theirs, later).is_ok());
        assert_eq!(ancestry.restored(ours, later).unwrap_err().rule, Rule::NeverMixes);
    }
}
