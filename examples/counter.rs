//! A replicated counter. Each node adds one every second.
//!
//! Alone: `counter n1 127.0.0.1:7401`. In a cluster, add every founder's address to that.

use std::{env, error::Error, io, thread, time::Duration};

use raftwright::{Command, Config, Fatal, Node, Snapshot, StateMachine};

struct Counter(u64);

impl StateMachine for Counter {
    type Output = u64;

    fn apply(&mut self, _: Command<'_>) -> Result<u64, Fatal> {
        self.0 += 1;
        Ok(self.0)
    }

    fn snapshot(&self) -> Result<Snapshot, Fatal> {
        Ok(Snapshot::bytes(self.0.to_string()))
    }

    fn restore(&mut self, from: &mut dyn io::Read) -> Result<(), Fatal> {
        self.0 = io::read_to_string(from)?.parse()?;
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [name, listen, seeds @ ..] = &arguments[..] else {
        return Err("usage: counter NAME LISTEN [SEED...]".into());
    };
    let config = Config::new(format!("data/{name}"), listen).name(name).seeds(seeds);
    let node = Node::start(config.expect(seeds.len().max(1) as u32), Counter(0))?;
    loop {
        node.ready().wait()?;
        match node.propose("+1").wait() {
            Ok(count) => println!("the count is {count}"),
            Err(error) => eprintln!("{error}"),
        }
        thread::sleep(Duration::from_secs(1));
    }
}
