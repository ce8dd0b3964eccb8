//! What the C library and the Python module share. It is an implementation detail of both, and its
//! API is unstable.

mod queue;

pub use queue::{Queue, Ticket};
