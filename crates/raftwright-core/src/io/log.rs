//! Debug records that every build has.

/// As `slog::debug!`, which release builds compile out. The Cargo feature that keeps it would also
/// change the host's own logging, and bring in all of raft's. Here the logger's level alone decides.
macro_rules! debug {
    ($logger:expr, $message:literal $(, $argument:expr)* $(; $($fields:tt)+)?) => {
        if slog::Drain::is_enabled($logger, slog::Level::Debug) {
            slog::Logger::log(
                $logger,
                &slog::record!(
                    slog::Level::Debug,
                    "",
                    &format_args!($message $(, $argument)*),
                    slog::b!($($($fields)+)?)
                ),
            );
        }
    };
}

pub(crate) use debug;
