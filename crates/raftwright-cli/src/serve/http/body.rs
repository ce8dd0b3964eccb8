//! Request bodies, read within limits of size, memory and time.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::header,
};
use http_body_util::BodyExt;
use raftwright::{Error, ErrorCode, kv::MAX_VALUE_BYTES, limits};
use tokio::sync::Semaphore;

use super::stream::STALL_TIMEOUT;

/// Most clients read no answer until they have sent everything, and see only a reset if the
/// connection closes first. So a refused body is read and dropped, for this long.
const DISCARD_FOR: Duration = Duration::from_secs(2);

/// The bytes of bodies that all connections together may be in the middle of sending.
pub struct Budget(Semaphore);

impl Budget {
    pub fn new() -> Self {
        Self(Semaphore::new(limits::MAX_WAITING_BYTES))
    }

    pub async fn read(&self, request: Request) -> Result<Vec<u8>, Error> {
        let waits_for_leave = request.headers().contains_key(header::EXPECT);
        let mut body = request.into_body();
        let result = match body.size_hint().lower() {
            declared if declared <= MAX_VALUE_BYTES as u64 => self.collect(&mut body).await,
            declared if waits_for_leave => return Err(too_large(&declared.to_string())),
            declared => Err(too_large(&declared.to_string())),
        };
        if result.is_err() {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(DISCARD_FOR, discard).await;
        }
        result
    }

    async fn collect(&self, body: &mut Body) -> Result<Vec<u8>, Error> {
        let refuse = |code, why: &str| Error::new(code, format!("{why}. Nothing was changed"));
        let mut bytes = Vec::new();
        let mut held = None;
        loop {
            let frame = match tokio::time::timeout(STALL_TIMEOUT, body.frame()).await {
                Ok(None) => return Ok(bytes),
                Ok(Some(Ok(frame))) => frame,
                Ok(Some(Err(_))) => {
                    return Err(refuse(ErrorCode::Misuse, "the body is incomplete"));
                }
                Err(_) => return Err(refuse(ErrorCode::Timeout, "the body stopped arriving")),
            };
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > MAX_VALUE_BYTES {
                return Err(too_large(&format!("at least {}", bytes.len() + data.len())));
            }
            let Ok(permit) = self.0.try_acquire_many(data.len() as u32) else {
                let why = "too many large bodies are arriving at once; send this one again later";
                return Err(refuse(ErrorCode::Overloaded, why));
            };
            match &mut held {
                None => held = Some(permit),
                Some(held) => held.merge(permit),
            }
            bytes.extend_from_slice(data);
        }
    }
}

fn too_large(length: &str) -> Error {
    let message = format!(
        "the body has {length} bytes, and the limit for a value is {MAX_VALUE_BYTES}; spread it \
         over several keys. Nothing was changed"
    );
    Error::new(ErrorCode::TooLarge, message)
}
