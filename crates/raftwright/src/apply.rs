//! The apply thread: the only one that changes the state machine.

use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use raftwright_core::{Batch, Error, ErrorCode, FileId, Job, SnapshotFile};

use crate::{
    Command, Fatal, Position, Snapshot, StateMachine,
    machine::Machine,
    notice::{Notice, Notifier},
    request::{Handed, Kind, Request, Wakers, Within},
    storage::{DataDir, snapshot},
    thread::catch,
};

/// One of the core's jobs, with the requests that it names.
pub(crate) struct Task<O> {
    pub job: Job,
    pub handed: Option<Arc<Handed<O>>>,
}

/// A captured state on its way to a file.
pub(crate) struct Capture {
    file: FileId,
    checkpoint: Bytes,
    snapshot: Snapshot,
}

pub(crate) struct Applier<M: StateMachine> {
    pub machine: Arc<Machine<M>>,
    pub directory: Arc<DataDir>,
    pub captures: Sender<Capture>,
}

impl<M: StateMachine> Applier<M> {
    pub fn run(
        self,
        tasks: Receiver<Vec<Task<M::Output>>>,
        notifier: &Notifier,
    ) -> Result<(), Error> {
        let _entered = self.machine.instance().enter(Within::Callback);
        let mut outputs = Vec::new();
        for Task { job, handed } in tasks.into_iter().flatten() {
            if self.machine.ended().is_some() {
                break;
            }
            let requests = handed.as_ref().map_or(&[][..], |handed| &handed.requests);
            match job {
                Job::Commands(batch) => {
                    let result = self.apply(&batch, requests.len(), &mut outputs);
                    // The commands before a fatal one did apply, and get their results.
                    answer_writes(requests, &mut outputs);
                    result?;
                }
                Job::Applied { index, urgent } => {
                    self.machine.set_applied(index);
                    if urgent {
                        notifier.send(Notice::Applied(index));
                    }
                }
                Job::Barrier { .. } => answer_barriers(requests),
                Job::Snapshot { file, checkpoint } => self.capture(file, checkpoint)?,
                Job::Restore(file) => self.restore(file)?,
            }
            self.machine.count_job();
            // A batch that the node's end cut short still has requests to be failed.
            if let Some(handed) = handed.filter(|_| self.machine.ended().is_none()) {
                handed.mark_answered();
            }
        }
        Ok(())
    }

    /// Applies the batch, and keeps its first `wanted` outputs.
    fn apply(&self, batch: &Batch, wanted: usize, kept: &mut Vec<M::Output>) -> Result<(), Error> {
        self.machine.change(|state| {
            let mut position =
                Position { cluster_id: batch.cluster, index: batch.index, offset: 0 };
            let result = guard(|| {
                let commands = batch.commands.iter();
                for bytes in commands.take_while(|_| self.machine.ended().is_none()) {
                    let output =
                        state.apply(Command { bytes, position, elapsed: batch.elapsed })?;
                    if kept.len() < wanted {
                        kept.push(output);
                    }
                    position.offset += 1;
                }
                Ok(())
            });
            result.map_err(|how| {
                failed(format!(
                    "`apply` {how}, on the command at position {position}. The command stays in \
                     the log; start the node with a state machine that can apply it"
                ))
            })
        })
    }

    fn capture(&self, file: FileId, checkpoint: Bytes) -> Result<(), Error> {
        let snapshot = self.machine.inspect(|state| guard(|| state.snapshot()));
        let snapshot = snapshot.map_err(|how| snapshot_failed(&how))?;
        // If the snapshot thread is gone, it has already failed the node.
        let _ = self.captures.send(Capture { file, checkpoint, snapshot });
        Ok(())
    }

    fn restore(&self, file: SnapshotFile) -> Result<(), Error> {
        let path = self.directory.snapshot_path(file.id);
        let ended = || self.machine.ended().is_some();
        let result = snapshot::Reader::open(&path, file, &ended).and_then(|mut reader| {
            let is_imported = reader.is_imported();
            self.machine.change(|state| {
                let restored = guard(|| state.restore(&mut reader));
                // The disk's fault comes first, even if the state machine ignored it.
                reader.finish()?;
                restored.map_err(|how| {
                    failed(if is_imported {
                        format!(
                            "`restore` {how}, on the bytes that were imported into {path:?}. They \
                             must be what its `snapshot` writes; run `raftwright import` with such \
                             a file, or start the node with a state machine that can read these"
                        )
                    } else {
                        format!(
                            "`restore` {how}, on the snapshot {path:?}. The file is intact; start \
                             the node with a state machine that can read it"
                        )
                    })
                })
            })
        });
        if ended() { Ok(()) } else { result }
    }
}

fn answer_writes<O>(requests: &[Option<Request<O>>], outputs: &mut Vec<O>) {
    let mut wakers = Wakers::default();
    for (request, output) in requests.iter().zip(outputs.drain(..)) {
        if let Some(Request { kind: Kind::Write(slot), .. }) = request {
            slot.fill(Ok(output), &mut wakers);
        }
    }
}

fn answer_barriers<O>(requests: &[Option<Request<O>>]) {
    let mut wakers = Wakers::default();
    for request in requests.iter().flatten() {
        if let Kind::Barrier(slot) = &request.kind {
            slot.fill(Ok(()), &mut wakers);
        }
    }
}

/// The snapshot thread. It writes captured states while the apply thread goes on.
pub(crate) fn save_captures<M>(
    machine: &Machine<M>,
    directory: &DataDir,
    captures: Receiver<Capture>,
    notifier: &Notifier,
) -> Result<(), Error> {
    let _entered = machine.instance().enter(Within::Callback);
    let ended = || machine.ended().is_some();
    for Capture { file, checkpoint, snapshot } in captures {
        let path = directory.snapshot_path(file);
        let saved = snapshot::save(&path, file, &checkpoint, &ended, |to| {
            guard(|| snapshot.write_to(to)).map_err(|how| snapshot_failed(&how))
        });
        if ended() {
            break;
        }
        notifier.send(Notice::SnapshotSaved(saved?));
    }
    Ok(())
}

/// Runs the user's code. An error says how it went wrong, as the middle of a sentence.
fn guard<T>(run: impl FnOnce() -> Result<T, Fatal>) -> Result<T, String> {
    match catch(run) {
        Ok(Ok(value)) => Ok(value),
        // The text may quote a command, so it is escaped.
        Ok(Err(fatal)) => Err(format!("failed with {:?}", fatal.to_string())),
        Err(message) => Err(format!("panicked with {message:?}")),
    }
}

fn snapshot_failed(how: &str) -> Error {
    failed(format!("`snapshot` {how}. The log is intact; mend the cause and start the node again"))
}

fn failed(message: String) -> Error {
    Error::new(ErrorCode::StateMachine, format!("the state machine's {message}"))
}
