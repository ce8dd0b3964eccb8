//! A child process that never outlives its handle.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    sync::{Mutex, MutexGuard, PoisonError},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{Problem, Result, wait_for};
use crate::Program;

/// A command that the caller's `RAFTWRIGHT_*` variables do not reach, nor the terminal's Ctrl-C.
pub fn command(program: &Program) -> Command {
    let mut command = Command::new(&program.path);
    command.args(&program.arguments);
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().to_uppercase().starts_with("RAFTWRIGHT_") {
            command.env_remove(name);
        }
    }
    command.process_group(0);
    command
}

/// Dropping it kills the process.
#[derive(Debug)]
pub struct Process(Mutex<Child>);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        match command.spawn() {
            Ok(child) => Ok(Self(Mutex::new(child))),
            Err(why) => {
                Err(Problem(format!("cannot run {}: {why}", command.get_program().display())))
            }
        }
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn id(&self) -> u32 {
        self.child().id()
    }

    pub fn signal(&self, signal: Signal) -> Result {
        let mut child = self.child();
        // Once it has been waited for, its ID may be another process's.
        match child.try_wait()? {
            Some(status) => Err(Problem(format!("the process has already ended ({status})"))),
            None => Ok(kill_process(Pid::from_child(&child), signal)?),
        }
    }

    /// How it ended, if it has.
    pub fn ended(&self) -> Result<Option<ExitStatus>> {
        Ok(self.child().try_wait()?)
    }

    pub fn wait(&self) -> Result<ExitStatus> {
        wait_for("a process to end", || self.ended()?.ok_or(Problem("it still runs".into())))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = self.child();
        let _ = child.kill();
        let _ = child.wait();
    }
}
