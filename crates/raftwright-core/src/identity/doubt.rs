//! A node whose directory may be a copy, or may have forgotten promises.
//!
//! It sends no Raft message. It connects under a new ID, says which ID it claims, and leaves doubt
//! in one of three ways: the original answers, and it stops; a leader admits the new ID to replace
//! the old; or it has an excuse, finds no original, and resumes.

use std::collections::BTreeMap;

use super::{Standing, claims::original_answers, final_refusal};
use crate::{
    ClusterId, Error, ErrorCode, NodeId, Time, admission::Joining, context::Context, link::Reach,
    proto as pb, replica::Replica,
};

/// After every address has answered, the heartbeats that members get to challenge the original.
const CHALLENGE_HEARTBEATS: u32 = 4;
/// The election timeouts for which a node that lists no other member waits to be dialled by one.
/// Its directory may be from before the others joined.
const ALONE_TIMEOUTS: u32 = 2;

const ALONE: &str = "it is its cluster's only member";

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Moved = 1,
    Copied = 2,
    Restored = 3,
    Forgotten = 4,
}

impl Cause {
    pub fn of(record: &pb::Record) -> Option<Self> {
        record.doubt.as_ref().map(|doubt| match doubt.cause {
            1 => Self::Moved,
            2 => Self::Copied,
            3 => Self::Restored,
            _ => Self::Forgotten,
        })
    }

    /// Puts the record in doubt. An earlier doubt keeps its address, and its cause if that is graver.
    pub fn record(self, record: &mut pb::Record) {
        let address = record.address.clone();
        let doubt = record.mut_doubt();
        doubt.cause = doubt.cause.max(self as u32);
        if doubt.address.is_empty() {
            doubt.address = address;
        }
    }

    /// Why the record is in doubt, if it is.
    pub fn describe(record: &pb::Record) -> Option<String> {
        let address = &record.get_doubt().address;
        Some(match Self::of(record)? {
            Self::Moved => {
                format!("was last used at {address}, so it was moved or its disk was cloned")
            }
            Self::Copied => format!("is a copy of the one last used at {address}, or was restored"),
            Self::Restored => "was marked as restored".into(),
            Self::Forgotten => {
                "lacks entries that the leader saw it store, so it was rolled back".into()
            }
        })
    }
}

pub struct Doubt {
    pub joining: Joining,
    since: Time,
    /// When every address that the original could be found through had answered or failed.
    searched: Option<Time>,
}

impl Doubt {
    /// Changes to a new ID. It is not stored until it is admitted, so no copy can share it.
    pub fn begin(cx: &mut Context, cluster: ClusterId) -> Self {
        cx.links.close_peers(&mut cx.env);
        cx.me.claims = Some(cx.me.id);
        cx.me.id = NodeId(cx.env.mint());
        Self { joining: Joining::invited(cluster), since: cx.env.now, searched: None }
    }

    /// Where the original could be, besides the seeds. A copy may advertise the original's address.
    pub fn targets(cx: &Context, replica: &Replica) -> BTreeMap<String, Option<NodeId>> {
        let members = replica.roster().members().map(|member| &member.profile.address);
        let learnt = cx.links.learnt().map(|(_, address)| address);
        let addresses = members.chain(learnt).chain([&cx.disk.record().get_doubt().address]);
        addresses.map(|a| (a.clone(), None)).collect()
    }

    /// Stops the node if it is linked to its original, whose own refusal could be lost.
    pub fn check_original(cx: &mut Context, replica: &Replica) -> Result<(), Error> {
        let original = cx.me.claims.and_then(|id| cx.links.peer(id));
        let Some(original) =
            original.filter(|p| p.standing() == Standing::Member(replica.cluster()))
        else {
            return Ok(());
        };
        let refusal = original_answers(
            ErrorCode::DuplicateIdentity,
            &cx.me.profile.address,
            &original.profile,
        );
        cx.disk.record_mut().clear_vouched();
        Err(final_refusal(&cx.env.settings, &refusal))
    }

    fn has_searched(&mut self, cx: &Context, replica: &Replica) -> bool {
        let (now, settings) = (cx.env.now, &cx.env.settings);
        let seeds = settings.seeds.iter().filter(|seed| **seed != cx.me.profile.address).cloned();
        let mut addresses = Self::targets(cx, replica).into_keys().chain(seeds);
        let is_decided = |a: String| cx.links.reach(&a).iter().all(|(_, r)| *r != Reach::Pending);
        if addresses.all(is_decided) || now.since(self.since) >= settings.election_timeout * 2 {
            self.searched.get_or_insert(now);
        }
        let has_company = self.joining.members(cx).next().is_some();
        let wait = settings.heartbeat * CHALLENGE_HEARTBEATS * u32::from(has_company);
        self.searched.is_some_and(|at| now >= at + wait)
    }

    /// Why the node may resume under its old ID if it finds no original.
    fn excuse(&self, cx: &Context, replica: &Replica) -> Option<&'static str> {
        let record = cx.disk.record();
        let is_alone = replica.is_only_member()
            && self.joining.members(cx).next().is_none()
            && cx.links.learnt().next().is_none();
        match Cause::of(record)? {
            _ if !record.vouched.is_empty() => Some("an operator vouched for it"),
            Cause::Moved if cx.env.settings.movable => {
                Some("only its address changed, and it is movable")
            }
            Cause::Moved | Cause::Copied if is_alone => Some(ALONE),
            _ => None,
        }
    }

    /// Returns the excuse once the node may resume under its old ID.
    pub fn advance(&mut self, cx: &mut Context, replica: &Replica) -> Option<&'static str> {
        if !self.has_searched(cx, replica) || !replica.consensus().is_settled() {
            return None;
        }
        let excuse = self.excuse(cx, replica);
        if excuse.is_none() {
            self.joining.advance(cx);
        }
        let has_waited =
            cx.env.now >= self.since + cx.env.settings.election_timeout * ALONE_TIMEOUTS;
        excuse.filter(|excuse| *excuse != ALONE || has_waited)
    }

    pub fn explain(&self, cx: &Context, replica: &Replica) -> String {
        let (record, vouch) = (cx.disk.record(), cx.env.settings.command("vouch"));
        let cause = Cause::describe(record).unwrap_or_default();
        let found = format!("this data directory {cause}, and does not vote as {:?}", record.name);
        if let Some(excuse) = self.excuse(cx, replica) {
            return format!(
                "{found} yet. It is looking for the original, and then resumes: {excuse}."
            );
        }
        if self.joining.leader(cx).is_some() {
            return format!("{found}. It is taking a new ID: {}", self.joining.explain(cx));
        }
        let movable = match Cause::of(record) {
            Some(Cause::Moved) => {
                " If disks here change address and are never cloned, set `movable`."
            }
            _ => "",
        };
        format!(
            "{found}. It waits for the other members to have a leader, which lets it replace its \
             old self. If they cannot, and this is the only copy and is current, stop the node and \
             run {vouch}.{movable}"
        )
    }
}
