//! A snapshot's reader or writer, lent to Python for one call.

use std::{
    io::{self, Read, Write},
    ptr::NonNull,
    thread::{self, ThreadId},
};

use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*};

#[derive(Clone, Copy)]
enum End {
    Reader(NonNull<dyn Read>),
    Writer(NonNull<dyn Write>),
}

// SAFETY: only the thread that lent it follows the pointer, which `Lent::end` sees to.
unsafe impl Send for End {}

/// The raw end of a file object. Python may keep it, but it works only during the call.
#[pyclass(frozen, module = "raftwright._native")]
pub struct Lent {
    end: Mutex<Option<End>>,
    thread: ThreadId,
}

impl Lent {
    pub fn reader<T>(
        py: Python<'_>,
        from: &mut dyn Read,
        run: impl FnOnce(&Bound<'_, Self>) -> PyResult<T>,
    ) -> PyResult<T> {
        // SAFETY: only the lifetime changes, and `lend` takes the pointer back before that ends.
        let from: &mut (dyn Read + 'static) = unsafe { std::mem::transmute(from) };
        Self::lend(py, End::Reader(from.into()), run)
    }

    pub fn writer<T>(
        py: Python<'_>,
        to: &mut dyn Write,
        run: impl FnOnce(&Bound<'_, Self>) -> PyResult<T>,
    ) -> PyResult<T> {
        // SAFETY: as in `reader`.
        let to: &mut (dyn Write + 'static) = unsafe { std::mem::transmute(to) };
        Self::lend(py, End::Writer(to.into()), run)
    }

    fn lend<T>(
        py: Python<'_>,
        end: End,
        run: impl FnOnce(&Bound<'_, Self>) -> PyResult<T>,
    ) -> PyResult<T> {
        struct Loan<'py>(Bound<'py, Lent>);

        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                *self.0.get().end.lock() = None;
            }
        }

        let lent = Self { end: Mutex::new(Some(end)), thread: thread::current().id() };
        run(&Loan(Bound::new(py, lent)?).0)
    }

    fn end(&self) -> PyResult<End> {
        self.end.lock().filter(|_| self.thread == thread::current().id()).ok_or_else(|| {
            PyValueError::new_err(
                "a snapshot's file works only inside the call that was given it, on that thread",
            )
        })
    }
}

impl End {
    fn read(self, most: u64) -> io::Result<Vec<u8>> {
        let Self::Reader(mut from) = self else { return Err(io::ErrorKind::Unsupported.into()) };
        let mut bytes = Vec::with_capacity(most as usize);
        // SAFETY: the lender is further up this thread's stack, and no Python code runs in here.
        unsafe { from.as_mut() }.take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write(self, bytes: &[u8]) -> io::Result<()> {
        let Self::Writer(mut to) = self else { return Err(io::ErrorKind::Unsupported.into()) };
        // SAFETY: as in `read`.
        let to = unsafe { to.as_mut() };
        // Python has its own buffer, and only a write past this one learns of the node's end.
        to.write_all(bytes).and_then(|()| to.flush())
    }
}

#[pymethods]
impl Lent {
    fn read(&self, py: Python<'_>, most: u64) -> PyResult<Vec<u8>> {
        let end = self.end()?;
        Ok(py.detach(move || end.read(most))?)
    }

    fn write(&self, py: Python<'_>, data: &[u8]) -> PyResult<()> {
        let end = self.end()?;
        Ok(py.detach(move || end.write(data))?)
    }
}
