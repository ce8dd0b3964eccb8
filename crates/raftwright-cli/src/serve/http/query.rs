//! The key and the options in a `/kv` URL. Both are bytes, which need not be UTF-8.

use std::time::Duration;

use axum::http::Uri;
use percent_encoding::percent_decode_str;

use super::refusal::Refusal;
use crate::duration;

#[derive(Debug, Default)]
pub struct Query {
    pub key: Vec<u8>,
    pub timeout: Option<Duration>,
    pub previous: Option<Vec<u8>>,
    pub stale: bool,
}

impl Query {
    /// Refuses an option that is not among `options`: were a mistyped `prev` passed over, a
    /// conditional write would become a plain one.
    pub fn parse(uri: &Uri, options: &[&str]) -> Result<Self, Refusal> {
        let key = uri.path().strip_prefix("/kv/").unwrap_or_default();
        let mut query = Self { key: percent_decode_str(key).collect(), ..Self::default() };
        let mut seen = Vec::new();
        for pair in uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if seen.contains(&name) {
                return Err(Refusal::bad_request(format!("?{name} is given twice; keep one")));
            }
            seen.push(name);
            // Client libraries write a space in a query as `+`, and a plus as `%2B`.
            let bytes: Vec<u8> = percent_decode_str(&value.replace('+', " ")).collect();
            let text = String::from_utf8_lossy(&bytes).to_lowercase();
            let refuse = |cure| Refusal::bad_request(format!("?{name} is {value:?}; {cure}"));
            match options.contains(&name).then_some(name) {
                Some("timeout") => {
                    query.timeout = Some(duration::parse_timeout(&text).map_err(refuse)?)
                }
                Some("prev") => query.previous = Some(bytes),
                Some("stale") => {
                    query.stale = match text.as_str() {
                        "" | "true" | "yes" | "1" => true,
                        "false" | "no" | "0" => false,
                        _ => return Err(refuse("write ?stale alone, or with true or false")),
                    }
                }
                _ => {
                    let options = options.join(" and ?");
                    let message = format!("this method takes ?{options}, and not {name:?}");
                    return Err(Refusal::bad_request(message));
                }
            }
        }
        Ok(query)
    }
}
