//! Debug records that every build has.

/// As `slog::debug!`, which release builds compile out. The Cargo feature that keeps it would also
/// change the host's own logging, and bring in all of raft's. Here the logger alone decides. It is
/// not asked first, since a drain's default `is_enabled` also answers by the compiled level.
macro_rules! debug {
    ($logger:expr, $message:literal $(, $argument:expr)* $(; $($fields:tt)+)?) => {
        slog::Logger::log(
            $logger,
            &slog::record!(
                slog::Level::Debug,
                "",
                &format_args!($message $(, $argument)*),
                slog::b!($($($fields)+)?)
            ),
        )
    };
}

pub(crate) use debug;
