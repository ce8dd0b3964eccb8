//! A program that measures another system in the same way: a binding, or another Raft.
//!
//! It is run as `PROGRAM DIR IN_FLIGHT SECONDS`, keeps its data under `DIR`, and prints one row.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use crate::{Result, row::Row};

pub fn measure(program: &Path, directory: &Path, in_flight: u32, length: Duration) -> Result<Row> {
    let output = Command::new(program)
        .arg(directory)
        .args([in_flight.to_string(), length.as_secs().to_string()])
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot run the driver {program:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("the driver {program:?} failed with {}", output.status).into());
    }
    let row: Row = serde_json::from_slice(&output.stdout)
        .map_err(|error| format!("the driver {program:?} did not print one row: {error}"))?;
    if row.in_flight != in_flight {
        let measured = row.in_flight;
        return Err(format!("{program:?} measured {measured} in flight, not {in_flight}").into());
    }
    Ok(row)
}
