//! The requests that both a local node and an admin client take.

use std::{future, pin::Pin, sync::Arc};

use libc::size_t;
use parking_lot::Mutex;
use raftwright::{
    Change, ChangeHandle, Consistency, Error, ErrorCode, Publication, Transfer, Voters,
    config::parse_policy,
};

use crate::{
    admin::Pace,
    argument::{Pair, Text, array, not_one_of},
    code::Code,
    completions::Waiting,
    error::{ErrorOut, Result, misuse},
    node::{Node, Target, local},
    reply::{Reply, ReplyOut},
    request::{Call, Kind, OptionsIn, Work, ready, request, timed, work},
};

/// Step: add the node at an address, as a voter.
pub const RAFTWRIGHT_ADD: u32 = 1;
/// Step: add the node at an address, as a learner.
pub const RAFTWRIGHT_ADD_LEARNER: u32 = 2;
/// Step: give a member a vote.
pub const RAFTWRIGHT_PROMOTE: u32 = 3;
/// Step: take a member's vote away.
pub const RAFTWRIGHT_DEMOTE: u32 = 4;
/// Step: remove a member for good.
pub const RAFTWRIGHT_REMOVE: u32 = 5;

/// One part of a change of members.
#[repr(C)]
pub struct Step {
    /// `RAFTWRIGHT_ADD`, `_ADD_LEARNER`, `_PROMOTE`, `_DEMOTE` or `_REMOVE`.
    action: u32,
    /// The address to add, or the member's name.
    subject: Text,
}

fn change(call: &Call<'_>, steps: &[Step]) -> Result<Change> {
    let mut change = Change::new().force(call.options.force);
    if call.options.if_version != 0 {
        change = change.if_version(call.options.if_version);
    }
    steps.iter().try_fold(change, |change, step| {
        let subject = step.subject.get("steps[].subject")?;
        Ok(match step.action {
            RAFTWRIGHT_ADD => change.add(subject),
            RAFTWRIGHT_ADD_LEARNER => change.add_learner(subject),
            RAFTWRIGHT_PROMOTE => change.promote(subject),
            RAFTWRIGHT_DEMOTE => change.demote(subject),
            RAFTWRIGHT_REMOVE => change.remove(subject),
            other => return Err(not_one_of("steps[].action", other, "RAFTWRIGHT_ADD to _REMOVE")),
        })
    })
}

fn follow(waiting: &Waiting, change: ChangeHandle) -> Result<Work> {
    let change = Arc::new(Mutex::new(change));
    let watched = change.clone();
    let _ = waiting.progress.set(Box::new(move || watched.lock().progress()));
    work(future::poll_fn(move |context| Pin::new(&mut *change.lock()).poll(context)))
}

fn parse_voters(text: &str) -> Result<Voters> {
    // The library words the refusal, and takes a config's spellings.
    let _ = parse_policy([("voters", text)])?;
    let text = text.trim();
    match text.parse() {
        Ok(count) => Ok(Voters::Exactly(count)),
        Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Voters::Auto),
        Err(_) if text.eq_ignore_ascii_case("manual") => Ok(Voters::Manual),
        Err(_) => {
            let message = format!("voters is {text:?}; give auto, manual or a number");
            Err(Error::new(ErrorCode::InvalidConfig, message))
        }
    }
}

/// What the node is doing and why, and its view of the cluster. It needs no leader, and still
/// answers after a stop. A node in this process answers inside the call, even if it is submitted,
/// after one turn of its protocol thread. Reply: status. Even a callback may ask. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_status(
    node: Option<&Node>,
    options: OptionsIn,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Report, (node, options, reply, error), |call, waiting| {
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Node, move |admin| admin.status());
        }
        ready(Ok(local!(&call.node.target, |node| node.status())))
    })
}

/// The recent changes of membership, answered as `raftwright_status` is. Reply: history. Any
/// thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_history(
    node: Option<&Node>,
    options: OptionsIn,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Report, (node, options, reply, error), |call, waiting| {
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Node, move |admin| admin.history());
        }
        ready(Ok(local!(&call.node.target, |node| node.history())))
    })
}

/// A local node's metrics for Prometheus, answered as `raftwright_status` is. Reply: text. Any
/// thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_metrics(
    node: Option<&Node>,
    options: OptionsIn,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Report, (node, options, reply, error), |call, _| {
        ready(Ok(Reply::bytes(local!(&call.node.target, |node| node.metrics()))))
    })
}

/// What `raftwright_change` would do, or why it would be refused. It changes nothing. Reply: plan.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raftwright_plan(
    node: Option<&Node>,
    options: OptionsIn,
    steps: *const Step,
    count: size_t,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Versioned, (node, options, reply, error), |call, waiting| {
        // SAFETY: the header's contract.
        let change = change(call, unsafe { array(steps, count, "steps") }?)?;
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| admin.plan(&change));
        }
        work(local!(&call.node.target, |node| timed!(call.timeout, node.plan(&change))))
    })
}

/// Changes the members, from any of them. Newcomers catch up as learners, and then one joint change
/// makes every promotion, demotion and removal. Reply: membership. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raftwright_change(
    node: Option<&Node>,
    options: OptionsIn,
    steps: *const Step,
    count: size_t,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Versioned, (node, options, reply, error), |call, waiting| {
        // SAFETY: the header's contract.
        let change = change(call, unsafe { array(steps, count, "steps") }?)?;
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| admin.change(change));
        }
        follow(waiting, local!(&call.node.target, |node| timed!(call.timeout, node.change(change))))
    })
}

/// Removes the node from its cluster for good, with the guards of a change, and then stops it.
/// Reply: membership. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_leave(
    node: Option<&Node>,
    options: OptionsIn,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        let force = call.options.force;
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| admin.leave(force));
        }
        follow(waiting, local!(&call.node.target, |node| timed!(call.timeout, node.leave(force))))
    })
}

/// Sets the policy for voters to "auto", "manual" or a number, and waits for them to follow it.
/// Reply: membership. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_scale(
    node: Option<&Node>,
    options: OptionsIn,
    voters: Text,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        let (voters, force) = (parse_voters(voters.get("voters")?)?, call.options.force);
        if let Target::Admin(remote) = &call.node.target {
            return remote
                .ask(call, waiting, Pace::Leader, move |admin| admin.scale(voters, force));
        }
        follow(
            waiting,
            local!(&call.node.target, |node| timed!(call.timeout, node.scale(voters, force))),
        )
    })
}

/// The cluster's policy, as far as the node has applied the log. A node in this process answers
/// inside the call, even if it is submitted, after one turn of its protocol thread. Reply: policy.
/// Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_policy(
    node: Option<&Node>,
    options: OptionsIn,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Node, move |admin| admin.policy());
        }
        ready(local!(&call.node.target, |node| node.policy()))
    })
}

/// Sets any of "voters", "min_voters", "stable_for" and "replace_after", spelled as in a config.
/// Reply: policy. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raftwright_set_policy(
    node: Option<&Node>,
    options: OptionsIn,
    pairs: *const Pair,
    count: size_t,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        // SAFETY: the header's contract.
        let pairs = unsafe { array(pairs, count, "pairs") }?.iter();
        let pairs =
            pairs.map(|it| Ok((it.key.get("pairs[].key")?, it.value.get("pairs[].value")?)));
        let change = parse_policy(pairs.collect::<Result<Vec<_>>>()?)?.force(call.options.force);
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| admin.set_policy(change));
        }
        work(local!(&call.node.target, |node| timed!(call.timeout, node.set_policy(change))))
    })
}

/// Fails with `RAFTWRIGHT_WOULD_LOSE_QUORUM` unless the cluster would keep its quorum without the
/// node. Reply: membership. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_safe_to_stop(
    node: Option<&Node>,
    options: OptionsIn,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| admin.safe_to_stop());
        }
        work(local!(&call.node.target, |node| timed!(call.timeout, node.safe_to_stop())))
    })
}

/// Moves leadership to the named voter, or for NULL to the best one. Reply: membership. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_transfer(
    node: Option<&Node>,
    options: OptionsIn,
    member: Text,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        let transfer = member.optional("member")?.map_or_else(Transfer::best, Transfer::to);
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| admin.transfer(transfer));
        }
        follow(
            waiting,
            local!(&call.node.target, |node| timed!(call.timeout, node.transfer(transfer))),
        )
    })
}

/// Sets keys, and deletes those whose value is NULL, all at once, in the small map that every
/// member reads alike. It needs `options->token`, but for an admin client. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raftwright_publish(
    node: Option<&Node>,
    options: OptionsIn,
    pairs: *const Pair,
    count: size_t,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Fenced, (node, options, reply, error), |call, waiting| {
        let (mut publication, token) = (Publication::new(), call.token);
        // SAFETY: the header's contract.
        for pair in unsafe { array(pairs, count, "pairs") }? {
            let key = pair.key.get("pairs[].key")?;
            publication = match pair.value.optional("pairs[].value")? {
                Some(value) => publication.set(key, value),
                None => publication.delete(key),
            };
        }
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| match token {
                Some(token) => admin.publish_fenced(token, publication),
                None => admin.publish(publication),
            });
        }
        // A token of 0 is what a node that does not lead is given.
        let message = "`options->token` is 0; publish with the token of a node that leads";
        let Some(token) = token else {
            return ready(Err::<(), _>(Error::new(ErrorCode::NotLeader, message)));
        };
        work(local!(&call.node.target, |node| timed!(
            call.timeout,
            node.publish(token, publication)
        )))
    })
}

/// What leaders have published, as fresh as the options ask. An admin client takes no maximum age.
/// Reply: published. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_published(
    node: Option<&Node>,
    options: OptionsIn,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        if let Target::Admin(remote) = &call.node.target {
            let consistency = call.consistency;
            // Refused here too, so that a submitted request fails at once.
            let pace = match consistency {
                Consistency::Linearizable => Pace::Leader,
                Consistency::Stale => Pace::Node,
                _ => return Err(misuse("an admin client's read is linearizable or stale")),
            };
            return remote.ask(call, waiting, pace, move |admin| admin.published(consistency));
        }
        work(local!(&call.node.target, |node| timed!(
            call.timeout,
            node.published(call.consistency)
        )))
    })
}

/// Saves a snapshot with every acknowledged write as a file on this machine, for
/// `raftwright_offline_restore`. Writes go on meanwhile. Reply: JSON with "path" and "bytes". Any
/// thread.
#[unsafe(no_mangle)]
pub extern "C" fn raftwright_backup(
    node: Option<&Node>,
    options: OptionsIn,
    path: Text,
    reply: ReplyOut<'_>,
    error: ErrorOut<'_>,
) -> Code {
    request(Kind::Plain, (node, options, reply, error), |call, waiting| {
        let path = path.path("path")?.to_owned();
        if let Target::Admin(remote) = &call.node.target {
            return remote.ask(call, waiting, Pace::Leader, move |admin| admin.backup(path));
        }
        work(local!(&call.node.target, |node| timed!(call.timeout, node.backup(path))))
    })
}
