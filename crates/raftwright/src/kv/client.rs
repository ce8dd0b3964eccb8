//! Typed calls on a node that hosts a [`Store`].

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use raftwright_core::Error;

use super::{Operation, Output, Store, operation::check_key};
use crate::{Consistency, Handle, Node, ReadHandle, WithTimeout};

impl Node<Store> {
    /// The calls of the key-value store. They work on any node, leader or not.
    pub fn kv(&self) -> Client<'_> {
        Client { node: self, timeout: self.request_timeout }
    }
}

/// The calls of a [`Store`], from [`Node::kv`].
///
/// A write fails as [`Node::propose`] does, and a read as [`Node::read`] does. Besides, a key or
/// value past its limit is `too_large`, and an empty key is `misuse`.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    node: &'a Node<Store>,
    timeout: Duration,
}

impl Client<'_> {
    /// The same calls with another timeout than the config's `request_timeout`.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// A key's value, after every write that was acknowledged before this call.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Reply<Option<Vec<u8>>> {
        self.get_with(Consistency::Linearizable, key)
    }

    /// A key's value, as fresh as `consistency` asks.
    pub fn get_with(
        &self,
        consistency: Consistency,
        key: impl AsRef<[u8]>,
    ) -> Reply<Option<Vec<u8>>> {
        if let Err(error) = check_key(key.as_ref()) {
            return Reply(Request::Refused(error));
        }
        let key = key.as_ref().to_vec();
        let lookup: Lookup<_> = Box::new(|store| store.get(key).map(<[u8]>::to_vec));
        Reply(Request::Read(self.requests().read(consistency, lookup)))
    }

    /// Sets a key.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Reply<()> {
        self.write(Operation::Put { key: key.as_ref(), value: value.as_ref() }, drop)
    }

    /// Adds to the end of a key's value, and gives the value's new length. An absent key counts as
    /// empty.
    pub fn append(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Reply<usize> {
        let length = |output| if let Output::Stored { length } = output { length } else { 0 };
        self.write(Operation::Append { key: key.as_ref(), value: value.as_ref() }, length)
    }

    /// Removes a key, and tells whether it existed.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Reply<bool> {
        self.write(Operation::Delete { key: key.as_ref() }, changed)
    }

    /// Sets a key only if it exists with the value `previous`, and tells whether it did so.
    pub fn compare_and_set(
        &self,
        key: impl AsRef<[u8]>,
        previous: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Reply<bool> {
        let (key, previous, value) = (key.as_ref(), previous.as_ref(), value.as_ref());
        self.write(Operation::CompareAndSet { key, previous, value }, changed)
    }

    fn write<T>(&self, operation: Operation<'_>, answer: fn(Output) -> T) -> Reply<T> {
        Reply(match operation.encode() {
            Ok(command) => Request::Write(self.requests().propose(command), answer),
            Err(error) => Request::Refused(error),
        })
    }

    fn requests(&self) -> WithTimeout<'_, Store> {
        self.node.with_timeout(self.timeout)
    }
}

fn changed(output: Output) -> bool {
    output != Output::Unchanged
}

/// The result of a call that is already on its way. Call [`wait`](Self::wait), or `.await` it on any
/// executor. Dropping it does not withdraw a write.
#[must_use = "only the reply can tell whether the call succeeded"]
pub struct Reply<T>(Request<T>);

enum Request<T> {
    Write(Handle<Output>, fn(Output) -> T),
    Read(ReadHandle<Store, Lookup<T>>),
    Refused(Error),
}

type Lookup<T> = Box<dyn FnOnce(&Store) -> T + Send>;

impl<T> Reply<T> {
    /// Blocks until the call ends.
    pub fn wait(self) -> Result<T, Error> {
        match self.0 {
            Request::Write(handle, answer) => accepted(handle.wait()).map(answer),
            Request::Read(handle) => handle.wait(),
            Request::Refused(error) => Err(error),
        }
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            Request::Write(handle, answer) => {
                Pin::new(handle).poll(context).map(|output| accepted(output).map(*answer))
            }
            Request::Read(handle) => Pin::new(handle).poll(context),
            Request::Refused(error) => Poll::Ready(Err(error.clone())),
        }
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

fn accepted(output: Result<Output, Error>) -> Result<Output, Error> {
    match output? {
        Output::Refused(error) => Err(error),
        output => Ok(output),
    }
}

#[cfg(test)]
mod tests {
    use raftwright_core::ErrorCode;

    use super::{super::MAX_VALUE_BYTES, *};
    use crate::Config;

    #[test]
    fn each_call_gives_its_typed_answer_and_the_data_survives_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        let config = Config::new(directory.path(), "127.0.0.1:0").name("n1").expect(1);
        let config = config.snapshot_every(2).keep_log(0).request_timeout(Duration::from_secs(60));
        let node = Node::start(config.clone(), Store::new()).unwrap();
        let kv = node.kv();
        assert_eq!(kv.get("k").wait(), Ok(None));
        assert_eq!(kv.delete("k").wait(), Ok(false));
        assert_eq!(kv.put("k", "a").wait(), Ok(()));
        assert_eq!(kv.append("k", "bc").wait(), Ok(3));
        assert_eq!(kv.compare_and_set("k", "a", "x").wait(), Ok(false));
        assert_eq!(kv.compare_and_set("k", "abc", "x").wait(), Ok(true));
        assert_eq!(kv.get_with(Consistency::Stale, "k").wait(), Ok(Some(b"x".into())));
        assert_eq!(kv.put("gone", "").wait().and(kv.delete("gone").wait()), Ok(true));

        let too_long = kv.append("k", vec![0; MAX_VALUE_BYTES]).wait();
        assert_eq!(too_long.unwrap_err().code(), ErrorCode::TooLarge);
        assert_eq!(kv.get("").wait().unwrap_err().code(), ErrorCode::Misuse);
        assert!(matches!(node.propose("junk").wait(), Ok(Output::Refused(_))));

        let before = node.read(Consistency::Linearizable, Store::clone).wait().unwrap();
        let mut config = config;
        config.set("listen", node.address()).unwrap();
        drop(node);
        let node = Node::start(config, Store::new()).unwrap();
        assert_eq!(node.read(Consistency::Linearizable, Store::clone).wait(), Ok(before));
    }
}
