//! The routes under `/kv`.

mod answer;
pub mod lock;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, Uri},
    response::Response,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use raftwright::kv::{Entry, Lock, Outcome, Scan, Write};
use serde_json::json;

use self::answer::{Headers, with_bytes};
use super::{
    host::Host,
    query::{Query, shown},
    refusal::{Refusal, json},
};

pub async fn get(State(host): State<Arc<Host>>, uri: Uri) -> Result<Response, Refusal> {
    let query = Query::parse(&uri, &["stale", "max_age", "prefix", "after", "limit"])?;
    if query.prefix {
        return scan(&host, &query).await;
    }
    if query.after.is_some() || query.limit.is_some() {
        return Err(Refusal::bad_request("?after and ?limit are for a scan; add ?prefix"));
    }
    let found = query.client(&host).find(&query.key).await?;
    let headers = Headers::of_read(found.age);
    let Some(entry) = found.entry else {
        let message = format!("there is no key {}", shown(&query.key));
        return Ok(headers.on(Refusal::new(StatusCode::NOT_FOUND, "not_found", message)));
    };
    Ok(headers.revision(entry.revision).ttl(entry.ttl).on(entry.value))
}

async fn scan(host: &Host, query: &Query) -> Result<Response, Refusal> {
    let mut scan = Scan::prefix(&query.key);
    if let Some(after) = &query.after {
        scan = scan.after(after);
    }
    if let Some(limit) = query.limit {
        scan = scan.limit(limit.try_into().unwrap_or(usize::MAX));
    }
    let page = query.client(host).scan(scan).await?;
    let shown = |Entry { key, value, revision, created, ttl, .. }: Entry| {
        let ttl = ttl.map(answer::seconds);
        let fields = json!({"revision": revision, "created": created, "ttl": ttl});
        with_bytes(with_bytes(fields, "key", key), "value", value)
    };
    let entries: Vec<_> = page.entries.into_iter().map(shown).collect();
    let next = page.next.map(|key| percent_encode(&key, NON_ALPHANUMERIC).to_string());
    let body = json!({"revision": page.revision, "entries": entries, "next": next});
    Ok(Headers::of_read(page.age).revision(page.revision).on(json(StatusCode::OK, &body)))
}

pub async fn put(State(host): State<Arc<Host>>, request: Request) -> Result<Response, Refusal> {
    let query =
        Query::parse(request.uri(), &["prev", "revision", "absent", "ttl", "lock", "fence"]);
    let (value, query) = (host.bodies.read(request).await?, query?);
    write(&host, &query, Write::put(&query.key, &value)).await
}

pub async fn append(State(host): State<Arc<Host>>, request: Request) -> Result<Response, Refusal> {
    let query = Query::parse(request.uri(), &["revision", "ttl", "lock", "fence"]);
    let (tail, query) = (host.bodies.read(request).await?, query?);
    write(&host, &query, Write::append(&query.key, &tail)).await
}

pub async fn delete(State(host): State<Arc<Host>>, uri: Uri) -> Result<Response, Refusal> {
    let query = Query::parse(&uri, &["revision", "prefix", "lock", "fence"])?;
    if query.prefix && query.key.is_empty() {
        // An unset variable in a script must not empty the store.
        return Err(Refusal::bad_request("the prefix is empty; give it at least one byte"));
    }
    let delete = if query.prefix { Write::delete_prefix } else { Write::delete };
    write(&host, &query, delete(&query.key)).await
}

async fn write(host: &Host, query: &Query, write: Write<'_>) -> Result<Response, Refusal> {
    let lock = match (&query.lock, query.fence) {
        (Some(name), Some(fence)) => Some(Lock::new(name, fence)),
        (None, None) => None,
        _ => return Err(Refusal::bad_request("?lock and ?fence go together; give both")),
    };
    let (revision, unmet) = match (query.absent, query.revision, &query.previous) {
        (true, None, None) => (Some(0), "exists, and ?absent was given"),
        (true, ..) => return Err(Refusal::bad_request("?absent rules out ?prev and ?revision")),
        (_, None, _) => (None, "is absent, or its value is not the one in ?prev"),
        (_, revision, None) => (revision, "is not at the ?revision given"),
        (_, revision, _) => (revision, "is not as ?prev and ?revision say"),
    };
    let write = revision.into_iter().fold(write, Write::if_revision);
    let write = query.previous.iter().fold(write, Write::if_value);
    let write = query.ttl.into_iter().fold(write, Write::ttl);
    let written = query.client(host).write(lock.iter().fold(write, Write::if_holding)).await?;
    match (written.outcome, lock) {
        (Outcome::Done, _) => Ok(Headers::default().revision(written.revision).on(())),
        (Outcome::LockLost, Some(lock)) => Err(lock::lost(&lock)),
        _ => {
            let key = shown(&query.key);
            let message = format!("the key {key} {unmet}; read it again. Nothing was changed");
            Err(Refusal::new(StatusCode::CONFLICT, "compare_failed", message))
        }
    }
}
