//! A log record as one line, of text or of JSON.

use std::{fmt, time::SystemTime};

use serde::Serialize;
use serde_json::{Map, Value};
use slog::{KV, Level, OwnedKVList, Record};

use crate::terminal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

pub struct Line {
    level: &'static str,
    message: String,
    fields: Vec<(String, Value)>,
}

/// The fields are nested, so that none can take the place of the other three.
#[derive(Serialize)]
struct Json<'a> {
    time: String,
    level: &'a str,
    message: &'a str,
    fields: Map<String, Value>,
}

impl Line {
    pub fn new(level: Level, message: String) -> Self {
        let level = match level {
            Level::Critical | Level::Error => "error",
            Level::Warning => "warn",
            Level::Info => "info",
            Level::Debug | Level::Trace => "debug",
        };
        Self { level, message, fields: Vec::new() }
    }

    pub fn of(record: &Record<'_>, context: &OwnedKVList) -> Self {
        let mut line = Self::new(record.level(), record.msg().to_string());
        // slog gives the last field first. One that cannot be shown is no reason to lose the line.
        let _ = context.serialize(record, &mut line);
        let _ = record.kv().serialize(record, &mut line);
        line.fields.reverse();
        line
    }

    pub fn render(self, format: Format) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let Self { level, message, fields } = self;
        if format == Format::Json {
            // The record's own field beats its logger's of the same name.
            let fields = fields.into_iter().rev().collect();
            let json = serde_json::to_string(&Json { time, level, message: &message, fields });
            return terminal::escaped_json(&json.expect("text and numbers can be written"));
        }
        let fields = fields.iter().map(|(key, value)| match value {
            Value::String(text) if text.is_empty() || text.contains([' ', '"', '=']) => {
                format!(" {key}={text:?}")
            }
            Value::String(word) => format!(" {key}={word}"),
            other => format!(" {key}={other}"),
        });
        let (level, fields) = (level.to_uppercase(), fields.collect::<String>());
        terminal::escaped(&format!("{time} {level:5} {message}{fields}"))
    }

    fn push(&mut self, key: slog::Key, value: impl Into<Value>) -> slog::Result {
        self.fields.push((key.to_string(), value.into()));
        Ok(())
    }
}

macro_rules! keep_types {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&mut self, key: slog::Key, value: $type) -> slog::Result {
            self.push(key, value)
        }
    )*};
}

impl slog::Serializer for Line {
    keep_types!(emit_bool: bool, emit_usize: usize, emit_u16: u16, emit_u32: u32, emit_u64: u64);
    keep_types!(emit_i32: i32, emit_i64: i64, emit_f64: f64);

    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments<'_>) -> slog::Result {
        self.push(key, value.to_string())
    }
}
