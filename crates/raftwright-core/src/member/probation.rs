//! What a restarted member may do before it has caught up with a leader.
//!
//! Nothing on a disk shows that it was reverted to an earlier image, so the evidence must come from
//! outside. Each member keeps a counter that grows while it runs, and its peers remember the highest
//! that they have seen. From its start until it has caught up, a member is on probation:
//!
//! - A peer that has seen a higher counter *refutes* it, and it falls into doubt.
//! - It votes and campaigns only if it is *cleared*: it stopped cleanly, an operator vouches for it, a
//!   voter in touch saw it shortly before its end, or no majority could have been without the voters
//!   in touch. Otherwise it is *held*, for as long as that takes.
//! - A voter clears it only for candidates whose log is as good as that voter's, since the two may have
//!   stored entries together within the counter's last step.
//!
//! All of this is worked out afresh from the peers that are linked now, so nothing outlives the link
//! that it came from.

use raft::eraftpb::{Message, MessageType};

use crate::{
    format::JoinState,
    io::Io,
    state::{Member, ReplicatedState},
    store::Store,
    transport::{Peer, Peers},
    types::limits::same_name,
    types::{ClusterId, NodeId, Time},
};

/// A voter is a witness if it has seen the counter to within this many steps.
const WITNESS_STEPS: u64 = 10;
/// For this many election timeouts after its start, a node supports no candidate while a voter in
/// touch has a better log. After that, such a voter may be unable to win, and is treated as absent.
const FIRST_CHOICE_TIMEOUTS: u32 = 3;

/// A log's last term and index.
type LogEnd = (u64, u64);

/// The evidence on a restarted member's disk, at one moment.
pub struct Probation<'a> {
    pub io: &'a Io,
    pub peers: Peers<'a>,
    pub store: &'a Store,
    pub state: &'a ReplicatedState,
    pub own_log: LogEnd,
    pub started_at: Time,
}

impl Probation<'_> {
    /// The peer, if any, that has seen this disk in a later state.
    pub fn refuter(&self) -> Option<&Peer> {
        let me = self.peers.me.id;
        holders(self.peers, self.state.cluster)
            .find(|peer| peer.has_seen(me) > self.store.counter() && !self.store.is_vouched())
    }

    /// Whether it may vote for, or be, a candidate with this log.
    pub fn may_support(&self, log: LogEnd) -> bool {
        let grace = self.io.election_timeout() * FIRST_CHOICE_TIMEOUTS;
        let is_early = self.store.counter() > 0 && self.io.now().since(self.started_at) < grace;
        let goes_first = |peer: &Peer| peer.log_end() > log && !peer.status.held;
        let must_wait = is_early && self.electable().any(goes_first);
        !must_wait && self.is_cleared_for(log)
    }

    /// Whether it could support no voter in touch.
    pub fn is_held(&self) -> bool {
        let best = self.electable().map(Peer::log_end).fold(self.own_log, LogEnd::max);
        !self.is_cleared_for(best)
    }

    /// Whether it may take a Raft message from a peer.
    pub fn admits(&self, from: &Peer, message: &Message) -> bool {
        use MessageType::*;
        match message.msg_type {
            MsgRequestVote | MsgRequestPreVote => {
                self.may_support((message.log_term, message.index))
            }
            MsgTimeoutNow => self.may_support(self.own_log),
            // It may have forgotten a later term, which a deposed leader could commit through.
            // A hello may say what was true before a pause, so only a later status counts.
            _ => {
                let leads =
                    from.is_confirmed_leader(message.term) && from.status_at > from.linked_at;
                (leads && self.refuter().is_none()) || !self.is_held()
            }
        }
    }

    fn is_cleared_for(&self, log: LogEnd) -> bool {
        if self.refuter().is_some() {
            return false;
        }
        let (me, config) = (self.peers.me.id, &self.state.config);
        let agreeing = || self.voters().filter(|peer| peer.log_end() <= log);
        let is_witness = |peer: &Peer| peer.has_seen(me) + WITNESS_STEPS >= self.store.counter();
        if self.store.is_clean() || agreeing().any(is_witness) {
            return true;
        }
        // An earlier configuration says nothing of the majorities that it has been in since.
        if self.state.index < self.store.hard_state().commit {
            return false;
        }
        let is_present =
            |id| agreeing().any(|peer| self.stands_for(peer) == id) || self.is_wiped(id);
        let is_sole_voter = config.failure_tolerance(|id| id == me).is_some();
        is_sole_voter || config.failure_tolerance(|id| id == me || !is_present(id)).is_none()
    }

    /// The other voters in touch, in doubt or not. One that this node has yet to hear of may be one.
    fn voters(&self) -> impl Iterator<Item = &Peer> {
        let votes = |id| self.state.config.member(id).is_none_or(Member::votes);
        let others = holders(self.peers, self.state.cluster)
            .filter(|p| self.stands_for(p) != self.peers.me.id);
        others.filter(move |peer| votes(self.stands_for(peer)))
    }

    fn electable(&self) -> impl Iterator<Item = &Peer> {
        self.voters().filter(|peer| self.stands_for(peer) == peer.id)
    }

    /// The ID that a peer's directory had, if it is in doubt or has yet to replace that.
    fn stands_for(&self, peer: &Peer) -> NodeId {
        let config = &self.state.config;
        let replaced = config.member(peer.id).filter(|member| !member.votes());
        let replaced = replaced.and_then(|member| member.replaces);
        peer.claims().or(replaced.filter(|id| config.member(*id).is_some())).unwrap_or(peer.id)
    }

    /// Whether a member has come back empty, at its own address, so that it can never testify.
    fn is_wiped(&self, id: NodeId) -> bool {
        let Some(member) = self.state.config.member(id) else { return false };
        self.peers.all().any(|peer| {
            peer.join_state() == JoinState::Joining
                && peer.profile.address == member.profile.address
                && same_name(&peer.profile.name, member.name())
        })
    }

    /// What keeps it out of elections, if anything does, and the ways out.
    pub fn explain(&self) -> Option<String> {
        if self.is_cleared_for(self.own_log) {
            return None;
        }
        let vouch = format!(
            "If that cannot be done, and this disk was not reverted, run `raftwright vouch --addr {}`.{}",
            self.peers.me.profile.address,
            self.store.vouch_refusal().map_or(String::new(), |refusal| format!(" {refusal}"))
        );
        if !self.is_held() {
            let best = &self.electable().max_by_key(|peer| peer.log_end())?.profile.name;
            return Some(format!(
                "this node did not stop cleanly, so it votes only for a log as good as that of {best}, \
                 which has yet to be elected. See what {best}'s status waits for. {vouch}"
            ));
        }
        let is_away = |member: &&Member| {
            member.id != self.peers.me.id && !self.electable().any(|peer| peer.id == member.id)
        };
        let away = self.state.config.members().filter(|member| member.votes()).filter(is_away);
        let describe = |member: &Member| {
            let address = &member.profile.address;
            format!("{} at {address}: {}", member.name(), self.peers.links.describe(address))
        };
        let away: Vec<_> = away.map(describe).collect();
        Some(match away.is_empty() {
            true => {
                "replaying its log, to learn which voters it must hear from before it votes".into()
            }
            false => format!(
                "this node ran on after the voters in touch last saw it, and did not stop cleanly, so \
                 its disk could have been reverted unnoticed. It stays out of elections until a voter \
                 that saw it returns. Start one of these. {}. {vouch}",
                away.join("; ")
            ),
        })
    }
}

/// The peers that have a directory of this cluster, in doubt or not.
pub fn holders(peers: Peers<'_>, cluster: ClusterId) -> impl Iterator<Item = &Peer> {
    peers.all().filter(move |peer| peer.join_state().bound_to() == Some(cluster))
}
