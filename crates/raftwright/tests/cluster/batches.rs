//! A state machine that takes many commands in one call, and gives bytes, as a binding's does.

use std::io::Read;

use raftwright::{
    Command, Consistency, ErrorCode, Fatal, Node, Outputs, Position, Snapshot, StateMachine,
};

use crate::{ledger::Gate, rig::*};

/// Echoes each command, unless it is the name of a fault.
#[derive(Default)]
struct Echo {
    calls: Vec<Vec<Position>>,
    gate: Gate,
    is_mended: bool,
}

impl StateMachine for Echo {
    type Output = Vec<u8>;

    fn apply(&mut self, _: Command<'_>) -> Result<Vec<u8>, Fatal> {
        Err(Fatal::new("the node called `apply`"))
    }

    fn apply_batch(
        &mut self,
        commands: &[Command<'_>],
        outputs: &mut Outputs<'_, Vec<u8>>,
    ) -> Result<(), Fatal> {
        self.calls.push(commands.iter().map(Command::position).collect());
        let mut commit = Ok(());
        for command in commands {
            match command.bytes() {
                _ if self.is_mended => {}
                b"hold" => self.gate.pass()?,
                b"fatal" => return Err(Fatal::new("on purpose")),
                b"no commit" => commit = Err(Fatal::new("on purpose")),
                b"too few" => continue,
                b"too many" => outputs.push(Vec::new()),
                _ => {}
            }
            outputs.push(command.bytes().to_vec());
        }
        commit
    }

    fn snapshot(&self) -> Result<Snapshot, Fatal> {
        Ok(Snapshot::bytes(""))
    }

    fn restore(&mut self, _: &mut dyn Read) -> Result<(), Fatal> {
        Ok(())
    }
}

fn calls(node: &Node<Echo>) -> Vec<Vec<Position>> {
    node.read(Consistency::Linearizable, |echo| echo.calls.clone()).wait().unwrap()
}

#[test]
fn entries_that_wait_share_a_call_and_each_proposer_gets_its_own_output() {
    let gate = Gate::default();
    let held = Echo { gate: gate.clone(), ..Echo::default() };
    let free = || Echo { is_mended: true, ..Echo::default() };
    let cluster = trio([free(), held, free()], |config| config.stall_after(PATIENCE));
    let [leader, node, _] = [0, 1, 2].map(|number| cluster.node(number));
    leader.propose("hold").wait().unwrap();
    gate.await_reached();

    // Its own entries alternate with another node's.
    let mut own = Vec::new();
    for number in 0..10 {
        let before = leader.status().commit_index;
        own.push(node.propose(format!("own {number}")));
        eventually("it commits", || leader.status().commit_index > before);
        leader.propose("other").wait().unwrap();
    }
    let flood: Vec<_> = (0..5000).map(|_| leader.propose("flood")).collect();
    flood.into_iter().for_each(|handle| assert_eq!(handle.wait().unwrap(), b"flood"));
    eventually("all of it waits", || node.status().commit_index >= leader.status().commit_index);
    gate.open();

    for (number, handle) in own.into_iter().enumerate() {
        assert_eq!(handle.wait().unwrap(), format!("own {number}").as_bytes());
    }
    let seen = calls(node);
    assert_eq!(seen.concat(), calls(leader).concat());
    assert!(seen[1].len() >= 20, "{:?}", seen[1]);
    for call in seen.iter().filter(|call| call.len() > 1024) {
        assert_eq!(call[0].index(), call[call.len() - 1].index());
    }
}

#[test]
fn a_batch_that_goes_wrong_names_its_position_and_gives_no_wrong_output() {
    for (fault, words) in [
        ("fatal", "on the command at position"),
        ("no commit", "after the last output"),
        ("too few", "and must give"),
        ("too many", "and must give"),
    ] {
        let site = Site::new();
        let node = Node::start(site.config(), Echo::default()).unwrap();
        let commands = ["before", fault, "after"];
        let results = commands.map(|command| node.propose(command)).map(|handle| handle.wait());
        for (command, result) in commands.iter().zip(&results) {
            assert!(result.iter().all(|output| output == command.as_bytes()), "{result:?}");
        }
        assert_eq!(results[1].is_ok(), fault == "no commit");
        let cause = block_on(node.stopped());

        let node = Node::start(site.config(), Echo { is_mended: true, ..Echo::default() }).unwrap();
        let position = calls(&node).concat()[1];
        let place = match fault {
            "fatal" => position.to_string(),
            _ => format!("@{}", position.cluster_id()),
        };
        assert_fails(cause, ErrorCode::StateMachine, &["`apply_batch`", words, &place]);
    }
}
