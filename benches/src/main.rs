//! Measures a three-node cluster on loopback TCP, with every acknowledgement behind a real sync.

mod clients;
mod commands;
mod counter;
mod crowd;
mod driver;
mod features;
mod footprint;
mod gaps;
mod grow;
mod kv;
mod latencies;
mod load;
mod node_process;
mod plot;
mod processes;
mod remote;
mod report;
mod restart;
mod row;
mod speed;
mod steadiness;
mod targets;
mod workload;

use std::{env, fs, iter, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Parser, Subcommand, ValueEnum, value_parser};

use crate::{driver::Driver, workload::Workload};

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
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// The numbers of requests in flight [default: 1,64,4096; 1,64 with busy cores; 64 with large
    /// commands]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=65536))]
    in_flight: Vec<u32>,
    /// What to measure. Those before `write` are only for Rust [default: everything]
    #[arg(long = "workload", value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// The systems to measure: raftwright, or a driver's [default: all, but the bindings only on
    /// `write` and where they have a target]
    #[arg(long = "system", value_delimiter = ',')]
    systems: Vec<String>,
    /// Programs named bench-SYSTEM, which measure other systems in turns with this one. `make bench`
    /// builds them in target/release/hosts.
    #[arg(long = "driver", value_name = "PROGRAM", num_args = 1..)]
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
    /// The pause in a client's writes when its member is killed, and what idle clients cost a member.
    Clients {
        /// How many times to kill the member.
        #[arg(long, default_value_t = 11, value_parser = value_parser!(u16).range(1..))]
        rounds: u16,
        /// How many clients are idle.
        #[arg(long, default_value_t = 1000, value_parser = value_parser!(u16).range(1..=4096))]
        idle: u16,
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
    /// The time for one and for two newcomers to catch up, and the rate of writes meanwhile. Exits 1
    /// if a write fails, or if one newcomer to 1 GiB of state halves the rate.
    Grow {
        /// The sizes of the state. Each takes ten times as much disk.
        #[arg(long, value_delimiter = ',', default_value = "100,1024")]
        mib: Vec<u64>,
        /// The writes that are kept in flight.
        #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=65536))]
        in_flight: u32,
    },
    /// The time of one call of each feature of the key-value store, through each interface.
    Features {
        /// Programs named features-LANGUAGE. `make bench` builds them in target/release/hosts.
        drivers: Vec<PathBuf>,
    },
    /// The memory that the key-value store takes for each key, and the time that it takes to restart.
    Kv(kv::Arguments),
    /// The time that a node takes to restart and replay a log, with no snapshot.
    Restart {
        /// The lengths of the log, in commands.
        #[arg(long, value_delimiter = ',', default_value = "1000000,10000000")]
        writes: Vec<u64>,
    },
    /// One measurement from Rust, which prints its row as a driver does.
    #[command(hide = true)]
    Measure { workload: Workload, in_flight: u32, seconds: u64 },
    /// A node's process, for `footprint` and the workload `write-processes`.
    #[command(hide = true)]
    Node { number: usize, addresses: Vec<String> },
    /// The client's process of the workload `write-client`.
    #[command(hide = true)]
    Client { in_flight: usize, seconds: u64, addresses: Vec<String> },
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

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { dir, rounds, seconds, in_flight, mut workloads, systems, drivers, mode } =
        arguments;
    if let Some(Mode::Client { in_flight, seconds, addresses }) = &mode {
        return remote::write(addresses, *in_flight, Duration::from_secs(*seconds));
    }
    fs::create_dir_all(&dir).map_err(|error| format!("cannot create {dir:?}: {error}"))?;
    if let Some(Mode::Node { number, addresses }) = &mode {
        return node_process::serve(&dir, *number, addresses);
    }
    if let Some(Mode::Measure { workload, in_flight, seconds }) = mode {
        let data = tempfile::tempdir_in(&dir)?;
        let row = workload.measure(data.path(), in_flight, Duration::from_secs(seconds))?;
        println!("{}", serde_json::to_string(&row)?);
        return Ok(());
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
        Some(Mode::Clients { rounds, idle }) => clients::run(&dir, rounds.into(), idle.into()),
        Some(Mode::Steadiness { seconds }) => steadiness::run(&dir, Duration::from_secs(seconds)),
        Some(Mode::Crowd { connections, seconds }) => {
            crowd::run(&dir, connections.into(), Duration::from_secs(seconds))
        }
        Some(Mode::Grow { mib, in_flight }) => grow::run(&dir, &mib, in_flight as usize),
        Some(Mode::Features { drivers }) => features::run(&dir, &drivers),
        Some(Mode::Kv(arguments)) => kv::run(&dir, &arguments),
        Some(Mode::Restart { writes }) => restart::run(&dir, &writes),
        _ => {
            if workloads.is_empty() {
                workloads = Workload::value_variants().into();
            }
            let length = Duration::from_secs(seconds.into());
            let drivers = iter::once(Driver::rust()).chain(drivers.into_iter().map(Driver::new));
            let drivers = drivers.collect::<Result<_>>()?;
            speed::Plan { rounds, length, in_flight, workloads, systems, drivers }.run(&dir)
        }
    }
}
