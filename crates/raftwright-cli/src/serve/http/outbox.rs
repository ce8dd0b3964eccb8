//! The memory that answers take while their clients have yet to read them.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::State,
    response::Response,
};
use http_body_util::BodyExt;
use raftwright::{Error, ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::Refusal;

/// For all connections together. The largest page fits, however much of it JSON must escape.
const MAX_UNSENT_BYTES: usize = 64 << 20;
/// The number of connections bounds answers up to this size, so they are never refused. The result
/// of every write that may have applied is among them.
const SMALL_BYTES: u64 = 32 << 10;

#[derive(Clone)]
pub struct Outbox(Arc<Semaphore>);

impl Outbox {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UNSENT_BYTES)))
    }
}

/// Charges an answer to the outbox until it is sent, or refuses it.
pub async fn admit(State(outbox): State<Outbox>, answer: Response) -> Result<Response, Refusal> {
    let length = answer.body().size_hint().lower();
    if length <= SMALL_BYTES {
        return Ok(answer);
    }
    let permit = outbox.0.try_acquire_many_owned(length.try_into().unwrap_or(u32::MAX));
    let permit = permit.map_err(|_| {
        let message = "too many large answers are waiting for their clients; ask again later";
        Error::new(ErrorCode::Overloaded, message)
    })?;
    let (head, body) = answer.into_parts();
    let body = body.collect().await;
    let bytes = body.map_err(|why| Error::new(ErrorCode::Internal, why.to_string()))?.to_bytes();
    Ok(Response::from_parts(
        head,
        Body::from(Bytes::from_owner(Charged { bytes, _permit: permit })),
    ))
}

/// A connection drops a body as soon as it has taken the bytes, so the permit goes with those.
struct Charged {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
