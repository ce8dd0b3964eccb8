//! The default logger, which forwards to the `log` facade.

use std::fmt::{self, Write};

use slog::{Drain, KV, Level, Logger, OwnedKVList, Record};

const TARGET: &str = "raftwright";

pub(crate) fn to_log_facade() -> Logger {
    Logger::root(Facade, slog::o!())
}

struct Facade;

impl Drain for Facade {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &Record<'_>, values: &OwnedKVList) -> Result<(), slog::Never> {
        if self.is_enabled(record.level()) {
            log::log!(target: TARGET, level(record.level()), "{}", line(record, values));
        }
        Ok(())
    }

    fn is_enabled(&self, at: Level) -> bool {
        log::log_enabled!(target: TARGET, level(at))
    }
}

fn level(level: Level) -> log::Level {
    match level {
        Level::Critical | Level::Error => log::Level::Error,
        Level::Warning => log::Level::Warn,
        Level::Info => log::Level::Info,
        Level::Debug => log::Level::Debug,
        Level::Trace => log::Level::Trace,
    }
}

fn line(record: &Record<'_>, values: &OwnedKVList) -> String {
    let mut line = Line(record.msg().to_string());
    // A field that cannot be formatted is no reason to lose the message.
    let _ = record.kv().serialize(record, &mut line);
    let _ = values.serialize(record, &mut line);
    line.0
}

struct Line(String);

impl slog::Serializer for Line {
    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments<'_>) -> slog::Result {
        let value = value.to_string();
        let plain = |c: char| c.is_alphanumeric() || "-_.:/[]".contains(c);
        if !value.is_empty() && value.chars().all(plain) {
            Ok(write!(self.0, " {key}={value}")?)
        } else {
            Ok(write!(self.0, " {key}={value:?}")?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_follow_the_message_and_cannot_forge_a_line() {
        let values = OwnedKVList::from(slog::o!("node" => "n1"));
        let line = line(
            &slog::record!(Level::Info, "", &format_args!("hello"), slog::b!("why" => "a\nb")),
            &values,
        );
        assert_eq!(line, r#"hello why="a\nb" node=n1"#);
    }
}
