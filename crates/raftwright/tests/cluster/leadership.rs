//! Tokens, fenced writes, published data, and leaders that give way.

use std::{thread, time::Duration};

use raftwright::{
    Consistency::{Linearizable, MaxAge, Stale},
    ErrorCode, Event, Fatal, Node, Publication, State, Transfer,
    limits::MAX_PUBLISHED_BYTES,
};

use crate::{
    ledger::{Gate, Ledger},
    rig::*,
};

#[test]
fn only_the_leader_has_a_token_and_it_fences_writes_from_any_node() {
    let cluster = cluster(3);
    let [a, b, c] = [0, 1, 2].map(|number| cluster.node(number));
    let old = lead(a);
    assert_eq!([a.token(), b.token(), c.token()], [Some(old), None, None]);
    assert_eq!(b.propose_fenced(old, "under a").wait(), Ok(1));

    let members = c.transfer(Transfer::to("n2")).wait().unwrap().members;
    assert!(members.iter().all(|member| member.leader == (member.name == "n2")));
    let new = await_token(&mut b.events());
    assert!(new.fence() > old.fence());
    for node in [a, b, c] {
        assert_fails(node.propose_fenced(old, "late").wait(), ErrorCode::NotLeader, &[]);
    }
    assert_eq!(a.token(), None);
    assert_eq!(a.with_timeout(PATIENCE).propose_fenced(new, "under b").wait(), Ok(2));
    assert_eq!(lines(c), ["under a", "under b"]);

    let members = block_on(b.transfer(Transfer::best())).unwrap().members;
    assert!(members.iter().any(|member| member.leader && member.name != "n2"));
    assert_fails(a.transfer(Transfer::to("n9")).wait(), ErrorCode::UnknownMember, &["n9"]);
}

#[test]
fn every_node_reads_the_new_leaders_data_and_the_old_token_is_refused() {
    let mut cluster = cluster(3);
    let old = lead(cluster.node(0));
    let first = Publication::new().set("members", "by a").set("kept", "yes").set("gone", "soon");
    cluster.node(0).publish(old, first).wait().unwrap();
    let new = lead(cluster.node(2));
    let second = Publication::new().set("members", "by c").delete("gone");
    cluster.node(2).publish(new, second).wait().unwrap();
    cluster.add().unwrap();

    let late = cluster.node(0).publish(old, Publication::new().set("members", "late"));
    assert_fails(late.wait(), ErrorCode::NotLeader, &[]);
    let too_much = Publication::new().set("members", "x".repeat(MAX_PUBLISHED_BYTES));
    assert_fails(cluster.node(2).publish(new, too_much).wait(), ErrorCode::TooLarge, &[]);
    for node in cluster.nodes() {
        for consistency in [Linearizable, Stale, MaxAge(Duration::ZERO), MaxAge(PATIENCE)] {
            let published = block_on(node.published(consistency)).unwrap();
            let found: Vec<_> = published.iter().map(|(k, v)| (k, &*v.value, v.term)).collect();
            assert_eq!(found, [("kept", "yes", old.fence()), ("members", "by c", new.fence())]);
        }
    }
}

#[test]
fn a_new_leader_is_announced_only_once_it_has_the_old_leaders_writes() {
    let gate = Gate::default();
    let mortal =
        Ledger::on_apply(|line| if line == "die" { Err(Fatal::new("on purpose")) } else { Ok(()) });
    let machines = [mortal, Ledger::holding(&gate), Ledger::holding(&gate)];
    let cluster = trio(machines, |config| config.stall_after(PATIENCE));
    let [a, others @ ..] = [0, 1, 2].map(|number| cluster.node(number));
    a.propose("hold").wait().unwrap();
    a.propose("acknowledged").wait().unwrap();
    assert!(a.propose("die").wait().is_err());

    let mut elected = None;
    eventually("another node is elected", || {
        elected = others.iter().find(|node| metric(node, "raftwright_is_leader") == 1.0);
        elected.is_some()
    });
    let (b, committed) = (elected.unwrap(), a.status().commit_index);
    eventually("its first entry commits", || b.status().commit_index > committed);
    let mut events = b.events();
    while let Some(event) = events.try_next().unwrap() {
        assert!(!matches!(event, Event::Leading { .. }), "announced with old state");
    }
    assert_eq!(b.token(), None);

    gate.open();
    let token = await_token(&mut events);
    assert_eq!(b.read(Stale, |ledger| ledger.lines.len()).wait(), Ok(3));
    assert_eq!(b.token(), Some(token));
}

#[test]
fn a_leader_whose_apply_blocks_gives_way_says_why_and_still_stops() {
    let gate = Gate::default();
    let machines = [Ledger::holding(&gate), Ledger::default(), Ledger::default()];
    let cluster = trio(machines, |config| config.stall_after(Duration::from_secs(2)));
    let [a, b, c] = [0, 1, 2].map(|number| cluster.node(number));
    let mut events = a.events();
    assert_eq!(b.propose("hold").wait(), Ok(1));

    eventually("a healthy voter leads", || b.token().or(c.token()).is_some());
    await_event(&mut events, |event| matches!(event, Event::NotLeading { .. }).then_some(()));
    assert_eq!(c.propose("after").wait(), Ok(2));
    let status = a.status();
    assert_ne!(status.state, State::Ready);
    assert!(status.reason.unwrap().contains("state machine makes no progress"));
    assert_eq!(metric(a, "raftwright_stalled"), 1.0);
    eventually("the others say why", || {
        let a = membership(b).members.remove(0);
        !a.healthy && a.note.is_some_and(|note| note.contains("stalled"))
    });
    assert_fails(a.stop(), ErrorCode::Timeout, &["apply", "left behind"]);
    gate.open();
}

#[test]
fn a_long_batch_that_makes_progress_is_not_a_stall() {
    let (site, other, logs) = (Site::new(), Site::new(), Logs::default());
    let seeds = [&*site.address, &*other.address];
    let config = site.joiner("slow", &seeds).expect(2).stall_after(Duration::from_secs(2));
    let slow = Ledger::on_apply(|_| {
        thread::sleep(Duration::from_millis(5));
        Ok(())
    });
    let node = Node::start(config.logger(logs.logger()), slow).unwrap();
    // With no cluster yet, they gather into one entry.
    let writes: Vec<_> = (0..800).map(|_| node.propose("a")).collect();
    let _other = ready(other.joiner("other", &seeds).expect(2), Ledger::default());
    writes.into_iter().for_each(|write| assert!(write.wait().is_ok()));
    let positions = node.read(Stale, |ledger| ledger.positions.clone()).wait().unwrap();
    let longest = positions.iter().map(|position| position.offset()).max().unwrap();
    assert!(longest > 450, "no entry took longer than `stall_after`: {longest}");
    assert!(!logs.contains("stalled"));
}
