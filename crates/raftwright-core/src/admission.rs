//! Joining a formed cluster: the newcomer's side, and the leader's.

use std::collections::BTreeMap;

use crate::{
    ClusterId, Error, ErrorCode, NodeId, Time,
    context::Context,
    identity::{claim_refusal, tombstone_refusal},
    limits::{MAX_MEMBERS, same_name},
    link::{Peer, Reach},
    proto::{self as pb, Body},
    roster::{ClusterConfig, Member},
};

/// The newcomer: it asks the leader until it is admitted.
#[derive(Default)]
pub struct Joining {
    /// Seeds may reach two clusters; the node asks only the first that it meets.
    cluster: Option<ClusterId>,
    is_invited: bool,
    /// The operator's request that has invited it, or 0.
    pub request: u64,
    asked: Option<(NodeId, Time)>,
    refusal: Option<Error>,
}

impl Joining {
    /// Joins this cluster and no other.
    pub fn invited(cluster: ClusterId) -> Self {
        Self { cluster: Some(cluster), is_invited: true, ..Self::default() }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster
    }

    pub fn members<'a>(&self, cx: &'a Context) -> impl Iterator<Item = &'a Peer> + use<'a> {
        let cluster = self.cluster;
        cx.links
            .peers()
            .filter(move |peer| cluster.is_some() && peer.join_state().cluster() == cluster)
    }

    pub fn leader<'a>(&self, cx: &'a Context) -> Option<&'a Peer> {
        let leaders = self.members(cx).filter(|peer| peer.status.leader == peer.id.0);
        leaders.max_by_key(|peer| peer.status.term)
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if !self.is_invited && self.members(cx).next().is_none() {
            // A member that merely dials this node's address, for a dry run say, does not recruit it.
            let dialled = cx.links.dialled().filter_map(|id| cx.links.peer(id));
            let mut met = dialled.chain(cx.links.peers().filter(|peer| peer.knows_this_node));
            self.cluster = met.find_map(|peer| peer.join_state().cluster());
        }
        let Some(leader) = self.leader(cx).map(|peer| peer.id) else { return };
        let pause = cx.io.settings.heartbeat * 2;
        let is_due = self.asked.is_none_or(|(whom, at)| whom != leader || cx.io.now >= at + pause);
        // An ID that a crash could take back would stay in the configuration as a ghost.
        if is_due && cx.disk.metadata_is_durable() {
            self.asked = Some((leader, cx.io.now));
            cx.send(leader, Body::join(pb::Join { request: self.request, ..Default::default() }));
        }
    }

    /// The cluster, if the answer admits this node to it.
    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        from: NodeId,
        answer: &pb::JoinAnswer,
    ) -> Option<ClusterId> {
        let cluster =
            cx.links.peer(from)?.join_state().cluster().filter(|c| Some(*c) == self.cluster)?;
        self.refusal = answer.refusal.as_ref().map(Error::from);
        if let Some(refusal) = &self.refusal {
            cx.io.warn(format!("not admitted to cluster {cluster}: {refusal}"));
        }
        answer.admitted.then_some(cluster)
    }

    pub fn explain(&self, cx: &Context) -> String {
        let (Some(cluster), Some(member)) = (self.cluster, self.members(cx).next()) else {
            let seed = |seed: &String| format!("; seed {seed}: {}", cx.links.describe(seed));
            let others = cx.io.settings.seeds.iter().filter(|s| **s != cx.me.profile.address);
            return format!(
                "this node has met a formed cluster, so it will never found one, and no member \
                 answers now{}",
                others.map(seed).collect::<String>()
            );
        };
        let hint = cx.links.leader_hints(cx.me.id).next();
        match (self.leader(cx), &self.refusal, hint) {
            (Some(leader), Some(refusal), _) => format!(
                "{}, the leader of cluster {cluster}, has not admitted this node: {refusal}",
                leader.profile.name
            ),
            (Some(leader), None, _) => {
                format!(
                    "asking {}, the leader of cluster {cluster}, for admission",
                    leader.profile.name
                )
            }
            (None, _, Some((_, address))) => format!(
                "dialling the leader of cluster {cluster} at {address}: {}",
                cx.links.describe(address)
            ),
            (None, _, None) => format!(
                "{} at {} is a member of cluster {cluster}, which has no leader to admit this node. \
                 Start its missing voters; if a majority of them is lost for good, run `raftwright \
                 recover` on the survivor with the best log.",
                member.profile.name, member.profile.address
            ),
        }
    }
}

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
