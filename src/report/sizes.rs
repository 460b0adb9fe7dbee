//! The table and the CSV of a model that was profiled at several sizes.

use std::io::Write;

use anyhow::Result;

use super::csv::as_text;
use super::table::{Figure, Row, Table};
use crate::model::results::figure;
use crate::model::{Comparison, Growth};

/// The whole step and the `most` costliest operations, each with its `most` costliest classes.
fn table(comparison: &Comparison, most: usize) -> Table<String> {
    let row = |growth: &Growth, depth| {
        let costs = growth.us_per_agent.iter().map(|cost| Figure::new(*cost, figure));
        let trend = [
            Figure::new(growth.growth, |times| format!("{times:.2}x")),
            Figure::new(growth.exponent, |slope| format!("{slope:.2}")),
            Figure::new(growth.share, |share| format!("{:.1}%", 100.0 * share)),
        ];
        Row { figures: costs.chain(trend).collect(), name: growth.operation.clone(), depth, share: Some(growth.share) }
    };
    let with_parts = |it: &'_ Growth| {
        Vec::from_iter([row(it, 0)].into_iter().chain(it.parts.iter().take(most).map(|it| row(it, 1))))
    };
    let sizes = comparison.sizes.iter().map(|size| format!("N={size} us/agent"));
    Table {
        columns: sizes.chain(["growth", "slope", "share"].map(Into::into)).collect(),
        subject: "operation",
        rows: comparison.operations.iter().take(most.saturating_add(1)).flat_map(with_parts).collect(),
    }
}

pub(super) fn write(comparison: &Comparison, most: usize, headline: &str, out: &mut dyn Write) -> Result<()> {
    let sizes = Vec::from_iter(comparison.sizes.iter().map(u64::to_string)).join(", ");
    let steps = super::model::counted(comparison.steps_run, "step");
    writeln!(out, "{} at N = {sizes}: {steps} each; {headline}\n", comparison.model)?;
    write!(out, "{}", table(comparison, most))?;
    if !comparison.hints.is_empty() {
        writeln!(out, "\nhints:\n  - {}", comparison.hints.join("\n  - "))?;
    }
    Ok(())
}

pub(super) fn write_csv(comparison: &Comparison, out: &mut dyn Write) -> Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(["operation", "size", "us_per_agent"])?;
    for operation in &comparison.operations {
        let classes = operation.parts.iter().map(|it| (format!("{} in {}", it.operation, operation.operation), it));
        for (name, growth) in std::iter::once((operation.operation.clone(), operation)).chain(classes) {
            for (size, cost) in comparison.sizes.iter().zip(&growth.us_per_agent) {
                csv.serialize((as_text(&name), size, cost))?;
            }
        }
    }
    Ok(csv.flush()?)
}
