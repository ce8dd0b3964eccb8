//! The jobs through Rust, HTTP and the command.

use std::{fs, io::Write as _, path::Path, process::Stdio, time::Duration};

use raftwright::{
    Client,
    kv::{Acquire, Event, Scan},
};
use raftwright_cli::local::{self, Node, Result, ensure};
use serde_json::{Value, json};

use super::{Job, VALUE, puts};

const SCANNED: &str = "100000/";

pub fn rust(client: &Client, directory: &Path) -> impl Fn(Job, usize) -> Result<Option<usize>> {
    move |job, size| {
        let kv = client.kv();
        Ok(Some(match job {
            Job::Put => kv.put("value", vec![0; size]).wait().map(|_| size)?,
            Job::Get => kv.get("value").wait()?.unwrap_or_default().len(),
            Job::Transact => kv.transact(&puts(keys(size))).wait()?.writes.len(),
            Job::Scan => kv.scan(Scan::prefix(SCANNED).limit(size)).wait()?.entries.len(),
            Job::Watch => {
                let events = kv.watch(format!("{size}/")).wait()?;
                events.take_while(|event| matches!(event, Event::Present(_))).count()
            }
            Job::Lock => {
                let lock = kv.acquire(Acquire::new("lock", Duration::from_secs(60))).wait()?;
                lock.map_or(Ok(false), |lock| kv.release(&lock).wait())?.into()
            }
            Job::Backup => client.backup(directory.join("backup")).wait()?.bytes as usize,
        }))
    }
}

pub fn http(node: &Node) -> impl Fn(Job, usize) -> Result<Option<usize>> {
    let send = |method, path: &str, body: Vec<u8>| node.client.send(method, path, body)?.success();
    // To parse a whole page would mostly time this program.
    let revisions = |body: Vec<u8>| Ok(str::from_utf8(&body)?.matches("\"revision\"").count() - 1);
    move |job, size| {
        let count = match job {
            Job::Put => send("PUT", "/kv/value", vec![0; size]).map(|_| size),
            Job::Get => send("GET", "/kv/value", vec![]).map(|value| value.len()),
            Job::Transact => send("POST", "/txn", transaction(size)).and_then(revisions),
            Job::Scan => send("GET", &format!("/kv/{SCANNED}?prefix&limit={size}"), vec![])
                .and_then(revisions),
            Job::Lock => {
                let lock: Value =
                    serde_json::from_slice(&send("PUT", "/lock/lock?ttl=60s", vec![])?)?;
                send("DELETE", &format!("/lock/lock?fence={}", lock["fence"]), vec![]).map(|_| 1)
            }
            Job::Watch | Job::Backup => return Ok(None),
        };
        count.map(Some)
    }
}

pub fn command(node: &Node, directory: &Path) -> impl Fn(Job, usize) -> Result<Option<usize>> {
    let run = move |words: &str, input: Vec<u8>| -> Result<Vec<u8>> {
        let mut command = local::command(&node.program);
        command.args(words.split(' ')).current_dir(directory);
        command.env("RAFTWRIGHT_ADDR", node.address()).env("RAFTWRIGHT_SECRET_FILE", "secret");
        let piped = Stdio::piped;
        let mut child = command.stdin(piped()).stdout(piped()).stderr(piped()).spawn()?;
        child.stdin.take().expect("it is piped").write_all(&input)?;
        let output = child.wait_with_output()?;
        ensure(output.status.success(), || String::from_utf8_lossy(&output.stderr).into())?;
        Ok(output.stdout)
    };
    let lines = |output: Vec<u8>| output.iter().filter(|&&byte| byte == b'\n').count();
    move |job, size| {
        Ok(Some(match job {
            Job::Put => run("kv put value", vec![0; size]).map(|_| size)?,
            Job::Get => run("kv get value", vec![])?.len(),
            Job::Transact => run("kv txn", transaction(size)).map(|_| size)?,
            Job::Scan => lines(run(&format!("kv scan {SCANNED} --limit {size}"), vec![])?),
            Job::Watch => lines(run(&format!("kv watch {size}/ --count 0"), vec![])?) - 1,
            Job::Lock => lines(run("lock lock -- echo", vec![])?),
            Job::Backup => {
                run("backup backup", vec![])?;
                fs::metadata(directory.join("backup"))?.len() as usize
            }
        }))
    }
}

fn keys(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("t/{number}"))
}

fn transaction(size: usize) -> Vec<u8> {
    let value = String::from_utf8_lossy(&VALUE);
    let writes = keys(size).map(|key| json!({"op": "put", "key": key, "value": value}));
    json!({"then": Vec::from_iter(writes)}).to_string().into()
}
