//! Log lines on their way to `logging`. The protocol thread makes most, and must never wait for the
//! GIL or for a handler, so a Python thread fetches them from here.

use std::{mem, sync::Arc};

use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;
use raftwright::{
    logging::{self, Line},
    slog::{Level, Logger},
};

const MAX_WAITING_LINES: usize = 4096;

/// `logging`'s number for the level, the message and the fields.
type Record = (u8, String, Vec<(String, String)>);

#[pyclass(frozen, module = "raftwright._native")]
pub struct Logs {
    least: Level,
    shared: Arc<(Mutex<Waiting>, Condvar)>,
}

#[derive(Default)]
struct Waiting {
    lines: Vec<Line>,
    dropped: u64,
    is_closed: bool,
}

impl Logs {
    pub fn logger(&self) -> Logger {
        let shared = self.shared.clone();
        logging::logger(self.least, move |line| {
            let mut waiting = shared.0.lock();
            if waiting.lines.len() < MAX_WAITING_LINES {
                waiting.lines.push(line);
                shared.1.notify_one();
            } else {
                waiting.dropped += 1;
            }
        })
    }
}

#[pymethods]
impl Logs {
    #[new]
    fn new(debug: bool) -> Self {
        Self { least: if debug { Level::Debug } else { Level::Info }, shared: Arc::default() }
    }

    /// Blocks for some records. It gives none only after `close`.
    fn take(&self, py: Python<'_>) -> Vec<Record> {
        py.detach(|| {
            let mut waiting = self.shared.0.lock();
            self.shared.1.wait_while(&mut waiting, |it| it.lines.is_empty() && !it.is_closed);
            let (mut lines, dropped) =
                (mem::take(&mut waiting.lines), mem::take(&mut waiting.dropped));
            drop(waiting);
            if dropped > 0 {
                let message = format!("{dropped} log lines were dropped; a handler is too slow");
                lines.push(Line::new(Level::Warning, message));
            }
            let record =
                |line: &Line| (number(line.level), line.message.clone(), line.pairs().collect());
            lines.iter().map(record).collect()
        })
    }

    fn close(&self) {
        self.shared.0.lock().is_closed = true;
        self.shared.1.notify_one();
    }
}

fn number(level: Level) -> u8 {
    match level {
        Level::Critical => 50,
        Level::Error => 40,
        Level::Warning => 30,
        Level::Info => 20,
        Level::Debug | Level::Trace => 10,
    }
}
