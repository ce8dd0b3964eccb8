//! The generated wire and disk formats, and the way in and out of them.

use bytes::Bytes;
use protobuf::Message;

use crate::{
    types::limits::printable,
    types::{Error, ErrorCode},
};

#[allow(warnings, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/proto/mod.rs"));
}

pub use generated::{
    disk::*,
    state::{ConfigChange_oneof_kind as ConfigChangeKind, Header_oneof_kind as HeaderKind, *},
    wire::{Frame_oneof_body as Body, *},
};

/// The format number of the metadata, of entries and of replicated states.
pub const FORMAT: u32 = 1;

/// Refuses what a later release wrote.
pub fn check_format(what: &str, format: u32) -> Result<(), Error> {
    match format {
        0 => Err(corrupt(what, "it has no format number")),
        1..=FORMAT => Ok(()),
        _ => Err(Error::new(
            ErrorCode::IncompatibleVersion,
            format!(
                "{what} has format {format}, and this build reads formats up to {FORMAT}. \
                 Upgrade Raftwright on this node."
            ),
        )),
    }
}

pub fn corrupt(what: &str, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Corrupt, format!("{what} is damaged: {why}"))
}

pub fn encode(message: &impl Message) -> Vec<u8> {
    message.write_to_bytes().expect("proto3 has no required fields, and a Vec takes any write")
}

/// Byte fields of the result share `bytes`.
pub fn decode<M: Message>(what: &str, bytes: &Bytes) -> Result<M, Error> {
    M::parse_from_carllerche_bytes(bytes).map_err(|error| corrupt(what, error))
}

pub fn frame(body: Body) -> Bytes {
    encode(&Frame { body: Some(body), ..Frame::default() }).into()
}

/// The same bytes as `frame(Body::raft(..))`, with one copy of the entries instead of two.
pub fn raft_frame(message: &raft::eraftpb::Message) -> Bytes {
    const RAFT_FIELD_TAG: u8 = 4 << 3 | 2;
    let mut bytes = Vec::with_capacity(message.compute_size() as usize + 6);
    bytes.push(RAFT_FIELD_TAG);
    message.write_length_delimited_to_vec(&mut bytes).expect("a Vec takes any write");
    bytes.into()
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        Self { code: error.code().to_string(), message: error.message().into(), ..Self::default() }
    }
}

impl From<&Refusal> for Error {
    fn from(refusal: &Refusal) -> Self {
        let said = Some(&*refusal.message).filter(|message| !message.is_empty());
        let message = said.unwrap_or("the other side refused, and gave no reason; see its log");
        Self::new(ErrorCode::from_peer(&refusal.code), printable(message))
    }
}

#[cfg(test)]
mod tests {
    use super::Body;
    use super::*;

    #[test]
    fn a_raft_frame_is_an_ordinary_frame() {
        let message = raft::eraftpb::Message { to: 7, term: 300, ..Default::default() };
        assert_eq!(raft_frame(&message), frame(Body::raft(encode(&message).into())));
    }

    /// RUSTSEC-2024-0437 reports unbounded recursion in protobuf 2; 2.28 refuses such input.
    #[test]
    fn a_million_nested_groups_are_an_error_and_not_a_stack_overflow() {
        let start_group = [0xfb, 0x07]; // field 127, wire type 3
        let bytes = Bytes::from(start_group.repeat(1_000_000));
        assert!(decode::<Frame>("a frame", &bytes).is_err());
    }

    /// For a list of such values, protobuf 2 reserves whatever length the input claims, and a few
    /// bytes could abort the host.
    #[test]
    fn no_message_has_a_list_of_fixed_width_values() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/proto")).unwrap() {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            for kind in ["fixed", "sfixed", "float", "double", "bool"] {
                assert!(!text.contains(&format!("repeated {kind}")), "use `repeated uint64`");
            }
        }
        // `predecessors`, packed, with a length of 2^56.
        let claim = Bytes::from_static(b"\x3a\x80\x80\x80\x80\x80\x80\x80\x80\x01");
        let config = decode::<ClusterConfig>("a configuration", &claim).unwrap_or_default();
        assert_eq!(config.predecessors.capacity(), 0);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = check_format("the log", FORMAT + 1).unwrap_err();
        assert_eq!(error.code(), ErrorCode::IncompatibleVersion);
        assert!(error.message().starts_with("the log has format 2"));
    }
}
