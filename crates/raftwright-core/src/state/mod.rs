//! The replicated state: the configuration, the sessions and the published data.
//!
//! All of it is a pure function of the log, so every member computes the same.

mod config;
mod lineage;
mod published;
mod replicated;
mod session;
mod snapshot;

pub use self::{
    config::{ClusterConfig, ConfigChange, Joint, Member, Profile, majority, names},
    lineage::Lineage,
    replicated::{Effect, ReplicatedState, can_apply},
    session::Session,
    snapshot::Snapshot,
};
