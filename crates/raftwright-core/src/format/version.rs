//! Agreeing on a version of the wire protocol.

use std::ops::RangeInclusive;

use super::proto as pb;
use crate::types::{Error, ErrorCode};

pub fn protocol_range(range: &RangeInclusive<u32>) -> pb::Hello {
    pb::Hello { protocol_min: *range.start(), protocol_max: *range.end(), ..Default::default() }
}

/// The highest protocol version that both sides speak.
pub fn speak_one_protocol(ours: &RangeInclusive<u32>, hello: &pb::Hello) -> Result<u32, Error> {
    let (min, max) = (hello.protocol_min, hello.protocol_max);
    let highest = max.min(*ours.end());
    if highest >= min.max(*ours.start()) {
        return Ok(highest);
    }
    Err(Error::new(
        ErrorCode::IncompatibleVersion,
        format!(
            "one side speaks protocol versions {min} to {max}, and the other {} to {}. Upgrade the \
             older one.",
            ours.start(),
            ours.end()
        ),
    ))
}
