//! The next change of voters, as a pure function of the roster and the members' health.

use crate::{
    Role, Voters,
    health::Verdicts,
    roster::{Joint, Member, Roster},
};

/// More voters slow every write, and seven already survive three failures.
const MAX_AUTO_VOTERS: usize = 7;

/// The change to make now, if any, and why.
pub fn next_change(roster: &Roster, health: &Verdicts) -> Option<(Joint, String)> {
    let verdict = |member: &Member| health.get(&member.id).copied().unwrap_or_default();
    if roster.policy.voters != Voters::Auto
        || roster.is_joint()
        || !roster.voters().all(|voter| verdict(voter).healthy)
    {
        return None;
    }
    let is_stable =
        |m: &&Member| verdict(m).caught_up.is_some_and(|t| t >= roster.policy.stable_for);
    let mut standbys: Vec<_> =
        roster.members().filter(|m| is_standby(m)).filter(is_stable).collect();
    standbys.sort_by_key(|member| member.since);
    let voters = roster.voters().count();
    let target = largest_odd(voters + standbys.len());
    let promote: Vec<_> =
        standbys.iter().take(target.saturating_sub(voters)).map(|m| m.id).collect();
    (!promote.is_empty()).then(|| {
        let joint = Joint { version: roster.version, promote, ..Joint::default() };
        (joint, format!("autopilot grows from {voters} to {target} voters"))
    })
}

fn is_standby(member: &Member) -> bool {
    !member.votes() && member.profile.role == Role::Voter
}

fn largest_odd(nodes: usize) -> usize {
    (nodes.clamp(1, MAX_AUTO_VOTERS) - 1) | 1
}

/// Why a learner that has caught up does not vote.
pub fn explain(roster: &Roster, member: &Member, is_healthy: impl Fn(&Member) -> bool) -> String {
    let voters = roster.voters().count();
    let standbys = roster.members().filter(|m| is_standby(m) && is_healthy(m)).count();
    if !is_standby(member) {
        "learner: its role is learner".into()
    } else if roster.policy.voters != Voters::Auto {
        format!("standby: the voters policy is {}", roster.policy.voters)
    } else if voters >= MAX_AUTO_VOTERS {
        format!("standby: autopilot stops at {MAX_AUTO_VOTERS} voters")
    } else if largest_odd(voters + standbys) <= voters {
        const WORDS: [&str; 8] = ["no", "one", "two", "three", "four", "five", "six", "seven"];
        format!(
            "standby: {} voters would survive no more failures than {}; start one more node",
            WORDS[voters + 1],
            WORDS[voters]
        )
    } else if let Some(voter) = roster.voters().find(|voter| !is_healthy(voter)) {
        format!("standby: autopilot does not grow while {} is unhealthy", voter.name())
    } else {
        let probation = humantime::format_duration(roster.policy.stable_for);
        format!("standby: a learner is promoted after staying caught up for {probation}")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{NodeId, health::Verdict};

    fn healthy(roster: &Roster) -> Verdicts {
        let caught_up = Some(Duration::from_secs(1));
        roster
            .members()
            .map(|m| (m.id, Verdict { healthy: true, caught_up, ..Verdict::default() }))
            .collect()
    }

    fn promoted(roster: &Roster, health: &Verdicts) -> Vec<u64> {
        next_change(roster, health)
            .map_or(vec![], |(j, _)| j.promote.iter().map(|id| id.0).collect())
    }

    #[test]
    fn it_grows_to_the_largest_odd_number_up_to_seven_oldest_first() {
        for (voters, learners, expected) in [
            (1, 1, vec![]),
            (2, 1, vec![3]),
            (3, 1, vec![]),
            (3, 2, vec![4, 5]),
            (3, 3, vec![4, 5]),
            (5, 9, vec![6, 7]),
            (4, 0, vec![]),
            (8, 1, vec![]),
        ] {
            let roster = Roster::for_test(voters, learners);
            assert_eq!(promoted(&roster, &healthy(&roster)), expected, "{voters}+{learners}");
        }
    }

    #[test]
    fn it_waits_for_probation_for_an_unhealthy_voter_and_under_manual() {
        let mut roster = Roster::for_test(3, 2);
        let with = |id, verdict| {
            let mut health = healthy(&roster);
            health.insert(NodeId(id), verdict);
            promoted(&roster, &health)
        };
        let caught_up = Some(Duration::from_millis(999));
        assert!(with(5, Verdict { healthy: true, caught_up, ..Verdict::default() }).is_empty());
        assert!(with(2, Verdict::default()).is_empty());
        roster.policy.voters = Voters::Manual;
        assert!(promoted(&roster, &healthy(&roster)).is_empty());
    }

    #[test]
    fn the_fourth_node_says_why_it_waits() {
        let roster = Roster::for_test(3, 1);
        let note = explain(&roster, roster.member(NodeId(4)).unwrap(), |_| true);
        assert!(note.contains("four voters would survive no more failures than three"), "{note}");
    }
}
