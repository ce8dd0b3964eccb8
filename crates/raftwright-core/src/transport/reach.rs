//! What dialling an address has found.

use std::fmt;

use crate::{
    io::Closed,
    types::limits::printable,
    types::{Error, ErrorCode, NodeId},
};

/// What is wrong with an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    Unresolved(String),
    Refused,
    Broken(String),
    Silent,
    Junk(String),
    /// The hellos did not fit.
    Refusal(Error),
}

impl From<Closed> for Problem {
    fn from(closed: Closed) -> Self {
        match closed {
            Closed::Refused => Self::Refused,
            Closed::Broken(why) => Self::Broken(printable(&why)),
            Closed::Junk(what) => Self::Junk(printable(&what)),
            Closed::Unauthenticated(why) => {
                Self::Refusal(Error::new(ErrorCode::Unauthenticated, printable(&why)))
            }
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unresolved(why) => write!(f, "unresolved ({why})"),
            Self::Refused => f.write_str("connection refused (nothing listens there)"),
            Self::Broken(why) => write!(f, "connection failed ({why})"),
            Self::Silent => f.write_str("silent (no answer in time)"),
            Self::Junk(what) => write!(f, "not a Raftwright node ({what})"),
            Self::Refusal(error) if error.code() == ErrorCode::WrongCluster => {
                write!(f, "other cluster ({})", error.message())
            }
            Self::Refusal(error) => write!(f, "{} ({})", error.code(), error.message()),
        }
    }
}

/// What was found at one answer for an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The first try has not ended.
    Pending,
    Myself,
    Peer(NodeId),
    Failed(Problem),
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending => f.write_str("no answer yet"),
            Self::Myself => f.write_str("this node itself answers"),
            Self::Peer(id) => write!(f, "node {id} answers"),
            Self::Failed(problem) => problem.fmt(f),
        }
    }
}
