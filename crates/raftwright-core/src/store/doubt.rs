//! Why a data directory is in doubt.

use crate::format::proto as pb;

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DoubtCause {
    Moved = 1,
    Copied = 2,
    Restored = 3,
    Forgotten = 4,
}

impl DoubtCause {
    pub fn of(metadata: &pb::NodeMetadata) -> Option<Self> {
        metadata.doubt.as_ref().map(|doubt| match doubt.cause {
            1 => Self::Moved,
            2 => Self::Copied,
            3 => Self::Restored,
            _ => Self::Forgotten,
        })
    }

    /// Why the directory is in doubt, if it is.
    pub fn describe(metadata: &pb::NodeMetadata) -> Option<String> {
        let address = &metadata.get_doubt().address;
        Some(match Self::of(metadata)? {
            Self::Moved => {
                format!("was last used at {address}, so it was moved or its disk was cloned")
            }
            Self::Copied => format!("is a copy of the one last used at {address}, or was restored"),
            Self::Restored => "was marked as restored".into(),
            Self::Forgotten => {
                "lacks what another member saw it store, so it was rolled back".into()
            }
        })
    }
}
