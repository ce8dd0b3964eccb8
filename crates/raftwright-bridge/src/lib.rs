//! What the C library and the Python module share. It is an implementation detail of both, and its
//! API is unstable.

mod log;
mod queue;

pub use log::{Line, logger};
pub use queue::{Queue, Ticket};
