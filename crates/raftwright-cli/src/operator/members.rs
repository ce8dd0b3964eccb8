//! The member table.

use raftwright::{Member, Membership};

use crate::terminal;

pub fn render(membership: &Membership) -> String {
    let any_tags = membership.members.iter().any(|member| !member.tags.is_empty());
    let head = ["NAME", "ID", "ADDRESS", "ROLE", "HEALTH", "LAG", "TAGS", "NOTE"].map(String::from);
    let rows = [head].into_iter().chain(membership.members.iter().map(row));
    let table = if any_tags {
        terminal::table(rows)
    } else {
        terminal::table(rows.map(|[a, b, c, d, e, f, _tags, note]| [a, b, c, d, e, f, note]))
    };
    format!("{table}\n{}", summary(membership))
}

fn row(member: &Member) -> [String; 8] {
    let role = match (member.leader, member.voter) {
        (true, _) => "leader",
        (false, true) => "voter",
        (false, false) => "learner",
    };
    let tags: Vec<_> = member.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        member.name.clone(),
        member.id.to_string(),
        member.address.clone(),
        role.into(),
        if member.healthy { "healthy" } else { "unhealthy" }.into(),
        member.lag.to_string(),
        tags.join(","),
        member.note.clone().unwrap_or_default(),
    ]
}

/// Such as "3 voters, 1 learner; failure tolerance 1; version 4".
pub fn summary(membership: &Membership) -> String {
    let count = |n: usize, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
    let voters = membership.members.iter().filter(|member| member.voter).count();
    let mut text = count(voters, "voter");
    if let learners @ 1.. = membership.members.len() - voters {
        text += &format!(", {}", count(learners, "learner"));
    }
    if membership.joint {
        text += ", in a joint change";
    }
    let Membership { failure_tolerance, version, .. } = membership;
    format!("{text}; failure tolerance {failure_tolerance}; version {version}")
}
