//! The steps of a change of members, and the plan that describes them.

use std::collections::BTreeMap;

use super::{
    Change, Plan, Progress,
    errand::{Memory, Step, View, await_confirmation, queue},
    guard::{Seats, keeps_quorum, weakening},
};
use crate::{
    Error, ErrorCode, NodeId, Role, Voters,
    admin::Reply,
    admission,
    limits::{MAX_MEMBERS, check_address, printable, same_name},
    link::{Problem, Reach},
    roster::{Amendment, Joint, Member, Profile, names},
};

/// What a node is to be afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Goal {
    Voter,
    Learner,
    Gone,
}

/// A node that a change names.
struct Subject<'a> {
    id: NodeId,
    profile: &'a Profile,
    goal: Goal,
    /// `None` until it is admitted.
    member: Option<&'a Member>,
    /// The member whose name it has, and whose place autopilot will give it.
    replaces: Option<&'a Member>,
    is_added: bool,
}

impl Subject<'_> {
    fn is_promoted(&self) -> bool {
        self.goal == Goal::Voter && !self.member.is_some_and(|member| member.voter)
    }

    fn loses_vote(&self) -> bool {
        self.goal != Goal::Voter && self.member.is_some_and(|member| member.voter)
    }

    fn must_catch_up(&self) -> bool {
        self.is_promoted() || (self.is_added && self.goal == Goal::Learner)
    }
}

/// Why the nodes that a change names are not known yet, or at all.
enum Unknown {
    NotYet(Box<Step>),
    Refused(Error),
}

impl From<Error> for Unknown {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

fn subjects<'a>(
    view: &View<'a>,
    memory: &mut Memory,
    change: &Change,
) -> Result<Vec<Subject<'a>>, Unknown> {
    let by_name = [
        (&change.promote, Goal::Voter),
        (&change.demote, Goal::Learner),
        (&change.remove, Goal::Gone),
    ];
    let by_address = [(&change.add, Goal::Voter), (&change.add_learner, Goal::Learner)];
    let steps: usize = by_name.iter().chain(&by_address).map(|(list, _)| list.len()).sum();
    if !(1..=2 * MAX_MEMBERS).contains(&steps) {
        let message = format!("a change has 1 to {} steps, and this has {steps}", 2 * MAX_MEMBERS);
        return Err(Error::new(ErrorCode::Misuse, message).into());
    }
    let mut found = Vec::new();
    for (list, goal) in by_name {
        for name in list {
            let member = find_member(view, name)?;
            // A replacement goes with the member that it was to replace.
            let heir = view.roster.replacement_of(member.id).filter(|_| goal == Goal::Gone);
            for member in [member].into_iter().chain(heir) {
                let (id, profile) = (member.id, &member.profile);
                found.push(Subject {
                    id,
                    profile,
                    goal,
                    member: Some(member),
                    replaces: None,
                    is_added: false,
                });
            }
        }
    }
    // Every address is dialled before any answer is judged.
    for address in change.add.iter().chain(&change.add_learner) {
        check_address(address)?;
        memory.addresses.insert(address.clone());
    }
    for (list, goal) in by_address {
        for address in list {
            found.push(find_node(view, memory, address, goal)?);
        }
    }
    let mut subjects = BTreeMap::<NodeId, Subject>::new();
    for subject in found {
        let name = &subject.profile.name;
        let is_twin = |s: &&Subject| {
            s.id != subject.id
                && s.member.or(subject.member).is_none()
                && same_name(&s.profile.name, name)
        };
        if let Some(twin) = subjects.values().find(is_twin) {
            let (one, other) = (&twin.profile.address, &subject.profile.address);
            let message = format!(
                "the nodes at {one} and {other} are both named {name:?}; set `name` on one"
            );
            return Err(Error::new(ErrorCode::NameInUse, message).into());
        }
        let goal = subject.goal;
        if subjects.insert(subject.id, subject).is_some_and(|other| other.goal != goal) {
            let message = format!("the change asks for two different things for {name}; keep one");
            return Err(Error::new(ErrorCode::Misuse, message).into());
        }
    }
    Ok(subjects.into_values().collect())
}

fn find_member<'a>(view: &View<'a>, name: &str) -> Result<&'a Member, Error> {
    let by_id =
        || view.roster.members().find(|member| member.id.to_string().eq_ignore_ascii_case(name));
    view.roster.named(name).or_else(by_id).ok_or_else(|| {
        let members = names(view.roster.members()).join(", ");
        let message =
            format!("no member is named {:?}; the members are {members}", printable(name));
        Error::new(ErrorCode::UnknownMember, message)
    })
}

fn find_node<'a>(
    view: &View<'a>,
    memory: &Memory,
    address: &str,
    goal: Goal,
) -> Result<Subject<'a>, Unknown> {
    let (cx, roster) = (view.cx, view.roster);
    let answers = cx.links.reach(address);
    let mut nodes = answers.iter().filter_map(|(_, reach)| match reach {
        Reach::Myself => Some((cx.me.id, &cx.me.profile)),
        Reach::Peer(id) => cx.links.peer(*id).map(|peer| (peer.id, &peer.profile)),
        _ => None,
    });
    let Some((id, profile)) = nodes.next() else {
        return Err(unanswered(view, memory, address));
    };
    if nodes.any(|(other, _)| other != id) {
        let message = format!("{address} leads to several nodes; give each one's own address");
        return Err(Error::new(ErrorCode::InvalidConfig, message).into());
    }
    let member = roster.member(id);
    if goal == Goal::Learner && member.is_some_and(|member| member.voter) {
        let message = format!("{} at {address} is a voter; use `--demote {0}`", profile.name);
        return Err(Error::new(ErrorCode::Misuse, message).into());
    }
    if let Some(peer) = cx.links.peer(id).filter(|_| member.is_none()) {
        admission::refusal_of_addition(cx, roster, peer).map_or(Ok(()), Err)?;
    }
    let replaces = roster.named(&profile.name).filter(|original| original.id != id);
    Ok(Subject { id, profile, goal, member, replaces, is_added: true })
}

/// A node that is just starting gets an election timeout to begin listening.
fn unanswered(view: &View, memory: &Memory, address: &str) -> Unknown {
    let cx = view.cx;
    let answers = cx.links.reach(address);
    for (_, reach) in &answers {
        if let Reach::Failed(Problem::Refusal(error)) = reach
            && error.code() != ErrorCode::Unreachable
        {
            return error.clone().into();
        }
    }
    let message = format!(
        "the leader, {}, cannot reach {address}: {}. The voters were not changed. Check the address, \
         start the node there, and try again.",
        cx.me.profile.name,
        cx.links.describe(address)
    );
    let error = Error::new(ErrorCode::Unreachable, message);
    let is_early = cx.env.now.since(memory.started) < cx.env.settings.election_timeout;
    if is_early || answers.iter().any(|(_, reach)| *reach == Reach::Pending) {
        return Unknown::NotYet(Box::new(Step::Wait(
            Progress::step(format!("dialling {address}")),
            error,
        )));
    }
    error.into()
}

/// The voters now, and afterwards. A node is promoted only once it has caught up, so it counts as
/// healthy.
fn seats(view: &View, subjects: &[Subject]) -> (Seats, Seats) {
    let goes = |voter: &Member| {
        let is_replaced = |s: &Subject| s.replaces.is_some_and(|original| original.id == voter.id);
        subjects.iter().any(|s| is_replaced(s) || (s.id == voter.id && s.loses_vote()))
    };
    let mut after = view.seats(view.roster.voters().filter(|voter| !goes(voter)));
    after.0.extend(
        subjects.iter().filter(|s| s.is_promoted()).map(|s| (s.profile.name.clone(), true)),
    );
    (view.seats(view.roster.voters()), after)
}

fn check_version(view: &View, memory: &Memory, change: &Change) -> Result<(), Error> {
    let Some(expected) = change.if_version else { return Ok(()) };
    let (version, own) = (view.roster.version, view.roster.made_by(memory.id).count() as u64);
    if expected.checked_add(own) == Some(version) {
        return Ok(());
    }
    let message = format!(
        "the change is for membership version {expected}, and the cluster is at {version}. See \
         `raftwright history` for what changed, and plan again."
    );
    Err(Error::new(ErrorCode::VersionConflict, message))
}

fn check_guards(
    view: &View,
    subjects: &[Subject],
    change: &Change,
    is_leave: bool,
) -> Result<(), Error> {
    let (before, after) = seats(view, subjects);
    keeps_quorum(&before, &after)?;
    let Some(why) =
        weakening(&before, &after, view.roster.policy.min_voters).filter(|_| !change.force)
    else {
        return Ok(());
    };
    let message = match is_leave {
        true => format!(
            "leaving removes this member for good, and {why}. To restart or patch the node, just stop \
             it (SIGTERM): a stop keeps the membership. To remove it, first start another node, or \
             repeat this with `--force`."
        ),
        false => format!(
            "the change needs force: {why}. Add or promote another node in the same change, or \
             repeat it with `--force`."
        ),
    };
    Err(Error::new(ErrorCode::NeedsForce, message))
}

pub(super) fn change(
    view: &View,
    memory: &mut Memory,
    change: &Change,
    has_turn: bool,
    is_leave: bool,
) -> Result<Step, Error> {
    let roster = view.roster;
    let done = || Step::Done(Reply::Membership((view.membership)()));
    if let Some(entered) = roster.made_by(memory.id).find(|entry| !entry.outgoing.is_empty()) {
        let is_open = entered.version == roster.version;
        return Ok(if is_open {
            Step::Finish(Progress::step("leaving the joint state"))
        } else {
            done()
        });
    }
    let checked = memory.checked.take();
    if let Some(wait) = queue(view, has_turn) {
        return Ok(wait);
    }
    check_version(view, memory, change)?;
    let subjects = match subjects(view, memory, change) {
        Ok(subjects) => subjects,
        Err(Unknown::NotYet(step)) => return Ok(*step),
        Err(Unknown::Refused(error)) => return Err(error),
    };
    check_guards(view, &subjects, change, is_leave)?;

    memory.invited.extend(subjects.iter().filter(|s| s.member.is_none()).map(|s| s.id));
    let mut learners = subjects.iter().filter(|s| s.goal == Goal::Learner).filter_map(|s| s.member);
    if let Some(member) = learners.find(|member| !member.voter && !member.held) {
        let reason = format!("an operator keeps {} a learner", member.name());
        return Ok(Step::Amend(Amendment::Hold(member.id), reason));
    }
    if let Some(wait) =
        subjects.iter().filter(|s| s.must_catch_up()).find_map(|s| catch_up(view, s))
    {
        return Ok(wait);
    }
    let ids = |pick: &dyn Fn(&Subject) -> bool| {
        subjects.iter().filter(|s| pick(s)).map(|s| s.id).collect()
    };
    let joint = Joint {
        version: roster.version,
        promote: ids(&|s| s.is_promoted()),
        demote: ids(&|s| s.goal == Goal::Learner && s.loses_vote()),
        remove: ids(&|s| s.goal == Goal::Gone),
        hold: true,
    };
    if joint.is_empty() {
        return Ok(done());
    }
    if !view.is_confirmed(*memory.checked.insert(checked.unwrap_or(view.cx.env.now))) {
        return Ok(await_confirmation());
    }
    let why = if is_leave { "a member leaves" } else { "an operator's change" };
    let (amendment, reason) =
        roster.joint_change(joint, why).map_err(|why| Error::new(ErrorCode::Misuse, why))?;
    Ok(Step::Amend(amendment, reason))
}

/// The wait for a node that has not been caught up for `stable_for`.
fn catch_up(view: &View, subject: &Subject) -> Option<Step> {
    let (name, verdict) = (&subject.profile.name, view.verdict(subject.id));
    let probation = view.roster.policy.stable_for;
    let presence =
        view.cx.links.peer(subject.id).map(|peer| peer.presence.clone()).unwrap_or_default();
    let commit = view.consensus.committed();
    let (doing, done, total) = match verdict.caught_up {
        _ if subject.member.is_none() => ("is being admitted", 0, 0),
        _ if subject.replaces.is_some() => ("waits to replace the member of its name", 0, 0),
        Some(time) if time >= probation => return None,
        Some(_) => ("has caught up, and must stay so a little longer", 0, 0),
        _ if verdict.silent.is_some() => ("does not answer", 0, 0),
        _ if presence.snapshot_size > 0 => {
            ("is receiving a snapshot", presence.snapshot_received, presence.snapshot_size)
        }
        _ => ("is catching up", presence.applied.min(commit), commit),
    };
    let measure = if total > 0 { format!(" ({done} of {total})") } else { String::new() };
    let message = format!(
        "at the deadline, {name} at {} {doing}{measure}. The voters were not changed, and admitted \
         learners stay. Watch `raftwright members`, and repeat the change, with a longer timeout if \
         need be.",
        subject.profile.address
    );
    let progress = Progress { step: format!("{name} {doing}"), done, total };
    Some(Step::Wait(progress, Error::new(ErrorCode::NotCaughtUp, message)))
}

pub(super) fn plan(view: &View, memory: &mut Memory, change: &Change) -> Result<Step, Error> {
    let (subjects, refusal) = match subjects(view, memory, change) {
        Ok(subjects) => (subjects, None),
        Err(Unknown::NotYet(step)) => return Ok(*step),
        Err(Unknown::Refused(error)) => (Vec::new(), Some(error)),
    };
    let (before, after) = seats(view, &subjects);
    let refusal = check_version(view, memory, change).err().or(refusal);
    Ok(Step::Done(Reply::Plan(Box::new(Plan {
        version: view.roster.version,
        steps: steps(view, &subjects),
        voters_before: before.names(),
        voters_after: after.names(),
        failure_tolerance_before: before.tolerance().unwrap_or(0) as u32,
        failure_tolerance_after: after.tolerance().unwrap_or(0) as u32,
        warnings: warnings(view, &subjects, (&before, &after), change.force),
        refusal: refusal.or(check_guards(view, &subjects, change, false).err()),
    }))))
}

fn steps(view: &View, subjects: &[Subject]) -> Vec<String> {
    let listed = |pick: &dyn Fn(&Subject) -> bool| {
        let mut names: Vec<_> =
            subjects.iter().filter(|s| pick(s)).map(|s| &*s.profile.name).collect();
        names.sort();
        names.dedup();
        (!names.is_empty()).then(|| names.join(", "))
    };
    let moves = [
        listed(&|s| s.is_promoted()).map(|names| format!("promote {names}")),
        listed(&|s| s.goal == Goal::Learner && s.loses_vote())
            .map(|names| format!("demote {names}")),
        listed(&|s| s.goal == Goal::Gone).map(|names| format!("remove {names}")),
    ];
    let moves: Vec<_> = moves.into_iter().flatten().collect();
    let steps = [
        listed(&|s| s.member.is_none()).map(|names| format!("admit {names}, without a vote")),
        listed(&|s| {
            s.goal == Goal::Learner && !s.loses_vote() && !s.member.is_some_and(|m| m.held)
        })
        .map(|names| format!("keep {names} out of autopilot's reach")),
        listed(&|s| s.must_catch_up()).map(|names| format!("wait for {names} to catch up")),
        (!moves.is_empty()).then(|| format!("in one joint change, {}", moves.join("; "))),
        listed(&|s| s.id == view.cx.me.id && s.loses_vote())
            .map(|name| format!("move leadership off {name}")),
        (!moves.is_empty()).then(|| "leave the joint state".into()),
    ];
    steps.into_iter().flatten().collect()
}

fn warnings(
    view: &View,
    subjects: &[Subject],
    (before, after): (&Seats, &Seats),
    force: bool,
) -> Vec<String> {
    let (policy, count) = (view.roster.policy, after.0.len());
    let mut warnings =
        Vec::from_iter(weakening(before, after, policy.min_voters).filter(|_| force));
    if count != before.0.len() && count % 2 == 0 && count > 0 {
        warnings.push(format!("{count} voters survive no more failures than {}", count - 1));
    }
    if matches!(policy.voters, Voters::Exactly(held) if held as usize != count && count != before.0.len())
    {
        warnings.push(format!(
            "the voters policy is {}, so autopilot will move back towards that; see `raftwright scale`",
            policy.voters
        ));
    }
    if view.roster.is_joint() {
        warnings.push("another change is under way, and this one would wait for it".into());
    }
    for subject in subjects {
        let name = &subject.profile.name;
        if let Some(original) = subject.replaces {
            warnings.push(format!(
                "{name} would replace the member of that name at {}",
                original.profile.address
            ));
        } else if subject.is_promoted()
            && subject.member.is_some()
            && view.verdict(subject.id).caught_up.is_none()
        {
            warnings.push(format!("{name} is not caught up now, and the change would wait for it"));
        }
        if subject.is_promoted() && subject.profile.role == Role::Learner {
            warnings.push(format!("{name} is configured with role = learner"));
        }
    }
    warnings
}
