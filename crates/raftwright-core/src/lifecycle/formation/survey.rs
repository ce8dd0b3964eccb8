//! Whether a cluster may form now, and if not, what it waits for.

use std::{collections::BTreeSet, net::SocketAddr};

use crate::{
    format::JoinState,
    io::Io,
    state::{Member, Profile, names},
    transport::{Peer, Peers, Problem, Reach},
    types::limits::same_name,
    types::{NodeId, Role},
};

/// A way to form a cluster.
pub struct FoundingPlan {
    /// Who must agree: this node, every seed and every founder.
    pub quorum: BTreeSet<NodeId>,
    pub founders: Vec<Member>,
}

/// The plan, or a sentence on what is missing.
pub fn survey(io: &Io, peers: Peers) -> Result<FoundingPlan, String> {
    let settings = io.settings();
    let (mut quorum, mut problems) = (BTreeSet::new(), Vec::new());
    for seed in &settings.seeds {
        match ask_seed(io, peers, seed) {
            Ok(nodes) => quorum.extend(nodes),
            Err(problem) => problems.push(format!("seed {seed}: {problem}")),
        }
    }
    let problems = problems.join("; ");
    let Some(expect) = settings.expect else {
        return Err(match (settings.seeds.is_empty(), problems.is_empty()) {
            (true, _) => {
                "this node has neither `seeds` nor `expect`, so it waits to be added to a \
                          cluster. Set `seeds` to join one, or `expect` to found one."
                    .into()
            }
            (_, true) => {
                "no seed is in a cluster yet, and without `expect` this node never founds \
                          one. Set `expect` on the founders."
                    .into()
            }
            _ => format!("looking for a cluster to join: {problems}"),
        });
    };
    if !problems.is_empty() {
        return Err(format!(
            "a cluster forms only once every seed answers; waiting for {problems}"
        ));
    }

    let (mut founders, mut notes) = (Vec::<Member>::new(), String::new());
    let unformed =
        peers.all().filter(|p| p.join_state() == JoinState::Unformed && p.expect.is_some());
    let mut nodes: Vec<(NodeId, &Profile, Option<String>)> =
        unformed.map(|peer| (peer.id, &peer.profile, objection(io, peers, peer))).collect();
    nodes.push((peers.me.id, &peers.me.profile, None));
    nodes.sort_by_key(|(id, profile, _)| (!quorum.contains(id), &profile.name, *id));
    for (id, profile, objection) in nodes {
        let duplicate = founders.iter().find(|founder| same_name(founder.name(), &profile.name));
        let objection = objection.or_else(|| match (profile.role, duplicate) {
            (Role::Learner, _) => Some("its role is learner".into()),
            (_, Some(duplicate)) => {
                Some(format!("{} has its name; set `name`", duplicate.profile.address))
            }
            _ => None,
        });
        match objection {
            Some(why) => {
                notes += &format!(" {} at {} does not count: {why}.", profile.name, profile.address)
            }
            None => founders.push(Member::learner(id, profile.clone())),
        }
    }
    if founders.len() < expect as usize {
        return Err(format!(
            "every seed has answered, and a cluster forms once {expect} empty nodes are in touch \
             (`expect`); so far there are {} [{}].{notes}",
            founders.len(),
            names(&founders).join(", ")
        ));
    }
    founders.truncate(expect as usize);
    quorum.extend(founders.iter().map(|founder| founder.id).chain([peers.me.id]));
    Ok(FoundingPlan { quorum, founders })
}

/// Whether this node looks for a cluster, and its seeds are known to lead to none.
pub fn are_seeds_empty(io: &Io, peers: Peers) -> bool {
    let settings = io.settings();
    (settings.expect.is_some() || !settings.seeds.is_empty())
        && settings.seeds.iter().all(|seed| ask_seed(io, peers, seed).is_ok())
}

/// Why an unformed peer cannot be a founder.
fn objection(io: &Io, peers: Peers, peer: &Peer) -> Option<String> {
    other_expect(io, peer).or_else(|| {
        let why =
            || format!("dialling its address: {}", peers.links.describe(&peer.profile.address));
        (!peers.links.is_dialled_back(peer.id)).then(why)
    })
}

fn other_expect(io: &Io, peer: &Peer) -> Option<String> {
    let (theirs, ours) = (peer.expect?, io.settings().expect?);
    (theirs != ours).then(|| format!("other expect (it has {theirs}, and this node has {ours})"))
}

/// The unformed nodes behind a seed, or what is wrong with it.
///
/// One of a name's answers will do, once the others have turned the connection down. A silent one
/// will not, nor one out of reach: it may be a member that is paused or cut off.
fn ask_seed(io: &Io, peers: Peers, seed: &str) -> Result<Vec<NodeId>, String> {
    if seed == peers.me.profile.address {
        return Ok(vec![peers.me.id]);
    }
    let mut nodes = Vec::new();
    let answers = peers.links.reach(seed);
    let is_v4 = |socket: &Option<SocketAddr>| socket.is_some_and(|socket| socket.is_ipv4());
    // A host may have no route at all to one address family of a name that has both.
    let is_usable = |family: bool| {
        let works = |reach: &Reach| matches!(reach, Reach::Myself | Reach::Peer(_));
        answers.iter().any(|(socket, reach)| is_v4(socket) == family && works(reach))
    };
    for (socket, reach) in &answers {
        match *reach {
            Reach::Myself => nodes.push(peers.me.id),
            Reach::Peer(id) => {
                let peer = peers.get(id).ok_or_else(|| Reach::Pending.to_string())?;
                if peer.is_refounding() {
                    let name = &peer.profile.name;
                    return Err(format!("{name} is about to found a cluster on its data"));
                }
                if peer.join_state() != JoinState::Unformed {
                    return Err(format!(
                        "{} has met a formed cluster, and waits to join it; if that cluster is \
                         gone for good, empty its data directory",
                        peer.profile.name
                    ));
                }
                if let Some(problem) = other_expect(io, peer) {
                    return Err(problem);
                }
                nodes.push(id);
            }
            Reach::Failed(Problem::Refused) => {}
            Reach::Failed(Problem::Broken(_)) if !is_usable(is_v4(socket)) => {}
            Reach::Pending | Reach::Failed(_) => return Err(peers.links.describe(seed)),
        }
    }
    if nodes.is_empty() { Err(peers.links.describe(seed)) } else { Ok(nodes) }
}
