//! The key-value state machine on real clusters.
