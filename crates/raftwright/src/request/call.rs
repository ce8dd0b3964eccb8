//! An operator's request, and the answers that it can have.

use std::{
    fmt::Display,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use raftwright_core::{
    Error, ErrorCode, HistoryEntry, Membership, Plan, Policy, Progress, Published, SnapshotFile,
    Status,
    admin::{Reply, Request},
};
use serde_json::Value;

use super::{Handle, Slot, Wakers};

/// What one kind of reply holds.
pub(crate) trait Answer: Sized + Send + 'static {
    fn from_reply(reply: Reply) -> Result<Self, Error>;
}

macro_rules! answers {
    ($($answer:ty: $reply:pat => $value:expr,)*) => {$(
        impl Answer for $answer {
            fn from_reply(reply: Reply) -> Result<Self, Error> {
                if let $reply = reply { Ok($value) } else { Err(wrong_reply()) }
            }
        }
    )*};
}

answers! {
    Status: Reply::Status(status) => *status,
    Vec<HistoryEntry>: Reply::History(history) => history,
    Policy: Reply::Policy(policy) => policy,
    Plan: Reply::Plan(plan) => *plan,
    Membership: Reply::Membership(membership) => membership,
    Published: Reply::Published(published) => published,
    (): Reply::Done => (),
    SnapshotFile: Reply::Backup(file) => file,
}

fn wrong_reply() -> Error {
    let message = "the node answered another question than it was asked; use one release of \
                   Raftwright for the nodes and their clients";
    Error::new(ErrorCode::IncompatibleVersion, message)
}

/// The error for a change whose answer was lost.
pub(crate) fn change_unknown(why: impl Display) -> Error {
    let message = format!(
        "the change was sent on, but {why}. It may or may not be made; see `raftwright history` \
         before repeating it"
    );
    Error::new(ErrorCode::OutcomeUnknown, message)
}

/// A slot for any one kind of answer.
trait AnswerSlot: Send + Sync {
    fn answer(&self, result: Result<Reply, Error>, wakers: &mut Wakers);
}

impl<T: Answer> AnswerSlot for Slot<T> {
    fn answer(&self, result: Result<Reply, Error>, wakers: &mut Wakers) {
        self.fill(result.and_then(T::from_reply), wakers);
    }
}

pub(crate) type Latest = Arc<Mutex<Option<Progress>>>;

pub(crate) struct Call {
    pub request: Request,
    pub progress: Latest,
    /// About the memory that `request` takes.
    pub weight: usize,
    slot: Arc<dyn AnswerSlot>,
}

impl Call {
    pub fn new<T: Answer>(request: Request, slot: Arc<Slot<T>>) -> Self {
        let weight = serde_json::to_value(&request).map_or(0, |json| weigh(&json));
        Self { request, progress: Latest::default(), weight, slot }
    }

    pub fn note(&self, progress: Progress) {
        *self.progress.lock() = Some(progress);
    }

    pub fn end(&self, result: Result<Reply, Error>, wakers: &mut Wakers) {
        *self.progress.lock() = None;
        self.slot.answer(result, wakers);
    }
}

/// Only its text can make a request large, and its JSON has all of that.
fn weigh(json: &Value) -> usize {
    const STRING_OVERHEAD: usize = 64;
    match json {
        Value::String(text) => STRING_OVERHEAD + text.len(),
        Value::Array(items) => items.iter().map(weigh).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| STRING_OVERHEAD + key.len() + weigh(value)).sum()
        }
        _ => 0,
    }
}

/// A change of membership or of leader that is on its way. Call [`wait`](Self::wait), or `.await` it on any
/// executor, for the members once it is complete.
///
/// Dropping the handle does not withdraw the change.
#[derive(Debug)]
#[must_use = "only the handle can tell whether the change was made"]
pub struct ChangeHandle {
    handle: Handle<Membership>,
    progress: Latest,
}

impl ChangeHandle {
    pub(crate) fn new((handle, progress): (Handle<Membership>, Latest)) -> Self {
        Self { handle, progress }
    }

    /// What the change is waiting for. `None` before the leader has said, and after the end.
    pub fn progress(&self) -> Option<Progress> {
        crate::fork::check().ok().and_then(|()| self.progress.lock().clone())
    }

    /// Whether the change has ended, so that [`wait`](Self::wait) would not block.
    pub fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }

    /// Blocks until the change ends.
    pub fn wait(self) -> Result<Membership, Error> {
        self.handle.wait()
    }
}

impl Future for ChangeHandle {
    type Output = Result<Membership, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.handle).poll(context)
    }
}
