//! Promise 6: a token stands for one node's term, and a later one is higher.

use std::collections::BTreeMap;

use raftwright_core::{NodeId, Token};

use crate::{Verdict, violation::require};

/// A deposed leader may get its token after its successor has had one, so they are ordered on
/// each node, and between a cluster and the one that is founded on its data.
#[derive(Default)]
pub(crate) struct Tokens {
    holders: BTreeMap<Token, NodeId>,
    latest: BTreeMap<NodeId, Token>,
    inherited: Option<Token>,
}

impl Tokens {
    pub fn given(&mut self, node: NodeId, token: Token) -> Verdict {
        let before = self.latest.insert(node, token).max(self.inherited);
        require!(before < Some(token), OneToken, "it got token {token} after {before:?}");
        let other = self.holders.insert(token, node);
        require!(other.is_none(), OneToken, "both {other:?} and {node} got token {token}");
        Ok(())
    }

    /// Every token so far, from the highest down.
    pub fn all(&self) -> impl ExactSizeIterator<Item = Token> {
        self.holders.keys().rev().copied()
    }

    /// Goes on in a cluster that is founded on this one's data.
    pub fn succeed(&mut self) {
        let highest = self.all().next();
        self.inherited = highest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rule, check::ids};

    #[test]
    fn a_shared_repeated_or_lower_token_is_caught() {
        let (nodes, token) = (ids(&[1, 2]), |fence| Token::new(fence).unwrap());
        for (node, fence, is_new_cluster, is_sound) in [
            (0, 6, false, true),
            (1, 4, false, true),
            (1, 5, false, false),
            (0, 5, false, false),
            (0, 4, false, false),
            (1, 4, true, false),
        ] {
            let mut tokens = Tokens::default();
            tokens.given(nodes[0], token(5)).unwrap();
            if is_new_cluster {
                tokens.succeed();
            }
            let broken = tokens.given(nodes[node], token(fence)).err().map(|found| found.rule);
            assert_eq!(broken, (!is_sound).then_some(Rule::OneToken), "{node}, {fence}");
        }
    }
}
