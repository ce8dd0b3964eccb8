//! An operator's requests, and the client that makes them of a node in another process.

use std::path::PathBuf;

use pyo3::{exceptions::PyTypeError, prelude::*, types::PyString};
use raftwright::{ErrorCode, Options, RequestHandle, Submit};

use crate::{
    arguments::Seconds,
    config::Config,
    handle::{Handle, Kind},
    interpreter::Instance,
    results::{as_json, raise},
};

/// It comes as JSON. A path need not be text, so one by itself asks for a backup.
pub struct Request(raftwright::Request);

impl FromPyObject<'_, '_> for Request {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ok(text) = object.cast::<PyString>() else {
            return Ok(Self(raftwright::Request::backup(object.extract::<PathBuf>()?)));
        };
        match raftwright::Request::from_json(text.to_str()?) {
            Ok(request) => Ok(Self(request)),
            // The package wrote the JSON, so the fault is in an argument's type.
            Err(error) if error.code() == ErrorCode::Misuse => {
                Err(PyTypeError::new_err(error.message().to_owned()))
            }
            Err(error) => Err(raise(error)),
        }
    }
}

impl Request {
    /// Gives a handle for the reply as JSON.
    pub fn submit(self, to: &dyn Submit, node: Instance, timeout: Option<Seconds>) -> Handle {
        let kind = if self.0.is_write() { Kind::Write } else { Kind::Read };
        let handle = to.submit(self.0, Options::new().timeout(timeout.map(|it| it.0)));
        Handle::with_progress(node, kind, handle, as_json, RequestHandle::progress)
    }
}

#[pyclass(frozen, module = "raftwright._native")]
pub struct Admin(raftwright::Admin);

#[pymethods]
impl Admin {
    #[new]
    fn new(address: &str, config: &Config, timeout: Option<Seconds>) -> PyResult<Self> {
        let (credentials, timeout) = (config.0.credentials(), timeout.map(|it| it.0));
        raftwright::Admin::new(address, &credentials, timeout).map(Self).map_err(raise)
    }

    fn submit(&self, request: Request, timeout: Option<Seconds>) -> Handle {
        request.submit(&self.0, Instance::default(), timeout)
    }

    fn close(&self) {
        self.0.close();
    }
}
