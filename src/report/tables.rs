//! What is printed when no output is named.

use std::io::Write;

use anyhow::Result;

use super::{Report, model, mpi, summary};

/// How many functions fit on a screen below the other tables.
const ROWS: usize = 25;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    if !model::tables(report, out)? {
        writeln!(out, "{}", report.profile.headline())?;
    }
    writeln!(out)?;
    if let Some(job) = mpi::text(report) {
        writeln!(out, "{job}")?;
    }
    summary::table(report, report.style.limit.unwrap_or(ROWS), out)?;
    summary::notices(report, out)
}
