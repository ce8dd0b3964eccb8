//! The `raftwright` command: operates any Raftwright cluster, and runs a key-value node.

mod cure;
mod demo;
mod duration;
mod failure;
mod offline;
mod operator;
mod serve;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand, error::ErrorKind};

use crate::failure::Failure;

/// Operates any Raftwright cluster, and runs a key-value node to try things on.
#[derive(Parser)]
#[command(name = "raftwright", version, after_help = EXIT_STATUSES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUSES: &str = "Exit status: 0 done; 1 refused or failed; 2 bad usage or config; \
                             78 this data directory must not run here.";

#[derive(Subcommand)]
enum Command {
    /// Run a key-value node until SIGTERM or SIGINT
    Serve(Box<serve::Flags>),
    #[command(flatten)]
    Operator(operator::Command),
    #[command(flatten)]
    Offline(offline::Command),
    /// Watch a cluster form, grow from three to five under writes, survive a crash and refuse a clone
    Demo,
}

fn main() -> ExitCode {
    let (result, json) = match Arguments::try_parse().map(|arguments| arguments.command) {
        Ok(Command::Serve(flags)) => (serve::run(*flags), false),
        Ok(Command::Operator(command)) => (command.run(), command.wants_json()),
        Ok(Command::Offline(command)) => (command.run(), command.wants_json()),
        Ok(Command::Demo) => (demo::run(), false),
        Err(error) => match error.kind() {
            ErrorKind::DisplayHelp
            | ErrorKind::DisplayVersion
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
            _ => (Err(Failure::usage(&error)), std::env::args_os().any(|word| word == "--json")),
        },
    };
    result.map_or_else(|failure| failure.report(json), |()| ExitCode::SUCCESS)
}
