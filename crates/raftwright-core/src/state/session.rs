//! The replicated half of exactly-once writes: one session and one number for each member.

use std::collections::BTreeMap;

use super::config::ClusterConfig;
use crate::{format::proto as pb, types::NodeId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Session {
    /// Zero before the node's first session.
    pub id: u64,
    /// The only number that can apply.
    pub next: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sessions(BTreeMap<NodeId, Session>);

impl Sessions {
    pub fn of(&self, node: NodeId) -> Session {
        self.0.get(&node).copied().unwrap_or_default()
    }

    /// Opens a session if the one that it replaces is still current. A delayed entry from an
    /// earlier process therefore cannot close a later process's session.
    pub fn open(&mut self, config: &ClusterConfig, open: &pb::OpenSession) {
        let node = NodeId(open.node);
        if config.member(node).is_some() && self.of(node).id == open.replaces {
            self.0.insert(node, Session { id: open.session, next: 1 });
        }
    }

    /// Whether these commands are their session's next, which they then use up.
    pub fn accept(&mut self, commands: &pb::Commands) -> bool {
        let expected = Session { id: commands.session, next: commands.number };
        match self.0.get_mut(&NodeId(commands.node)) {
            Some(session) if *session == expected => {
                session.next += 1;
                true
            }
            _ => false,
        }
    }

    pub fn forget_removed(&mut self, config: &ClusterConfig) {
        self.0.retain(|node, _| config.member(*node).is_some());
    }

    pub fn to_proto(&self) -> impl Iterator<Item = pb::Session> {
        self.0.iter().map(|(node, session)| pb::Session {
            node: node.0,
            id: session.id,
            next: session.next,
            ..Default::default()
        })
    }

    pub fn from_proto(sessions: &[pb::Session]) -> Self {
        Self(
            sessions.iter().map(|s| (NodeId(s.node), Session { id: s.id, next: s.next })).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(session: u64, replaces: u64) -> pb::OpenSession {
        pb::OpenSession { node: 1, session, replaces, ..Default::default() }
    }

    fn commands(session: u64, number: u64) -> pb::Commands {
        pb::Commands { node: 1, session, number, ..Default::default() }
    }

    #[test]
    fn each_number_applies_once_and_in_order() {
        let mut sessions = Sessions::default();
        sessions.open(&ClusterConfig::for_test(1, 0), &open(10, 0));
        let applied = [2, 1, 1, 3, 2, 3].map(|number| sessions.accept(&commands(10, number)));
        assert_eq!(applied, [false, true, false, false, true, true]);
    }

    #[test]
    fn a_delayed_open_neither_reopens_nor_closes_a_session() {
        let (mut sessions, config) = (Sessions::default(), ClusterConfig::for_test(1, 0));
        sessions.open(&config, &open(10, 0));
        assert!(sessions.accept(&commands(10, 1)));
        sessions.open(&config, &open(10, 0));
        assert!(!sessions.accept(&commands(10, 1)));
        sessions.open(&config, &open(30, 10));
        sessions.open(&config, &open(20, 10));
        assert!(!sessions.accept(&commands(10, 2)));
        assert!(sessions.accept(&commands(30, 1)));
    }
}
