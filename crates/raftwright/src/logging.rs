//! Log records as data, for the default logger, the command and the language bindings.

use std::{
    fmt::{self, Write},
    panic::AssertUnwindSafe,
};

use serde_json::Value;
use slog::{Drain, KV, Level, Logger, OwnedKVList, Record};

const TARGET: &str = "raftwright";

/// One log record.
#[derive(Debug, PartialEq)]
pub struct Line {
    /// How much it matters.
    pub level: Level,
    /// What happened.
    pub message: String,
    /// The record's own fields, in slog's order, which is last first.
    pub fields: Vec<Field>,
    /// The fields of the logger that it was written to, in the same order.
    pub context: Vec<Field>,
}

/// A key, and a value that is a number, a boolean or a string.
pub type Field = (String, Value);

impl Line {
    /// A line with no fields.
    pub fn new(level: Level, message: String) -> Self {
        Self { level, message, fields: Vec::new(), context: Vec::new() }
    }

    fn of(record: &Record<'_>, context: &OwnedKVList) -> Self {
        let mut line = Self::new(record.level(), record.msg().to_string());
        // A field that cannot be formatted is no reason to lose the message.
        let _ = record.kv().serialize(record, &mut Collect(&mut line.fields));
        let _ = context.serialize(record, &mut Collect(&mut line.context));
        line
    }

    /// The record's fields and then the logger's, with each value as text.
    pub fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        self.fields.iter().chain(&self.context).map(|(key, value)| match value {
            Value::String(text) => (key.clone(), text.clone()),
            other => (key.clone(), other.to_string()),
        })
    }
}

/// A logger that gives `sink` each record at `least` or above, on the thread that made it. That may
/// be the protocol thread, so `sink` must not wait.
pub fn logger(least: Level, sink: impl Fn(Line) + Send + Sync + 'static) -> Logger {
    forward(move |level| level.is_at_least(least), sink)
}

/// The default logger, which forwards to the `log` facade.
pub(crate) fn to_log_facade() -> Logger {
    forward(
        |level| log::log_enabled!(target: TARGET, facade_level(level)),
        |line| log::log!(target: TARGET, facade_level(line.level), "{}", facade_text(&line)),
    )
}

fn facade_level(level: Level) -> log::Level {
    match level {
        Level::Critical | Level::Error => log::Level::Error,
        Level::Warning => log::Level::Warn,
        Level::Info => log::Level::Info,
        Level::Debug => log::Level::Debug,
        Level::Trace => log::Level::Trace,
    }
}

fn facade_text(line: &Line) -> String {
    let mut text = line.message.clone();
    for (key, value) in line.pairs() {
        let plain = |c: char| c.is_alphanumeric() || "-_.:/[]".contains(c);
        let _ = if !value.is_empty() && value.chars().all(plain) {
            write!(text, " {key}={value}")
        } else {
            write!(text, " {key}={value:?}")
        };
    }
    text
}

fn forward(
    wants: impl Fn(Level) -> bool + Send + Sync + 'static,
    sink: impl Fn(Line) + Send + Sync + 'static,
) -> Logger {
    let drain = Forward { wants: AssertUnwindSafe(wants), sink: AssertUnwindSafe(sink) };
    Logger::root(drain, slog::o!())
}

struct Forward<W, S> {
    wants: AssertUnwindSafe<W>,
    sink: AssertUnwindSafe<S>,
}

impl<W: Fn(Level) -> bool, S: Fn(Line)> Drain for Forward<W, S> {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &Record<'_>, context: &OwnedKVList) -> Result<(), slog::Never> {
        if self.is_enabled(record.level()) {
            (self.sink.0)(Line::of(record, context));
        }
        Ok(())
    }

    fn is_enabled(&self, level: Level) -> bool {
        (self.wants.0)(level)
    }
}

struct Collect<'a>(&'a mut Vec<Field>);

impl Collect<'_> {
    fn push(&mut self, key: slog::Key, value: impl Into<Value>) -> slog::Result {
        self.0.push((key.to_string(), value.into()));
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

impl slog::Serializer for Collect<'_> {
    keep_types!(emit_bool: bool, emit_usize: usize, emit_u16: u16, emit_u32: u32, emit_u64: u64);
    keep_types!(emit_i32: i32, emit_i64: i64, emit_f64: f64);

    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments<'_>) -> slog::Result {
        self.push(key, value.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(least: Level, write: impl FnOnce(Logger)) -> Vec<Line> {
        let (sender, lines) = std::sync::mpsc::channel();
        write(logger(least, move |line| sender.send(line).unwrap()).new(slog::o!("node" => "n1")));
        lines.try_iter().collect()
    }

    #[test]
    fn a_record_arrives_with_its_fields_unless_it_is_below_the_level() {
        let lines = lines(Level::Info, |logger| {
            slog::debug!(logger, "unwanted");
            slog::warn!(logger, "n{} leads", 2; "term" => 7);
        });
        let expected = Line {
            fields: vec![("term".into(), 7.into())],
            context: vec![("node".into(), "n1".into())],
            ..Line::new(Level::Warning, "n2 leads".into())
        };
        assert_eq!(lines, [expected]);
    }

    #[test]
    fn the_facades_fields_follow_the_message_and_cannot_forge_a_line() {
        let lines = lines(Level::Info, |logger| slog::info!(logger, "hello"; "why" => "a\nb"));
        assert_eq!(facade_text(&lines[0]), r#"hello why="a\nb" node=n1"#);
    }
}
