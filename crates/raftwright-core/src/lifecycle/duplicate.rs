//! Two processes with one ID and one `advertise`, as a machine that was cloned block by block has.
//!
//! Nothing on either disk tells them apart, and members refuse whichever comes second. That one
//! dials its own address: the process that answers there is the original.

use super::refusal::final_refusal;
use crate::{
    format::proto as pb,
    io::Io,
    store::{DoubtCause, Store},
    transport::{Links, LocalNode},
    types::{Error, ErrorCode},
};

/// Whether a member has refused this node for having the ID of another that it is linked to. That
/// may only be this node's last process, whose link lingers.
pub fn may_have_duplicate(links: &Links) -> bool {
    links.refusals().any(|refusal| refusal.code() == ErrorCode::DuplicateIdentity)
}

/// Stops the node if `hello`, the answer from `address`, is its original's.
pub fn check_duplicate(
    io: &Io,
    me: &LocalNode,
    store: &mut Store,
    address: &str,
    hello: &pb::Hello,
) -> Result<(), Error> {
    let is_duplicate = hello.id == me.id.0 && hello.nonce != me.nonce;
    let is_member = store.join_state().bound_to().is_some();
    if !(is_duplicate && is_member && address == me.profile.address) {
        return Ok(());
    }
    // So that it does not pass for the original at a later start, when that may be down.
    store.raise_doubt(DoubtCause::Copied);
    let message = format!(
        "this node has a copy of the data directory of member {:?}, which is running at {address}, \
         the address that both advertise. The voters were not changed.",
        me.profile.name
    );
    Err(final_refusal(io.settings(), &Error::new(ErrorCode::DuplicateIdentity, message)))
}
