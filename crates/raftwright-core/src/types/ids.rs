//! Identifiers. Each is its own type, so that one cannot stand in for another.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It is a random number other than zero, shown as 16 hexadecimal digits.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u64);

        impl $name {
            /// The ID with this number, unless that is zero.
            pub fn new(number: u64) -> Option<Self> {
                (number != 0).then_some(Self(number))
            }

            /// The ID as a number.
            pub fn get(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                u64::from_str_radix(&text, 16)
                    .ok()
                    .and_then(Self::new)
                    .ok_or_else(|| de::Error::custom("an ID is 16 hexadecimal digits"))
            }
        }
    };
}

random_id! {
    /// A node's identity, minted with its data directory.
    NodeId
}

random_id! {
    /// A cluster's identity, minted at formation.
    ClusterId
}

random_id! {
    /// The name of a snapshot file.
    FileId
}

/// A connection. The core numbers them, and never uses a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// A request. The driver numbers them below 2^63, and may use a number again once an output has
/// named it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

impl RequestId {
    const INTERNAL: u64 = 1 << 63;

    /// A request that the core makes of itself.
    pub(crate) fn internal(number: u64) -> Self {
        Self(Self::INTERNAL | number)
    }

    pub(crate) fn is_internal(self) -> bool {
        self.0 >= Self::INTERNAL
    }
}
