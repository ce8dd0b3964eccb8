//! `raftwright-sim`: runs seeds, or replays one.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;
use raftwright_sim::{Marks, Trace, Violation, run_seed};

/// Runs Raftwright's core under a seeded clock, network and disk, and checks its promises.
///
/// Exits with 1 at the first violation, and prints the command that replays it.
#[derive(Parser)]
#[command(name = "raftwright-sim", version)]
struct Arguments {
    /// Run the seeds from this one on
    #[arg(long, value_name = "N", default_value_t = 0)]
    from_seed: u64,
    /// End with this seed
    #[arg(long, value_name = "N")]
    to_seed: Option<u64>,
    /// Start no new seed after this many seconds [default: 10, or no limit with --to-seed]
    #[arg(long, value_name = "S")]
    seconds: Option<u64>,
    /// Report every seed that fails, instead of ending at the first
    #[arg(long)]
    keep_going: bool,
    /// Replay this one seed, with a trace of its faults and the nodes' logs
    #[arg(long, value_name = "N", conflicts_with_all = ["from_seed", "to_seed", "seconds", "keep_going"])]
    seed: Option<u64>,
    /// Add every input and output of every node to the trace
    #[arg(long, short, requires = "seed")]
    verbose: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let passed = match arguments.seed {
        Some(seed) => {
            replay(seed, if arguments.verbose { Trace::Everything } else { Trace::Story })
        }
        None => explore(&arguments),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64, trace: Trace) -> bool {
    let run = run_seed(seed, trace).inspect_err(|violation| complain(seed, violation));
    run.is_ok_and(|report| {
        say(&format!(
            "{}seed {seed} passed, with trace hash {:016x}",
            report.marks, report.trace_hash
        ));
        true
    })
}

fn explore(arguments: &Arguments) -> bool {
    let started = Instant::now();
    let (mut marks, mut simulated) = (Marks::default(), Duration::ZERO);
    let (mut passed, mut failed) = (0_u64, 0_u64);
    let seconds = arguments.seconds.or(arguments.to_seed.is_none().then_some(10));
    for seed in arguments.from_seed..=arguments.to_seed.unwrap_or(u64::MAX) {
        match run_seed(seed, Trace::Off) {
            Ok(report) => {
                marks.add(&report.marks);
                simulated += report.simulated;
                passed += 1;
            }
            Err(violation) => {
                complain(seed, &violation);
                failed += 1;
                if !arguments.keep_going {
                    return false;
                }
            }
        }
        if seconds.is_some_and(|seconds| started.elapsed().as_secs() >= seconds) {
            break;
        }
    }
    say(&format!(
        "{marks}{passed} seeds from {} passed and {failed} failed, at {:.1} a second; {:.1} hours were simulated",
        arguments.from_seed,
        (passed + failed) as f64 / started.elapsed().as_secs_f64(),
        simulated.as_secs_f64() / 3600.0,
    ));
    failed == 0
}

fn complain(seed: u64, violation: &Violation) {
    let program = std::env::args_os().next().unwrap_or_else(|| "raftwright-sim".into());
    say(&format!("seed {seed} failed: {violation}\nreplay: {} --seed {seed}", program.display()));
}

/// A closed pipe must not turn a verdict into a panic.
fn say(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}
