//! The key-value routes beyond plain reads and writes.
