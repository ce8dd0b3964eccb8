//! A log record as one line, of text or of JSON.

use std::time::SystemTime;

use raftwright::logging::Line;
use serde::Serialize;
use serde_json::{Map, Value};
use slog::Level;

use crate::terminal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// The fields are nested, so that none can take the place of the other three.
#[derive(Serialize)]
struct Json<'a> {
    time: String,
    level: &'a str,
    message: &'a str,
    fields: Map<String, Value>,
}

impl Format {
    pub fn render(self, Line { level, message, fields, context }: Line) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let level = match level {
            Level::Critical | Level::Error => "error",
            Level::Warning => "warn",
            Level::Info => "info",
            Level::Debug | Level::Trace => "debug",
        };
        // The record's own field comes later, and so beats its logger's of the same name.
        let last_first = context.into_iter().chain(fields);
        if self == Self::Json {
            let fields = last_first.collect();
            let json = serde_json::to_string(&Json { time, level, message: &message, fields });
            return terminal::escaped_json(&json.expect("text and numbers can be written"));
        }
        let fields = last_first.rev().map(|(key, value)| match value {
            Value::String(text) if text.is_empty() || text.contains([' ', '"', '=']) => {
                format!(" {key}={text:?}")
            }
            Value::String(word) => format!(" {key}={word}"),
            other => format!(" {key}={other}"),
        });
        let (level, fields) = (level.to_uppercase(), fields.collect::<String>());
        terminal::escaped(&format!("{time} {level:5} {message}{fields}"))
    }
}
