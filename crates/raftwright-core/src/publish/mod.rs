//! The small map that leaders write and every member reads.

mod askers;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::askers::{Access, PublishedRequests};
use crate::{
    Error, ErrorCode,
    limits::{MAX_PUBLISHED_BYTES, MAX_PUBLISHED_KEY_BYTES, MAX_PUBLISHED_KEYS},
    proto as pb,
};

/// Keys to set and to delete in the published data, all at once. The last word on a key counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Publication(BTreeMap<String, Option<String>>);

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

    pub(crate) fn encode(&self) -> Vec<u8> {
        let item = |(key, value): (&String, &Option<String>)| pb::PublishedItem {
            key: key.clone(),
            value: value.clone().unwrap_or_default(),
            deleted: value.is_none(),
            ..Default::default()
        };
        pb::encode(&pb::Publication {
            items: self.0.iter().map(item).collect(),
            ..Default::default()
        })
    }
}

/// Refuses a bad key, and a publication that is over the limits by itself.
pub fn check_publication(publication: &Publication) -> Result<(), Error> {
    let size = |(key, value): (&String, &Option<String>)| {
        key.len() + value.as_ref().map_or(0, String::len)
    };
    check_size("the publication has", publication.0.iter().map(size))?;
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
fn check_size(subject: &str, sizes: impl Iterator<Item = usize>) -> Result<(), Error> {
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
pub struct Published(Arc<BTreeMap<String, PublishedValue>>);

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

    /// Applies an encoded publication in an entry of `term`, whole or not at all.
    pub(crate) fn apply(&mut self, encoded: &Bytes, term: u64) -> Result<(), Error> {
        let items = pb::decode::<pb::Publication>("a publication", encoded)?.items.into_iter();
        let changes: BTreeMap<_, _> =
            items.map(|item| (item.key, (!item.deleted).then_some(item.value))).collect();
        let kept = self.0.iter().filter(|(key, _)| !changes.contains_key(*key));
        let set = changes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let next = kept.map(|(key, item)| (key, &item.value)).chain(set);
        check_size("the published data would have", next.map(|(k, v)| k.len() + v.len()))?;
        let data = Arc::make_mut(&mut self.0);
        for (key, value) in changes {
            match value {
                Some(value) => data.insert(key, PublishedValue { value, term }),
                None => data.remove(&key),
            };
        }
        Ok(())
    }

    pub(crate) fn to_proto(&self) -> impl Iterator<Item = pb::PublishedItem> {
        self.0.iter().map(|(key, item)| pb::PublishedItem {
            key: key.clone(),
            value: item.value.clone(),
            term: item.term,
            ..Default::default()
        })
    }

    pub(crate) fn from_proto(items: &[pb::PublishedItem]) -> Self {
        let entry = |item: &pb::PublishedItem| {
            (item.key.clone(), PublishedValue { value: item.value.clone(), term: item.term })
        };
        Self(Arc::new(items.iter().map(entry).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(published: &mut Published, publication: Publication, term: u64) -> Result<(), Error> {
        check_publication(&publication)?;
        published.apply(&publication.encode().into(), term)
    }

    #[test]
    fn each_value_carries_the_term_that_wrote_it() {
        let mut published = Published::default();
        let first = Publication::new().set("a", "1").set("b", "2").set("c", "3");
        apply(&mut published, first, 4).unwrap();
        apply(&mut published, Publication::new().set("b", "").delete("c").delete("d"), 5).unwrap();
        let items: Vec<_> = published.iter().map(|(k, v)| (k, v.value.as_str(), v.term)).collect();
        assert_eq!(items, [("a", "1", 4), ("b", "", 5)]);
        assert_eq!(Published::from_proto(&published.to_proto().collect::<Vec<_>>()), published);
    }

    #[test]
    fn a_publication_past_a_limit_changes_nothing() {
        let (mut published, half) = (Published::default(), "x".repeat(MAX_PUBLISHED_BYTES / 2));
        apply(&mut published, Publication::new().set("a", &half), 1).unwrap();
        let before = published.clone();
        let many =
            (0..MAX_PUBLISHED_KEYS).fold(Publication::new(), |p, n| p.set(n.to_string(), ""));
        for (publication, code) in [
            (Publication::new().set("b", &half).set("c", "small"), ErrorCode::TooLarge),
            (many, ErrorCode::TooLarge),
            (Publication::new().delete("k".repeat(257)), ErrorCode::TooLarge),
            (Publication::new().set("", "v"), ErrorCode::Misuse),
            (Publication::new().set("a\u{1b}[2J", "v"), ErrorCode::Misuse),
        ] {
            assert_eq!(apply(&mut published, publication, 2).unwrap_err().code(), code);
            assert_eq!(published, before);
        }
        apply(&mut published, Publication::new().set("b", &half).delete("a"), 2).unwrap();
    }
}
