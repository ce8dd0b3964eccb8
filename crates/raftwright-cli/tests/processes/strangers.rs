//! A leader whose Raft port is crowded with idle and junk connections.

use raftwright_cli::local::{Strangers, ensure};

use crate::run::{cluster, conclude, online, writing};

fn leads_through_a_crowd(has_secret: bool) {
    let mut cluster = cluster(3);
    // A busy machine must not be what causes an election.
    cluster.add_flags(&["--election-timeout", "3s"]);
    if has_secret {
        cluster.share_a_secret().unwrap();
    }
    cluster.start(0..3).unwrap();
    let leader = cluster.wait_for_voters(3).unwrap();
    let (term, writers) = (cluster.status(leader).unwrap().term, writing(&cluster, 0..3));

    let strangers = Strangers::start(&cluster[leader], 300).unwrap();
    let has_crowd = || ensure(strangers.made() >= 1500, || format!("{} came", strangers.made()));
    cluster.wait_for("the strangers", has_crowd).unwrap();
    cluster.wait_for_writes(&writers, 200).unwrap();
    strangers.finish().unwrap();

    online(&cluster[leader], &["members"]).success();
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster.status(leader).unwrap().term, term);
}

#[test]
fn strangers_fail_no_write_and_cause_no_election() {
    leads_through_a_crowd(false);
}

#[test]
fn nor_do_they_with_tls() {
    leads_through_a_crowd(true);
}
