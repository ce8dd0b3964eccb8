//! The limits that users can meet, and the checks for text that people type.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use crate::{Error, ErrorCode, Policy, Voters};

/// The largest command.
pub const MAX_COMMAND_BYTES: usize = 8 << 20;
/// The bytes of commands that may wait on one node before it answers `overloaded`.
/// Each counts [`REQUEST_OVERHEAD`] more than its length.
pub const MAX_WAITING_BYTES: usize = 64 << 20;
/// About what a waiting request costs besides its command.
pub const REQUEST_OVERHEAD: usize = 256;
/// The largest frame from a node whose hello was accepted: a command, with room for its wrapping.
pub const MAX_FRAME_BYTES: usize = MAX_COMMAND_BYTES + (1 << 20);
/// The largest frame from an admin client: a publication, however much of it JSON must escape.
pub const MAX_ADMIN_BYTES: usize = 2 << 20;
/// The largest frame from anyone else.
pub const MAX_HELLO_BYTES: usize = 64 << 10;
/// The most members, learners included.
pub const MAX_MEMBERS: usize = 64;
/// The highest number of voters that a policy may hold, or have as its floor.
pub const MAX_POLICY_VOTERS: u32 = 9;
/// The most seeds.
pub const MAX_SEEDS: usize = 64;
/// The longest name of a node or cluster, in bytes. A host name fits.
pub const MAX_NAME_BYTES: usize = 253;
/// The most bytes in the keys and values of one node's tags.
pub const MAX_TAG_BYTES: usize = 4096;
/// The most bytes in all published keys and values.
pub const MAX_PUBLISHED_BYTES: usize = 256 << 10;
/// The most published keys.
pub const MAX_PUBLISHED_KEYS: usize = 1024;
/// The longest published key, in bytes.
pub const MAX_PUBLISHED_KEY_BYTES: usize = 256;

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::InvalidConfig, message)
}

/// Checks the name of a node or a cluster.
pub fn check_name(name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        let found = name.len();
        return Err(invalid(format!(
            "a name has 1 to {MAX_NAME_BYTES} bytes, and this has {found}"
        )));
    }
    match name.chars().find(|c| !c.is_alphanumeric() && !"-_.".contains(*c)) {
        Some(c) => Err(invalid(format!(
            "the name {name:?} contains {c:?}; use letters, digits, '-', '_' and '.'"
        ))),
        None => Ok(()),
    }
}

/// Whether two names are the same name. Letter case does not count.
pub fn same_name(a: &str, b: &str) -> bool {
    folded(a).eq(folded(b))
}

/// Unlike `str::to_lowercase`, this treats a letter alike wherever it stands.
pub(crate) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// Checks an address that others are to dial: `host:port`, with brackets around an IPv6 address.
pub fn check_address(address: &str) -> Result<(), Error> {
    let shown: String = address.chars().take(MAX_NAME_BYTES).collect();
    let refuse = |why: &str| Err(invalid(format!("the address {shown:?} {why}")));
    let Some((host, port)) = address.rsplit_once(':').filter(|_| !address.ends_with(']')) else {
        return refuse("has no port; write it as host:port");
    };
    if !port.bytes().all(|b| b.is_ascii_digit()) || !matches!(port.parse::<u16>(), Ok(1..)) {
        return refuse("needs a port from 1 to 65535");
    }
    let ip = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => match inner.parse::<Ipv6Addr>() {
            Ok(ip) => Some(IpAddr::V6(ip)),
            Err(_) => return refuse("has no IPv6 address between its brackets"),
        },
        None => {
            let fits = |b: u8| b.is_ascii_alphanumeric() || b"-_.".contains(&b);
            if host.is_empty() || host.len() > MAX_NAME_BYTES || !host.bytes().all(fits) {
                return refuse("is not host:port; an IPv6 address is written as [::1]:7400");
            }
            host.parse().ok()
        }
    };
    // Resolvers read "0" and "0.0" as 0.0.0.0 too.
    let zeros = host.bytes().all(|b| b"0.".contains(&b));
    if zeros || ip.is_some_and(|ip| ip.to_canonical().is_unspecified()) {
        return refuse("is a wildcard, which other nodes cannot dial; give a host name or an IP");
    }
    Ok(())
}

/// Checks a node's tags.
pub fn check_tags(tags: &BTreeMap<String, String>) -> Result<(), Error> {
    let bytes: usize = tags.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_TAG_BYTES {
        return Err(invalid(format!("the tags have {bytes} bytes; the limit is {MAX_TAG_BYTES}")));
    }
    for (key, value) in tags {
        if key.is_empty() || key.chars().chain(value.chars()).any(char::is_control) {
            return Err(invalid(format!(
                "the tag {key:?} = {value:?} needs a key, and no control characters"
            )));
        }
    }
    Ok(())
}

/// Checks a policy.
pub fn check_policy(policy: &Policy) -> Result<(), Error> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let (floor, range) = (policy.min_voters, 1..=MAX_POLICY_VOTERS);
    Err(invalid(match policy.voters {
        Voters::Exactly(count) if !range.contains(&count) => {
            format!("`voters` is {count}; use auto, manual, or 1 to {MAX_POLICY_VOTERS}")
        }
        _ if !range.contains(&floor) => {
            format!("`min_voters` is {floor}; use 1 to {MAX_POLICY_VOTERS}")
        }
        Voters::Exactly(count) if count < floor => {
            format!(
                "`min_voters` is {floor}, above `voters`, which is {count}; change both at once"
            )
        }
        _ if policy.stable_for.max(policy.replace_after) > YEAR => {
            "`stable_for` and `replace_after` are at most a year".into()
        }
        _ => return Ok(()),
    }))
}

/// Text from a peer, made safe for a log or a terminal.
pub(crate) fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 2000;
    text.chars().take(MAX_CHARS).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_that_can_be_dialled_pass() {
        for address in ["127.0.0.1:1", "[::1]:7400", "n1.raft_svc.local.:65535", "LocalHost:80"] {
            assert_eq!(check_address(address), Ok(()), "{address}");
        }
    }

    #[test]
    fn each_bad_address_is_told_what_is_wrong() {
        for (address, cure) in [
            ("host", "no port"),
            ("[::1]", "no port"),
            ("host:0", "1 to 65535"),
            ("host:+80", "1 to 65535"),
            ("host:65536", "1 to 65535"),
            ("::1:7400", "[::1]:7400"),
            ("http://host:7400", "not host:port"),
            (":7400", "not host:port"),
            ("0.0.0.0:7400", "wildcard"),
            ("0:7400", "wildcard"),
            ("[::]:7400", "wildcard"),
            ("[::ffff:0.0.0.0]:7400", "wildcard"),
        ] {
            let error = check_address(address).unwrap_err();
            assert!(error.message().contains(cure), "{address}: {error}");
        }
    }

    #[test]
    fn tags_fit_up_to_their_limit() {
        let tags = |bytes| [("k".into(), "v".repeat(bytes))].into();
        assert_eq!(check_tags(&tags(MAX_TAG_BYTES - 1)), Ok(()));
        assert!(check_tags(&tags(MAX_TAG_BYTES)).unwrap_err().message().contains("limit is 4096"));
    }

    #[test]
    fn names_ignore_case_and_refuse_what_a_terminal_would_obey() {
        assert!(same_name("Ärger-1", "ärger-1") && !same_name("n1", "n11"));
        assert_eq!(check_name("Ärger-1.local"), Ok(()));
        for name in ["", "a b", "a\u{1b}[2J", &"n".repeat(254)] {
            assert!(check_name(name).is_err(), "{name:?}");
        }
    }
}
