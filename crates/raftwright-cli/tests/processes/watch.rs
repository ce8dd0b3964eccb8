//! `members --watch`.

use std::io::{BufRead, BufReader};

use raftwright::{Membership, testing::Port};
use raftwright_cli::local::{Problem, Process, ensure, wait_for};
use rustix::process::Signal;

use crate::run::{Running, command, conclude, formed, formed_with, run, writing};

#[test]
fn a_watch_prints_a_line_for_each_change_across_a_restart_until_ctrl_c() {
    let mut cluster = formed_with(4, &[]);
    let writers = writing(&cluster, [1, 2]);
    let watch = Running::start(&mut command([
        "members",
        "--watch",
        "--json",
        "--addr",
        &cluster[0].address(),
    ]));
    let wait_to_see = |count: usize| {
        let seen = wait_for("the watch to show the members", || {
            let output = watch.stdout()?;
            let last = output.lines().last().ok_or(Problem("no line yet".into()))?;
            let members = serde_json::from_str::<Membership>(last)?.members;
            ensure(members.iter().filter(|m| m.healthy).count() == count, || last.into())
        });
        seen.unwrap();
    };
    wait_to_see(3);

    cluster[0].end(Signal::TERM).unwrap();
    let noticed = || ensure(watch.stderr()?.contains("still watching"), || "silence".into());
    wait_for("the watch to notice", noticed).unwrap();
    cluster.start([0, 3]).unwrap();
    wait_to_see(4);
    cluster.wait_for_voters(3).unwrap();
    conclude(&cluster, writers).ensure_none_failed().unwrap();

    watch.process.signal(Signal::INT).unwrap();
    let ended = watch.wait();
    assert_eq!(ended.status, Some(0), "{ended:?}");
    let mut lines: Vec<Membership> =
        ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.iter_mut().flat_map(|line| &mut line.members).for_each(|member| member.lag = 0);
    assert!(lines.windows(2).all(|pair| pair[0] != pair[1]), "{ended:?}");
}

#[test]
fn a_watch_ends_with_its_reader_though_nothing_changes() {
    let cluster = formed(1);
    let (reader, writer) = std::io::pipe().unwrap();
    let arguments = ["members", "--watch", "--addr", &cluster[0].address()];
    let watch = Process::spawn(command(arguments).stdout(writer)).unwrap();
    assert!(BufReader::new(reader).lines().any(|line| line.unwrap().starts_with("1 voter;")));
    assert_eq!(watch.wait().unwrap().code(), Some(0));
}

#[test]
fn a_watch_of_a_mistyped_address_fails_at_once() {
    let nobody = Port::reserve().unwrap();
    let address = nobody.address().to_string();
    run(["members", "--watch", "--addr", &address]).assert_error(1, "unreachable", &[&address]);
}
