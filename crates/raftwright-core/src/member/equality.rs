//! Whether this member's state machine equals the others': its digests, and what verdicts make of
//! them.
//!
//! None of this is stored. A fenced member takes no snapshot, so a restart replays the same checks
//! and verdicts, and comes to the same finding unless the release has changed.

use std::time::Duration;

use slog::{error, info};

use crate::{
    format::proto as pb,
    io::{Io, Job, Output},
    state::{Class, ClusterConfig, Reference, Verdict, names},
    store::Log,
    types::{Divergence, NodeId, Position, StateDigest, limits::brief},
};

/// The most parts that a finding names.
const NAMED_PARTS: usize = 3;

/// Why a member is fenced.
#[derive(Clone, Debug, PartialEq)]
pub struct Fence {
    pub divergence: Divergence,
    /// What was found, in words.
    pub finding: String,
    pub cause: Cause,
    /// The parts that differed. A check that lacks one shows nothing.
    parts: Vec<String>,
}

impl Fence {
    pub fn outvoted(finding: String, cause: Cause) -> Self {
        Self { divergence: Divergence::Outvoted, finding, cause, parts: Vec::new() }
    }

    /// Whether a check that found no difference ends it. `own` is this node's digest, if it has one.
    fn is_lifted_by(&self, reference: &Reference, own: Option<&StateDigest>) -> bool {
        match (self.cause, own) {
            _ if self.divergence == Divergence::Outvoted && !reference.is_trusted => false,
            (Cause::Skip(_), _) => false,
            // The verdict speaks of the digest from before the restart.
            (Cause::Replay, None) => false,
            (Cause::Others, None) => true,
            (_, Some(own)) => self.parts.iter().all(|name| own.compares(&reference.digest, name)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Its digest differs from other members', or an operator chose another member.
    Others,
    /// Its digest differs from the one that it had itself, before it crashed.
    Replay,
    /// It skipped this command, and another member applied it.
    Skip(Position),
}

/// This node's part in one check.
struct OwnCheck {
    index: u64,
    class: Class,
    /// `None` until the state machine has answered.
    digest: Option<StateDigest>,
    /// A verdict that came first.
    verdict: Option<Verdict>,
}

#[derive(Default)]
pub struct Equality {
    fence: Option<Fence>,
    /// Whether it matched another member at its last check.
    is_equal: bool,
    own: Option<OwnCheck>,
    /// The last check that it has digested or passed over.
    passed: u64,
    lacks_digest: bool,
    cost: Duration,
    wants_check_after: u64,
    /// The digest with which it last asked for a check for another member's sake. It does so once
    /// for each state, since it may be late for every check.
    offered: Option<StateDigest>,
    /// Verdicts on checks up to here are about a state that a snapshot has since replaced.
    restored_at: u64,
    /// The last check that this node is known to have passed before its start.
    passed_before: u64,
    /// The last verdict in the log at its start.
    replays_until: u64,
}

impl Equality {
    pub fn new(log: &Log, last_check: u64) -> Self {
        let (passed_before, replays_until) = (log.verdicts().passed, log.verdicts().last_index);
        Self { passed: last_check, passed_before, replays_until, ..Self::default() }
    }

    pub fn fence(&self) -> Option<&Fence> {
        self.fence.as_ref()
    }

    pub fn divergence(&self) -> Option<Divergence> {
        self.fence.as_ref().map(|fence| fence.divergence)
    }

    pub fn is_digesting(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.digest.is_none())
    }

    /// A snapshot of a wrong state would put the right one out of a replay's reach.
    pub fn allows_snapshot(&self, index: u64) -> bool {
        self.fence.is_none() && index >= self.replays_until
    }

    /// Asks the leader for a check, even if nothing is written.
    pub fn want_check_after(&mut self, index: u64) {
        self.wants_check_after = self.wants_check_after.max(index);
    }

    /// Takes a check. A replay digests only the latest, and the last that this node passed.
    pub fn begin_check(&mut self, io: &mut Io, log: &Log, index: u64, class: Class) {
        let is_wanted = index >= log.verdicts().last_check || index == self.passed_before;
        if self.is_digesting() {
            self.want_check_after(index);
        } else if is_wanted && !self.lacks_digest {
            return self.request_digest(io, index, class);
        }
        self.passed = index;
    }

    /// Takes note that the state machine does not follow the entries up to this check.
    pub fn pass_over(&mut self, check: u64) {
        self.passed = check;
    }

    /// Takes the state machine's answer. Returns a verdict that has waited for it.
    pub fn handle_digest(
        &mut self,
        io: &Io,
        check: u64,
        digest: Option<StateDigest>,
        cost: Duration,
    ) -> Option<Verdict> {
        let own = self.own.as_mut().filter(|own| own.index == check && own.digest.is_none())?;
        (self.lacks_digest, self.cost, self.passed) =
            (digest.is_none(), cost, self.passed.max(check));
        let is_empty = own.digest.insert(digest.unwrap_or_default()).is_empty();
        let verdict = own.verdict.take();
        if is_empty {
            self.leave_unchecked(io);
        }
        verdict
    }

    /// Judges this node by a verdict. `index` is the last entry that it has applied.
    pub fn judge(
        &mut self,
        io: &Io,
        me: NodeId,
        config: &ClusterConfig,
        index: u64,
        verdict: Verdict,
    ) {
        let check = verdict.check;
        let own = match self.own.as_mut().filter(|own| own.index == check) {
            _ if check <= self.restored_at => return,
            Some(own @ OwnCheck { digest: None, .. }) => return own.verdict = Some(verdict),
            Some(OwnCheck { digest: Some(digest), class, .. }) if !digest.is_empty() => {
                Some((&*digest, &*class))
            }
            _ => None,
        };
        let is_named = |it: &&Reference| it.matching.contains(&me) || it.differing.contains(&me);
        let references = &verdict.references;
        let comparable = || references.iter().find(|it| own.is_some_and(|own| it.class == *own.1));
        let Some(reference) = references.iter().find(is_named).or_else(comparable) else {
            if own.is_some() {
                self.leave_unchecked(io);
            }
            return;
        };
        let (has_matched, has_differed) =
            (reference.matching.contains(&me), reference.differing.contains(&me));
        let mut parts: Vec<&str> =
            own.iter().flat_map(|own| own.0.conflicts(&reference.digest)).collect();
        // A part may differ under several schemes.
        parts.dedup();
        let differs = if own.is_some() { !parts.is_empty() } else { has_differed };
        if !differs {
            if self.fence.as_ref().is_none_or(|it| it.is_lifted_by(reference, own.map(|own| own.0)))
            {
                self.is_equal = reference.matching.iter().any(|id| *id != me) || config.size() == 1;
                // Its digest may make the majority that the others wait for, and after a healing the
                // log has yet to say that it is right.
                let is_needed = !reference.is_settled && !reference.differing.is_empty();
                // A member that was alone in the check has been compared with nobody.
                let offer = own.map(|own| own.0).filter(|&digest| {
                    reference.matching.len() == 1 && self.offered.as_ref() != Some(digest)
                });
                if !has_matched && (is_needed || offer.is_some() || self.fence.is_some()) {
                    self.offered = offer.cloned().or(self.offered.take());
                    self.want_check_after(index);
                }
                self.lift(io, "it has passed a check");
            }
            return;
        }
        if self.fence.as_ref().is_some_and(|it| it.divergence == Divergence::Outvoted) {
            return;
        }
        let (cause, than) = match has_matched {
            true => (Cause::Replay, "its own before the restart".into()),
            false => {
                let matching = reference.matching.iter().filter_map(|id| config.member(*id));
                (Cause::Others, format!("that of {}", names(matching).join(", ")))
            }
        };
        let finding = format!("{} at entry {check} differs from {than}", subject(&parts));
        let parts = parts.into_iter().map(Into::into).collect();
        let is_wrong = has_matched || reference.is_settled;
        let divergence = if is_wrong { Divergence::Outvoted } else { Divergence::Disputed };
        if self.divergence() != Some(divergence) {
            if !has_differed {
                // The leader has yet to count this digest.
                self.want_check_after(index);
            }
            self.raise(io, Fence { divergence, finding, cause, parts });
        }
    }

    /// Takes an operator's choice of the member `from`, in the entry at `index`.
    pub fn obey_choice(
        &mut self,
        io: &Io,
        index: u64,
        from: &str,
        is_me: bool,
        overrules_all: bool,
    ) {
        self.own = None;
        // Otherwise only a member that applied the command would do, and none may be left.
        let has_skipped = self.fence.as_ref().is_some_and(|it| matches!(it.cause, Cause::Skip(_)));
        if is_me {
            self.want_check_after(index);
            self.lift(io, "an operator chose its state");
        } else if overrules_all || has_skipped || self.divergence() == Some(Divergence::Disputed) {
            let finding = format!("an operator chose the state of {from}");
            self.raise(io, Fence::outvoted(finding, Cause::Others));
        }
    }

    /// Takes the history's word, in the entry at `index`, on how this node had diverged.
    pub fn recall(&mut self, io: &Io, index: u64, divergence: Option<Divergence>) {
        let Some(divergence) = divergence else {
            return self.lift(io, "it was equal again before its restart");
        };
        if self.fence.is_none() {
            // A majority may have formed since.
            self.want_check_after(index);
            let finding = "its own data had diverged before its restart".into();
            self.raise(io, Fence { divergence, ..Fence::outvoted(finding, Cause::Others) });
        }
    }

    /// Drops a digest that is under way, so that it cannot lift the fence during a healing.
    pub fn forget_check(&mut self) {
        self.own = None;
    }

    /// Takes note that another member's snapshot, at `index`, replaces the state.
    pub fn handle_restored(&mut self, io: &mut Io, index: u64, last_check: u64) {
        (self.own, self.is_equal, self.restored_at, self.passed) = (None, false, index, last_check);
        self.want_check_after(index);
        let Some(fence) = &mut self.fence else { return };
        (fence.divergence, fence.cause) = (Divergence::Restored, Cause::Others);
        fence.parts.clear();
        if self.lacks_digest {
            // No check will come. The answer to this shows that the restore is done.
            self.request_digest(io, index, Class::default());
        }
    }

    fn request_digest(&mut self, io: &mut Io, index: u64, class: Class) {
        self.own = Some(OwnCheck { index, class, digest: None, verdict: None });
        io.emit(Output::Apply(Job::Digest { check: index }));
    }

    /// With nothing to compare, a state that has just been restored is taken on trust.
    fn leave_unchecked(&mut self, io: &Io) {
        self.is_equal = false;
        if self.divergence() == Some(Divergence::Restored) {
            self.lift(io, "it has taken another member's state");
        }
    }

    pub fn raise(&mut self, io: &Io, fence: Fence) {
        error!(io.logger(), "this node has diverged, and stops answering: {}", fence.finding);
        (self.fence, self.is_equal) = (Some(fence), false);
    }

    fn lift(&mut self, io: &Io, why: &str) {
        if self.fence.take().is_some() {
            info!(io.logger(), "this node answers again, since {why}");
        }
    }

    /// What to tell the peers. `open_check` is the check that awaits a verdict, if any.
    pub fn status(&self, open_check: Option<u64>) -> pb::MachineStatus {
        let own =
            self.own.iter().filter(|own| own.index == self.passed && Some(own.index) == open_check);
        let summary = pb::MachineSummary {
            divergence: Divergence::to_wire(self.divergence()),
            finding: self.fence.as_ref().map(|fence| brief(&fence.finding)).unwrap_or_default(),
            is_equal: self.is_equal,
            ..Default::default()
        };
        pb::MachineStatus {
            summary: Some(summary).into(),
            lacks_digest: self.lacks_digest,
            passed: self.passed,
            parts: own
                .flat_map(|own| &own.digest)
                .flat_map(StateDigest::parts)
                .map(Into::into)
                .collect(),
            digest_cost_us: self.cost.as_micros() as u64,
            wants_check_after: self.wants_check_after,
            ..Default::default()
        }
    }
}

/// What differs, as the subject of a sentence.
fn subject(parts: &[&str]) -> String {
    let named = parts.iter().filter(|name| !name.is_empty());
    let listed: Vec<_> = named.clone().take(NAMED_PARTS).map(|name| format!("`{name}`")).collect();
    match named.count() - listed.len() {
        _ if listed.is_empty() => "its state".into(),
        0 => format!("its state in {}", listed.join(", ")),
        more => format!("its state in {} and {more} more", listed.join(", ")),
    }
}
