//! What an admin client can ask, and the client's side of the protocol.
//!
//! Requests and replies travel as JSON inside the usual frames, so the wire, the command's `--json`
//! and HTTP share one definition.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorCode, HistoryEntry, Status, Versions,
    limits::printable,
    link::{protocol_range, speak_one_protocol},
    proto::{self as pb, Body},
};

/// A question to any node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Request {
    /// The node's status.
    Status,
    /// The recent changes of membership.
    History,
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

/// The frame for a request. Its reply will carry `id`.
pub fn request(id: u64, request: &Request) -> Bytes {
    pb::frame(Body::request(call(id, request)))
}

/// The reply to request `id`, or `None` if this is some other frame.
pub fn reply(id: u64, frame: Bytes) -> Option<Result<Reply, Error>> {
    match pb::decode::<pb::Frame>("the node's reply", &frame).map(|frame| frame.body) {
        Ok(Some(Body::reply(call))) if call.id == id => Some(parse(&call).flatten()),
        Ok(Some(Body::goodbye(refusal))) => Some(Err((&refusal).into())),
        Ok(_) => None,
        Err(error) => Some(Err(error)),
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
