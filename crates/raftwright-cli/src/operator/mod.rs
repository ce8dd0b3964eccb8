//! The commands that ask a running node, in whatever service and language embeds it.

pub mod history;
pub mod members;
mod status;

use std::time::Duration;

use clap::{Args, Subcommand};
use raftwright::{Admin, Error};

use crate::{duration, failure::Failure, terminal};

#[derive(Subcommand)]
pub enum Command {
    /// Show one node, its state and why
    Status(Online),
    /// Show the members, their health, and the failure tolerance
    Members(Online),
    /// Show recent membership changes, oldest first, each with its reason
    History(Online),
}

impl Command {
    pub fn run(&self) -> Result<(), Failure> {
        match self {
            Self::Status(online) => online.show(&online.connect()?.status()?, status::render),
            Self::Members(online) => online.show(&online.connect()?.members()?, members::render),
            Self::History(online) => online.show(&*online.connect()?.history()?, history::render),
        }
    }

    pub fn wants_json(&self) -> bool {
        match self {
            Self::Status(online) | Self::Members(online) | Self::History(online) => online.json,
        }
    }
}

/// The flags of every online command.
#[derive(Args)]
pub struct Online {
    /// The Raft address of any member
    #[arg(long, env = "RAFTWRIGHT_ADDR", value_name = "HOST:PORT")]
    addr: String,
    /// Print JSON, also for an error
    #[arg(long)]
    json: bool,
    /// How long to wait for the node
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = duration::parse_timeout)]
    timeout: Duration,
}

impl Online {
    fn connect(&self) -> Result<Admin, Error> {
        Admin::connect_timeout(self.addr.trim(), self.timeout)
    }

    fn show<T>(&self, answer: &T, render: fn(&T) -> String) -> Result<(), Failure>
    where
        T: serde::Serialize + ?Sized,
    {
        if self.json { terminal::print_json(&answer) } else { terminal::print(&render(answer)) }
    }
}
