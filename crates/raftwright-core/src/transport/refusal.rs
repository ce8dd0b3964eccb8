//! Why a node is refused for its identity, in words.

use super::Peer;
use crate::{
    state::{ClusterConfig, Profile},
    types::{Error, ErrorCode, NodeId},
};

pub fn claim_refusal(claimant: &Peer, original: &Profile) -> Error {
    let code = if claimant.claims().is_some() {
        ErrorCode::DuplicateIdentity
    } else {
        ErrorCode::NameInUse
    };
    original_answers(code, &claimant.profile.address, original)
}

pub fn original_answers(code: ErrorCode, claimant: &str, original: &Profile) -> Error {
    let Profile { name, address, .. } = original;
    let what = match code {
        ErrorCode::NameInUse => "is empty, and has the name of",
        _ => "has a copy of the data directory of",
    };
    let message = format!(
        "the node at {claimant} {what} member {name:?}, which is running at {address}. The voters \
         were not changed."
    );
    Error::new(code, message)
}

/// Why the node at `address` may not use an ID, if that was removed.
pub fn tombstone_refusal(config: &ClusterConfig, id: NodeId, address: &str) -> Option<Error> {
    let tombstone = config.tombstone(id)?;
    let (name, version) = (&tombstone.name, tombstone.version);
    let message = match (tombstone.code, config.named(name)) {
        (code @ (ErrorCode::DuplicateIdentity | ErrorCode::NameInUse), Some(original)) => {
            return Some(original_answers(code, address, &original.profile));
        }
        (ErrorCode::Superseded, Some(replacement)) => format!(
            "member {name:?} at {address} was superseded in membership version {version}; the node \
             at {} has its place.",
            replacement.profile.address
        ),
        (code, _) => format!(
            "member {name:?} at {address} was taken out of the cluster in membership version \
             {version} ({code})."
        ),
    };
    Some(Error::new(tombstone.code, message))
}
