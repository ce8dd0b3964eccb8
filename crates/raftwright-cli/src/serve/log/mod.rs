//! One line on standard error for each log record.

mod line;

use std::{
    io,
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

use raftwright::{Error, config::Claimed};
use slog::{Drain, Level, Logger, OwnedKVList, Record};

pub use self::line::Format;
use self::line::Line;
use crate::terminal;

/// Lines that may wait for a slow reader. Past that they are counted and dropped: a full pipe must
/// not hold up a heartbeat.
const MAX_WAITING_LINES: usize = 4096;
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

pub fn level(setting: Option<&Claimed>) -> Result<Level, Error> {
    let Some(setting) = setting else { return Ok(Level::Info) };
    match setting.value().to_lowercase().as_str() {
        "error" => Ok(Level::Error),
        "warn" | "warning" => Ok(Level::Warning),
        "info" => Ok(Level::Info),
        "debug" => Ok(Level::Debug),
        other => {
            Err(setting.refuse(format!("log_level is {other:?}; write error, warn, info or debug")))
        }
    }
}

pub fn format(setting: Option<&Claimed>) -> Result<Format, Error> {
    let Some(setting) = setting else { return Ok(Format::Text) };
    match setting.value().to_lowercase().as_str() {
        "text" => Ok(Format::Text),
        "json" => Ok(Format::Json),
        other => Err(setting.refuse(format!("log_format is {other:?}; write text or json"))),
    }
}

pub fn to_standard_error(level: Level, format: Format) -> io::Result<(Logger, Flush)> {
    let (lines, waiting) = mpsc::sync_channel(MAX_WAITING_LINES);
    let (writing, written) = mpsc::channel();
    thread::Builder::new().name("log".into()).spawn(move || {
        waiting.iter().map_while(|line| line).for_each(|line: String| terminal::complain(&line));
        drop(writing);
    })?;
    let drain = Lines { level, format, lines: lines.clone(), dropped: AtomicU64::new(0) };
    Ok((Logger::root(drain, slog::o!()), Flush { lines, written }))
}

/// Ends the log when dropped, and gives the waiting lines a short time to be written.
pub struct Flush {
    lines: SyncSender<Option<String>>,
    written: Receiver<()>,
}

impl Drop for Flush {
    fn drop(&mut self) {
        let _ = self.lines.try_send(None);
        let _ = self.written.recv_timeout(FLUSH_WITHIN);
    }
}

struct Lines {
    level: Level,
    format: Format,
    /// `None` ends the log.
    lines: SyncSender<Option<String>>,
    dropped: AtomicU64,
}

impl Drain for Lines {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &Record<'_>, context: &OwnedKVList) -> Result<(), slog::Never> {
        if !self.is_enabled(record.level()) {
            return Ok(());
        }
        let mut line = Line::of(record, context).render(self.format);
        let dropped = self.dropped.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            let notice = format!("dropped {dropped} lines that were not read in time");
            line = format!("{}\n{line}", Line::new(Level::Warning, notice).render(self.format));
        }
        if self.lines.try_send(Some(line)).is_err() {
            self.dropped.fetch_add(dropped + 1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn is_enabled(&self, level: Level) -> bool {
        level.is_at_least(self.level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logger(format: Format, capacity: usize) -> (Logger, impl Fn() -> String) {
        let (lines, waiting) = mpsc::sync_channel(capacity);
        let drain = Lines { level: Level::Info, format, lines, dropped: AtomicU64::new(0) };
        (Logger::root(drain, slog::o!("node" => "n1")), move || {
            waiting.try_recv().unwrap().unwrap()
        })
    }

    #[test]
    fn a_record_is_one_line_whatever_its_text() {
        let (logger, next) = logger(Format::Text, 8);
        slog::debug!(logger, "unseen");
        slog::warn!(logger, "a\nb"; "word" => "\u{1b}[2J", "words" => "x y=\"z\"");
        let line = next();
        let expected = r#"WARN  a\nb word=\u{1b}[2J words="x y=\"z\"" node=n1"#;
        assert_eq!(line.split_once("Z ").unwrap().1, expected);
    }

    #[test]
    fn a_json_record_keeps_its_text_and_its_numbers_and_steers_no_terminal() {
        let (logger, next) = logger(Format::Json, 8);
        let text = "\"}\n\u{1b}\u{9b}2J\u{202e}é";
        slog::warn!(logger, "{text}"; "level" => text, "term" => 7u64, "node" => "n2");
        let line = next();
        assert_eq!(line, terminal::escaped(&line));
        let json: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!((&json["level"], &json["message"]), (&"warn".into(), &text.into()));
        assert_eq!(json["fields"], serde_json::json!({"level": text, "term": 7, "node": "n2"}));
    }

    #[test]
    fn a_stuck_reader_costs_lines_and_is_told_how_many() {
        let (logger, next) = logger(Format::Text, 1);
        (0..4).for_each(|n| slog::info!(logger, "line {n}"));
        assert!(next().contains("line 0"));
        slog::info!(logger, "line 4");
        let line = next();
        assert!(line.contains("dropped 3 lines") && line.contains("line 4"), "{line}");
    }
}
