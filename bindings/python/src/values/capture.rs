//! A payload whose long texts and bytes have yet to be written.
//!
//! Those cannot change, so to hold them is as good as to copy them, and far quicker. A snapshot thus
//! keeps commands waiting only while the state's containers are walked.

use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*, types::PyBytes};

use super::{json, objects::Any};
use crate::interpreter::call;

/// Where a held value belongs. A payload has no control characters.
pub const GAP: u8 = 0;
/// Other threads get the GIL after each piece of this size.
const PIECE_BYTES: usize = 1 << 20;

/// Calling it, once, writes the payload to a file.
#[pyclass(frozen, module = "raftwright._native")]
pub struct Capture(Mutex<Option<Parts>>);

struct Parts {
    outline: Vec<u8>,
    held: Vec<Py<PyAny>>,
}

impl Capture {
    /// `held` has, for each gap in `outline`, a `bytes` or a `str` without surrogates.
    pub fn new(outline: Vec<u8>, held: Vec<Py<PyAny>>) -> Self {
        Self(Mutex::new(Some(Parts { outline, held })))
    }
}

#[pymethods]
impl Capture {
    fn __call__(&self, file: Any<'_>) -> PyResult<()> {
        let (py, write, parts) = (file.py(), file.getattr("write")?, self.0.lock().take());
        let parts = parts.ok_or_else(|| PyValueError::new_err("it has been written already"))?;
        let (mut held, mut piece) = (parts.held.into_iter(), Vec::new());
        let stretches = parts.outline.chunks(PIECE_BYTES);
        for stretch in stretches.flat_map(|it| it.split_inclusive(|&byte| byte == GAP)) {
            piece.extend(stretch);
            if piece.pop_if(|last| *last == GAP).is_some() {
                let value = held.next().expect("each gap has a value").into_bound(py);
                match value.cast::<PyBytes>() {
                    Ok(bytes) => json::write_bytes(&mut piece, bytes.as_bytes()),
                    Err(_) => _ = json::write_text(&mut piece, value.extract::<&str>()?.as_bytes()),
                }
            }
            if piece.len() >= PIECE_BYTES {
                call(&write, (&piece[..],))?;
                piece.clear();
            }
        }
        call(&write, (&piece[..],)).map(drop)
    }
}
