//! `raftwright._native`, the private module under the Python package.
//!
//! It carries data and keeps the rules of the GIL. Whatever makes the API feel like Python is in the
//! package, which gets most values from here as JSON.

mod admin;
mod arguments;
mod client;
mod command;
mod config;
mod demand;
mod gevent;
mod handle;
mod interpreter;
mod kv;
mod lent;
mod logs;
mod machine;
mod node;
mod offline;
mod once;
mod results;
mod testing;
mod values;

use pyo3::prelude::*;

// Locks that are only ever taken under the GIL are assumed to be free, also after a fork.
#[pymodule(gil_used = true)]
mod _native {
    use std::{ffi::OsString, io::Write, path::PathBuf};

    use pyo3::{exceptions::PyValueError, prelude::*};
    use raftwright::limits;
    use raftwright_cli::Program;

    #[pymodule_export]
    use crate::{
        admin::Admin,
        client::Client,
        command::{Command, Position},
        config::Config,
        demand::{Demand, objection},
        handle::{Handle, LoopWaker},
        interpreter::{close_gate, is_entered},
        kv::{Condition, Held, Kv, View, Write as KvWrite},
        lent::Lent,
        logs::Logs,
        node::Node,
        offline::{backup, import_state, inspect_backup, offline, restore, skip},
        testing::{Layout, find_leader},
        values::{UnencodableError, capture_of, digest_of, dumps, loads},
    };
    use crate::{arguments::Seconds, results::raise};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const METRICS_CONTENT_TYPE: &str = raftwright::METRICS_CONTENT_TYPE;
    #[pymodule_export]
    const MAX_COMMAND_BYTES: usize = limits::MAX_COMMAND_BYTES;
    #[pymodule_export]
    const MAX_DIGEST_PARTS: usize = limits::MAX_DIGEST_PARTS;
    #[pymodule_export]
    const MAX_INTERFACE_BYTES: usize = limits::MAX_INTERFACE_BYTES;
    #[pymodule_export]
    const MAX_PART_NAME_BYTES: usize = limits::MAX_PART_NAME_BYTES;
    #[pymodule_export]
    const MAX_KEY_BYTES: usize = raftwright::kv::MAX_KEY_BYTES;
    #[pymodule_export]
    const MAX_VALUE_BYTES: usize = raftwright::kv::MAX_VALUE_BYTES;
    #[pymodule_export]
    const FORM_2: &[u8] = crate::values::FORM_2;
    #[pymodule_export]
    const TEST_TIMEOUT: u64 = raftwright::testing::TIMEOUT.as_secs();

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::once::fill_pyo3s(module.py())
    }

    #[pyfunction]
    fn unblock_handled_signals() {
        raftwright::unblock_handled_signals();
    }

    /// A new secret, for a cluster's nodes and clients to share.
    #[pyfunction]
    fn keygen() -> PyResult<String> {
        raftwright::security::keygen().map_err(raise)
    }

    /// The seconds in a duration as the library writes it.
    #[pyfunction]
    fn seconds(text: &str) -> PyResult<f64> {
        let duration = humantime::parse_duration(text);
        Ok(duration.map_err(|error| PyValueError::new_err(error.to_string()))?.as_secs_f64())
    }

    /// A duration as the library reads it.
    #[pyfunction]
    fn duration_text(duration: Seconds) -> String {
        humantime::format_duration(duration.0).to_string()
    }

    /// Runs the `raftwright` command. `python` with `options` starts another copy of it.
    #[pyfunction]
    fn main(py: Python<'_>, python: PathBuf, options: Vec<OsString>, words: Vec<OsString>) -> u8 {
        py.detach(|| {
            let status = raftwright_cli::run(&Program::new(python).arguments(options), words);
            // No Rust `main` ends to do this.
            let _ = std::io::stdout().flush();
            status
        })
    }
}
