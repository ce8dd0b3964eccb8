//! The `raftwright` command: operates any Raftwright cluster, and runs a key-value node.

use std::process::ExitCode;

use raftwright_cli::Program;

fn main() -> ExitCode {
    raftwright_cli::run(&Program::current(), std::env::args_os().skip(1)).into()
}
