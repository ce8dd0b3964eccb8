//! The threads that do whatever could block, and the queues to them.
//!
//! The core bounds what it has outstanding with each. Sending to a thread that is gone is
//! harmless, since that thread has failed the node.

use std::{convert::Infallible, mem, ops::Range, sync::Arc, time::Instant};

use crossbeam_channel::{Sender, unbounded};
use raftwright_core::{Error, ErrorCode, FileJob, Receipts, SnapshotFile, Write};

use super::Shared;
use crate::{
    OutputCodec, StateMachine,
    apply::{self, Applier, Recorder, Task},
    backup::{Destination, Target},
    machine::Machine,
    notice::Notifier,
    request::{HostCall, Instance, Reply, Responder, Wakers},
    security::Keyring,
    service::Service,
    storage::{DataDir, Log, disk, files},
    thread::Worker,
};

/// Each backup that is being copied has a thread, so that a slow target delays nothing else.
const MAX_COPIES: usize = 16;

pub(crate) struct Workers<O> {
    to_apply: Sender<Vec<Task<O>>>,
    to_disk: disk::Queue,
    to_files: Sender<FileJob>,
    /// A turn's tasks and writes are held until its end, so that each thread wakes once.
    tasks: Vec<Task<O>>,
    writes: Vec<Write>,
    apply: Worker,
    others: [Worker; 3],
    copies: Vec<Worker>,
    pub service: Service,
    /// It runs until the sender is dropped.
    credentials: Option<(Sender<Infallible>, Worker)>,
    directory: Arc<DataDir>,
}

impl<O: Send + 'static> Workers<O> {
    pub fn spawn<M: StateMachine<Output = O>>(
        machine: &Arc<Machine<M>>,
        codec: Option<OutputCodec<O>>,
        directory: Arc<DataDir>,
        log: Log,
        notifier: &Notifier,
        logger: slog::Logger,
    ) -> Result<Self, Error> {
        let (to_disk, disk) =
            disk::spawn(log, machine.metrics.sync.clone(), machine.polling.clone(), notifier)?;

        let (to_files, jobs) = unbounded();
        let files = Worker::spawn("files", notifier, {
            let (machine, directory) = (machine.clone(), directory.clone());
            move |notifier| {
                files::run(&directory, jobs, notifier, &logger, &|| machine.ended().is_some())
            }
        })?;

        let (captures, captured) = unbounded();
        let snapshot = Worker::spawn("snapshot", notifier, {
            let (machine, directory) = (machine.clone(), directory.clone());
            let gate = apply::gate::<M>();
            move |notifier| apply::save_captures(&machine, &directory, captured, gate, notifier)
        })?;

        let (to_apply, tasks) = unbounded();
        let applier = Applier {
            machine: machine.clone(),
            directory: directory.clone(),
            captures,
            receipts: Receipts::default(),
            recorder: Recorder::new(codec),
        };
        let gate = apply::gate::<M>();
        let apply =
            Worker::spawn("apply", notifier, move |notifier| applier.run(tasks, gate, notifier))?;

        let others = [disk, files, snapshot];
        let (tasks, writes, copies, service, credentials) = Default::default();
        Ok(Self {
            to_apply,
            to_disk,
            to_files,
            tasks,
            writes,
            apply,
            others,
            copies,
            service,
            credentials,
            directory,
        })
    }

    pub fn watch_credentials(
        &mut self,
        keyring: Arc<Keyring>,
        logger: slog::Logger,
        instance: Instance,
        notifier: &Notifier,
    ) -> Result<(), Error> {
        let (running, stop) = unbounded();
        let worker = Worker::spawn("keyring", notifier, move |_| {
            let _guard = instance.enter(HostCall::Callback);
            keyring.watch(&stop, &logger);
            Ok(())
        })?;
        self.credentials = Some((running, worker));
        Ok(())
    }

    pub fn apply(&mut self, task: Task<O>) {
        self.tasks.push(task);
    }

    pub fn release_tasks(&mut self) {
        if !self.tasks.is_empty() {
            let _ = self.to_apply.send(mem::take(&mut self.tasks));
        }
    }

    pub fn write(&mut self, write: Write) {
        self.writes.push(write);
    }

    pub fn release_writes(&mut self, may_fill: bool) {
        if !self.writes.is_empty() {
            self.to_disk.send(disk::Task::Write { writes: mem::take(&mut self.writes), may_fill });
        }
    }

    pub fn fetch(&mut self, indexes: Range<u64>, max_bytes: usize) {
        self.to_disk.send(disk::Task::Fetch { indexes, max_bytes });
    }

    pub fn file(&mut self, job: FileJob) {
        let _ = self.to_files.send(job);
    }

    /// Copies a snapshot file to `target`. A failure there is not the node's.
    pub fn back_up<M: StateMachine>(
        &mut self,
        file: SnapshotFile,
        target: Target,
        responder: Responder,
        shared: &Shared<M>,
        wakers: &mut Wakers,
    ) {
        self.copies.retain(|copy| !copy.is_finished());
        let (to_host, machine) = (responder.clone(), shared.machine.clone());
        let source = self.directory.snapshot_path(file.id);
        let spawned = if self.copies.len() < MAX_COPIES {
            Worker::spawn("backup", &shared.notifier, move |_| {
                let _guard = machine.instance().enter(HostCall::Callback);
                let copied = Destination::copy(&source, file, target, &|| machine.ended().cloned());
                to_host.end_now(copied.map(Reply::Backup));
                Ok(())
            })
        } else {
            let message = format!("this node is writing {MAX_COPIES} backups; try again later");
            Err(Error::new(ErrorCode::Overloaded, message))
        };
        match spawned {
            Ok(copy) => self.copies.push(copy),
            Err(error) => responder.end(Err(error), wakers),
        }
    }

    pub fn mark_stopping(&self) {
        self.directory.mark_stopping();
    }

    pub fn is_applying(&self) -> bool {
        !self.apply.is_finished()
    }

    /// Lets each thread finish, and joins it. Gives the first failure, and the threads that were
    /// still running at the deadline.
    pub fn join(self, deadline: Instant) -> (Option<Error>, Vec<&'static str>) {
        drop((self.to_apply, self.to_disk, self.to_files));
        let credentials = self.credentials.map(|(_, worker)| worker);
        let (mut failure, mut stuck) = (None, Vec::new());
        let occasional = self.copies.into_iter().chain(self.service.stop()).chain(credentials);
        for worker in [self.apply].into_iter().chain(self.others).chain(occasional) {
            let name = worker.name();
            match worker.join(deadline) {
                Some(result) => failure = failure.or(result.err()),
                // The snapshot thread runs for as long as the apply thread could give it work.
                None if name == "snapshot" && stuck.contains(&"apply") => {}
                None => stuck.push(name),
            }
        }
        (failure, stuck)
    }
}
