//! The admin client. The library's blocks, so each call has a thread, and whoever waits for it can
//! be interrupted or be a task.

use std::{
    io,
    mem::MaybeUninit,
    panic::{self, AssertUnwindSafe},
    pin::Pin,
    process, ptr,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*};
use raftwright::{Consistency, Error, ErrorCode, Progress, security::Credentials};

use crate::{
    arguments::Seconds,
    config::Config,
    handle::{Handle, Kind},
    interpreter::Instance,
    question::{Question, transfer},
    results::{as_is, json, raise},
};

type Client = raftwright::Admin;
type Answer = Result<String, Error>;

#[pyclass(frozen, module = "raftwright._native")]
pub struct Admin(Arc<Shared>);

struct Shared {
    address: String,
    credentials: Credentials,
    timeout: Option<Duration>,
    process: u32,
    connection: Mutex<Connection>,
}

/// A call that finds none idle makes its own, so that an abandoned one holds up no other.
enum Connection {
    Idle(Box<Client>),
    None,
    Closed,
}

#[pymethods]
impl Admin {
    #[new]
    fn new(address: String, config: &Config, timeout: Option<Seconds>) -> Self {
        Self(Arc::new(Shared {
            address,
            credentials: config.0.credentials(),
            timeout: timeout.map(|timeout| timeout.0),
            process: process::id(),
            connection: Mutex::new(Connection::None),
        }))
    }

    /// The requests that a node has plain methods for.
    fn get(&self, name: &str, timeout: Option<Seconds>) -> PyResult<Handle> {
        let get: fn(&mut Client) -> Answer = match name {
            "connection" => |_| Ok(json(())),
            "status" => |client| client.status().map(json),
            "members" => |client| client.members().map(json),
            "history" => |client| client.history().map(json),
            "policy" => |client| client.policy().map(json),
            "published" => |client| client.published(Consistency::Linearizable).map(json),
            "stale_published" => |client| client.published(Consistency::Stale).map(json),
            _ => return Err(PyValueError::new_err(format!("no request {name:?}"))),
        };
        self.call(timeout, get)
    }

    fn ask(&self, question: Question, timeout: Option<Seconds>) -> PyResult<Handle> {
        self.call(timeout, move |client| match question {
            Question::Plan(change) => client.plan(&change).map(json),
            Question::Change(change) => client.change(change).map(json),
            Question::Leave { force } => client.leave(force).map(json),
            Question::Scale(keys) => client.scale(keys.voters()?, keys.force).map(json),
            Question::SetPolicy(keys) => client.set_policy(keys.change()?).map(json),
            Question::SafeToStop => client.safe_to_stop().map(json),
            Question::Transfer(to) => client.transfer(transfer(to)).map(json),
            Question::Publish { publication, token: None } => client.publish(publication).map(json),
            Question::Publish { publication, token: Some(token) } => {
                client.publish_fenced(token, publication).map(json)
            }
            Question::Backup(path) => client.backup(path).map(json),
        })
    }

    fn close(&self) {
        if check_process(self.0.process).is_ok() {
            *self.0.connection.lock() = Connection::Closed;
        }
    }
}

impl Admin {
    fn call(
        &self,
        timeout: Option<Seconds>,
        ask: impl FnOnce(&mut Client) -> Answer + Send + 'static,
    ) -> PyResult<Handle> {
        check_process(self.0.process).map_err(raise)?;
        if matches!(*self.0.connection.lock(), Connection::Closed) {
            let message = "this admin client was closed, so nothing was sent; make another";
            return Err(raise(Error::new(ErrorCode::Stopped, message)));
        }
        let call = Call { state: Arc::default(), process: self.0.process };
        let (shared, state) = (self.0.clone(), call.state.clone());
        spawn(move || {
            let timeout = timeout.map(|timeout| timeout.0);
            let answer = panic::catch_unwind(AssertUnwindSafe(|| shared.run(timeout, &state, ask)));
            let panicked = |_| Err(Error::new(ErrorCode::Internal, "the admin client panicked"));
            let mut state = state.lock();
            state.answer = Some(answer.unwrap_or_else(panicked));
            state.waker.take().into_iter().for_each(Waker::wake);
        })?;
        Ok(Handle::with_progress(Instance::default(), Kind::Read, call, as_is, Call::progress))
    }
}

impl Shared {
    fn run(
        &self,
        timeout: Option<Duration>,
        state: &Arc<Mutex<State>>,
        ask: impl FnOnce(&mut Client) -> Answer,
    ) -> Answer {
        // A client cannot return to its default timeouts, so one with another is not kept.
        let idle = if timeout.is_none() { self.take_idle() } else { None };
        let connect =
            || Client::connect_with(&self.address, &self.credentials, timeout.or(self.timeout));
        let (mut client, state) = (idle.map_or_else(connect, Ok)?, state.clone());
        client.on_progress(move |progress| state.lock().progress = Some(progress.clone()));
        let answer = ask(&mut client);
        let mut connection = self.connection.lock();
        if timeout.is_none() && matches!(*connection, Connection::None) {
            *connection = Connection::Idle(Box::new(client));
        }
        answer
    }

    fn take_idle(&self) -> Option<Client> {
        let mut connection = self.connection.lock();
        match std::mem::replace(&mut *connection, Connection::None) {
            Connection::Idle(client) => return Some(*client),
            other => *connection = other,
        }
        None
    }
}

struct Call {
    state: Arc<Mutex<State>>,
    process: u32,
}

#[derive(Default)]
struct State {
    answer: Option<Answer>,
    progress: Option<Progress>,
    waker: Option<Waker>,
}

impl Call {
    fn progress(&self) -> Option<Progress> {
        check_process(self.process).ok().and_then(|()| self.state.lock().progress.clone())
    }
}

impl Future for Call {
    type Output = Answer;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        check_process(self.process)?;
        let mut state = self.state.lock();
        state.waker = Some(context.waker().clone());
        state.answer.take().map_or(Poll::Pending, Poll::Ready)
    }
}

fn check_process(owner: u32) -> Result<(), Error> {
    let message = "this admin client belongs to the process that this one was forked from";
    if owner == process::id() { Ok(()) } else { Err(Error::new(ErrorCode::Forked, message)) }
}

/// Signals are left to the host's threads, whose waits they are meant to interrupt.
fn spawn(run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name("raft-admin".into()).spawn(|| {
        let mut all = MaybeUninit::zeroed();
        // SAFETY: the pointer is to a local set, for which zeros are valid contents.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
        }
        run();
    });
    thread.map(drop)
}
