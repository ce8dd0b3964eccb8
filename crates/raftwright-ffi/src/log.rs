//! Logs, for the host's callback or for standard error.

use std::{
    ffi::c_char,
    io::{self, Write},
};

use libc::{size_t, uintptr_t};
use raftwright::{
    logging::{self, Line},
    slog::Level,
};

use crate::{
    argument::{Pair, Text, c_string, not_one_of, required, sized},
    code::Code,
    config::Config,
    error::{ErrorOut, guard},
    reentrancy::{ReentrancyGuard, User},
};

/// Log level: the node has failed, or will.
pub const RAFTWRIGHT_LOG_ERROR: u32 = 1;
/// Log level: an operator should look.
pub const RAFTWRIGHT_LOG_WARNING: u32 = 2;
/// Log level: elections, members and snapshots.
pub const RAFTWRIGHT_LOG_INFO: u32 = 3;
/// Log level: everything.
pub const RAFTWRIGHT_LOG_DEBUG: u32 = 4;

/// Where a node logs. Without one it logs nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Logger {
    /// `sizeof(raftwright_logger_t)`.
    size: size_t,
    /// Passed to the callbacks.
    user: uintptr_t,
    /// The least important `RAFTWRIGHT_LOG_*` to report.
    level: u32,
    /// Takes one record, which is lent for the call. It runs on any thread, and on several at once,
    /// even with `callbacks_in_poll`. The node waits for it. NULL writes lines to standard error.
    log: Option<
        unsafe extern "C" fn(
            user: uintptr_t,
            level: u32,
            message: *const c_char,
            fields: *const Pair,
            count: size_t,
        ),
    >,
    /// Optional. Called once, when the config and all that was started from it are freed.
    release: Option<unsafe extern "C" fn(user: uintptr_t)>,
}

/// Sets the logger. The struct is copied, and if its `size` is right, `release` is called even if
/// this fails. Changes `config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raftwright_config_logger(
    config: Option<&mut Config>,
    logger: *const Logger,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        // SAFETY: the header's contract.
        let logger = required(unsafe { sized(logger, "logger") }?, "logger")?;
        let (user, log) = (User::new(logger.user, logger.release), logger.log);
        let least = match logger.level {
            RAFTWRIGHT_LOG_ERROR => Level::Error,
            RAFTWRIGHT_LOG_WARNING => Level::Warning,
            RAFTWRIGHT_LOG_INFO => Level::Info,
            RAFTWRIGHT_LOG_DEBUG => Level::Debug,
            other => return Err(not_one_of("logger->level", other, "RAFTWRIGHT_LOG_*")),
        };
        let sink = move |line: Line| {
            let Some(log) = log else { return print(&line) };
            let texts: Vec<_> =
                line.pairs().map(|(key, value)| [c_string(&key), c_string(&value)]).collect();
            let fields: Vec<_> = (texts.iter())
                .map(|[k, v]| Pair { key: Text::lend(k.as_ptr()), value: Text::lend(v.as_ptr()) })
                .collect();
            let (message, _guard) = (c_string(&line.message), ReentrancyGuard::logger());
            let first = if fields.is_empty() { std::ptr::null() } else { fields.as_ptr() };
            // SAFETY: all of it outlives the call, and `user` has not been released.
            unsafe { log(user.get(), number(line.level), message.as_ptr(), first, fields.len()) };
        };
        required(config, "config")?.logger = Some(logging::logger(least, sink));
        Ok(())
    })
}

fn number(level: Level) -> u32 {
    match level {
        Level::Critical | Level::Error => RAFTWRIGHT_LOG_ERROR,
        Level::Warning => RAFTWRIGHT_LOG_WARNING,
        Level::Info => RAFTWRIGHT_LOG_INFO,
        Level::Debug | Level::Trace => RAFTWRIGHT_LOG_DEBUG,
    }
}

/// One write of one line. A peer's text must not forge another, or drive the terminal.
fn print(line: &Line) {
    let mut text = format!("raftwright {} ", line.level.as_short_str());
    for c in line.message.chars() {
        if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
    }
    text.extend(line.pairs().map(|(key, value)| format!(" {key}={value:?}")));
    let _ = io::stderr().write_all((text + "\n").as_bytes());
}
