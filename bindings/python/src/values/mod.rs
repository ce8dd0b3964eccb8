//! The walks over Python values: the default codec of `Replicated`, and the digest.
//!
//! A payload is JSON. What JSON would lose or change is an object with one key, its tag, as in
//! `{"$tuple":[1,2]}`. There are two forms:
//!
//! - Form 1 has six tags: `$bytes`, `$dict`, `$frozenset`, `$int`, `$set` and `$tuple`. Any other
//!   key is only a key. Every build reads it.
//! - Form 2 begins with [`FORM_2`], which is not JSON, so a build that knows only form 1 fails on
//!   it. Every first key that begins with `$` is a tag. The package's [shapes](shape) give the tags
//!   of further types, and `{"$ref":3}` is an object that came earlier.
//!
//! For `$ref`, the writer and the reader number objects alike. One that is made empty and then
//! filled gets its number where it begins, so that it can hold itself. One that is made from its
//! parts gets its number where it ends. Scalars get none.

mod capture;
mod digest;
mod json;
mod objects;
mod read;
mod shape;
mod write;

use std::collections::HashMap;

pub use self::{
    digest::digest_of,
    read::loads,
    write::{UnencodableError, capture_of, dumps},
};

/// What a payload of form 2 begins with.
pub const FORM_2: &[u8] = b"v2:";

/// How deep containers and objects may nest. The walks recurse, so this bounds their stack.
const MAX_DEPTH: usize = 500;

/// A map with a quick hash. Its keys are addresses, or are few.
type Map<K, V> = HashMap<K, V, foldhash::fast::FixedState>;
