//! The differences as tables.

use std::io::Write;

use anyhow::Result;

use super::{Basis, Change, Diff, Row};

const ROWS: usize = 20;

/// Writes the tables of operations and functions.
pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    for (word, side) in [("before:", &diff.before), ("after: ", &diff.after)] {
        let steps = side.steps.map_or(String::new(), |steps| format!(", in {steps:.0} steps"));
        writeln!(out, "{word} {}: {}{steps}", side.name, side.profile.headline())?;
    }
    let (scale, unit) = match (diff.basis, diff.whole()) {
        (Basis::Share, _) => {
            writeln!(out, "steps are not known in both, so shares of the samples are compared")?;
            (100.0, "%")
        }
        (Basis::SecondsPerStep, whole) => {
            let (scale, unit, column) =
                if whole.before < 1e-3 { (1e6, "us", "us/step") } else { (1e3, "ms", "ms/step") };
            let (before, after, percent) = (whole.before * scale, whole.after * scale, diff.percent(&whole));
            let noise = if whole.within_noise { ", within noise" } else { "" };
            writeln!(out, "a step took {before:.2} {unit} and takes {after:.2} {unit}: {percent:+.1}%{noise}")?;
            (scale, column)
        }
    };
    let cells = |change: &Change| {
        let (before, after, growth) = (change.before * scale, change.after * scale, change.growth() * scale);
        // Adding 0 turns the -0 of a tiny fall into 0.
        let growth = (growth * 100.0).round() / 100.0 + 0.0;
        format!("{before:8.2} {after:8.2} {growth:+8.2} {}", if change.within_noise { '~' } else { ' ' })
    };
    let columns = format!("{:>8} {:>8} {:>8}  ", "before", "after", "change");
    let banner = |what: &str| format!("{:-^26}  ", format!(" {what}, {unit} "));
    let limit = diff.style.limit.unwrap_or(ROWS);

    let operations = diff.operations();
    if !operations.is_empty() {
        writeln!(out, "\n{}\n{columns}  operation", banner("total").trim_end())?;
        rows(&operations, limit, |row| cells(&row.total), out)?;
    }
    writeln!(out, "\n{} {}\n{columns} {columns}  function", banner("self"), banner("total").trim_end())?;
    rows(&diff.functions(), limit, |row| format!("{} {}", cells(&row.own), cells(&row.total)), out)?;
    Ok(writeln!(out, "\n~ within sampling noise")?)
}

fn rows(rows: &[Row], limit: usize, cells: impl Fn(&Row) -> String, out: &mut dyn Write) -> Result<()> {
    for row in rows.iter().take(limit) {
        writeln!(out, "{}  {}", cells(row), row.name)?;
    }
    if rows.len() > limit {
        writeln!(out, "({} more; see --limit)", rows.len() - limit)?;
    }
    Ok(())
}
