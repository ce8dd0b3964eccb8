//! The threads that do whatever could block, and the queues to them.
//!
//! The core bounds what it has outstanding with each. Sending to a thread that is gone is
//! harmless, since that thread has failed the node.

use std::{mem, ops::Range, sync::Arc, time::Instant};

use crossbeam_channel::{Sender, unbounded};
use raftwright_core::{Error, FileJob, Write};

use crate::{
    StateMachine,
    apply::{self, Applier, Task},
    machine::Machine,
    notice::Notifier,
    storage::{DataDir, Log, disk, files},
    thread::Worker,
};

pub(crate) struct Workers<O> {
    to_apply: Sender<Vec<Task<O>>>,
    to_disk: disk::Queue,
    to_files: Sender<FileJob>,
    /// A turn's tasks and writes are held until its end, so that each thread wakes once.
    tasks: Vec<Task<O>>,
    writes: Vec<Write>,
    apply: Worker,
    others: [Worker; 3],
}

impl<O: Send + 'static> Workers<O> {
    pub fn spawn<M: StateMachine<Output = O>>(
        machine: &Arc<Machine<M>>,
        directory: Arc<DataDir>,
        log: Log,
        notifier: &Notifier,
    ) -> Result<Self, Error> {
        let (to_disk, disk) = disk::spawn(log, notifier)?;

        let (to_files, jobs) = unbounded();
        let files = Worker::spawn("files", notifier, {
            let (machine, directory) = (machine.clone(), directory.clone());
            move |notifier| files::run(&directory, jobs, notifier, &|| machine.ended().is_some())
        })?;

        let (captures, captured) = unbounded();
        let snapshot = Worker::spawn("snapshot", notifier, {
            let (machine, directory) = (machine.clone(), directory.clone());
            move |notifier| apply::save_captures(&machine, &directory, captured, notifier)
        })?;

        let (to_apply, tasks) = unbounded();
        let applier = Applier { machine: machine.clone(), directory, captures };
        let apply = Worker::spawn("apply", notifier, move |notifier| applier.run(tasks, notifier))?;

        let others = [disk, files, snapshot];
        Ok(Self { to_apply, to_disk, to_files, tasks: vec![], writes: vec![], apply, others })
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

    pub fn release_writes(&mut self) {
        if !self.writes.is_empty() {
            self.to_disk.send(disk::Task::Write(mem::take(&mut self.writes)));
        }
    }

    pub fn fetch(&mut self, indexes: Range<u64>, max_bytes: usize) {
        self.to_disk.send(disk::Task::Fetch { indexes, max_bytes });
    }

    pub fn file(&mut self, job: FileJob) {
        let _ = self.to_files.send(job);
    }

    pub fn is_applying(&self) -> bool {
        !self.apply.is_finished()
    }

    /// Lets each thread finish, and joins it. Gives the first failure, and the threads that were
    /// still running at the deadline.
    pub fn join(self, deadline: Instant) -> (Option<Error>, Vec<&'static str>) {
        drop((self.to_apply, self.to_disk, self.to_files));
        let (mut failure, mut stuck) = (None, Vec::new());
        for worker in [self.apply].into_iter().chain(self.others) {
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
