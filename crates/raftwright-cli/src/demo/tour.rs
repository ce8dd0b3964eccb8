//! The demo's steps. A line that starts with `ok` follows a check that could have failed.

use std::time::Instant;

use raftwright::{Admin, ErrorCode, Membership, State};
use rustix::process::Signal;

use crate::{
    local::{Cluster, Node, Problem, Result, Writers, ensure},
    operator::{history, members},
    terminal,
};

pub const NODES: usize = 5;
/// Between two steps, to show that the cluster is at work.
const WRITES: usize = 500;

pub fn run(cluster: &mut Cluster) -> Result {
    say(&format!(
        "Five real processes on this machine, with their data in {}.\nCtrl-C stops them and removes it.",
        terminal::escaped(&cluster.directory().display().to_string())
    ));
    form(cluster)?;
    let writers = start_writing(cluster)?;
    add_standby(cluster, &writers)?;
    grow(cluster, &writers)?;
    restart_each(cluster, &writers)?;
    let killed = kill_leader(cluster, &writers)?;
    let clone = copy_disk(cluster, killed)?;
    restart(cluster, &writers, killed)?;
    refuse_clone(cluster, &writers, killed, clone)?;
    compare(cluster, writers)
}

fn form(cluster: &mut Cluster) -> Result {
    step(
        "1. Three nodes form a cluster. All have the same seeds and secret, and any may start first.",
    );
    show("$ (umask 077; raftwright keygen > secret)");
    cluster.share_a_secret()?;
    start(cluster, 0)?;
    let reason = cluster.wait_for("n1 to name its missing seeds", || {
        let status = cluster.status(0)?;
        let reason = status.reason.unwrap_or_default();
        let names_both = [1, 2].iter().all(|seed| reason.contains(&cluster[*seed].address()));
        ensure(status.state == State::Forming && names_both, || reason.clone())?;
        Ok(reason)
    })?;
    ok(&format!("Alone, n1 stays up and says why: {reason}"));
    start(cluster, 1)?;
    start(cluster, 2)?;
    let leader = cluster.wait_for_voters(3)?;
    refuse_stranger(&cluster[leader])?;
    show("\n$ export RAFTWRIGHT_SECRET_FILE=secret");
    show_members(cluster, leader)?;
    ok(&format!("One cluster of three voters, led by {}.", cluster[leader].name));
    Ok(())
}

fn refuse_stranger(node: &Node) -> Result {
    show(&format!("\n$ raftwright members --addr {}", node.address()));
    match Admin::connect(&node.address()).and_then(|mut admin| admin.members()) {
        Err(error) if error.code() == ErrorCode::Unauthenticated => {
            show(&format!("error[{}]: {}", error.code(), error.message()));
            ok("Without the secret, a client learns nothing.");
            Ok(())
        }
        other => Err(Problem(format!("a client without the secret got {other:?}"))),
    }
}

fn start_writing(cluster: &Cluster) -> Result<Writers> {
    step("2. Any node takes writes, and any node reads them.");
    show(&format!("$ curl -X PUT -d hello http://{}/kv/greeting", cluster[0].http_address()));
    cluster[0].client.send("PUT", "/kv/greeting", "hello")?.success()?;
    show(&format!("$ curl http://{}/kv/greeting", cluster[2].http_address()));
    let value = String::from_utf8(cluster[2].client.get("/kv/greeting")?.success()?)?;
    ensure(value == "hello", || format!("n3 read {value:?}"))?;
    show(&value);

    show(&format!(
        "From here on, {} clients append unique tokens without a pause.",
        Writers::COUNT
    ));
    let writers = Writers::start(cluster.clients(0..3))?;
    writes_go_on(cluster, &writers)?;
    Ok(writers)
}

fn add_standby(cluster: &mut Cluster, writers: &Writers) -> Result {
    step("3. A fourth node starts, with the same flags.");
    start(cluster, 3)?;
    let leader = cluster.wait_for_voters(3)?;
    let membership = cluster.wait_for("n4 to be a standby", || {
        let membership = cluster.wait_for_health(leader)?;
        let fourth = membership.members.iter().find(|member| member.name == cluster[3].name);
        let note = fourth.filter(|member| !member.voter).and_then(|member| member.note.as_ref());
        ensure(note.is_some_and(|note| note.contains("standby")), || format!("{membership:?}"))?;
        Ok(membership)
    })?;
    show_table(cluster, leader, &membership);
    let value = cluster[3].client.get("/kv/greeting")?.success()?;
    ensure(value == b"hello", || "n4 read another greeting".into())?;
    ok("n4 has caught up and serves requests, but waits as a standby.");
    writers.go_through(cluster.clients(0..4));
    writes_go_on(cluster, writers)
}

fn grow(cluster: &mut Cluster, writers: &Writers) -> Result {
    step("4. A fifth node starts, and three voters become five.");
    let (started, before) = (Instant::now(), writers.tally().acknowledged);
    start(cluster, 4)?;
    let leader = cluster.wait_for_voters(5)?;
    let (took, during) = (started.elapsed(), writers.tally().acknowledged - before);
    show_members(cluster, leader)?;
    ok(&format!(
        "Five voters {:.2} s after n5 started, with {during} writes meanwhile.",
        took.as_secs_f64()
    ));

    let changes = cluster[leader].history()?;
    show(&format!("\n$ raftwright history --addr {}", cluster[leader].address()));
    show(&history::render(&changes));
    let joint = changes.iter().filter(|change| !change.outgoing.is_empty());
    let joint: Vec<_> = joint.map(|change| (change.outgoing.len(), change.voters.len())).collect();
    let never_four = changes.iter().all(|change| change.voters.len() != 4);
    ensure(joint == [(3, 5)] && never_four, || "that was not one joint change from 3 to 5".into())?;
    ok("One joint change did it. There were never four voters.");
    writers.go_through(cluster.clients(0..NODES));
    writes_go_on(cluster, writers)
}

fn restart_each(cluster: &mut Cluster, writers: &Writers) -> Result {
    step("5. Patch day: each node restarts in turn, while clients write through the others.");
    let version = cluster.wait_for_health(cluster.wait_for_voters(5)?)?.version;
    for node in 0..NODES {
        writers.go_through(cluster.clients_without(node));
        let led = cluster.wait_for_voters(5)? == node;
        let (name, id) = (cluster[node].name.clone(), cluster[node].process()?.id());
        show(&format!("$ kill -TERM {id}; wait {id}; raftwright serve --name {name} ..."));
        writers.take_longest_gap();
        cluster.restart(node, 5)?;
        cluster.wait_for_writes(writers, Writers::COUNT)?;
        let gap = writers.take_longest_gap().as_secs_f64() * 1000.0;
        let leader = &cluster[cluster.wait_for_voters(5)?].name;
        let handover = if led { format!(" It led, and now {leader} does.") } else { String::new() };
        show(&format!("{name} is back.{handover} The longest pause in the writes: {gap:.0} ms."));
    }
    let after = cluster.wait_for_health(cluster.wait_for_voters(5)?)?.version;
    ensure(after == version, || format!("the membership went from version {version} to {after}"))?;
    ok(&format!("Stopping is not leaving: the membership is still at version {version}."));
    writes_go_on(cluster, writers)
}

fn kill_leader(cluster: &mut Cluster, writers: &Writers) -> Result<usize> {
    let old = cluster.wait_for_voters(5)?;
    step(&format!(
        "6. The leader, {}, is killed while clients write through the others.",
        cluster[old].name
    ));
    writers.go_through(cluster.clients_without(old));
    cluster.wait_for_writes(writers, Writers::COUNT)?;
    show(&format!("$ kill -KILL {}", cluster[old].process()?.id()));
    let killed = Instant::now();
    cluster[old].end(Signal::KILL)?;
    let new = cluster.wait_for_voters(5)?;
    let took = killed.elapsed();
    show_members(cluster, new)?;
    ok(&format!("{} took over within {:.2} s.", cluster[new].name, took.as_secs_f64()));
    writes_go_on(cluster, writers)?;
    Ok(old)
}

fn copy_disk(cluster: &Cluster, node: usize) -> Result<Node> {
    show(&format!(
        "\nWhile it is down, someone copies its disk.\n$ cp -R {} clone",
        cluster[node].name
    ));
    cluster[node].cloned("clone")
}

fn restart(cluster: &mut Cluster, writers: &Writers, node: usize) -> Result {
    step(&format!("7. {} starts again, from its own disk.", cluster[node].name));
    let other = (node + 1) % NODES;
    let (before, missed) = (cluster[other].history()?, cluster.status(other)?.commit_index);
    start(cluster, node)?;
    let leader = cluster.wait_for_voters(5)?;
    cluster.wait_for("the leader to hear that it has caught up", || {
        let status = cluster.status(leader)?;
        let mut members = status.membership.iter().flat_map(|membership| &membership.members);
        ensure(members.all(|m| m.lag + missed <= status.commit_index), || format!("{status:?}"))
    })?;
    show_members(cluster, leader)?;
    ensure(cluster[other].history()? == before, || "the restart changed the membership".into())?;
    ok("It has caught up and votes again. The membership did not change.");
    writers.go_through(cluster.clients(0..NODES));
    writes_go_on(cluster, writers)
}

fn refuse_clone(cluster: &Cluster, writers: &Writers, original: usize, mut clone: Node) -> Result {
    step(&format!("8. The copy of {} starts too, at another address.", clone.name));
    let before = cluster[original].history()?;
    show_start(cluster, &clone);
    let started = Instant::now();
    clone.start()?;
    let (status, took) = (clone.wait()?, started.elapsed());
    let log = clone.log();
    let refusal = log.rfind("error[duplicate_identity]").map_or("", |start| &log[start..]);
    let names_both = [&clone, &cluster[original]].iter().all(|n| refusal.contains(&n.address()));
    ensure(status.code() == Some(78) && names_both, || {
        format!("the copy was not refused as a duplicate ({status}): {log}")
    })?;
    show(&without_directory(cluster, refusal));
    ok(&format!(
        "It was refused {:.2} s after it started, with exit status 78.",
        took.as_secs_f64()
    ));

    let leader = cluster.wait_for_voters(5)?;
    ensure(cluster[leader].history()? == before, || "the copy changed the membership".into())?;
    show_members(cluster, leader)?;
    ok("The voters did not change.");
    writes_go_on(cluster, writers)
}

fn compare(cluster: &Cluster, writers: Writers) -> Result {
    step("9. The clients stop, and each node's own copy is checked against what they were told.");
    let ledger = writers.finish()?;
    ledger.tally().ensure_none_failed()?;
    let tokens = cluster.verify(&ledger)?;
    let mut rows = vec![["NAME", "STATE", "APPLIED", "TOKENS"].map(String::from)];
    for node in 0..NODES {
        let status = cluster.status(node)?;
        let (state, applied) = (status.state.to_string(), status.applied_index.to_string());
        rows.push([status.name, state, applied, tokens.to_string()]);
    }
    show(&terminal::table(rows));
    let acknowledged = ledger.tally().acknowledged;
    ok(&format!("{acknowledged} writes were acknowledged: none failed, none lost, none doubled."));
    ok("All five nodes hold the same data, in the same order, and the same membership.");
    Ok(())
}

fn start(cluster: &mut Cluster, node: usize) -> Result {
    show_start(cluster, &cluster[node]);
    cluster[node].start()
}

fn show_start(cluster: &Cluster, node: &Node) {
    let line = without_directory(cluster, &node.arguments().join(" "));
    show(&format!("$ raftwright {}", line.replace(" --secret-file", " \\\n      --secret-file")));
}

/// The story is told from inside the demo's directory.
fn without_directory(cluster: &Cluster, text: &str) -> String {
    text.replace(&format!("{}/", cluster.directory().display()), "")
}

fn writes_go_on(cluster: &Cluster, writers: &Writers) -> Result {
    cluster.wait_for_writes(writers, WRITES)?;
    let tally = writers.tally();
    tally.ensure_none_failed()?;
    ok(&format!("{} writes so far, and none failed.", tally.acknowledged));
    Ok(())
}

fn show_members(cluster: &Cluster, node: usize) -> Result {
    cluster.wait_for_health(node).map(|membership| show_table(cluster, node, &membership))
}

fn show_table(cluster: &Cluster, node: usize, membership: &Membership) {
    show(&format!("\n$ raftwright members --addr {}", cluster[node].address()));
    show(&members::render(membership));
}

/// The checks go on, and decide the exit status, even when nobody reads the story.
fn say(text: &str) {
    let _ = terminal::print(text);
}

fn step(title: &str) {
    say(&format!("\n{title}\n"));
}

fn show(text: &str) {
    text.lines().for_each(|line| say(format!("   {line}").trim_end()));
}

fn ok(claim: &str) {
    say(&format!("ok {}", terminal::escaped(claim)));
}
