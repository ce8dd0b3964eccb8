//! The story of a run: always as a hash, and as text when asked.

use std::{
    fmt::{self, Write as _},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write as _},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use slog::{Drain, KV, Logger};

use crate::MachineId;

/// Whether a run tells its story.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trace {
    /// It prints nothing.
    Off,
    /// It prints the faults, the changes of state and the core's logs on standard output.
    Story,
    /// It also prints every input and output of every core.
    Everything,
}

pub(crate) struct Tracer {
    level: Trace,
    hasher: DefaultHasher,
    /// The time in microseconds, shared with the cores' loggers.
    now: Arc<AtomicU64>,
}

impl Tracer {
    pub fn new(level: Trace) -> Self {
        Self { level, hasher: DefaultHasher::new(), now: Arc::default() }
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now.store(now.as_micros() as u64, Ordering::Relaxed);
        self.mix(now);
    }

    pub fn mix(&mut self, value: impl Hash) {
        value.hash(&mut self.hasher);
    }

    pub fn hash(&self) -> u64 {
        self.hasher.finish()
    }

    pub fn tell(&self, who: impl fmt::Display, what: fmt::Arguments<'_>) {
        if self.level != Trace::Off {
            print(&self.now, who, what);
        }
    }

    pub fn detail(&self, who: MachineId, what: fmt::Arguments<'_>) {
        if self.level == Trace::Everything {
            print(&self.now, who, format_args!("  {:.400}", what.to_string()));
        }
    }

    pub fn logger(&self, machine: MachineId) -> Logger {
        let least = match self.level {
            Trace::Off => return Logger::root(slog::Discard, slog::o!()),
            Trace::Story => slog::Level::Info,
            Trace::Everything => slog::Level::Debug,
        };
        let printer = Printer { machine, now: self.now.clone() };
        Logger::root(printer.filter_level(least).ignore_res(), slog::o!())
    }
}

fn print(now: &AtomicU64, who: impl fmt::Display, what: fmt::Arguments<'_>) {
    let seconds = now.load(Ordering::Relaxed) as f64 / 1e6;
    // A reader that has seen enough, such as `head`, must not change the run's verdict.
    let _ = writeln!(io::stdout(), "{seconds:11.6} {who:>3} {what}");
}

struct Printer {
    machine: MachineId,
    now: Arc<AtomicU64>,
}

impl Drain for Printer {
    type Ok = ();
    type Err = slog::Error;

    fn log(&self, record: &slog::Record<'_>, _: &slog::OwnedKVList) -> slog::Result {
        let mut pairs = Pairs(String::new());
        record.kv().serialize(record, &mut pairs)?;
        let level = record.level().as_short_str();
        print(&self.now, self.machine, format_args!("{level} {}{}", record.msg(), pairs.0));
        Ok(())
    }
}

struct Pairs(String);

impl slog::Serializer for Pairs {
    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments<'_>) -> slog::Result {
        Ok(write!(self.0, " {key}={value}")?)
    }
}
