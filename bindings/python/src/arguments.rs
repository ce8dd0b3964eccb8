//! The kinds of argument that Python gives in more than one type.

use std::time::Duration;

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyByteArray, PyBytes, PyDelta, PyMemoryView, PyString},
};
use raftwright::Consistency;

/// Bytes, or text as UTF-8.
pub struct Data(PyBackedBytes);

impl FromPyObject<'_, '_> for Data {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let bytes = if let Ok(bytes) = object.cast::<PyBytes>() {
            bytes.to_owned()
        } else if let Ok(text) = object.cast::<PyString>() {
            text.encode_utf8()?
        } else if object.is_instance_of::<PyByteArray>() || object.is_instance_of::<PyMemoryView>()
        {
            object.py().get_type::<PyBytes>().call1((object,))?.cast_into()?
        } else {
            return Err(wrong_type("bytes or str", &object));
        };
        Ok(Self(bytes.into()))
    }
}

impl AsRef<[u8]> for Data {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A number of seconds or a `timedelta`. Infinity is for ever.
#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match object.extract() {
            Ok(seconds) => seconds,
            Err(_) if object.is_instance_of::<PyDelta>() => {
                object.call_method0("total_seconds")?.extract()?
            }
            Err(_) => return Err(wrong_type("seconds or a timedelta", &object)),
        };
        if seconds < 0.0 || seconds.is_nan() {
            return Err(PyValueError::new_err(format!(
                "expected 0 seconds or more, not {seconds}"
            )));
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}

/// The pair `(stale, max_age)`.
pub struct Freshness(pub Consistency);

impl FromPyObject<'_, '_> for Freshness {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match object.extract()? {
            (_, Some(Seconds(limit))) => Consistency::MaxAge(limit),
            (true, None) => Consistency::Stale,
            (false, None) => Consistency::Linearizable,
        }))
    }
}

fn wrong_type(expected: &str, object: &Bound<'_, PyAny>) -> PyErr {
    match object.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("expected {expected}, not {name}")),
        Err(error) => error,
    }
}
