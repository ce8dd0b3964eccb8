//! What each node keeps telling its peers about itself. It doubles as the links' keep-alive.

use super::{Links, Party, hello::check_cluster};
use crate::{
    NodeId, Output,
    context::{Env, Me},
    limits::check_address,
    proto::{self as pb, Body},
};

/// Heartbeats between announcements while nothing changes.
const PERIOD: u32 = 2;

/// Whether peers should hear of the difference at once. Counters that move with every write wait.
fn is_news(old: &pb::Presence, new: &pb::Presence) -> bool {
    let facts = |p: &pb::Presence| {
        let flags = (p.drained, p.stopping, p.hears_original);
        (p.standing, p.cluster, p.term, p.leader, p.roster_version, p.stall, flags)
    };
    let verdict = |h: &pb::Health| (h.id, h.healthy, h.caught_up, h.stall);
    facts(old) != facts(new) || !old.health.iter().map(verdict).eq(new.health.iter().map(verdict))
}

impl Links {
    /// What this node last announced.
    pub fn presence(&self) -> &pb::Presence {
        &self.presence
    }

    /// Sends `presence` on every link if it is news, or if it is time to.
    pub fn announce(&mut self, env: &mut Env, presence: pb::Presence) {
        if env.now < self.announce_at && !is_news(&self.presence, &presence) {
            return;
        }
        self.announce_at = env.now + env.settings.heartbeat * PERIOD;
        self.presence = pb::Presence { sequence: self.presence.sequence + 1, ..presence };
        let frame = pb::frame(Body::presence(self.presence.clone()));
        for (&link, _) in self.links.iter().filter(|(_, link)| matches!(link.party, Party::Node(_)))
        {
            env.emit(Output::Send { link, frame: frame.clone() });
        }
    }

    pub fn handle_presence(&mut self, env: &mut Env, me: &Me, from: NodeId, new: pb::Presence) {
        let Some(peer) = self.peers.get_mut(&from) else { return };
        if new.sequence <= peer.presence.sequence {
            return;
        }
        env.stirred |= is_news(&peer.presence, &new);
        (peer.presence, peer.presence_at) = (new, env.now);
        let theirs = (&peer.profile, &peer.presence);
        if let Err(error) = check_cluster((&me.profile, &self.presence), theirs) {
            self.dismiss(env, from, &error, false);
        }
    }

    /// Where peers say that their leader is, unless there is a link to it.
    pub fn leader_hints(&self, me: NodeId) -> impl Iterator<Item = (NodeId, &str)> {
        self.peers().filter_map(move |peer| {
            let (leader, address) =
                (NodeId::new(peer.presence.leader)?, &peer.presence.leader_address);
            let is_new = leader != me && self.peer(leader).is_none();
            (is_new && check_address(address).is_ok()).then_some((leader, address.as_str()))
        })
    }
}
