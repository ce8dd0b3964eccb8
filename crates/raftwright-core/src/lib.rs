//! Raftwright's protocol: no sockets, files, threads, clocks or unseeded randomness.
//!
//! This crate is an implementation detail of `raftwright`, and its API is unstable. [`Core`] takes
//! inputs (`handle_*`) and yields [`Output`]s. Every decision is made here, so the runtime and the
//! simulator drive the same logic.

pub mod admin;
mod admission;
mod autopilot;
mod backup;
mod change;
mod checkpoint;
mod consensus;
mod context;
mod disk;
mod durable;
mod entry;
mod error;
mod event;
mod formation;
mod health;
mod identity;
mod ids;
pub mod limits;
mod link;
mod node;
pub mod offline;
mod output;
mod position;
mod proto;
mod publish;
mod read;
mod replica;
mod roster;
mod session;
mod settings;
mod snapshot;
mod stall;
mod status;
mod stored;
mod time;
mod token;
mod write;

pub use change::{Change, Plan, PolicyChange, Progress, Transfer};
pub use entry::{Commands, LogEntry};
pub use error::{Error, ErrorCode};
pub use event::{Event, not_leading};
pub use ids::{ClusterId, FileId, LinkId, NodeId, RequestId};
pub use node::{Core, Probe};
pub use output::{Batch, Closed, FileJob, Job, Output, Roles, SnapshotFile, Write};
pub use position::Position;
pub use publish::{Publication, Published, PublishedValue, check_publication};
pub use settings::{OnRemoved, Policy, Role, Settings, Versions, Voters};
pub use stall::Stall;
pub use status::{HistoryEntry, Member, Membership, State, Status};
pub use stored::Stored;
pub use time::Time;
pub use token::Token;
