//! Log records as plain text, for a host's own logging.

use std::{fmt, panic::AssertUnwindSafe};

use slog::{Drain, KV, Level, Logger, OwnedKVList, Record};

/// One record.
#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    /// How much it matters.
    pub level: Level,
    /// What happened.
    pub message: String,
    /// Its keys and values.
    pub fields: Vec<(String, String)>,
}

/// A logger that gives `sink` each record at `least` or above, on the thread that made it. That may
/// be the protocol thread, so `sink` must not wait.
pub fn logger(least: Level, sink: impl Fn(Line) + Send + Sync + 'static) -> Logger {
    Logger::root(Forward { least, sink: AssertUnwindSafe(sink) }, slog::o!())
}

struct Forward<F> {
    least: Level,
    sink: AssertUnwindSafe<F>,
}

impl<F: Fn(Line)> Drain for Forward<F> {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &Record<'_>, values: &OwnedKVList) -> Result<(), slog::Never> {
        if self.is_enabled(record.level()) {
            let (level, message) = (record.level(), record.msg().to_string());
            let mut line = Line { level, message, fields: Vec::new() };
            // A field that cannot be formatted is no reason to lose the message.
            let _ = record.kv().serialize(record, &mut line);
            let _ = values.serialize(record, &mut line);
            (self.sink.0)(line);
        }
        Ok(())
    }

    fn is_enabled(&self, level: Level) -> bool {
        level.is_at_least(self.least)
    }
}

impl slog::Serializer for Line {
    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments<'_>) -> slog::Result {
        self.fields.push((key.to_string(), value.to_string()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_arrives_with_its_fields_unless_it_is_below_the_level() {
        let (sender, lines) = std::sync::mpsc::channel();
        let logger = logger(Level::Info, move |line| sender.send(line).unwrap());
        slog::debug!(logger, "unwanted");
        slog::warn!(logger, "n{} leads", 2; "term" => 7);
        let fields = vec![("term".into(), "7".into())];
        let expected = Line { level: Level::Warning, message: "n2 leads".into(), fields };
        assert_eq!(lines.try_iter().collect::<Vec<_>>(), [expected]);
    }
}
