//! A ready state machine: a map from byte keys to byte values.
//!
//! ```
//! use raftwright::{Config, Consistency, Node, kv};
//!
//! # let directory = tempfile::tempdir().unwrap();
//! let config = Config::new(directory.path(), "127.0.0.1:0").name("n1").expect(1);
//! let node = Node::start(config, kv::Store::new())?;
//! node.ready().wait()?;
//!
//! let kv = node.kv();
//! kv.put("colour", "red").wait()?;
//! assert!(kv.compare_and_set("colour", "red", "green").wait()?);
//! assert_eq!(kv.get("colour").wait()?, Some(b"green".to_vec()));
//!
//! // Several keys at one instant:
//! let keys = node.read(Consistency::Linearizable, |store| store.iter().count()).wait()?;
//! assert_eq!(keys, 1);
//! # Ok::<(), raftwright::Error>(())
//! ```
//!
//! Every node holds the whole map in memory. A key has 1 to [`MAX_KEY_BYTES`] bytes, and a value at
//! most [`MAX_VALUE_BYTES`]. A write past either fails with `too_large` and changes nothing.

mod client;
mod operation;
mod snapshot;
mod store;

pub use self::{
    client::{Client, Reply},
    operation::Operation,
    store::{Output, Store},
};

// Both limits decide what a command does, so every member must have the same ones: they belong to
// the command format, and change only with it.

/// The longest key.
pub const MAX_KEY_BYTES: usize = 4 << 10;
/// The longest value, also after an append. Two fit in one command, as compare-and-set needs.
pub const MAX_VALUE_BYTES: usize = 3 << 20;
