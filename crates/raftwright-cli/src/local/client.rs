//! An HTTP client for one node.

use std::{net::SocketAddr, time::Duration};

use raftwright::Status;
use ureq::{
    Agent,
    http::{HeaderMap, Request},
};

use super::{Result, ensure};

/// Longer than any `?timeout=` in use, so that it is the node that gives up.
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(45));

/// Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    address: SocketAddr,
    agent: Agent,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections_per_host(8)
            .timeout_connect(TIMEOUT)
            .timeout_send_body(TIMEOUT)
            .timeout_recv_response(TIMEOUT)
            .timeout_recv_body(TIMEOUT);
        Self { address, agent: config.build().into() }
    }

    /// Sends the request once, whatever happens to it.
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Result<Answer> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let response = match method {
            "PUT" | "POST" => self.agent.run(request.body(body.as_ref())?),
            _ => self.agent.run(request.body(())?),
        };
        let (head, mut body) = response?.into_parts();
        Ok(Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.read_to_vec()?,
        })
    }

    pub fn get(&self, path: &str) -> Result<Answer> {
        self.send("GET", path, "")
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_slice(&self.get("/status")?.success()?)?)
    }
}

impl Answer {
    /// The body, if the status is 200.
    pub fn success(self) -> Result<Vec<u8>> {
        ensure(self.status == 200, || format!("HTTP {}: {}", self.status, self.text().trim()))?;
        Ok(self.body)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}
