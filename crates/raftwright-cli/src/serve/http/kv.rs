//! The routes under `/kv`.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, Uri, header},
    response::IntoResponse,
};
use raftwright::{Consistency, kv::Client};

use super::{query::Query, refusal::Refusal, routes::Host};

pub async fn get(State(host): State<Arc<Host>>, uri: Uri) -> Result<impl IntoResponse, Refusal> {
    let query = Query::parse(&uri, &["stale", "timeout"])?;
    let consistency = if query.stale { Consistency::Stale } else { Consistency::Linearizable };
    let Some(value) = client(&host, &query).get_with(consistency, &query.key).await? else {
        let message = format!("there is no key {}", shown(&query.key));
        return Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", message));
    };
    // A value is never a page for a browser to run, nor an answer for a cache to repeat.
    let headers =
        [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, value))
}

pub async fn put(State(host): State<Arc<Host>>, request: Request) -> Result<(), Refusal> {
    let query = Query::parse(request.uri(), &["prev", "timeout"]);
    let (value, query) = (host.bodies.read(request).await?, query?);
    let kv = client(&host, &query);
    let Some(previous) = &query.previous else { return Ok(kv.put(&query.key, value).await?) };
    if kv.compare_and_set(&query.key, previous, value).await? {
        return Ok(());
    }
    let message = format!(
        "the key {} is absent, or its value is not the one in ?prev; read it again. Nothing was changed",
        shown(&query.key)
    );
    Err(Refusal::new(StatusCode::CONFLICT, "compare_failed", message))
}

pub async fn append(State(host): State<Arc<Host>>, request: Request) -> Result<(), Refusal> {
    let query = Query::parse(request.uri(), &["timeout"]);
    let (tail, query) = (host.bodies.read(request).await?, query?);
    client(&host, &query).append(&query.key, tail).await?;
    Ok(())
}

pub async fn delete(State(host): State<Arc<Host>>, uri: Uri) -> Result<(), Refusal> {
    let query = Query::parse(&uri, &["timeout"])?;
    client(&host, &query).delete(&query.key).await?;
    Ok(())
}

fn client<'a>(host: &'a Host, query: &Query) -> Client<'a> {
    let kv = host.node.kv();
    query.timeout.map_or(kv, |timeout| kv.with_timeout(timeout))
}

fn shown(key: &[u8]) -> String {
    match std::str::from_utf8(key) {
        Ok(text) => format!("{text:?}"),
        Err(_) => format!("\"{}\"", key.escape_ascii()),
    }
}
