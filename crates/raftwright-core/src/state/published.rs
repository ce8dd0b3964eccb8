//! Applying publications, and the published data in snapshots.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use crate::{
    format::proto as pb,
    types::{Error, Publication, Published, PublishedValue, check_published_size},
};

impl Publication {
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

impl Published {
    /// Applies an encoded publication in an entry of `term`, whole or not at all.
    pub(crate) fn apply(&mut self, encoded: &Bytes, term: u64) -> Result<(), Error> {
        let items = pb::decode::<pb::Publication>("a publication", encoded)?.items.into_iter();
        let changes: BTreeMap<_, _> =
            items.map(|item| (item.key, (!item.deleted).then_some(item.value))).collect();
        let kept = self.0.iter().filter(|(key, _)| !changes.contains_key(*key));
        let set = changes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let next = kept.map(|(key, item)| (key, &item.value)).chain(set);
        check_published_size(
            "the published data would have",
            next.map(|(k, v)| k.len() + v.len()),
        )?;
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
    use crate::{
        types::limits::{MAX_PUBLISHED_BYTES, MAX_PUBLISHED_KEYS},
        types::{ErrorCode, check_publication},
    };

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
