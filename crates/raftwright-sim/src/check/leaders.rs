//! One cluster ever (promise 4), and one leader a term.

use std::collections::BTreeMap;

use raftwright_core::{ClusterId, NodeId};

use crate::{Verdict, violation::require};

#[derive(Default)]
pub(crate) struct Leaders {
    cluster: Option<ClusterId>,
    by_term: BTreeMap<u64, NodeId>,
}

impl Leaders {
    pub fn formed(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn belongs(&mut self, cluster: ClusterId) -> Verdict {
        let first = *self.cluster.get_or_insert(cluster);
        require!(
            first == cluster,
            OneCluster,
            "it is in cluster {cluster}, but {first} had formed"
        );
        Ok(())
    }

    pub fn leads(&mut self, node: NodeId, term: u64) -> Verdict {
        let first = *self.by_term.entry(term).or_insert(node);
        require!(first == node, OneLeader, "both {first} and {node} led term {term}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rule;

    #[test]
    fn a_second_cluster_or_a_second_leader_of_a_term_is_caught() {
        let mut leaders = Leaders::default();
        let (cluster, node) = (|n| ClusterId::new(n).unwrap(), |n| NodeId::new(n).unwrap());
        leaders.belongs(cluster(1)).unwrap();
        assert_eq!(leaders.belongs(cluster(2)).unwrap_err().rule, Rule::OneCluster);
        leaders.leads(node(1), 2).unwrap();
        leaders.leads(node(2), 3).unwrap();
        assert_eq!(leaders.leads(node(2), 2).unwrap_err().rule, Rule::OneLeader);
    }
}
