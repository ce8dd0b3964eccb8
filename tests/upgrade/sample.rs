//! One of each kind of replicated state besides plain writes, for the released build to store and
//! for the current one to find.

use raftwright_cli::local::Node;
use serde_json::{Value, json};

use crate::builds::Build;

pub struct Sample {
    revision: u64,
    fence: Value,
}

impl Sample {
    pub fn store(node: &Node) -> Self {
        let run = |words: &[&str]| Build::Released.online(node, words).completed();
        run(&["publish", "primary", "db1"]);
        run(&["policy", "replace_after=7m"]);
        node.client.send("PUT", "/kv/lease?ttl=1h", "held").unwrap().success().unwrap();
        let lock = node.client.send("PUT", "/lock/job?ttl=1h", "worker").unwrap().success();
        let lock: Value = serde_json::from_slice(&lock.unwrap()).unwrap();
        Self { revision: lease_revision(node), fence: lock["fence"].clone() }
    }

    /// Checks the keys and the lock, which are the state machine's.
    pub fn assert_data_is_kept(&self, node: &Node) {
        assert_eq!(lease_revision(node), self.revision);
        let lock = node.client.get("/lock/job").unwrap().success();
        let lock: Value = serde_json::from_slice(&lock.unwrap()).unwrap();
        assert_eq!((&lock["owner"], &lock["fence"]), (&json!("worker"), &self.fence));
    }

    /// Also checks the published data and the policy, which are the cluster's.
    pub fn assert_is_kept(&self, node: &Node) {
        self.assert_data_is_kept(node);
        let ask = |words: &[&str]| Build::Current.online(node, words).json();
        assert_eq!(ask(&["published", "--json"]), json!({"primary": "db1"}));
        assert_eq!(ask(&["policy", "--json"])["replace_after"], "7m");
    }
}

/// Checks the value of the key that has a time to live, and that it still has one.
fn lease_revision(node: &Node) -> u64 {
    let answer = node.client.get("/kv/lease").unwrap();
    assert_eq!(answer.text(), "held");
    assert!(answer.headers.contains_key("raftwright-ttl"), "{answer:?}");
    answer.headers["raftwright-revision"].to_str().unwrap().parse().unwrap()
}
