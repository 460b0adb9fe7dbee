//! Folded text with two counts a line, as `flamegraph.pl` and `inferno-flamegraph` take it.

use std::io::Write;

use anyhow::Result;

use super::{Diff, counterparts};
use crate::profile::Rounder;
use crate::report::folded::{each_stack, texts};

/// Writes each stack with its ticks before, scaled to the steps or the samples after, and its ticks after.
pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    let (before, after) = (&diff.before.calls, &diff.after.calls);
    let mut rounder = Rounder::default();
    let mut scaled = |ticks: u64| rounder.whole(ticks as f64 * diff.after.unit / diff.before.unit);
    let earlier = counterparts(after, before);
    each_stack(after, &texts(after), 1, |stack, node, ticks| {
        let earlier = earlier[node as usize].map_or(0, |node| before.nodes[node as usize].own);
        Ok(writeln!(out, "{stack} {} {ticks}", scaled(earlier))?)
    })?;
    let later = counterparts(before, after);
    each_stack(before, &texts(before), 1, |stack, node, ticks| {
        if later[node as usize].is_none_or(|node| after.nodes[node as usize].own == 0) {
            writeln!(out, "{stack} {} 0", scaled(ticks))?;
        }
        Ok(())
    })
}
