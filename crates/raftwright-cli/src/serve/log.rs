//! One readable line on standard error for each log record.

use std::{
    fmt, io,
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, SystemTime},
};

use raftwright::{Error, config::Claimed};
use slog::{Drain, KV, Level, Logger, OwnedKVList, Record};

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

pub fn to_standard_error(level: Level) -> io::Result<(Logger, Flush)> {
    let (lines, waiting) = mpsc::sync_channel(MAX_WAITING_LINES);
    let (writing, written) = mpsc::channel();
    thread::Builder::new().name("log".into()).spawn(move || {
        waiting.iter().map_while(|line| line).for_each(|line: String| terminal::complain(&line));
        drop(writing);
    })?;
    let drain = Lines { level, lines: lines.clone(), dropped: AtomicU64::new(0) };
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
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        let mut line = format!("{now} {}", render(record, context));
        let dropped = self.dropped.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            line =
                format!("{now} WARN  dropped {dropped} lines that were not read in time\n{line}");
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

fn render(record: &Record<'_>, context: &OwnedKVList) -> String {
    let level = match record.level() {
        Level::Critical | Level::Error => "ERROR",
        Level::Warning => "WARN",
        Level::Info => "INFO",
        Level::Debug | Level::Trace => "DEBUG",
    };
    // slog gives the last pair first. A pair that cannot be shown is no reason to lose the line.
    let mut pairs = Pairs(Vec::new());
    let _ = context.serialize(record, &mut pairs);
    let _ = record.kv().serialize(record, &mut pairs);
    let pairs: String = pairs.0.into_iter().rev().collect();
    terminal::escaped(&format!("{level:5} {}{pairs}", record.msg()))
}

struct Pairs(Vec<String>);

impl slog::Serializer for Pairs {
    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments<'_>) -> slog::Result {
        let value = value.to_string();
        let is_word = !value.is_empty() && !value.contains([' ', '"', '=']);
        self.0.push(if is_word { format!(" {key}={value}") } else { format!(" {key}={value:?}") });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logger(capacity: usize) -> (Logger, impl Fn() -> String) {
        let (lines, waiting) = mpsc::sync_channel(capacity);
        let drain = Lines { level: Level::Info, lines, dropped: AtomicU64::new(0) };
        (Logger::root(drain, slog::o!("node" => "n1")), move || {
            waiting.try_recv().unwrap().unwrap()
        })
    }

    #[test]
    fn a_record_is_one_line_whatever_its_text() {
        let (logger, next) = logger(8);
        slog::debug!(logger, "unseen");
        slog::warn!(logger, "a\nb"; "word" => "\u{1b}[2J", "words" => "x y=\"z\"");
        let line = next();
        let expected = r#"WARN  a\nb word=\u{1b}[2J words="x y=\"z\"" node=n1"#;
        assert_eq!(line.split_once("Z ").unwrap().1, expected);
    }

    #[test]
    fn a_stuck_reader_costs_lines_and_is_told_how_many() {
        let (logger, next) = logger(1);
        (0..4).for_each(|n| slog::info!(logger, "line {n}"));
        assert!(next().contains("line 0"));
        slog::info!(logger, "line 4");
        let line = next();
        assert!(line.contains("dropped 3 lines") && line.contains("line 4"), "{line}");
    }
}
