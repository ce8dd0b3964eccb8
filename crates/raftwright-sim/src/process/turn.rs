//! One turn of the driver: the time, the inputs, then every output.

use std::{mem, sync::Arc, time::Duration};

use raftwright_core::{
    Closed, Demand, Error, ErrorCode, Fingerprint, LinkId, Output, Probe, ProposeOptions,
    RequestId, State, Time, admin::Request, limits::MAX_FRAME_BYTES,
};

use super::{Input, Process, Surroundings, Task, space::no_space, tenure::Tenure, wire::Answers};
use crate::{
    Machine, Mark, Verdict, check::Roles, clients::Ask, network::Socket, schedule::Happening,
    violation::require,
};

/// The core promises to stop within five seconds, whatever happens, or within seven if there are
/// commands to save. It notices at its next tick.
const STOP_LIMIT: Duration = Duration::from_millis(5500);
const SAVING_STOP_LIMIT: Duration = Duration::from_millis(7500);
/// Far more outputs than any turn needs: the core is in a loop.
const MAX_OUTPUTS: usize = 100_000;

impl Process {
    pub(super) fn turn(&mut self, machine: &mut Machine, around: &mut Surroundings) -> Verdict {
        let now = self.clock.read(around.schedule.now());
        self.core.handle_time(now);
        self.measure_if_due(machine, around);
        self.steps +=
            u64::from(!self.work.is_empty() && self.stalls.apply <= around.schedule.now());
        self.core.handle_apply_progress(self.jobs_done, self.steps);
        // A driver may also give inputs between two outputs.
        let at_once = match around.dice.chance(0.1) {
            true => around.dice.below(self.inbox.len() + 1),
            false => self.inbox.len(),
        };
        for _ in 0..at_once {
            self.next_input(now, around)?;
        }
        let mut outputs = 0;
        loop {
            require!(outputs < MAX_OUTPUTS, Interface, "its outputs never end");
            match self.core.poll_output() {
                Some(output) => {
                    outputs += 1;
                    self.obey(output, machine, around)?;
                }
                None if self.inbox.is_empty() => break,
                None => {}
            }
            self.next_input(now, around)?;
        }
        let was_in_doubt = self.is_in_doubt;
        self.observe(now, around)?;
        let has_cause = was_in_doubt || self.is_outsider || machine.disk.past.was_reverted;
        require!(has_cause || !self.is_in_doubt, NoFalseDoubt, "{:?}", self.core.status().reason);
        if self.seen.state == State::Ready {
            machine.disk.past.revert = None;
        }
        if self.ended.is_some() {
            require!(self.requests.is_empty(), OneAnswer, "it stopped with requests unanswered");
            return Ok(());
        }
        // A core may cut long work short and ask for another turn at once, but it must not spin.
        let spins = outputs == 0 && self.core.next_deadline() <= now;
        require!(!spins, Interface, "it has nothing to do, yet its deadline has passed");
        self.sleep(around)
    }

    fn sleep(&mut self, around: &mut Surroundings) -> Verdict {
        let wake = self.core.next_deadline();
        self.requests.check_sleep(wake)?;
        let may_save = (self.settings.durable.is_none() || around.has_request_ids)
            && (self.has_applied || !self.work.is_empty());
        let limit = if may_save { SAVING_STOP_LIMIT } else { STOP_LIMIT };
        let overdue = self.stop_asked.is_some_and(|asked| wake > asked + limit);
        require!(!overdue, Progress, "its stop takes longer than {limit:?}");
        if mem::replace(&mut self.timer, wake) != wake
            && let Some(at) = self.clock.when(wake)
        {
            around.schedule.at(at, Happening::Process(self.id, Task::Timer(wake)));
        }
        Ok(())
    }

    fn next_input(&mut self, now: Time, around: &mut Surroundings) -> Verdict {
        let Some(input) = self.inbox.pop_front() else { return Ok(()) };
        around.tracer.detail(self.id.machine, format_args!("<- {input:?}"));
        let core = &mut self.core;
        match input {
            Input::Resolved(address, answers) => core.handle_resolved(&address, answers),
            Input::Accepted(socket, from) => {
                let link = core.handle_accepted(from);
                self.add_link(link, socket)?;
            }
            Input::Frame(socket, frame) => {
                if let Some(&link) = self.links.get(&socket) {
                    let (length, limit) = (frame.len(), core.frame_limit(link));
                    if length <= limit {
                        core.handle_frame(link, frame.clone());
                        self.tap_received(link, &frame, around.schedule.now());
                    } else {
                        core.handle_closed(
                            link,
                            Closed::Junk(format!("a frame of {length} bytes")),
                        );
                        self.close(link, around);
                    }
                }
            }
            Input::Receiving(socket) => {
                if let Some(&link) = self.links.get(&socket) {
                    core.handle_receiving(link);
                }
            }
            Input::Closed(socket, why) => {
                if let Some(link) = self.links.remove(&socket) {
                    self.sockets.remove(&link);
                    core.handle_closed(link, why);
                }
            }
            Input::Written(number) => core.handle_written(number),
            Input::Space(disk) => {
                self.gauge.tell(disk);
                core.handle_space(disk)
            }
            Input::ChunkFailed(file) => core.handle_chunk_failed(file, no_space()),
            Input::SetAside(fingerprint) => {
                core.handle_set_aside("/data/set-aside", Fingerprint::of_inode(fingerprint))
            }
            Input::Fetched(first, entries) => core.handle_fetched(first, entries),
            Input::SnapshotSaved(file) => {
                let took = self.saving.remove(&file.id).map(|began| around.schedule.now() - began);
                around.slowest_snapshot = around.slowest_snapshot.max(took.unwrap_or_default());
                core.handle_snapshot_saved(file)
            }
            Input::SnapshotFailed(file, error) => {
                self.saving.remove(&file);
                self.fence.snapshot_failed(file);
                self.has_failed_to_save = self.stop_asked.is_some();
                core.handle_snapshot_failed(file, error)
            }
            Input::Digested(check, digest, cost) => core.handle_digest(check, digest, cost),
            Input::CommandFailed(position) => {
                let error = Error::new(ErrorCode::StateMachine, "a command cannot be applied");
                core.handle_failed_command(position, error)
            }
            Input::ChunkRead(link, file, offset, data) => {
                core.handle_chunk_read(link, file, offset, data)
            }
            Input::ChunkWritten(file) => core.handle_chunk_written(file),
            Input::Sealed(file, sound) => core.handle_sealed(file, sound),
            Input::Applied(index) => core.handle_applied(index),
            Input::RunOutcome(request, outcome) => core.handle_run_outcome(request, outcome),
            Input::Request(ticket, ask, deadline) => {
                let due = match ask {
                    Ask::Refresh if core.probe().leader.is_none() => now,
                    Ask::Refresh => deadline.min(now + self.settings.election_timeout),
                    _ => deadline,
                };
                let request = self.requests.open(ticket, ask, due);
                match ask {
                    Ask::Write { padding, token, since, frees } => {
                        let demand = (since > 0 || frees)
                            .then(|| Arc::new(Demand::version(since).freeing_space(frees)));
                        let options = ProposeOptions { token, demand, request_id: None };
                        core.handle_propose(request, &ticket.command(padding), &options, deadline)
                    }
                    Ask::StaleRead => core.handle_stale_read(request, deadline),
                    Ask::Read => core.handle_barrier(request, deadline),
                    Ask::Refresh => core.handle_refresh(request, deadline),
                    Ask::Ready | Ask::Operator { .. } => core.handle_ready(request, deadline),
                }
            }
            Input::Operator(ticket, request, deadline) => {
                let outlasts_deadline = matches!(request, Request::Scale(_) | Request::Drain(_));
                let ask = Ask::Operator { outlasts_deadline };
                core.handle_request(self.requests.open(ticket, ask, deadline), request, deadline);
            }
            Input::Stop => {
                self.stop_asked.get_or_insert(now);
                around.checks.stops.asked(core.probe().id, around.schedule.now());
                core.handle_stop();
            }
        }
        Ok(())
    }

    fn obey(
        &mut self,
        output: Output,
        machine: &mut Machine,
        around: &mut Surroundings,
    ) -> Verdict {
        around.tracer.detail(self.id.machine, format_args!("-> {output:?}"));
        around.tracer.mix((self.id, mem::discriminant(&output)));
        let takes_part = self.is_foreign && matches!(output, Output::Apply(_) | Output::Roles(_));
        require!(!takes_part, OwnApplication, "it runs another application, and got {output:?}");
        let allowed =
            self.ended.is_none() || matches!(output, Output::Done { .. } | Output::Answer { .. });
        require!(allowed, Interface, "{output:?} came after it had stopped");
        match output {
            Output::Resolve(address) => {
                self.start_task(Task::Resolve(address), machine.speeds.resolve, around)
            }
            Output::Dial { link, to } => {
                let socket = around.network.dial(self.id, to, &mut around.schedule);
                self.add_link(link, socket)?;
            }
            Output::Send { link, frame } => {
                let length = frame.len();
                require!(length <= MAX_FRAME_BYTES, Interface, "it sent a frame of {length} bytes");
                around.tracer.mix((link, length, &frame[..length.min(256)]));
                self.tap_sent(link, &frame, machine, around)?;
                if let Some(&socket) = self.sockets.get(&link)
                    && !around.network.send(socket, frame, &mut around.schedule)
                {
                    require!(
                        around.network.may_overflow(socket),
                        NothingDropped,
                        "a frame of {length} bytes found its link full"
                    );
                    self.tenure.appends.interrupted(link);
                    self.mark(Mark::QueueFull, around);
                    self.core.handle_dropped(link);
                }
            }
            Output::Close(link) => self.close(link, around),
            Output::Write(write) => self.queue_write(write, machine, around)?,
            Output::Fetch { indexes, max_bytes } => {
                self.start_task(Task::Fetch(indexes, max_bytes), machine.speeds.disk, around);
            }
            Output::Apply(job) => self.queue_work(job, machine, around)?,
            Output::File(job) => self.queue_file_job(job, machine, around)?,
            Output::Ask { link, id, body, .. } => {
                let is_ready = self.core.probe().state == State::Ready;
                let refusal = || Error::new(ErrorCode::NoLeader, "this node is not ready");
                self.core.handle_answer(link, id, is_ready.then_some(body).ok_or_else(refusal));
            }
            Output::Cancel { .. } | Output::ClientGone(_) => {}
            Output::Fence(error) => self.set_fence(error, around)?,
            Output::Done { request, result } => self.done(request, result, around)?,
            Output::Roles(raftwright_core::Roles {
                index,
                version,
                voters,
                outgoing,
                learners,
            }) => {
                let roles = Roles { voters, outgoing, learners };
                self.holds_membership((index, version), roles, machine, around)?;
            }
            Output::Progress { request, progress } => {
                let ticket = self.requests.waiting(request)?;
                around.outcomes.steps.entry(ticket).or_default().push(progress.step);
            }
            Output::Answer { request, result } => self.answer(request, result, machine, around)?,
            Output::Event(event) => self.hear(event, machine, around)?,
            Output::Stopped(error) => {
                let has_left =
                    self.may_leave && around.checks.memberships.was_removed(self.seen.id);
                if has_left && error.is_none() {
                    self.mark(Mark::Left, around);
                }
                let asked = error.is_some() || self.stop_asked.is_some() || has_left;
                require!(asked, KeepsRunning, "it stopped unasked, and gave no error");
                if let Some(asked) = self.stop_asked.filter(|_| error.is_none()) {
                    self.check_handover(asked, around)?;
                }
                self.ended = Some(error);
            }
        }
        Ok(())
    }

    fn done(
        &mut self,
        request: RequestId,
        result: Result<(), Error>,
        around: &mut Surroundings,
    ) -> Verdict {
        let (ticket, ask) = self.requests.answer(request)?;
        match &result {
            Ok(()) => require!(
                ask == Ask::Ready,
                OneAnswer,
                "{ask:?} succeeded without the state machine"
            ),
            Err(error) => {
                if error.code() == ErrorCode::StateMachine {
                    // The history holds a command that is skipped, as the log does.
                    let has_cause = self.has_failed || around.checks.replicas.may_skip(ticket);
                    require!(has_cause, OneAnswer, "{ask:?} ended with {error}");
                } else {
                    around.checks.history.failed(ticket, error.code())?;
                }
                if error.code() == ErrorCode::Diverged {
                    // A request may be refused between the finding and the turn that reports it.
                    require!(
                        self.fence.is_up() || self.core.probe().diverged,
                        NoFalseAlarm,
                        "it is not fenced, and says {error}"
                    );
                    self.mark(Mark::RefusedWhileFenced, around);
                } else if error.code() == ErrorCode::IncompatibleVersion
                    && matches!(ask, Ask::Write { since: 1.., .. })
                {
                    self.mark(Mark::DemandRefused, around);
                } else if error.code() == ErrorCode::DiskFull {
                    self.mark(Mark::RefusedForSpace, around);
                } else if error.code() == ErrorCode::NotLeader {
                    let is_fenced = matches!(ask, Ask::Write { token: Some(_), .. });
                    require!(is_fenced, Fenced, "{ask:?} has no token, and ended with {error}");
                    self.mark(Mark::FencedOff, around);
                } else if ask == Ask::Refresh {
                    self.mark(Mark::RefreshFailed, around);
                } else if let Ask::Write { .. } = ask {
                    let unknown = error.outcome_unknown();
                    self.mark(
                        if unknown { Mark::OutcomeUnknown } else { Mark::WriteRefused },
                        around,
                    );
                }
            }
        }
        around.outcomes.end(ticket, result);
        Ok(())
    }

    fn observe(&mut self, time: Time, around: &mut Surroundings) -> Verdict {
        let now = self.core.probe();
        let before = mem::replace(&mut self.seen, now);
        if (before.state, before.leader, before.term) != (now.state, now.leader, now.term) {
            let (id, state, term, leader) = (now.id, now.state, now.term, now.leader);
            around.tracer.tell(
                self.id.machine,
                format_args!("{id} is {state}, term {term}, leader {leader:?}"),
            );
        }
        if now.held && !before.held {
            self.mark(Mark::Held, around);
        }
        self.observe_identity(Some(before), around);
        self.observe_fence(around)?;
        self.observe_leadership(before, time, around)?;
        self.observe_tenure(before, around.schedule.now())?;
        let is_elected = now.leading && (!before.leading || before.term != now.term);
        if is_elected {
            self.tenure = Tenure::new(self.settings.election_timeout);
        }
        let Some(checks) = self.checks(around) else { return Ok(()) };
        if let Some(cluster) = now.cluster {
            checks.leaders.belongs(cluster)?;
        }
        if is_elected {
            checks.leaders.leads(now.id, now.term)?;
            self.answers = Answers::new(around.schedule.now());
            self.mark(Mark::Elected, around);
            if self.joint {
                self.mark(Mark::ElectedWhileJoint, around);
            }
        }
        Ok(())
    }

    pub(super) fn observe_identity(&mut self, before: Option<Probe>, around: &mut Surroundings) {
        let Probe { id, state, .. } = self.seen;
        let is_new = before.is_none_or(|before| before.id != id);
        if is_new {
            let status = self.core.status();
            around.checks.identities.runs(id, &status.name, &status.address);
            around.checks.releases.runs(id, self.settings.application.version, self.is_foreign);
        }
        self.was_ready = state == State::Ready || (self.was_ready && !is_new);
        if let State::Stopped | State::Failed = state {
            self.is_in_doubt &= !is_new;
            return;
        }
        match (mem::replace(&mut self.is_in_doubt, state == State::InDoubt), state) {
            (false, State::InDoubt) => self.mark(Mark::InDoubt, around),
            (true, _) if !self.is_in_doubt && !is_new => self.mark(Mark::Resumed, around),
            _ => {}
        }
    }

    fn add_link(&mut self, link: LinkId, socket: Socket) -> Verdict {
        require!(self.sockets.insert(link, socket).is_none(), Interface, "it used {link:?} twice");
        self.links.insert(socket, link);
        Ok(())
    }

    fn close(&mut self, link: LinkId, around: &mut Surroundings) {
        if let Some(socket) = self.sockets.remove(&link) {
            self.links.remove(&socket);
            around.network.close(socket, &mut around.schedule);
        }
    }
}
