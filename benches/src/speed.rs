//! Throughput and latency, beside a bare append and sync, and in turns with other systems' drivers.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{
    Result,
    counter::COMMAND,
    driver::{self, Outcome},
    latencies::Latencies,
    plot, report,
    row::{self, BARE_SYNC, RUST, Row},
    workload::Workload,
};

pub struct Plan {
    pub rounds: u32,
    pub length: Duration,
    pub in_flight: Vec<u32>,
    pub workloads: Vec<Workload>,
    pub drivers: Vec<PathBuf>,
}

impl Plan {
    pub fn run(&self, directory: &Path) -> Result<()> {
        let (mut measured, mut left_out) = (Vec::new(), BTreeSet::new());
        for number in 1..=self.rounds {
            eprintln!("round {number} of {}", self.rounds);
            measured.extend(self.round(directory, &mut left_out)?);
        }
        let rows = row::medians(&measured);
        print!("{}", report::table(&rows));
        left_out.iter().for_each(|line| println!("{line}"));
        print!("\n{}", report::targets(&rows));
        let (results, picture) = (directory.join("results.json"), directory.join("writes.svg"));
        fs::write(&results, serde_json::to_string_pretty(&rows)? + "\n")?;
        fs::write(&picture, plot::writes(&rows)?)?;
        let (results, picture) = (results.display(), picture.display());
        println!("\nMedians of {} rounds, also in {results} and {picture}.", self.rounds);
        Ok(())
    }

    /// Every measurement once, each on a new cluster. Those that are compared run one after another,
    /// since a machine's speed drifts.
    fn round(&self, directory: &Path, left_out: &mut BTreeSet<String>) -> Result<Vec<Row>> {
        // Each starts once the disk has finished with the files of the last.
        let fresh = || {
            rustix::fs::syncfs(File::open(directory)?)
                .map_err(Into::into)
                .and_then(|()| tempfile::tempdir_in(directory))
        };
        let bare = bare_syncs(fresh()?.path(), self.length)?;
        let mut rows = vec![Row::new(BARE_SYNC, "write", 1, &bare)];
        for &in_flight in &self.in_flight {
            for workload in &self.workloads {
                let name = workload.name();
                if !workload.fits(in_flight) {
                    let why = "not measured: more than a node lets wait";
                    left_out.insert(format!("{RUST:<18} {name:<14} {in_flight:>9} {why}"));
                    continue;
                }
                let latencies = workload.measure(fresh()?.path(), in_flight, self.length)?;
                rows.push(Row::new(RUST, &name, in_flight, &latencies));
            }
            for program in &self.drivers {
                match driver::measure(program, fresh()?.path(), in_flight, self.length)? {
                    Outcome::Measured(row) => rows.push(row),
                    Outcome::Unavailable(line) => _ = left_out.insert(line),
                }
            }
        }
        Ok(rows)
    }
}

fn bare_syncs(directory: &Path, length: Duration) -> Result<Latencies> {
    let mut file = File::create(directory.join("appends"))?;
    let (mut latencies, end) = (Latencies::start(), Instant::now() + length);
    while Instant::now() < end {
        let began = Instant::now();
        file.write_all(&COMMAND)?;
        file.sync_data()?;
        latencies.record(began.elapsed());
    }
    Ok(latencies.finish())
}
