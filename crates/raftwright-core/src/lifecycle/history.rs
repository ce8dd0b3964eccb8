//! Two members of one cluster that hold different histories, as after a majority was reverted.
//!
//! No Raft message passes between them. Both sides may have acknowledged writes, so nothing can merge
//! them, and neither's data is changed.

use super::refusal::final_refusal;
use crate::{
    format::proto as pb,
    io::Io,
    member::Replica,
    state::Profile,
    transport::{Links, LocalNode, Peers},
    types::{Error, ErrorCode, NodeId},
};

/// Parts from a peer whose committed entries contradict this node's. Whoever has committed further
/// can tell.
pub fn check_history(
    io: &mut Io,
    me: &LocalNode,
    links: &mut Links,
    replica: &Replica,
    id: NodeId,
) -> Result<(), Error> {
    let consensus = replica.consensus();
    let differs = links.peer(id).is_some_and(|peer| {
        let pb::PeerStatus { commit, lineage, .. } = peer.status;
        let is_refounder =
            peer.is_refounding() && peer.status.get_provenance().source == replica.cluster().get();
        (is_refounder || peer.join_state().bound_to() == Some(replica.cluster()))
            && commit <= consensus.settled_index()
            && consensus.log().lineage().contradicts(commit, lineage)
    });
    if differs { settle_conflict(io, me, links, replica, id) } else { Ok(()) }
}

/// If exactly one side has a leader with a majority, stops the other, which may be this node.
/// Otherwise both run on apart, and say why.
pub fn settle_conflict(
    io: &mut Io,
    me: &LocalNode,
    links: &mut Links,
    replica: &Replica,
    id: NodeId,
) -> Result<(), Error> {
    let Some(peer) = links.peer(id) else { return Ok(()) };
    // A node that follows the other has no leader of its own side.
    let ours =
        replica.is_confirmed(io, Peers::new(me, links)) && replica.consensus().leader() != Some(id);
    let theirs = peer.status.confirmed && peer.status.leader != me.id.0;
    // A side that has gone back to before the other joined is a leader of too few to stop it.
    let config = replica.config();
    let own = config.member(me.claims.unwrap_or(me.id));
    let must_stop =
        theirs && !ours && own.is_none_or(|own| own.since <= peer.status.config_version);
    let is_ours_to_stop =
        peer.is_refounding() || config.member(peer.claims().unwrap_or(id)).is_some();
    let stops_peer = ours && !theirs && is_ours_to_stop;
    let conflict = |own: &Profile, other: &Profile, outcome: &str| {
        let message = format!(
            "member {:?} at {} holds another history than {:?} at {}, {outcome}. That happens when \
             the disks of a majority are reverted. Each side may have writes that the other lacks, \
             and no data was changed.",
            own.name, own.address, other.name, other.address
        );
        Error::new(ErrorCode::HistoryConflict, message)
    };
    let serves = "whose side has a leader";
    let error = match (must_stop, stops_peer) {
        (true, _) => {
            return Err(final_refusal(
                io.settings(),
                &conflict(&me.profile, &peer.profile, serves),
            ));
        }
        (_, true) => conflict(&peer.profile, &me.profile, serves),
        _ => conflict(
            &peer.profile,
            &me.profile,
            "so the two stay apart until one of them is `reset`",
        ),
    };
    links.dismiss(io, id, &error, stops_peer);
    io.report_refusal("a member", error);
    Ok(())
}
