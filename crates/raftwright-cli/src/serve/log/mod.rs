//! One line on standard error for each log record.

mod format;

use std::{
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    time::Duration,
};

use raftwright::{
    Error,
    config::Claimed,
    logging::{self, Line},
    thread,
};
use slog::{Level, Logger};

pub use self::format::Format;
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

pub fn to_standard_error(level: Level, format: Format) -> Result<(Logger, Flush), Error> {
    let (lines, waiting) = mpsc::sync_channel(MAX_WAITING_LINES);
    let (writing, written) = mpsc::channel();
    thread::spawn("log", move || {
        waiting.iter().map_while(|line| line).for_each(|line: String| terminal::complain(&line));
        drop(writing);
    })?;
    Ok((to_channel(level, format, lines.clone()), Flush { lines, written }))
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

/// In the channel, `None` ends the log.
fn to_channel(level: Level, format: Format, lines: SyncSender<Option<String>>) -> Logger {
    let dropped = AtomicU64::new(0);
    logging::logger(level, move |line| {
        let mut text = format.render(line);
        let lost = dropped.swap(0, Ordering::Relaxed);
        if lost > 0 {
            let notice = format!("dropped {lost} lines that were not read in time");
            text = format!("{}\n{text}", format.render(Line::new(Level::Warning, notice)));
        }
        if lines.try_send(Some(text)).is_err() {
            dropped.fetch_add(lost + 1, Ordering::Relaxed);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logger(format: Format, capacity: usize) -> (Logger, impl Fn() -> String) {
        let (lines, waiting) = mpsc::sync_channel(capacity);
        let logger = to_channel(Level::Info, format, lines).new(slog::o!("node" => "n1"));
        (logger, move || waiting.try_recv().unwrap().unwrap())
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
