//! The key-value store. Its values hold bytes, so they are made here from the package's classes.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use pyo3::{
    IntoPyObjectExt,
    exceptions::PyValueError,
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyBytes, PyTuple},
};
use raftwright::kv::{
    self, Acquire, Client, Entry, Event, Found, Holder, Lock, Outcome, Page, Scan, Store, Watch,
    Written,
};

use crate::{
    arguments::{Data, Freshness, Seconds},
    handle::{Convert, Handle, Kind},
    interpreter::Instance,
    node::{Node, Running},
    results::{Object, as_is, misuse, raise},
};

/// The store's calls on one node, with one freshness and timeout.
#[pyclass(frozen, module = "raftwright._native")]
pub struct Kv {
    node: Py<Node>,
    freshness: Freshness,
    timeout: Option<Seconds>,
}

impl Kv {
    fn send<T: 'static>(
        &self,
        kind: Kind,
        send: impl FnOnce(Client<'_>) -> kv::Handle<T>,
        convert: Convert<T>,
    ) -> PyResult<Handle> {
        let (client, node) = self.client()?;
        Ok(Handle::new(node, kind, send(client), convert))
    }

    fn client(&self) -> PyResult<(Client<'_>, Instance)> {
        let Running::Kv(node) = self.node.get().running() else {
            return Err(misuse("this node has its own state machine; start one with `kv.Store()`"));
        };
        let client = node.kv().with_consistency(self.freshness.0);
        let client = self.timeout.map_or(client, |timeout| client.with_timeout(timeout.0));
        Ok((client, self.node.get().instance()))
    }
}

#[pymethods]
impl Kv {
    #[new]
    fn new(node: Py<Node>, freshness: Freshness, timeout: Option<Seconds>) -> Self {
        Self { node, freshness, timeout }
    }

    fn get(&self, key: Data) -> PyResult<Handle> {
        self.send(Kind::Read, |kv| kv.get(key), as_is)
    }

    fn find(&self, key: Data) -> PyResult<Handle> {
        self.send(Kind::Read, |kv| kv.find(key), found)
    }

    fn scan(&self, prefix: Data, after: Option<Data>, limit: usize) -> PyResult<Handle> {
        let scan = after.into_iter().fold(Scan::prefix(prefix).limit(limit), Scan::after);
        self.send(Kind::Read, |kv| kv.scan(scan), page)
    }

    fn write(&self, write: &Write) -> PyResult<Handle> {
        self.send(Kind::Write, |kv| kv.write(write.borrow()), written)
    }

    /// Gives a stream.
    fn watch(&self, prefix: Data) -> PyResult<Handle> {
        let (client, node) = self.client()?;
        let begun = client.watch(prefix);
        let begun = Box::pin(async move { Ok(changes(node, begun.await?)) });
        Ok(Handle::new(node, Kind::Read, begun, as_is))
    }

    /// Gives the `Lock`, or `None`.
    fn acquire(&self, name: Data, ttl: Seconds, owner: Data, wait: Seconds) -> PyResult<Handle> {
        let acquire = Acquire::new(name, ttl.0).owner(owner).wait_up_to(wait.0);
        let lock: Convert<Option<Lock>> =
            |py, lock| optional(py, lock, |py, it| make(py, "Lock", (it.name(), it.fence())));
        self.send(Kind::Write, |kv| kv.acquire(acquire), lock)
    }

    fn renew(&self, lock: (Data, u64), ttl: Seconds) -> PyResult<Handle> {
        self.send(Kind::Write, |kv| kv.renew(&Lock::new(lock.0, lock.1), ttl.0), as_is)
    }

    fn release(&self, lock: (Data, u64)) -> PyResult<Handle> {
        self.send(Kind::Write, |kv| kv.release(&Lock::new(lock.0, lock.1)), as_is)
    }

    fn holder(&self, name: Data) -> PyResult<Handle> {
        self.send(Kind::Read, |kv| kv.holder(name), |py, it| optional(py, it, holder))
    }
}

enum Action {
    Put(Data),
    Append(Data),
    Touch,
    Delete,
    DeletePrefix,
}

/// A write that owns its parts.
#[pyclass(frozen, module = "raftwright._native")]
pub struct Write {
    action: Action,
    key: Data,
    ttl: Option<Duration>,
    if_value: Option<Data>,
    if_absent: bool,
    if_revision: Option<u64>,
    if_holding: Option<Lock>,
}

impl Write {
    fn borrow(&self) -> kv::Write<'_> {
        let write = match &self.action {
            Action::Put(value) => kv::Write::put(&self.key, value),
            Action::Append(value) => kv::Write::append(&self.key, value),
            Action::Touch => kv::Write::touch(&self.key),
            Action::Delete => kv::Write::delete(&self.key),
            Action::DeletePrefix => kv::Write::delete_prefix(&self.key),
        };
        let write = self.ttl.into_iter().fold(write, kv::Write::ttl);
        let write = self.if_value.iter().fold(write, kv::Write::if_value);
        let write = self.if_revision.into_iter().fold(write, kv::Write::if_revision);
        let write = if self.if_absent { write.if_absent() } else { write };
        self.if_holding.iter().fold(write, kv::Write::if_holding)
    }
}

#[pymethods]
impl Write {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "one for each of a write's options")]
    fn new(
        action: &str,
        key: Data,
        value: Data,
        ttl: Option<Seconds>,
        if_value: Option<Data>,
        if_absent: bool,
        if_revision: Option<u64>,
        if_holding: Option<(Data, u64)>,
    ) -> PyResult<Self> {
        let action = match action {
            "put" => Action::Put(value),
            "append" => Action::Append(value),
            "touch" => Action::Touch,
            "delete" => Action::Delete,
            "delete_prefix" => Action::DeletePrefix,
            _ => return Err(PyValueError::new_err(format!("no write {action:?}"))),
        };
        let if_holding = if_holding.map(|(name, fence)| Lock::new(name, fence));
        Ok(Self {
            action,
            key,
            ttl: ttl.map(|ttl| ttl.0),
            if_value,
            if_absent,
            if_revision,
            if_holding,
        })
    }

    fn encode(&self) -> PyResult<Vec<u8>> {
        self.borrow().encode().map_err(raise)
    }
}

/// The store at one instant.
#[pyclass(frozen, module = "raftwright._native")]
pub struct View(pub Store);

#[pymethods]
impl View {
    fn get<'py>(&self, py: Python<'py>, key: Data) -> Option<Bound<'py, PyBytes>> {
        self.0.get(key).map(|value| PyBytes::new(py, value))
    }

    fn entry<'py>(&self, py: Python<'py>, key: Data) -> Object<'py> {
        optional(py, self.0.entry(key), entry)
    }

    fn items<'py>(&self, py: Python<'py>, prefix: Data) -> Object<'py> {
        self.0.with_prefix(&prefix).collect::<Vec<_>>().into_bound_py_any(py)
    }

    fn count(&self) -> usize {
        self.0.len()
    }

    fn revision(&self) -> u64 {
        self.0.revision()
    }
}

fn value_named<'py>(py: Python<'py>, name: &str) -> Object<'py> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let import = || py.import("raftwright.kv._values").map(Bound::unbind);
    MODULE.get_or_try_init(py, import)?.bind(py).getattr(name)
}

/// Fills a frozen dataclass without its `__init__`. Python code could run a signal handler, whose
/// exception would take the place of a result that cannot be had again.
fn make<'py>(
    py: Python<'py>,
    class: &str,
    fields: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> Object<'py> {
    let (class, object) = (value_named(py, class)?, py.get_type::<PyAny>());
    let value = object.call_method1(intern!(py, "__new__"), (&class,))?;
    let names = class.getattr(intern!(py, "__match_args__"))?.cast_into::<PyTuple>()?;
    for (name, field) in names.iter().zip(fields.into_pyobject(py).map_err(Into::into)?) {
        object.call_method1(intern!(py, "__setattr__"), (&value, name, field))?;
    }
    Ok(value)
}

fn optional<T>(py: Python<'_>, value: Option<T>, convert: Convert<T>) -> Object<'_> {
    value.map(|value| convert(py, value)).transpose()?.into_bound_py_any(py)
}

fn entry(py: Python<'_>, it: Entry) -> Object<'_> {
    make(py, "Entry", (it.key, it.value, it.revision, it.created, it.ttl))
}

fn found(py: Python<'_>, it: Found) -> Object<'_> {
    make(py, "Found", (optional(py, it.entry, entry)?, it.revision, it.age))
}

fn page(py: Python<'_>, it: Page) -> Object<'_> {
    let entries = it.entries.into_iter().map(|it| entry(py, it)).collect::<PyResult<Vec<_>>>()?;
    make(py, "Page", (PyTuple::new(py, entries)?, it.next, it.revision, it.age))
}

fn holder(py: Python<'_>, it: Holder) -> Object<'_> {
    make(py, "Holder", (it.owner, it.fence, it.ttl, it.age))
}

pub fn written(py: Python<'_>, it: Written) -> Object<'_> {
    let outcome = match it.outcome {
        Outcome::Done => "done",
        Outcome::CompareFailed => "compare_failed",
        Outcome::LockLost => "lock_lost",
        other => return Err(unknown(other)),
    };
    let outcome = value_named(py, "OUTCOMES")?.get_item(outcome)?;
    make(py, "Written", (outcome, it.revision, it.length, it.deleted, it.more))
}

fn changes(node: Instance, mut watch: Watch) -> Handle {
    let poll = move |context: &mut Context<'_>| {
        let event = ready!(watch.poll_next(context));
        Poll::Ready(event.ok_or_else(|| watch.try_next().expect_err("it has ended, and says why")))
    };
    Handle::stream(node, poll, |py, event| match event {
        Event::Present(it) => make(py, "Present", (entry(py, it)?,)),
        Event::Synced { revision, .. } => make(py, "Synced", (revision,)),
        Event::Put(it) => make(py, "Put", (entry(py, it)?,)),
        Event::Deleted { key, revision, .. } => make(py, "Deleted", (key, revision)),
        Event::Expired { key, revision, .. } => make(py, "Expired", (key, revision)),
        Event::Lagged => make(py, "Lagged", ()),
        other => Err(unknown(other)),
    })
}

/// For a variant that the library has gained and this module has not.
fn unknown(variant: impl std::fmt::Debug) -> PyErr {
    let message = format!("the Python package has no class for {variant:?}; report this fault");
    raise(raftwright::Error::new(raftwright::ErrorCode::Internal, message))
}
