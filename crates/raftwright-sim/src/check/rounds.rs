//! A leader never uses a read context again.
//!
//! Otherwise a late answer to one round could confirm another, after the leader was deposed. That
//! stale read needs one frame to get through a partition at one moment, so the cause is checked.

use std::{collections::BTreeSet, mem};

use bytes::Bytes;

use crate::{Verdict, violation::require};

/// The contexts of one leader's heartbeats. Each carries that of its latest open round, or none.
#[derive(Default)]
pub(crate) struct Rounds {
    open: Bytes,
    ended: BTreeSet<Vec<u8>>,
}

impl Rounds {
    pub fn heartbeat(&mut self, context: &Bytes) -> Verdict {
        if self.open != context {
            let is_new = context.is_empty() || !self.ended.contains(&context[..]);
            require!(is_new, FreshContext, "it began a second round with {context:x}");
            self.ended.insert(mem::replace(&mut self.open, context.clone()).into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_that_comes_back_is_caught() {
        let passes = |contexts: &[&'static str]| {
            let mut rounds = Rounds::default();
            contexts.iter().all(|context| rounds.heartbeat(&Bytes::from(*context)).is_ok())
        };
        assert!(passes(&["", "a", "a", "", "b", "c", ""]));
        assert!(!passes(&["a", "", "a"]) && !passes(&["a", "b", "a"]));
    }
}
