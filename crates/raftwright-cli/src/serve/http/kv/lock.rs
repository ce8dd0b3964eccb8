//! The routes under `/lock`.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, Uri},
    response::Response,
};
use raftwright::kv::{Acquire, Lock};
use serde_json::json;

use super::{
    super::{
        host::Host,
        query::{Query, shown},
        refusal::{Refusal, json},
    },
    answer::{Headers, seconds, with_bytes},
};

pub async fn holder(State(host): State<Arc<Host>>, uri: Uri) -> Result<Response, Refusal> {
    let query = Query::parse(&uri, &["stale", "max_age"])?;
    let Some(holder) = query.client(&host).holder(&query.key).await? else {
        let message = format!("nobody holds the lock {}", shown(&query.key));
        return Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", message));
    };
    let fields = json!({"fence": holder.fence, "ttl": seconds(holder.ttl)});
    let body = json(StatusCode::OK, &with_bytes(fields, "owner", holder.owner));
    Ok(Headers::of_read(holder.age).on(body))
}

pub async fn acquire(State(host): State<Arc<Host>>, request: Request) -> Result<Response, Refusal> {
    let query = Query::parse(request.uri(), &["ttl", "wait"]);
    let (owner, query) = (host.bodies.read(request).await?, query?);
    let acquire = Acquire::new(&query.key, needed(query.ttl, "ttl=30s")?).owner(owner);
    let acquire = acquire.wait_up_to(query.wait.unwrap_or_default());
    let Some(lock) = query.client(&host).acquire(acquire).await? else {
        let message = format!("the lock {} is held; try again, or use ?wait", shown(&query.key));
        return Err(Refusal::new(StatusCode::CONFLICT, "lock_held", message));
    };
    Ok(json(StatusCode::OK, &json!({"fence": lock.fence()})))
}

pub async fn renew(State(host): State<Arc<Host>>, uri: Uri) -> Result<(), Refusal> {
    let query = Query::parse(&uri, &["fence", "ttl"])?;
    let (lock, ttl) = (holding(&query)?, needed(query.ttl, "ttl=30s")?);
    if query.client(&host).renew(&lock, ttl).await? { Ok(()) } else { Err(lost(&lock)) }
}

pub async fn release(State(host): State<Arc<Host>>, uri: Uri) -> Result<(), Refusal> {
    let query = Query::parse(&uri, &["fence"])?;
    let lock = holding(&query)?;
    if query.client(&host).release(&lock).await? { Ok(()) } else { Err(lost(&lock)) }
}

fn holding(query: &Query) -> Result<Lock, Refusal> {
    Ok(Lock::new(&query.key, needed(query.fence, "fence=N, the number that PUT gave")?))
}

fn needed<T>(option: Option<T>, example: &str) -> Result<T, Refusal> {
    option.ok_or_else(|| Refusal::bad_request(format!("an option is missing; add ?{example}")))
}

pub fn lost(lock: &Lock) -> Refusal {
    let message = format!(
        "the lock {} is not held with the fencing number {}: it expired or was released. Stop the \
         work that it guarded, or acquire it again",
        shown(lock.name()),
        lock.fence()
    );
    Refusal::new(StatusCode::CONFLICT, "lock_lost", message)
}
