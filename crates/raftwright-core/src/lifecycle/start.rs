//! The verdict at start: a new node, a restart, doubt, or a refusal.

use crate::{
    format::{JoinState, proto as pb},
    io::Io,
    state::Profile,
    store::{DoubtCause, Store},
    transport::Identity,
    types::limits::{check_name, same_name},
    types::{Error, ErrorCode, NodeId, OnRemoved, Settings},
};

/// Compares the directory with the settings, and records where the node now runs.
pub fn establish(io: &mut Io, disk: &mut Store) -> Result<Identity, Error> {
    let (minted, nonce) = (io.mint(), io.mint());
    let settings = &io.settings;
    // Always rewritten: the sync also secures whatever a crash left in the page cache.
    let metadata = disk.metadata_mut();
    if !metadata.ended.is_empty() {
        let code = ErrorCode::from_peer(&metadata.ended);
        let message = format!("member {:?} of this data directory was {code}.", metadata.name);
        return Err(final_refusal(settings, &Error::new(code, message)));
    }
    let is_copy = metadata.fingerprint != settings.fingerprint;
    let has_moved = metadata.address != settings.advertise;
    if JoinState::of(metadata).bound_to().is_some() {
        check_member_name(settings, metadata)?;
        if let Some(cause) =
            is_copy.then_some(DoubtCause::Copied).or(has_moved.then_some(DoubtCause::Moved))
        {
            cause.raise(metadata);
        }
    } else {
        if !same_name(&metadata.cluster_name, &settings.cluster) {
            // Nothing that it learnt or agreed to concerns the cluster that it now looks for.
            metadata.clear_vote();
            metadata.join_state = 0;
        }
        let is_same = metadata.id != 0 && !is_copy && (settings.movable || !has_moved);
        let stored =
            (is_same || metadata.has_origin()).then_some(&metadata.name).filter(|n| !n.is_empty());
        let name = settings.name.as_ref().or(stored).unwrap_or(&settings.host_name).clone();
        check_name(&name)?;
        // Also for a renamed node, since a configuration may hold its old ID under its old name.
        if !is_same || name != metadata.name {
            // A cluster of that ID alone never ran, or this directory would be a member's. Nobody
            // else could ever found it, so the agreement would be waited on for ever.
            let founders = &metadata.get_vote().get_founding().founders;
            if !is_copy && matches!(founders.as_slice(), [only] if only.id == metadata.id) {
                metadata.clear_vote();
            }
            metadata.id = minted;
        }
        metadata.name = name;
    }
    if !metadata.has_doubt() || metadata.vouched != settings.fingerprint {
        metadata.clear_vouched();
    }
    metadata.format = pb::FORMAT;
    metadata.address.clone_from(&settings.advertise);
    metadata.cluster_name.clone_from(&settings.cluster);
    metadata.fingerprint = settings.fingerprint.clone().into();
    let profile = Profile {
        name: metadata.name.clone(),
        address: settings.advertise.clone(),
        role: settings.role,
        tags: settings.tags.clone(),
        feature_level: settings.versions.feature_level,
    };
    Ok(Identity { id: NodeId(metadata.id), claims: None, nonce, profile })
}

fn check_member_name(settings: &Settings, metadata: &pb::NodeMetadata) -> Result<(), Error> {
    let Some(name) = settings.name.as_ref().filter(|name| !same_name(name, &metadata.name)) else {
        return Ok(());
    };
    let (directory, member, address) = (&settings.data_dir, &metadata.name, &metadata.address);
    let message = format!(
        "{directory} is the data directory of member {member:?} at {address}, or a copy of it, and \
         this node is named {name:?}. Nothing was changed. If this is {member:?}, start it under \
         that name. To add this machine as a new member, run {} and start it again.",
        settings.command("reset")
    );
    Err(Error::new(ErrorCode::NameMismatch, message))
}

/// A reason why this node must not run, with the cure, which names its directory.
pub fn final_refusal(settings: &Settings, refusal: &Error) -> Error {
    let reset = format!("run {}", settings.command("reset"));
    let cure = match refusal.code() {
        ErrorCode::Removed | ErrorCode::Superseded if settings.on_removed == OnRemoved::Rejoin => {
            "Its ID never returns. Start the node again, and it joins as a new member.".into()
        }
        ErrorCode::Removed | ErrorCode::Superseded => format!(
            "Its ID never returns. To join again as a new member, {reset} and start the node, or \
             set `on_removed = \"rejoin\"`."
        ),
        _ => format!("To add this machine as a new member, {reset} and give it its own name."),
    };
    Error::new(refusal.code(), format!("{} {cure}", refusal.message()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{ClusterId, Time};

    const MEMBER: JoinState = JoinState::Member(ClusterId(7));

    /// Starts n1's directory, last used at n1:7400 with an empty fingerprint.
    fn start(
        join_state: JoinState,
        edit: impl FnOnce(&mut Settings),
    ) -> Result<pb::NodeMetadata, ErrorCode> {
        let (name, address, cluster_name) = ("n1".into(), "n1:7400".into(), "default".into());
        let metadata =
            pb::NodeMetadata { id: 1, name, address, cluster_name, ..Default::default() };
        let mut disk = Store::new(metadata, Default::default());
        join_state.store(&mut disk);
        let mut settings = Settings::new("n1:7400");
        edit(&mut settings);
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut io = Io::new(settings, [1; 32], Time::default(), logger);
        establish(&mut io, &mut disk).map(|_| disk.metadata().clone()).map_err(|error| error.code())
    }

    #[test]
    fn a_member_restarts_only_where_and_as_it_was() {
        let cause =
            |edit: fn(&mut Settings)| start(MEMBER, edit).map(|r| (r.id, DoubtCause::of(&r)));
        assert_eq!(cause(|_| {}), Ok((1, None)));
        assert_eq!(cause(|s| s.name = Some("N1".into())), Ok((1, None)));
        assert_eq!(cause(|s| s.name = Some("n4".into())), Err(ErrorCode::NameMismatch));
        assert_eq!(cause(|s| s.advertise = "new:7400".into()), Ok((1, Some(DoubtCause::Moved))));
        assert_eq!(cause(|s| s.fingerprint = vec![1]), Ok((1, Some(DoubtCause::Copied))));
    }

    #[test]
    fn a_cure_can_be_typed_whatever_the_path() {
        let settings = Settings { data_dir: "/srv/my app".into(), ..Settings::new("n1:7400") };
        let error = final_refusal(&settings, &Error::new(ErrorCode::Removed, ""));
        assert!(error.message().contains("`raftwright reset --data-dir '/srv/my app'`"), "{error}");
    }

    #[test]
    fn a_sole_founder_that_moves_before_it_has_founded_starts_afresh() {
        let keeps_vote = |founders: &[u64], fingerprint: &[u8]| {
            let (name, cluster_name) = ("n1".into(), "default".into());
            let mut metadata = pb::NodeMetadata { id: 1, name, cluster_name, ..Default::default() };
            metadata.mut_vote().mut_founding().founders =
                founders.iter().map(|&id| pb::Member { id, ..Default::default() }).collect();
            let mut disk = Store::new(metadata, Default::default());
            let settings =
                Settings { fingerprint: fingerprint.into(), ..Settings::new("new:7400") };
            let logger = slog::Logger::root(slog::Discard, slog::o!());
            establish(&mut Io::new(settings, [1; 32], Time::default(), logger), &mut disk).unwrap();
            disk.metadata().has_vote()
        };
        assert!(!keeps_vote(&[1], b""));
        assert!(keeps_vote(&[1], b"a copy") && keeps_vote(&[1, 2], b"") && keeps_vote(&[2], b""));
    }

    #[test]
    fn a_copy_that_never_joined_is_a_new_node() {
        let keeps_id = |edit: fn(&mut Settings)| start(JoinState::Joining, edit).unwrap().id == 1;
        assert!(keeps_id(|_| {}));
        assert!(keeps_id(|s| (s.advertise, s.movable) = ("new:7400".into(), true)));
        assert!(!keeps_id(|s| s.advertise = "new:7400".into()));
        assert!(!keeps_id(|s| s.fingerprint = vec![1]));
        assert!(!keeps_id(|s| s.name = Some("n4".into())));
    }
}
