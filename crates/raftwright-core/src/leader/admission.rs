//! The leader's side of joining a formed cluster.

use std::collections::BTreeMap;

use crate::{
    context::Context,
    format::{Body, proto as pb},
    state::{ClusterConfig, Member},
    transport::{Peer, Reach, claim_refusal, tombstone_refusal},
    types::limits::{MAX_MEMBERS, same_name},
    types::{Error, ErrorCode, NodeId, Time},
};

/// The leader: it dials each newcomer back, and then admits it as a learner.
#[derive(Default)]
pub struct Admission {
    /// When each newcomer last asked, whether that has been answered, and who invited it.
    newcomers: BTreeMap<NodeId, (Time, bool, u64)>,
}

impl Admission {
    pub fn handle_join(&mut self, cx: &mut Context, from: NodeId, join: &pb::Join) {
        self.newcomers.insert(from, (cx.io.now, false, join.request));
        cx.io.needs_reconcile = true;
    }

    /// The request that a newcomer says has invited it, or 0.
    pub fn inviter_of(&self, id: NodeId) -> u64 {
        self.newcomers.get(&id).map_or(0, |(.., request)| *request)
    }

    pub fn newcomers<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = &'a Peer> {
        self.newcomers.keys().filter_map(|id| cx.links.peer(*id))
    }

    /// Answers the newcomers that can be answered.
    pub fn answer(&mut self, cx: &mut Context, config: &ClusterConfig) {
        let (now, time_limit) = (cx.io.now, cx.io.settings.election_timeout * 2);
        self.newcomers.retain(|&id, (asked, is_answered, _)| {
            let Some(peer) = cx.links.peer(id).filter(|_| now.since(*asked) < time_limit) else {
                return false;
            };
            let admitted = config.member(id).is_some();
            let refusal = if admitted { None } else { refusal(cx, config, peer) };
            if admitted || (refusal.is_some() && !*is_answered) {
                if let Some(refusal) = &refusal {
                    cx.io.warn(format!("not admitting a newcomer: {refusal}"));
                }
                *is_answered = true;
                let refusal = refusal.as_ref().map(Into::into).into();
                cx.send(
                    id,
                    Body::join_answer(pb::JoinAnswer { admitted, refusal, ..Default::default() }),
                );
            }
            !admitted
        });
    }

    /// A newcomer that is fit to be admitted, and the reason.
    pub fn next(&self, cx: &Context, config: &ClusterConfig) -> Option<(Member, String)> {
        let peer = self.newcomers(cx).find(|peer| {
            cx.links.is_dialled_back(peer.id)
                && config.member(peer.id).is_none()
                && config.tombstone(peer.id).is_none()
                && peer.claims().is_none_or(|id| config.member(id).is_some())
                // While there is a link to the original, a challenge will decide.
                && namesake_in_touch(cx, config, peer).is_none()
                && refusal(cx, config, peer).is_none()
        })?;
        let (name, address) = (&peer.profile.name, &peer.profile.address);
        let replaces = config.named(name).map(|old| old.id);
        let was_empty = replaces.is_some() && peer.claims().is_none();
        let reason = match replaces {
            None => format!("{name} joined from {address} as a learner"),
            Some(_) if was_empty => format!(
                "{name} came back empty at {address}, and joined as a learner to replace itself"
            ),
            Some(_) => format!(
                "{name} came back in doubt at {address}, and joined as a learner to replace itself"
            ),
        };
        Some((
            Member { replaces, was_empty, ..Member::learner(peer.id, peer.profile.clone()) },
            reason,
        ))
    }
}

fn namesake_in_touch<'a>(
    cx: &Context,
    config: &'a ClusterConfig,
    peer: &Peer,
) -> Option<&'a Member> {
    let is_in_touch = |member: &Member| member.id == cx.me.id || cx.links.peer(member.id).is_some();
    config
        .members()
        .find(|member| same_name(member.name(), &peer.profile.name) && is_in_touch(member))
}

/// Why a node that an operator adds by address cannot be admitted.
pub fn refusal_of_addition(cx: &Context, config: &ClusterConfig, peer: &Peer) -> Option<Error> {
    let address = &peer.profile.address;
    let in_use =
        namesake_in_touch(cx, config, peer).map(|member| claim_refusal(peer, &member.profile));
    tombstone_refusal(config, peer.id, address).or(in_use).or_else(|| refusal(cx, config, peer))
}

fn refusal(cx: &Context, config: &ClusterConfig, peer: &Peer) -> Option<Error> {
    let (name, address) = (&peer.profile.name, &peer.profile.address);
    let (level, needed) = (peer.profile.feature_level, config.feature_level);
    // Until the next dial, the address may still have the result for a member that was there before.
    let is_decided = cx.links.recipient(address).is_none_or(|id| id == peer.id)
        && cx.links.reach(address).iter().all(|(_, reach)| *reach != Reach::Pending);
    let (code, message) = if config.size() >= MAX_MEMBERS && config.named(name).is_none() {
        (ErrorCode::TooLarge, format!("the cluster has {MAX_MEMBERS} members, which is the limit"))
    } else if level < needed {
        let message = format!(
            "{name:?} supports feature level {level}, and the cluster is at {needed}. Upgrade it."
        );
        (ErrorCode::IncompatibleVersion, message)
    } else if is_decided && !cx.links.is_dialled_back(peer.id) {
        let message = format!(
            "{name:?} advertises {address}, and dialling that from the leader gives: {}. Set \
             `advertise` to an address at which the members can reach it.",
            cx.links.describe(address)
        );
        (ErrorCode::Unreachable, message)
    } else {
        return None;
    };
    Some(Error::new(code, message))
}
