//! The flags of `vouch`, the one command that takes either a stopped node or a running one.

use std::{env, time::Duration};

use clap::Args;
use raftwright::{Error, ErrorCode};

use super::Asking;
use crate::{credentials, duration, operator::Online};

#[derive(Args)]
#[group(id = "vouch")]
pub struct Flags {
    #[command(flatten)]
    pub asking: Asking,
    /// The running node's own Raft address [default: RAFTWRIGHT_ADDR, if no directory is named]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "data_dir")]
    addr: Option<String>,
    /// How long to wait for a running node [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_timeout)]
    timeout: Option<Duration>,
    #[command(flatten)]
    credentials: credentials::Flags,
}

impl Flags {
    /// The running node that is meant, unless a directory is.
    pub fn online(&self) -> Result<Option<Online>, Error> {
        let offline = &self.asking.offline;
        let addr = match &self.addr {
            Some(addr) => addr.clone(),
            None if offline.data_dir.is_some() || offline.named_directory()?.is_some() => {
                return Ok(None);
            }
            None => env::var("RAFTWRIGHT_ADDR").map_err(|_| {
                let message = "no node was named; give --addr for a running node, or --data-dir \
                               for a stopped one";
                Error::new(ErrorCode::InvalidConfig, message)
            })?,
        };
        Ok(Some(Online {
            addr,
            json: offline.json,
            timeout: self.timeout,
            config: offline.config.clone(),
            credentials: self.credentials.clone(),
        }))
    }
}
