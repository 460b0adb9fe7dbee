//! `summary`: the self/total table.

use std::io::Write;

use anyhow::Result;

use super::Report;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "{}\n", report.profile.headline())?;
    table(report, report.style.limit.unwrap_or(usize::MAX), out)?;
    notices(report, out)
}

/// The `rows` costliest frames.
pub fn table(report: &Report, rows: usize, out: &mut dyn Write) -> Result<()> {
    let (calls, frames) = (&report.calls, report.calls.by_cost());
    writeln!(out, "% self  % total  name")?;
    for frame in frames.iter().take(rows) {
        writeln!(out, "{:6.2}  {:7.2}  {}", calls.percent(frame.own), calls.percent(frame.total), frame.text)?;
    }
    if let Some(rest) = frames.get(rows..).filter(|rest| !rest.is_empty()) {
        let own = calls.percent(rest.iter().map(|frame| frame.own).sum());
        writeln!(out, "{own:6.2}  {:>7}  ({} more; see --limit)", "-", rest.len())?;
    }
    Ok(())
}

/// What the reader should know about the recordings.
pub fn notices(report: &Report, out: &mut dyn Write) -> Result<()> {
    for (index, notice) in report.profile.notices().iter().enumerate() {
        writeln!(out, "{}note: {notice}", if index == 0 { "\n" } else { "" })?;
    }
    Ok(())
}
