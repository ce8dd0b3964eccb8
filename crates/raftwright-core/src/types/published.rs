//! The small map that leaders write and every member reads.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    error::{Error, ErrorCode},
    limits::{MAX_PUBLISHED_BYTES, MAX_PUBLISHED_KEY_BYTES, MAX_PUBLISHED_KEYS},
};

/// Keys to set and to delete in the published data, all at once. The last word on a key counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Publication(pub(crate) BTreeMap<String, Option<String>>);

impl Publication {
    /// A publication that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a key.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.insert(key.into(), Some(value.into()));
        self
    }

    /// Deletes a key, if it is there.
    pub fn delete(mut self, key: impl Into<String>) -> Self {
        self.0.insert(key.into(), None);
        self
    }
}

/// Refuses a bad key, and a publication that is over the limits by itself.
pub fn check_publication(publication: &Publication) -> Result<(), Error> {
    let size = |(key, value): (&String, &Option<String>)| {
        key.len() + value.as_ref().map_or(0, String::len)
    };
    check_published_size("the publication has", publication.0.iter().map(size))?;
    for key in publication.0.keys() {
        if key.len() > MAX_PUBLISHED_KEY_BYTES {
            let message = format!(
                "a published key has at most {MAX_PUBLISHED_KEY_BYTES} bytes, and this has {}",
                key.len()
            );
            return Err(Error::new(ErrorCode::TooLarge, message));
        } else if key.is_empty() || key.chars().any(char::is_control) {
            let message =
                format!("the key {key:?} is empty or has a control character; choose another");
            return Err(Error::new(ErrorCode::Misuse, message));
        }
    }
    Ok(())
}

/// These limits run at apply time, so a change of them needs a new feature level.
pub(crate) fn check_published_size(
    subject: &str,
    sizes: impl Iterator<Item = usize>,
) -> Result<(), Error> {
    let (keys, bytes) = sizes.fold((0, 0), |(keys, bytes), size| (keys + 1, bytes + size));
    if keys <= MAX_PUBLISHED_KEYS && bytes <= MAX_PUBLISHED_BYTES {
        return Ok(());
    }
    let message = format!(
        "{subject} {keys} keys and {bytes} bytes, and the limits are {MAX_PUBLISHED_KEYS} and \
         {MAX_PUBLISHED_BYTES}. Nothing was published. Delete keys, or keep larger data in the \
         state machine."
    );
    Err(Error::new(ErrorCode::TooLarge, message))
}

/// What leaders have published. Values outlive the leader that wrote them. A clone shares them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Published(pub(crate) Arc<BTreeMap<String, PublishedValue>>);

impl Serialize for Published {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BTreeMap::serialize(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Published {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(|items| Self(Arc::new(items)))
    }
}

/// One published value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PublishedValue {
    /// The text.
    pub value: String,
    /// The term that wrote it. If the cluster's is higher, it is an earlier leader's word.
    #[serde(default)]
    pub term: u64,
}

impl Published {
    /// A key's value.
    pub fn get(&self, key: &str) -> Option<&PublishedValue> {
        self.0.get(key)
    }

    /// The keys and values, by key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &PublishedValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
