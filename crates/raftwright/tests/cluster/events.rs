//! Subscribers that keep up, that wait, and that never read.

use std::{
    iter,
    task::{Context, Waker},
};

use raftwright::{ErrorCode, Event, Events, Fatal, MAX_UNREAD_EVENTS, Publication, State, slog};

use crate::{ledger::Ledger, rig::*};

/// The kinds of the events that are there now, as their JSON names them.
fn kinds(events: &mut Events) -> Vec<String> {
    let kind = |event: Event| {
        let json = serde_json::to_value(&event).unwrap();
        assert_eq!(serde_json::from_value::<Event>(json.clone()).unwrap(), event);
        json["kind"].as_str().unwrap().to_owned()
    };
    iter::from_fn(|| events.try_next().ok().flatten()).map(kind).collect()
}

fn published(event: Event) -> Option<String> {
    let Event::Published { published, .. } = event else { return None };
    Some(published.get("key")?.value.clone())
}

#[test]
fn a_subscriber_starts_from_the_present_and_ends_after_the_last_state() {
    let site = Site::new();
    let node = site.start(Ledger::default());
    let token = await_token(&mut node.events());
    let mut events = node.events();
    assert_eq!(kinds(&mut events), ["state", "leader", "membership", "published", "leading"]);
    assert_eq!(events.try_next(), Ok(None));
    assert_eq!(events.next_timeout(SHORT), Ok(None));

    assert!(events.poll_next(&mut Context::from_waker(Waker::noop())).is_pending());
    let publishing = node.publish(token, Publication::new().set("key", "1"));
    assert_eq!(block_on(events.next_async()).and_then(published).as_deref(), Some("1"));
    publishing.wait().unwrap();

    let reader = std::thread::spawn(move || (events.by_ref().collect::<Vec<_>>(), events));
    node.stop().unwrap();
    let (rest, mut events) = reader.join().unwrap();
    assert!(rest.iter().any(|e| matches!(e, Event::NotLeading { token: t, .. } if *t == token)));
    assert!(matches!(rest.last(), Some(Event::State { state: State::Stopped, .. })), "{rest:?}");
    assert_fails(events.try_next(), ErrorCode::Stopped, &[]);
    assert_eq!((block_on(events.next_async()), node.token()), (None, None));

    let late: Vec<_> = node.events().collect();
    assert!(matches!(late[0], Event::State { state: State::Stopped, .. }));
    assert!(!late.iter().any(|event| matches!(event, Event::Leading { .. })));
}

#[test]
fn a_stuck_subscriber_harms_nobody_and_is_told_that_it_lagged() {
    let cluster = cluster(3);
    let node = cluster.node(0);
    let (mut stuck, mut keen) = (node.events(), node.events());
    kinds(&mut stuck);
    let mut count = 0;
    for leader in [1, 0, 2, 0, 1, 0] {
        let token = lead(cluster.node(leader));
        for _ in 0..MAX_UNREAD_EVENTS / 4 {
            count += 1;
            node.publish(token, Publication::new().set("key", count.to_string())).wait().unwrap();
            let value = await_event(&mut keen, |event| {
                assert_ne!(event, Event::Lagged);
                published(event)
            });
            assert_eq!(value, count.to_string());
        }
    }
    assert_eq!(node.propose("a").wait(), Ok(1));

    assert_eq!(stuck.next(), Some(Event::Lagged));
    assert!(matches!(stuck.next(), Some(Event::State { state: State::Ready, .. })));
    assert_eq!(await_event(&mut stuck, published), count.to_string());
    assert_eq!(Some(await_token(&mut stuck)), node.token());
    lead(cluster.node(1));
    await_event(&mut stuck, |event| matches!(event, Event::NotLeading { .. }).then_some(()));
}

#[test]
fn members_and_their_health_are_events() {
    let mut cluster = cluster(3);
    lead(cluster.node(0));
    let mut events = cluster.node(1).events();
    let newcomer = cluster.add().unwrap();
    await_event(&mut events, |event| match event {
        Event::Membership { membership, .. } => (membership.members.len() == 4).then_some(()),
        _ => None,
    });
    await_voters(cluster.node(1), &["n1", "n2", "n3"]);
    kinds(&mut events);
    cluster.stop(newcomer).unwrap();
    await_event(&mut events, |event| match event {
        Event::Health { membership, .. } => (!membership.members[3].healthy).then_some(()),
        _ => None,
    });
}

#[test]
fn a_leader_that_fails_loses_its_token_however_it_fails() {
    struct Broken;

    impl slog::Drain for Broken {
        type Ok = ();
        type Err = slog::Never;

        fn log(&self, record: &slog::Record<'_>, _: &slog::OwnedKVList) -> Result<(), slog::Never> {
            assert!(record.level() > slog::Level::Error, "on purpose");
            Ok(())
        }
    }

    // With that logger, the core panics before it can tell anyone.
    for logger in [Logs::default().logger(), slog::Logger::root(Broken, slog::o!())] {
        let site = Site::new();
        let ledger = Ledger::on_apply(|_| Err(Fatal::new("on purpose")));
        let node = ready(site.config().logger(logger), ledger);
        let mut events = node.events();
        let token = await_token(&mut events);
        assert!(node.propose("a").wait().is_err());
        let rest: Vec<_> = events.collect();
        let [
            Event::NotLeading { token: lost, .. },
            Event::Leader { leader: None, .. },
            Event::State { state: State::Failed, reason: Some(reason), .. },
        ] = &rest[..]
        else {
            panic!("{rest:?}");
        };
        assert!(reason.contains("on purpose"), "{reason}");
        assert_eq!((*lost, node.token()), (token, None));
    }
}
