//! `mpi-json`: a file for each rank, in the shape of the Arcane framework's message-passing logs.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::destination::{Destination, make_folder};
use super::{Report, mpi};
use crate::mpi::Site;
use crate::mpi::iterations::{Iterations, Row};

/// Iterations without a call are written as `{}`, unless there are more than this in a row.
const LONGEST_SILENCE: u64 = 10_000_000;

pub fn write(report: &Report, folder: &Path) -> Result<()> {
    mpi::require_counts(report)?;
    let view = report.profile.view();
    let Iterations { sites, ranks } = Iterations::read(report.inputs, view)?;
    make_folder(folder)?;
    let steps = view.filter.steps.clone().unwrap_or(0..=u64::MAX);
    for (number, rank) in ranks {
        // Under a filter of time, an iteration that has no rows may have had calls.
        let last = if view.filter.period.is_some() { 0 } else { rank.last.min(*steps.end()) };
        let file = Destination::File(folder.join(format!("message_passing_logs.{number}.json")));
        file.write(|out| write_rank(&rank.rows, &sites, (*steps.start()).max(1), last, out))?;
    }
    Ok(())
}

/// One line an iteration, from `next` to `last` and any others that have rows.
fn write_rank(rows: &[Row], sites: &[Site], mut next: u64, last: u64, out: &mut dyn Write) -> Result<()> {
    let mut separator = "";
    write!(out, "{{")?;
    for rows in rows.chunk_by(|one, other| one.iteration == other.iteration).chain([&[][..]]) {
        let iteration = rows.first().and_then(|row| row.iteration);
        let until = iteration.unwrap_or(u64::MAX).min(last.saturating_add(1));
        for silent in (next..until).take_while(|_| until - next <= LONGEST_SILENCE) {
            write!(out, "{}\n  \"{silent}\": {{}}", std::mem::replace(&mut separator, ","))?;
        }
        next = next.max(iteration.map_or(u64::MAX, |iteration| iteration.saturating_add(1)));
        if !rows.is_empty() {
            let key = iteration.map_or("unknown".into(), |iteration| iteration.to_string());
            write!(out, "{}\n  \"{key}\": ", std::mem::replace(&mut separator, ","))?;
            write_iteration(rows, sites, out)?;
        }
    }
    Ok(writeln!(out, "\n}}")?)
}

fn write_iteration(rows: &[Row], sites: &[Site], out: &mut dyn Write) -> Result<()> {
    let key = |out: &mut dyn Write, index: usize, name: &str| -> Result<()> {
        out.write_all(if index == 0 { b"{" } else { b", " })?;
        serde_json::to_writer(&mut *out, name)?;
        Ok(out.write_all(b": ")?)
    };
    let entry_point = |row: &Row| &sites[row.site].entry_point;
    for (index, rows) in rows.chunk_by(|one, other| entry_point(one) == entry_point(other)).enumerate() {
        key(out, index, entry_point(&rows[0]))?;
        for (index, &Row { site, amounts: [calls, bytes, ns], .. }) in rows.iter().enumerate() {
            key(out, index, &sites[site].function)?;
            let (seconds, ns) = (ns / 1_000_000_000, ns % 1_000_000_000);
            write!(out, r#"{{"Count": {calls}, "MessageSize": {bytes}, "TotalTime": {seconds}.{ns:09}}}"#)?;
        }
        out.write_all(b"}")?;
    }
    Ok(out.write_all(b"}")?)
}
