//! Measures a three-node cluster on loopback TCP, with every acknowledgement behind a real sync.

mod counter;
mod crowd;
mod driver;
mod footprint;
mod gaps;
mod latencies;
mod load;
mod processes;
mod row;
mod speed;
mod steadiness;

use std::{env, fs, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Parser, Subcommand, value_parser};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures Raftwright. Without a command: its speed, at 1, 64 and 4096 requests in flight.
#[derive(Parser)]
struct Arguments {
    /// Where the nodes' data and the results go. It must be on a real disk.
    #[arg(long, global = true, default_value = "target/bench")]
    dir: PathBuf,
    /// Each figure is the median of this many rounds.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of each measurement.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// The numbers of requests in flight.
    #[arg(long, value_delimiter = ',', default_value = "1,64,4096", value_parser = value_parser!(u32).range(1..=65536))]
    in_flight: Vec<u32>,
    /// A program that measures another system, in turns with this one. It is run with a directory,
    /// the number in flight and the seconds, and prints one row of results.json. Repeat for more.
    #[arg(long = "driver", value_name = "PROGRAM")]
    drivers: Vec<PathBuf>,
    #[command(subcommand)]
    mode: Option<Mode>,
}

#[derive(Subcommand)]
enum Mode {
    /// Memory and CPU of three node processes: idle, then under writes, then idle again.
    Footprint {
        /// How many commands to write.
        #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(10..))]
        writes: u64,
        /// How long to watch the idle nodes, each time.
        #[arg(long, default_value_t = 15, value_parser = value_parser!(u64).range(1..=86400))]
        idle_seconds: u64,
    },
    /// The longest wait of a client that writes through a follower, when the leader gets SIGTERM,
    /// SIGKILL or SIGSTOP. Exits 1 if a target is missed.
    Gaps {
        /// How many times to send each signal.
        #[arg(long, default_value_t = 11, value_parser = value_parser!(u16).range(1..))]
        rounds: u16,
    },
    /// Whether the leader stays leader under writes, with every core and the disk kept busy. The load
    /// takes up to 512 MiB of disk. Exits 1 after an election or a failed write.
    Steadiness {
        /// How long the load lasts.
        #[arg(long, default_value_t = 300, value_parser = value_parser!(u64).range(1..=86400))]
        seconds: u64,
    },
    /// A leader's memory under writes, while idle and junk connections crowd its Raft port. Exits 1
    /// after an election or a failed write, or at 128 MiB.
    Crowd {
        /// How many to keep up.
        #[arg(long, default_value_t = 300)]
        connections: u16,
        /// For how long.
        #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=86400))]
        seconds: u64,
    },
    /// One of the processes that `footprint` measures.
    #[command(hide = true)]
    Node { number: usize, addresses: Vec<String> },
}

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|word| word == processes::AS_COMMAND) {
        return raftwright_cli::run(&processes::program(), env::args_os().skip(2)).into();
    }
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("raftwright-bench: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { dir, rounds, seconds, in_flight, drivers, mode }: Arguments) -> Result<()> {
    fs::create_dir_all(&dir).map_err(|error| format!("cannot create {dir:?}: {error}"))?;
    if let Some(Mode::Node { number, addresses }) = &mode {
        return footprint::serve(&dir, *number, addresses);
    }
    if cfg!(debug_assertions) {
        eprintln!("This build is not optimised, so its figures mean little. Use --release.");
    }
    let cores = std::thread::available_parallelism()?;
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    println!("{cores} cores, load average {}", load.split(' ').next().unwrap_or_default());
    match mode {
        Some(Mode::Footprint { writes, idle_seconds }) => {
            footprint::run(&dir, writes, Duration::from_secs(idle_seconds))
        }
        Some(Mode::Gaps { rounds }) => gaps::run(&dir, rounds.into()),
        Some(Mode::Steadiness { seconds }) => steadiness::run(&dir, Duration::from_secs(seconds)),
        Some(Mode::Crowd { connections, seconds }) => {
            crowd::run(&dir, connections.into(), Duration::from_secs(seconds))
        }
        _ => speed::run(&dir, rounds, Duration::from_secs(seconds.into()), &in_flight, &drivers),
    }
}
