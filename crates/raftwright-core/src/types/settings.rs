//! What the core is told at start.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    application::Application, fingerprint::Fingerprint, policy::Policy, position::Position,
};

/// A node's settings. The driver checks them first, with [`limits`](crate::limits).
#[derive(Clone, Debug)]
pub struct Settings {
    /// Left out, the stored name, or at first start `host_name`.
    pub name: Option<String>,
    /// The machine's name.
    pub host_name: String,
    /// Where other nodes dial this one.
    pub advertise: String,
    /// The system has just chosen that address's port. No cluster can expect a member there, so the
    /// node does not listen for one before it founds.
    pub is_address_new: bool,
    /// Nodes join and found only under one cluster name.
    pub cluster: String,
    /// Where to look for the cluster.
    pub seeds: Vec<String>,
    /// How many empty nodes found a cluster. Without it, this node never founds.
    pub expect: Option<u32>,
    /// Whether the node is willing to vote.
    pub role: Role,
    /// The rack or site that it shares with the nodes that may fail with it.
    pub zone: Option<String>,
    /// How much it is wanted as the leader.
    pub priority: u32,
    /// Labels that every member can read.
    pub tags: BTreeMap<String, String>,
    /// The policy of a cluster that this node founds. A `min_voters` of 0 stands for `expect`.
    pub policy: Policy,
    /// The time between a leader's heartbeats.
    pub heartbeat: Duration,
    /// How long a leader may be silent before an election. At least four heartbeats.
    pub election_timeout: Duration,
    /// How long the disk or the state machine may make no progress before the node is unhealthy.
    pub stall_after: Duration,
    /// How long a request may take by default. A node that cannot meet that is not ready.
    pub request_timeout: Duration,
    /// Commands between snapshots. Left out, a snapshot is taken when the log has grown by as much
    /// as the last one's size, so that snapshots cost no more than the writes do.
    pub snapshot_every: Option<u64>,
    /// Commands to keep in the log behind a snapshot. Left out, a few MiB are kept.
    pub keep_log: Option<u64>,
    /// Here disks change address and are never cloned, so a new address alone is a restart.
    pub movable: bool,
    /// What to do with the directory of a member that was removed or superseded.
    pub on_removed: OnRemoved,
    /// How many clients may be connected.
    pub max_clients: usize,
    /// The data directory's path, for messages.
    pub data_dir: String,
    /// What tells this directory from a copy of it.
    pub fingerprint: Fingerprint,
    /// The last command in the state machine at start, if it keeps its own data.
    pub durable: Option<Position>,
    /// The program that embeds the node.
    pub application: Application,
    /// Whether the state machine can turn its outputs into bytes and back.
    pub encodes_outputs: bool,
    /// What this build can speak. Only the simulator changes it.
    pub versions: Versions,
}

impl Settings {
    /// The defaults, for a node at this address.
    pub fn new(advertise: impl Into<String>) -> Self {
        Self {
            name: None,
            host_name: "localhost".into(),
            advertise: advertise.into(),
            is_address_new: false,
            cluster: "default".into(),
            seeds: Vec::new(),
            expect: None,
            role: Role::Voter,
            zone: None,
            priority: super::limits::DEFAULT_PRIORITY,
            tags: BTreeMap::new(),
            policy: Policy::default(),
            heartbeat: Duration::from_millis(100),
            election_timeout: Duration::from_secs(1),
            stall_after: Duration::from_secs(10),
            request_timeout: Duration::from_secs(5),
            snapshot_every: None,
            keep_log: None,
            movable: false,
            on_removed: OnRemoved::Refuse,
            max_clients: super::limits::MAX_CLIENTS,
            data_dir: String::new(),
            fingerprint: Fingerprint::default(),
            durable: None,
            application: Application::default(),
            encodes_outputs: true,
            versions: Versions::default(),
        }
    }

    /// An offline command on this node's directory, as it is to be typed into a shell.
    pub(crate) fn command(&self, name: &str) -> String {
        let directory = shlex::try_quote(&self.data_dir).unwrap_or((&*self.data_dir).into());
        format!("`raftwright {name} --data-dir {directory}`")
    }
}

/// Whether a node is willing to vote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It may be made a voter.
    #[default]
    Voter,
    /// It holds a copy and serves requests, and autopilot never makes it a voter.
    Learner,
}

/// What a node does at start if it was removed or superseded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnRemoved {
    /// It refuses to run.
    #[default]
    Refuse,
    /// It sets its data aside, and starts as a new node.
    Rejoin,
}

/// From this feature level on, members keep counters that their peers witness, and leaders stamp
/// their entries with a nonce.
pub const ONE_HISTORY_LEVEL: u32 = 2;

/// From this feature level on, members compare their state machines, and the configuration records
/// their application.
pub const EQUAL_REPLICAS_LEVEL: u32 = 2;

/// The feature level from which members keep receipts, which clients and request IDs need.
pub const RECEIPTS_LEVEL: u32 = 2;

/// From this feature level on, the configuration records the members' zones and priorities.
pub const PLACEMENT_LEVEL: u32 = 2;

/// From this feature level on, no node goes back to a build that would take filler in its log for
/// damage.
pub const FILLER_LEVEL: u32 = 2;

/// The versions that a build supports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versions {
    /// Two peers speak the highest protocol version that both ranges hold.
    pub protocol: RangeInclusive<u32>,
    /// The highest feature level. A rule that runs at apply time changes only with the level, and
    /// the configuration's level rises only when every member supports it.
    pub feature_level: u32,
}

impl Default for Versions {
    fn default() -> Self {
        Self { protocol: 1..=1, feature_level: ONE_HISTORY_LEVEL }
    }
}
