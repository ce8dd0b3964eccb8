//! The time of one call of each feature, small and large, through each interface.
//!
//! A driver for another language is named `features-LANGUAGE`. It runs in a directory with the file
//! `secret`, and is given the leader's address. For each line `JOB SIZE TIMES` on its standard input,
//! it does that [`Job`] so many times, and prints the least count that any of them gave.

mod built_in;

use std::{
    io::{BufRead, BufReader, Write as _},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use raftwright::{
    Client,
    kv::{Transaction, Write},
};
use raftwright_cli::local::{Cluster, Problem, Result, ensure};

use crate::processes::{self, NODES};

const VALUE: [u8; 100] = [b'v'; 100];
/// A quick job is repeated for about this long.
const LENGTH: Duration = Duration::from_millis(200);
const ROUNDS: usize = 3;

/// Each gives a count, which is at least its size. Keys have values of 100 bytes.
#[derive(Clone, Copy, Debug)]
enum Job {
    /// Puts so many bytes at the key `value`.
    Put,
    /// Gets that key.
    Get,
    /// Puts the keys `t/0`, `t/1` and so on, in one transaction.
    Transact,
    /// Reads one page of the prefix `100000/`.
    Scan,
    /// Opens a watch of the prefix `SIZE/`, and reads its starting state.
    Watch,
    /// Acquires and releases the lock `lock`.
    Lock,
    /// Saves a store of so many keys as the file `backup`, and counts its bytes.
    Backup,
}

/// Does a job of a size so many times. It gives the least count, or none if it has no such feature.
type Run<'a> = Box<dyn FnMut(Job, usize, u32) -> Result<Option<usize>> + 'a>;

pub fn run(directory: &Path, drivers: &[PathBuf]) -> crate::Result<()> {
    processes::measure(directory, |cluster| measure(cluster, drivers))
}

fn measure(cluster: &Cluster, drivers: &[PathBuf]) -> Result {
    let (leader, directory) = (&cluster[cluster.wait_for_voters(NODES)?], cluster.directory());
    let client = Client::connect_with([leader.address()], &leader.keys.credentials()?, None)?;
    let mut interfaces = vec![("rust".to_owned(), repeated(built_in::rust(&client, directory)))];
    for program in drivers {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let run = driven(Command::new(path::absolute(program)?).arg(leader.address()), directory)?;
        interfaces.push((name.trim_start_matches("features-").into(), run));
    }
    interfaces.push(("HTTP".into(), repeated(built_in::http(leader))));
    interfaces.push(("command".into(), repeated(built_in::command(leader, directory))));

    print!("{:<18}", "");
    interfaces.iter().for_each(|(name, _)| print!("{name:>10}"));
    let mut row = |job: Job, size: usize| -> Result {
        print!("\n{:<18}", format!("{job:?} {size}"));
        for (name, run) in &mut interfaces {
            let mut time = |times| {
                // So that a backup needs a new snapshot.
                client.kv().put("changed", "").wait()?;
                let began = Instant::now();
                let Some(count) = run(job, size, times)? else { return Ok(None) };
                ensure(count >= size, || format!("{job:?} {size} in {name} counted {count}"))?;
                Ok(Some(began.elapsed() / times))
            };
            let took = median(&mut time)?;
            print!("{:>10}", took.map_or(String::new(), |took| format!("{took:.1?}")));
        }
        Ok(())
    };

    fill(&client, 10)?;
    row(Job::Backup, 10)?;
    for size in [100, 1 << 20] {
        row(Job::Put, size)?;
        row(Job::Get, size)?;
    }
    row(Job::Transact, 2)?;
    row(Job::Transact, 1000)?;
    row(Job::Lock, 1)?;
    fill(&client, 100_000)?;
    row(Job::Scan, 10)?;
    row(Job::Scan, 10_000)?;
    row(Job::Watch, 10)?;
    row(Job::Watch, 100_000)?;
    fill(&client, 900_000)?;
    row(Job::Backup, 1_000_000)?;
    println!();
    Ok(())
}

/// `time` repeats a job so many times, and gives the mean.
fn median(time: &mut dyn FnMut(u32) -> Result<Option<Duration>>) -> Result<Option<Duration>> {
    let Some(first) = time(1)? else { return Ok(None) };
    let times = LENGTH.div_duration_f64(first).max(1.0) as u32;
    let mut rounds = (0..ROUNDS).map(|_| time(times)).collect::<Result<Vec<_>>>()?;
    rounds.sort();
    Ok(rounds[ROUNDS / 2])
}

/// Puts so many keys, with that number as their prefix.
fn fill(client: &Client, keys: usize) -> Result {
    for first in (0..keys).step_by(1000) {
        let keys = (first..keys.min(first + 1000)).map(|number| format!("{keys}/{number:07}"));
        client.kv().transact(&puts(keys)).wait()?;
    }
    Ok(())
}

fn puts(keys: impl Iterator<Item = String>) -> Transaction {
    keys.fold(Transaction::new(), |so_far, key| so_far.then(Write::put(&key, &VALUE)))
}

fn repeated<'a>(once: impl Fn(Job, usize) -> Result<Option<usize>> + 'a) -> Run<'a> {
    Box::new(move |job, size, times| {
        (0..times).try_fold(Some(usize::MAX), |least, _| Ok(least.min(once(job, size)?)))
    })
}

/// The driver ends with its standard input.
fn driven(command: &mut Command, directory: &Path) -> Result<Run<'static>> {
    let mut driver =
        command.current_dir(directory).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut counts = BufReader::new(driver.stdout.take().expect("it is piped")).lines();
    Ok(Box::new(move |job, size, times| {
        let line = format!("{job:?} {size} {times}\n").to_lowercase();
        driver.stdin.as_mut().expect("it is piped").write_all(line.as_bytes())?;
        Ok(Some(counts.next().ok_or(Problem("a driver has failed".into()))??.parse()?))
    }))
}
