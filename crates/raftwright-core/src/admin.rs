//! What an admin client can ask, and the client's side of the protocol.
//!
//! Requests and replies travel as JSON inside the usual frames, so the wire, the command's `--json`
//! and HTTP share one definition.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::snapshot::CHUNK_BYTES;
use crate::{
    Change, Error, ErrorCode, HistoryEntry, Membership, Plan, Policy, PolicyChange, Progress,
    Publication, Published, SnapshotFile, Status, Token, Transfer, Versions,
    limits::printable,
    link::{protocol_range, speak_one_protocol},
    proto::{self as pb, Body},
    settings::duration_text,
};

/// An operator's request. Any node takes it, and passes it to the leader if need be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Request {
    /// Gives [`Reply::Status`].
    Status,
    /// Gives [`Reply::History`].
    History,
    /// Gives [`Reply::Policy`].
    Policy,
    /// Gives [`Reply::Plan`], also for a change that would be refused.
    Plan(Change),
    /// Gives [`Reply::Membership`] once the change is complete.
    Change(Change),
    /// Removes the node that is asked, which gives [`Reply::Membership`] and then stops.
    Leave {
        /// As [`Change::force`].
        force: bool,
    },
    /// Gives [`Reply::Policy`] once the policy is set.
    SetPolicy(PolicyChange),
    /// Sets the policy too, and gives [`Reply::Membership`] once the voters follow it.
    Scale(PolicyChange),
    /// Gives [`Reply::Membership`] if the quorum would survive a stop of the node that is asked,
    /// and otherwise `would_lose_quorum`.
    SafeToStop,
    /// Gives [`Reply::Backup`].
    Backup,
    /// Gives [`Reply::Membership`] once the voter that was asked for leads.
    Transfer(Transfer),
    /// Gives [`Reply::Done`] once the node that is asked has applied it.
    Publish {
        /// What to set and delete.
        publication: Publication,
        /// Without one, it applies under whoever leads.
        token: Option<Token>,
    },
    /// Gives [`Reply::Published`].
    Published {
        /// Whether to answer at once from what this node has, and not as a linearizable read.
        stale: bool,
        /// Spares a read that is not stale the leader, if the node's data is no older than this.
        /// If it is older, and no leader confirms it in time, the read fails with `too_stale`.
        /// A node that does not know this field reads linearizably, which meets any age.
        #[serde(
            default,
            skip_serializing_if = "Option::is_none",
            with = "duration_text::optional"
        )]
        max_age: Option<Duration>,
    },
}

impl Request {
    /// Whether it may change anything, so that its outcome can be unknown.
    pub fn is_write(&self) -> bool {
        self.changes_members() || matches!(self, Self::Publish { .. } | Self::Transfer(_))
    }

    /// Whether it may have to wait for a leader. Otherwise the node answers at once, by itself.
    pub fn needs_leader(&self) -> bool {
        !matches!(
            self,
            Self::Status | Self::History | Self::Policy | Self::Published { stale: true, .. }
        )
    }

    /// Whether it may change the configuration.
    pub fn changes_members(&self) -> bool {
        matches!(self, Self::Change(_) | Self::Leave { .. } | Self::SetPolicy(_) | Self::Scale(_))
    }
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reply {
    /// The node's status.
    Status(Box<Status>),
    /// The recent changes of membership, oldest first.
    History(Vec<HistoryEntry>),
    /// The policy.
    Policy(Policy),
    /// What a change would do.
    Plan(Box<Plan>),
    /// The members, as the leader saw them when the request ended.
    Membership(Membership),
    /// A snapshot file of the node that was asked, with every write acknowledged before the
    /// request. It is kept until a minute after the last [`chunk_request`].
    Backup(SnapshotFile),
    /// What has been published.
    Published(Published),
    /// The request has been carried out.
    Done,
    /// Not the answer yet.
    Progress(Progress),
}

/// The first frame to send.
pub fn hello() -> Bytes {
    pb::frame(Body::hello(pb::Hello {
        admin: true,
        ..protocol_range(&Versions::default().protocol)
    }))
}

/// Checks the first frame received.
pub fn check_hello(frame: Bytes) -> Result<(), Error> {
    let Some(Body::hello(hello)) = pb::decode::<pb::Frame>("the node's hello", &frame)?.body else {
        return Err(pb::corrupt("the node's hello", "it is another kind of frame"));
    };
    speak_one_protocol(&Versions::default().protocol, &hello)?;
    hello.refusal.as_ref().map_or(Ok(()), |refusal| Err(refusal.into()))
}

/// The frame for a request. Its replies will carry `id`, and the last comes within `timeout`.
/// Closing the link withdraws a change that has not yet entered the joint state.
pub fn request(id: u64, request: &Request, timeout: Duration) -> Bytes {
    pb::frame(Body::request(timed_call(id, request, timeout)))
}

/// The frame that asks for up to [`CHUNK_BYTES`] of a backup. Chunks come in the order asked for.
pub fn chunk_request(file: SnapshotFile, offset: u64) -> Bytes {
    pb::frame(Body::chunk_request(pb::ChunkRequest {
        file: file.id.0,
        offset,
        ..Default::default()
    }))
}

/// A chunk's offset and bytes, or `None` if this is some other frame.
pub fn chunk(file: SnapshotFile, frame: Bytes) -> Option<Result<(u64, Bytes), Error>> {
    pick(&frame, |body| match body {
        Body::chunk(chunk) if chunk.file == file.id.0 => Some(Ok((chunk.offset, chunk.data))),
        _ => None,
    })
}

/// A reply to request `id`, or `None` if this is some other frame.
pub fn reply(id: u64, frame: Bytes) -> Option<Result<Reply, Error>> {
    pick(&frame, |body| match body {
        Body::reply(call) if call.id == id => Some(parse(&call).flatten()),
        _ => None,
    })
}

fn pick<T>(
    frame: &Bytes,
    wanted: impl FnOnce(Body) -> Option<Result<T, Error>>,
) -> Option<Result<T, Error>> {
    match pb::decode::<pb::Frame>("the node's reply", frame).map(|frame| frame.body).transpose()? {
        Ok(Body::goodbye(refusal)) => Some(Err((&refusal).into())),
        Ok(body) => wanted(body),
        Err(error) => Some(Err(error)),
    }
}

pub(crate) fn timed_call(id: u64, request: &Request, timeout: Duration) -> pb::Call {
    pb::Call {
        timeout_ms: u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX),
        ..call(id, request)
    }
}

pub(crate) fn call(id: u64, body: &impl Serialize) -> pb::Call {
    let json = serde_json::to_vec(body).expect("these types have only text for keys");
    pb::Call { id, json: json.into(), ..Default::default() }
}

pub(crate) fn parse<T: for<'a> Deserialize<'a>>(call: &pb::Call) -> Result<T, Error> {
    serde_json::from_slice(&call.json).map_err(|error| {
        let message = format!(
            "the node and the client do not understand each other ({}). Upgrade the older one.",
            printable(&error.to_string())
        );
        Error::new(ErrorCode::IncompatibleVersion, message)
    })
}
