//! The token that a leader fences its writes with.

use std::{fmt, num::NonZeroU64};

use serde::{Deserialize, Serialize};

use super::error::{Error, ErrorCode};

/// One term of leadership. A write sent with it applies only within that term.
///
/// It is not a lease: its holder may have been deposed without knowing it yet. To guard something
/// outside the cluster, send the [`fence`](Self::fence) along, and refuse a lower one there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Token(NonZeroU64);

impl Token {
    /// The token with this fencing number, unless that is zero.
    pub fn new(fence: u64) -> Option<Self> {
        NonZeroU64::new(fence).map(Self)
    }

    /// The fencing number, which is the leader's term. Each later leader's is higher, also after
    /// `recover` or `restore`, unless the data used for that is from before another of the two.
    /// `import` starts the numbers again.
    pub fn fence(self) -> u64 {
        self.0.get()
    }

    /// The error for a write with this token that met `term`.
    pub(crate) fn refusal(self, term: u64) -> Error {
        let message = format!(
            "the write carries the token of term {self}, and the cluster is in term {term}, so it \
             did not apply. Stop acting as the leader until this node has a new token."
        );
        Error::new(ErrorCode::NotLeader, message)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
