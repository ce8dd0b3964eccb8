//! The plain values that every layer shares, and that users see.

mod application;
mod change;
mod delays;
mod digest;
pub(crate) mod duration_text;
mod error;
mod event;
mod fingerprint;
mod ids;
pub mod limits;
mod policy;
mod position;
mod proposal;
mod published;
mod request;
mod roles;
mod route;
mod settings;
mod snapshot_file;
mod space;
mod stall;
mod status;
mod time;
mod token;

pub(crate) use self::published::check_published_size;
pub use self::{
    application::{Application, ApplicationKind, Demand},
    change::{Change, Drain, Heal, Plan, PolicyChange, Progress, Transfer, VersionHold},
    delays::{Delays, SLOWER_FACTOR, Slowness, slow_after},
    digest::{DigestPart, Divergence, StateDigest},
    error::{Error, ErrorCode},
    event::{Event, not_leading},
    fingerprint::Fingerprint,
    ids::{ClusterId, FileId, LinkId, NodeId, RequestId},
    policy::{Policy, Voters},
    position::Position,
    proposal::{ProposeOptions, check_command},
    published::{Publication, Published, PublishedValue, check_publication},
    request::{Reply, Request},
    roles::Roles,
    route::Route,
    settings::{
        EQUAL_REPLICAS_LEVEL, FILLER_LEVEL, ONE_HISTORY_LEVEL, OnRemoved, PLACEMENT_LEVEL,
        RECEIPTS_LEVEL, Role, Settings, Versions,
    },
    snapshot_file::{CHUNK_BYTES, SnapshotFile, SnapshotInfo},
    space::{ByteSize, DiskSpace, Room},
    stall::Stall,
    status::{Equality, HistoryEntry, Member, Membership, State, Status},
    time::Time,
    token::Token,
};
