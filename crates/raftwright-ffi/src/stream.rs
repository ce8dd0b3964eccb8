//! Events and watches. They are pulled, so one that is not read lags as it would in Rust.

use std::{
    future, mem,
    pin::Pin,
    ptr,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use raftwright::{Error, ErrorCode, Events, kv, sync::Mutex};

use crate::{
    argument::required,
    code::Code,
    error::{ErrorOut, Result, give, guard, guard_or, misuse},
    fork::Process,
    kv_result::Answer,
    node::{Node, Target, local},
    reply::{Reply, ReplyOut},
    request::{Kind, OptionsIn, request, work},
};

/// A node's events or a watch of its keys, read with `raftwright_next`. It never holds the node up:
/// one that falls behind is told that it has lagged, and starts again from the present state.
pub struct Stream {
    state: Arc<Mutex<State>>,
    process: Process,
}

struct State {
    source: Source,
    /// There while a `next` waits, to be told if the stream is freed.
    reader: Option<Waker>,
}

pub(crate) enum Source {
    Events(Events),
    Opening(kv::Handle<kv::Watch>),
    Watch(Box<kv::Watch>),
    Ended(Error),
}

impl Stream {
    pub(crate) fn new(source: Source) -> Self {
        let state = Arc::new(Mutex::new(State { source, reader: None }));
        Self { state, process: Process::current() }
    }
}

impl Source {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Reply>> {
        loop {
            // Only `try_next` tells why a stream has ended.
            let end = match self {
                Self::Events(events) => match ready!(events.poll_next(context)) {
                    Some(event) => return Poll::Ready(Ok(event.into())),
                    None => events.try_next().err(),
                },
                Self::Watch(watch) => match ready!(watch.poll_next(context)) {
                    Some(event) => {
                        return Poll::Ready(Ok(Answer::event(event, watch.is_midway()).into()));
                    }
                    None => watch.try_next().err(),
                },
                Self::Opening(opening) => match ready!(Pin::new(opening).poll(context)) {
                    Ok(watch) => {
                        *self = Self::Watch(Box::new(watch));
                        continue;
                    }
                    Err(error) => Some(error),
                },
                Self::Ended(error) => return Poll::Ready(Err(error.clone())),
            };
            *self = end.map_or_else(Self::closed, Self::Ended);
        }
    }

    fn closed() -> Self {
        Self::Ended(Error::new(ErrorCode::Stopped, "the stream has been closed"))
    }
}

/// The one `next` that a stream may have.
struct Reader(Arc<Mutex<State>>);

impl Reader {
    fn new(stream: &Stream) -> Result<Self> {
        let mut state = stream.state.lock();
        if state.reader.is_some() {
            return Err(misuse(
                "this stream's last `next` has not ended; wait for it or cancel it",
            ));
        }
        state.reader = Some(Waker::noop().clone());
        Ok(Self(stream.state.clone()))
    }

    fn poll(&self, context: &mut Context<'_>) -> Poll<Result<Reply>> {
        let mut state = self.0.lock();
        state.reader = Some(context.waker().clone());
        state.source.poll(context)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.lock().reader = None;
    }
}

/// Subscribes to a local node's events, or on a client to those about the cluster. The first ones
/// describe the present state. Free the stream with `raftwright_stream_free`. It never blocks. Any
/// thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_events(
    node: Option<&Node>,
    stream: Option<&mut *mut Stream>,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let events = match &Node::checked(node)?.target {
            Target::Client(client) => client.events(),
            target => local!(target, |node| node.events()),
        };
        let out = required(stream, "stream")?;
        *out = give(Stream::new(Source::Events(events)));
        Ok(())
    })
}

/// The next item of one of this node's streams, which takes one such request at a time. After the
/// last it fails with `RAFTWRIGHT_STOPPED`, or a watch with the node's failure. Only the blocking
/// form takes a timeout, and by default it has none. A timeout or a cancel loses no item. Reply:
/// event, or for a watch, kv. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_next(
    node: Option<&Node>,
    options: OptionsIn,
    stream: Option<&Stream>,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Endless, (node, options, reply, error), |_, _| {
        let stream = required(stream, "stream")?;
        stream.process.check()?;
        let reader = Reader::new(stream)?;
        work(future::poll_fn(move |context| reader.poll(context)))
    })
}

/// As `raftwright_next`, but `*reply` is NULL if no item is ready. It is the quick way through a
/// backlog. It never blocks. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_try_next(
    stream: Option<&Stream>,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let (stream, reply) = (required(stream, "stream")?, required(reply, "reply")?);
        stream.process.check()?;
        *reply = match Reader::new(stream)?.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(item) => give(item?),
            Poll::Pending => ptr::null_mut(),
        };
        Ok(())
    })
}

/// Frees a stream, before or after its node. A submitted `raftwright_next` then fails with
/// `RAFTWRIGHT_STOPPED`. No other thread may be inside a call with it.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_stream_free(stream: Option<Box<Stream>>) {
    guard_or((), || {
        let stream = stream?;
        if stream.process.check().is_err() {
            mem::forget(stream);
            return None;
        }
        let closed = State { source: Source::closed(), reader: None };
        let State { reader, .. } = mem::replace(&mut *stream.state.lock(), closed);
        reader.map(Waker::wake)
    });
}
