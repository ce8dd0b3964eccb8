//! What stands in for I/O: the clock, randomness, the log and the queue of outputs.

mod output;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha12Rng;
use slog::{Logger, warn};

pub use self::output::{Batch, Closed, FileJob, Job, Output, Write};
use crate::types::{Error, Event, RequestId, Settings, Time};

/// A warning that keeps coming is logged once in this time.
const WARNING_PAUSE: Duration = Duration::from_secs(60);
/// The different warnings logged in that time, so that a port scan cannot flood the log.
const MAX_WARNINGS: usize = 32;

/// The node's surroundings.
pub struct Io {
    pub now: Time,
    pub settings: Settings,
    pub logger: Logger,
    pub outputs: VecDeque<Output>,
    /// Set when links, peers or the configuration have changed, so that the slow duties run in this turn
    /// and not only at the next tick.
    pub needs_reconcile: bool,
    /// The core's own requests that have ended.
    pub ended: Vec<(RequestId, Result<(), Error>)>,
    jobs: u64,
    refused_peers: u64,
    rng: ChaCha12Rng,
    warned: BTreeMap<String, Time>,
}

impl Io {
    pub fn new(settings: Settings, seed: [u8; 32], now: Time, logger: Logger) -> Self {
        let rng = ChaCha12Rng::from_seed(seed);
        let (outputs, ended, jobs, refused_peers, warned) = Default::default();
        Self {
            now,
            settings,
            logger,
            outputs,
            needs_reconcile: true,
            ended,
            jobs,
            refused_peers,
            rng,
            warned,
        }
    }

    pub fn emit(&mut self, output: Output) {
        self.jobs += u64::from(matches!(output, Output::Apply(_)));
        self.outputs.push_back(output);
    }

    /// How many jobs the state machine has been given.
    pub fn jobs(&self) -> u64 {
        self.jobs
    }

    /// Ends a request that does not reach the state machine.
    pub fn finish(&mut self, request: RequestId, result: Result<(), Error>) {
        match request.is_internal() {
            true => self.ended.push((request, result)),
            false => self.emit(Output::Done { request, result }),
        }
    }

    pub fn fail(&mut self, request: RequestId, error: Error) {
        self.finish(request, Err(error));
    }

    /// A random number other than zero.
    pub fn mint(&mut self) -> u64 {
        self.rng.next_u64().max(1)
    }

    /// A random time below `limit`.
    pub fn jitter(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.mint() % (limit.as_micros() as u64).max(1))
    }

    /// Logs a warning unless it was logged lately.
    pub fn warn(&mut self, message: String) {
        if self.is_news(&message) {
            warn!(self.logger, "{message}");
        }
    }

    fn is_news(&mut self, message: &str) -> bool {
        let now = self.now;
        self.warned.retain(|_, at| now.since(*at) < WARNING_PAUSE);
        let is_news = self.warned.len() < MAX_WARNINGS && !self.warned.contains_key(message);
        self.warned.extend(is_news.then(|| (message.into(), now)));
        is_news
    }

    /// Counts a refusal of `whom`, and tells the log and subscribers unless they heard of it lately.
    pub fn report_refusal(&mut self, whom: &str, error: Error) {
        self.refused_peers += 1;
        let message = format!("refused {whom}: {error}");
        if self.is_news(&message) {
            warn!(self.logger, "{message}");
            self.emit(Output::Event(Event::RefusedPeer { error }));
        }
    }

    pub fn refused_peers(&self) -> u64 {
        self.refused_peers
    }
}
