//! The error object, and the barrier that keeps a panic out of the host.

use std::{
    ffi::{CString, c_char},
    panic::{self, AssertUnwindSafe},
};

use raftwright::{Error, ErrorCode};

use crate::{
    argument::c_string,
    code::{self, Code, RAFTWRIGHT_OK},
};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A code, and a message that says what was found and what to do. It never changes.
pub struct Failure {
    pub(crate) code: Code,
    pub(crate) message: CString,
}

pub type ErrorOut<'a> = Option<&'a mut *mut Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: code::number(error.code()), message: c_string(error.message()) }
    }
}

pub(crate) fn misuse(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Misuse, message)
}

/// Gives an object to the caller, who frees it.
pub(crate) fn give<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

pub(crate) fn catch<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        let literal = payload.downcast_ref::<&str>().copied();
        let text = literal.or(payload.downcast_ref::<String>().map(String::as_str));
        let message =
            format!("the library panicked: {}; report this fault", text.unwrap_or("no message"));
        Err(Error::new(ErrorCode::Internal, message))
    })
}

/// The body of a function that returns a code.
pub(crate) fn guard(out: ErrorOut<'_>, run: impl FnOnce() -> Result<()>) -> Code {
    let Err(error) = catch(run) else { return RAFTWRIGHT_OK };
    let code = code::number(error.code());
    if let Some(out) = out {
        *out = give(error.into());
    }
    code
}

/// The body of a function that cannot report an error.
pub(crate) fn guard_or<T>(fallback: T, run: impl FnOnce() -> Option<T>) -> T {
    catch(|| Ok(run())).ok().flatten().unwrap_or(fallback)
}

/// The body of a `_free`.
pub(crate) fn free<T>(object: T) {
    guard_or((), || {
        drop(object);
        None
    });
}

/// The error's code, or `RAFTWRIGHT_OK` for NULL. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_error_code(error: Option<&Failure>) -> Code {
    error.map_or(RAFTWRIGHT_OK, |error| error.code)
}

/// The error's message, or "" for NULL. The error owns the text. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_error_message(error: Option<&Failure>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

/// Frees an error that no other thread is using.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_error_free(error: Option<Box<Failure>>) {
    free(error);
}
