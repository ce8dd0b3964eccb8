//! Frames that no correct peer sends.

use super::*;
use crate::{
    LinkId,
    identity::Standing,
    proto::{self as pb, Body},
    roster::Profile,
};

/// Whether the node has ended, after all that it has to do.
fn has_ended(core: &mut Core) -> bool {
    while core.poll_output().is_some() {}
    core.life.has_ended()
}

/// A node that a peer in this standing has dialled, with this refusal in its hello.
fn greeted(standing: Standing, refusal: Option<pb::Refusal>) -> (Core, LinkId) {
    let (stored, logger) =
        (Stored::new(None, None).unwrap(), Logger::root(slog::Discard, slog::o!()));
    let settings = Settings::new("n1:7400");
    let ((standing, cluster), cluster_name) = (standing.to_wire(), settings.cluster.clone());
    let hello = pb::Hello {
        id: 2,
        cluster_name,
        profile: Some((&Profile::for_test(2)).into()).into(),
        presence: Some(pb::Presence { standing, cluster, ..Default::default() }).into(),
        refusal: refusal.into(),
        ..crate::link::protocol_range(&settings.versions.protocol)
    };
    let mut core = Core::new(settings, stored, [1; 32], Time::default(), logger).unwrap();
    let link = core.handle_accepted(([127, 0, 0, 1], 1).into());
    core.handle_frame(link, pb::frame(Body::hello(hello)));
    (core, link)
}

#[test]
fn only_a_member_can_retire_a_node_and_only_in_its_turn() {
    let member = Standing::Member(crate::ClusterId(7));
    let removal = pb::Refusal { is_final: true, ..(&Error::new(ErrorCode::Removed, "")).into() };
    assert!(!has_ended(&mut greeted(member, Some(removal.clone())).0));
    for (standing, is_believed) in [(Standing::Unformed, false), (member, true)] {
        let (mut core, link) = greeted(standing, None);
        core.handle_frame(link, pb::frame(Body::goodbye(removal.clone())));
        assert_eq!(has_ended(&mut core), is_believed);
    }
}
