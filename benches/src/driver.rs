//! A program that measures another system in the same way: a binding, or another Raft.
//!
//! It is run as `PROGRAM DIR IN_FLIGHT SECONDS`, keeps its data under `DIR`, and prints one row.
//! One whose system could not be had says why on its standard error, and exits with 69.

use std::{path::Path, process::Command, time::Duration};

use crate::{Result, row::Row};

/// `EX_UNAVAILABLE` of sysexits.h.
const UNAVAILABLE: i32 = 69;

pub enum Outcome {
    Measured(Row),
    Unavailable(String),
}

pub fn measure(
    program: &Path,
    directory: &Path,
    in_flight: u32,
    length: Duration,
) -> Result<Outcome> {
    let output = Command::new(program)
        .arg(directory)
        .args([in_flight.to_string(), length.as_secs().to_string()])
        .output()
        .map_err(|error| format!("cannot run the driver {program:?}: {error}"))?;
    let said = String::from_utf8_lossy(output.stderr.trim_ascii());
    if output.status.code() == Some(UNAVAILABLE) {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        return Ok(Outcome::Unavailable(format!(
            "{:<18} not measured: {said}",
            name.trim_start_matches("bench-")
        )));
    }
    if !output.status.success() {
        return Err(format!("the driver {program:?} failed with {}: {said}", output.status).into());
    }
    let row: Row = serde_json::from_slice(&output.stdout)
        .map_err(|error| format!("the driver {program:?} did not print one row: {error}"))?;
    if row.in_flight != in_flight {
        let measured = row.in_flight;
        return Err(format!("{program:?} measured {measured} in flight, not {in_flight}").into());
    }
    Ok(Outcome::Measured(row))
}
