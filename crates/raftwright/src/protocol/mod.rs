//! The protocol thread: one loop that owns the core and the sockets, and waits for nothing else.

mod ending;
mod observer;
mod shared;
mod workers;

use std::{convert::Infallible, ops::ControlFlow, sync::Arc, time::Duration};

use crossbeam_channel::{Receiver, Sender};
pub(crate) use ending::{Ending, STOP_WAIT};
use observer::Observer;
use raftwright_core::{Core, Error, HistoryEntry, Job, Output, Stall, Status, Time};
pub(crate) use shared::Shared;
pub(crate) use workers::Workers;

use crate::{
    StateMachine,
    apply::Task,
    metrics::Commits,
    net::{Network, Resolver},
    notice::{MAX_SLEEP, Notice},
    request::{HostCall, Kind, Pending, Requests, Wakers},
    thread,
};

// A turn takes in no more than this, a few milliseconds' work, so that no burst delays a heartbeat.
const NOTICES_PER_TURN: usize = 256;
const REQUESTS_PER_TURN: usize = 8192;
const COMMAND_BYTES_PER_TURN: usize = 4 << 20;

/// What the core last said of itself.
pub(crate) struct Report {
    pub status: Status,
    pub history: Vec<HistoryEntry>,
    pub is_stalled: bool,
    pub refused_peers: u64,
    pub snapshot_failures: u64,
    pub clients: usize,
    pub max_clients: usize,
}

impl Report {
    pub fn of(core: &Core) -> Self {
        let probe = core.probe();
        Self {
            status: core.status(),
            history: core.history(),
            is_stalled: probe.stall.is_some_and(Stall::is_total),
            refused_peers: probe.refused_peers,
            snapshot_failures: probe.snapshot_failures,
            clients: probe.clients,
            max_clients: probe.max_clients,
        }
    }
}

pub(crate) struct Protocol<M: StateMachine> {
    core: Core,
    shared: Arc<Shared<M>>,
    notices: Receiver<Notice>,
    network: Network,
    resolver: Resolver,
    workers: Workers<M::Output>,
    /// Taken from the inbox, and not yet given to the core.
    backlog: Requests<M::Output>,
    pending: Pending<M::Output>,
    observer: Observer,
    commits: Commits,
    stop: Stop,
    report_due: bool,
    report_waiters: Vec<Sender<Infallible>>,
}

#[derive(PartialEq)]
enum Stop {
    NotAsked,
    /// Requests that came before it are still on their way to the core.
    Asked,
    Begun,
}

impl<M: StateMachine> Protocol<M> {
    pub fn new(
        core: Core,
        shared: Arc<Shared<M>>,
        notices: Receiver<Notice>,
        network: Network,
        resolver: Resolver,
        workers: Workers<M::Output>,
    ) -> Self {
        let pending = Pending::new(shared.machine.metrics.writes.clone());
        Self {
            core,
            shared,
            notices,
            network,
            resolver,
            workers,
            backlog: Requests::new(),
            pending,
            observer: Observer::default(),
            commits: Commits::default(),
            stop: Stop::NotAsked,
            report_due: false,
            report_waiters: Vec::new(),
        }
    }

    pub fn run(mut self) {
        let _guard = self.shared.machine.instance().enter(HostCall::Protocol);
        let ended = thread::catch(|| {
            loop {
                if let ControlFlow::Break(cause) = self.turn() {
                    return cause;
                }
                if let Err(error) = self.sleep() {
                    self.core.handle_failure(error);
                }
            }
        });
        self.end(ended.unwrap_or_else(|why| Some(thread::panicked("protocol", &why))));
    }

    /// Breaks when the core has stopped, with its failure if it had one.
    fn turn(&mut self) -> ControlFlow<Option<Error>> {
        let now = self.shared.clock.now();
        self.core.handle_time(now);
        let pace = &self.shared.machine.pace;
        self.core.handle_applied(pace.applied());
        self.core.handle_apply_progress(pace.jobs(), pace.steps());
        self.take_notices();
        self.core.handle_state_size(self.shared.machine.pace.state_size());
        self.network.receive(&mut self.core, now);
        self.take_requests();
        // The process may have been paused since, and a read that came meanwhile must see that.
        self.core.handle_time(self.shared.clock.now());

        let mut wakers = Wakers::default();
        let flow = self.carry_out(now, &mut wakers);
        // A result is waited for, and the followers' syncs take longer to hear of than this node's.
        self.workers.release_tasks();
        self.network.flush();
        self.workers.release_writes(self.core.may_fill_log());
        self.workers.service.release(&self.network);
        if std::mem::take(&mut self.report_due) || flow.is_break() {
            let report = Report::of(&self.core);
            *self.shared.report.lock() = report;
            self.observer.release(&self.core, &self.shared.events, &mut wakers);
            self.report_waiters.clear();
        }
        drop(wakers);

        self.commits.observe(&self.core, now, &self.shared.machine.metrics.commit);
        self.pending.expire(now);
        self.shared.machine.expire(now);
        flow
    }

    fn take_notices(&mut self) {
        let core = &mut self.core;
        for notice in self.notices.try_iter().take(NOTICES_PER_TURN) {
            match notice {
                Notice::Written(number) => core.handle_written(number),
                Notice::Space(disk) => core.handle_space(disk),
                Notice::Shortage(error) => core.handle_shortage(&error),
                Notice::SetAside { place, fingerprint } => {
                    core.handle_set_aside(&place, fingerprint)
                }
                Notice::Fetched { first, entries } => core.handle_fetched(first, entries),
                Notice::Applied(index) => core.handle_applied(index),
                Notice::RunOutcomes(outcomes) => {
                    for (request, outcome) in outcomes {
                        core.handle_run_outcome(request, outcome);
                    }
                }
                Notice::SnapshotSaved(file) => core.handle_snapshot_saved(file),
                Notice::SnapshotFailed(file, error) => core.handle_snapshot_failed(file, error),
                Notice::Digested { check, digest: Ok(digest), cost } => {
                    if digest.is_some() {
                        self.shared.machine.metrics.digest.observe(cost.as_secs_f64());
                    }
                    core.handle_digest(check, digest, cost)
                }
                Notice::Digested { check, digest: Err(how), cost } => {
                    core.handle_digest_failed(check, &how, cost)
                }
                Notice::ChunkRead { link, file, offset, data } => {
                    core.handle_chunk_read(link, file, offset, data);
                }
                Notice::ChunkWritten(file) => core.handle_chunk_written(file),
                Notice::ChunkFailed(file, error) => core.handle_chunk_failed(file, error),
                Notice::Sealed { file, sound } => core.handle_sealed(file, sound),
                Notice::Resolved { address, answers } => {
                    self.resolver.finished(&address);
                    core.handle_resolved(&address, answers);
                }
                Notice::Answered(answered) => {
                    self.workers.service.note(&answered);
                    core.handle_answer(answered.link, answered.id, answered.result);
                }
                Notice::Failed(error) => core.handle_failure(error),
                Notice::FailedCommand(position, error) => {
                    core.handle_failed_command(position, error)
                }
                Notice::Report(waiter) => {
                    self.report_due = true;
                    self.report_waiters.push(waiter);
                }
                Notice::Stop if self.stop == Stop::NotAsked => self.stop = Stop::Asked,
                Notice::Stop => {}
            }
        }
    }

    fn take_requests(&mut self) {
        self.shared.inbox.refill(&mut self.backlog);
        let (mut bytes, had_backlog) = (0, !self.backlog.is_empty());
        for _ in 0..REQUESTS_PER_TURN {
            let Some((request, command)) = self.backlog.pop() else { break };
            bytes += request.bytes(command.len());
            let (deadline, pending) = (request.deadline, &mut self.pending);
            match &request.kind {
                Kind::Write(_, options) => {
                    let options = options.as_deref().cloned().unwrap_or_default();
                    self.core.handle_propose(pending.insert(request), command, &options, deadline)
                }
                Kind::Barrier(_) => self.core.handle_barrier(pending.insert(request), deadline),
                Kind::Refresh(_) => self.core.handle_refresh(pending.insert(request), deadline),
                Kind::StaleRead(_) => {
                    self.core.handle_stale_read(pending.insert(request), deadline)
                }
                Kind::Ready(_) => self.core.handle_ready(pending.insert(request), deadline),
                Kind::Call(call) => {
                    let asked = call.request.clone();
                    self.core.handle_request(pending.insert(request), asked, deadline);
                }
            }
            if bytes >= COMMAND_BYTES_PER_TURN {
                break;
            }
        }
        if had_backlog {
            // A backlog that is used up must not count against callers while this thread sleeps.
            self.shared.inbox.refill(&mut self.backlog);
        }
        if self.stop == Stop::Asked && !self.has_requests() {
            self.stop = Stop::Begun;
            self.workers.mark_stopping();
            self.core.handle_stop();
        }
    }

    fn has_requests(&self) -> bool {
        !self.backlog.is_empty() || !self.shared.inbox.is_empty()
    }

    fn carry_out(&mut self, now: Time, wakers: &mut Wakers) -> ControlFlow<Option<Error>> {
        while let Some(output) = self.core.poll_output() {
            match output {
                Output::Resolve(address) => {
                    if let Some(answers) = self.resolver.begin(&address) {
                        self.core.handle_resolved(&address, answers);
                    }
                }
                Output::Dial { link, to } => {
                    if let Err(why) = self.network.dial(link, to) {
                        self.core.handle_closed(link, why);
                    }
                }
                Output::Send { link, frame } => {
                    if !self.network.send(link, frame) {
                        self.core.handle_dropped(link);
                    }
                }
                Output::Close(link) => self.network.close(link),
                Output::Write(write) => {
                    if !write.entries.is_empty() {
                        self.shared.machine.polling.expect_work();
                    }
                    self.commits.note(&write, now);
                    self.workers.write(write);
                }
                Output::Fetch { indexes, max_bytes } => self.workers.fetch(indexes, max_bytes),
                Output::Apply(job) => self.hand_to_apply(job),
                Output::File(job) => self.workers.file(job),
                Output::Done { request, result } => self.pending.finish(request, result, wakers),
                Output::Progress { request, progress } => {
                    self.pending.note_progress(request, progress)
                }
                Output::Answer { request, result } => {
                    let backup = self.pending.answer(request, result, wakers);
                    if let Some((file, target, responder)) = backup {
                        self.workers.back_up(file, target, responder, &self.shared, wakers);
                    }
                }
                Output::Event(event) => {
                    self.report_due = true;
                    self.observer.note(event, &self.shared);
                }
                Output::Fence(refusal) => self.shared.machine.fence(refusal),
                Output::Roles(_) => {}
                Output::Ask { link, id, body, deadline } => {
                    let service = &mut self.workers.service;
                    if let Err(error) = service.ask(&self.shared, (link, id), &body, deadline) {
                        self.core.handle_answer(link, id, Err(error));
                    }
                }
                Output::Cancel { link, id } => self.workers.service.cancel(link, id),
                Output::ClientGone(link) => self.workers.service.forget(link),
                Output::Stopped(cause) => return ControlFlow::Break(cause),
            }
        }
        ControlFlow::Continue(())
    }

    fn hand_to_apply(&mut self, job: Job) {
        let handed = match &job {
            Job::Commands(batch) if !batch.requests.is_empty() => {
                Some(self.pending.hand_over(batch.requests.iter().copied()))
            }
            Job::Barrier { reads, .. } if !reads.is_empty() => {
                Some(self.pending.hand_over(reads.iter().copied().map(Some)))
            }
            _ => None,
        };
        self.workers.apply(Task { job, handed });
    }

    /// Looks for input without sleeping, if some is due soon. Tells whether it found any.
    fn poll(&mut self) -> Result<bool, Error> {
        let (shared, network, mut result) = (&self.shared, &mut self.network, Ok(()));
        let deadline = self.core.next_deadline().min(self.pending.next_deadline());
        let found = shared.machine.polling.poll(|| {
            result = network.wait(Duration::ZERO);
            result.is_err()
                || !(self.notices.is_empty() && self.backlog.is_empty() && shared.inbox.is_empty())
                || deadline.min(network.next_deadline()) <= shared.clock.now()
        });
        result.map(|()| found)
    }

    /// Waits for the next deadline or input. With work left over, it only looks at the sockets.
    fn sleep(&mut self) -> Result<(), Error> {
        if self.poll()? {
            return Ok(());
        }
        let shared = &self.shared;
        shared.notifier.going_to_sleep();
        let timeout = if self.has_requests() || !self.notices.is_empty() {
            shared.notifier.woke();
            Duration::ZERO
        } else {
            let deadline = (self.core.next_deadline().min(self.network.next_deadline()))
                .min(self.pending.next_deadline())
                .min(shared.machine.next_deadline());
            deadline.since(shared.clock.now()).min(MAX_SLEEP)
        };
        let result = self.network.wait(timeout);
        shared.notifier.woke();
        result
    }
}
