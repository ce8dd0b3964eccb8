//! Random bytes from the system.

use raftwright_core::{Error, ErrorCode};

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        let message = format!("the system refused to give random bytes: {error}; check its limits");
        Error::new(ErrorCode::Internal, message)
    })?;
    Ok(bytes)
}
