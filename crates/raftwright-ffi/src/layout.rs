//! The parts of a testing cluster, for a host that starts its nodes by itself.

use libc::size_t;
use raftwright::testing;

use crate::{
    argument::{Text, required},
    code::Code,
    error::{ErrorOut, free, give, guard, misuse},
    reply::{ReplyOut, answer},
};

/// A temporary directory and reserved loopback ports, for a test that starts its whole service from
/// each node's keys. One thread at a time may use it.
pub struct Layout(testing::Layout);

/// Makes room for `size` founders. Free it with `raftwright_layout_free`. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_layout_new(
    size: size_t,
    layout: Option<&mut *mut Layout>,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let out = required(layout, "layout")?;
        *out = give(Layout(testing::Layout::new(size)?));
        Ok(())
    })
}

/// Makes room for one more node, which will join the founders.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_layout_add(layout: Option<&mut Layout>, error: ErrorOut<'_>) -> Code {
    guard(error, || required(layout, "layout")?.0.add().map(drop))
}

/// Each node's config. Reply: JSON, an array of objects with the keys "name", "data_dir", "listen",
/// "seeds" and "expect".
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_layout_nodes(
    layout: Option<&Layout>,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    answer(reply, error, || Ok(required(layout, "layout")?.0.nodes().to_vec()))
}

/// Deletes the directory, frees the ports, and frees the layout. Stop its nodes first.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_layout_free(layout: Option<Box<Layout>>) {
    free(layout);
}

/// The number of the node that leads, or `RAFTWRIGHT_NO_LEADER`. `statuses` is a JSON array of each
/// node's status, with null for one that is stopped. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_find_leader(
    statuses: Text,
    number: Option<&mut size_t>,
    error: ErrorOut<'_>,
) -> Code {
    guard(error, || {
        let (json, out) = (statuses.get("statuses")?, required(number, "number")?);
        let statuses: Vec<_> = serde_json::from_str(json)
            .map_err(|error| misuse(format!("`statuses` is not an array of statuses: {error}")))?;
        *out = testing::find_leader(&statuses)?;
        Ok(())
    })
}
