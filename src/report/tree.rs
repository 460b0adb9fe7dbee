//! `tree`: the call graph as text, with roots at the left margin and recursive calls pruned.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;

use super::{Report, summary};
use crate::profile::Calls;

/// Past this depth, lines say how deep they are and move no further right.
const MOST_INDENTS: usize = 60;

/// One line that is yet to be printed.
enum Line {
    Node(u32),
    /// Callees too small for lines of their own: how many, and their ticks.
    Rest(usize, u64),
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let least = report.style.least_ticks(&report.calls, 0.1);
    let calls =
        if report.style.reverse { report.calls.without_recursion().reversed(least) } else { report.calls.pruned() };
    writeln!(out, "{}\n", report.profile.headline())?;
    writeln!(out, "% total  % self  {}", if report.style.reverse { "name, then its callers" } else { "name" })?;
    // For each level down to the next line, the lines left on it, last first.
    let mut levels = vec![lines_below(&calls, 0, least)];
    while let Some(level) = levels.last_mut() {
        let Some(line) = level.pop() else {
            levels.pop();
            continue;
        };
        match line {
            Line::Node(id) => {
                let (node, frame) = (calls.nodes[id as usize], calls.frame(id));
                let own = match (report.style.reverse, node.depth) {
                    (false, _) => format!("{:.2}", calls.percent(node.own)),
                    (true, 1) => format!("{:.2}", calls.percent(node.total)),
                    (true, _) => "-".into(),
                };
                let mark = if frame.recursive { "  [recursive]" } else { "" };
                writeln!(
                    out,
                    "{:7.2}  {own:>6}  {}{}{mark}",
                    calls.percent(node.total),
                    branches(&levels),
                    frame.text
                )?;
                levels.push(lines_below(&calls, id, least));
            }
            Line::Rest(count, ticks) => {
                writeln!(out, "{:7.2}  {:>6}  {}({count} more)", calls.percent(ticks), "-", branches(&levels))?;
            }
        }
    }
    summary::notices(report, out)
}

fn lines_below(calls: &Calls, node: u32, least: u64) -> Vec<Line> {
    let total = |id: &u32| calls.nodes[*id as usize].total;
    let (mut large, small): (Vec<_>, Vec<_>) = calls.callees(node).partition(|id| total(id) >= least);
    large.sort_by_key(|id| Reverse(total(id)));
    let rest = (!small.is_empty()).then(|| Line::Rest(small.len(), small.iter().map(total).sum()));
    rest.into_iter().chain(large.into_iter().rev().map(Line::Node)).collect()
}

/// What goes in front of a name to show whose callee it is.
fn branches(levels: &[Vec<Line>]) -> String {
    let Some((own, above)) = levels[1..].split_last() else { return String::new() };
    let bars = above.iter().take(MOST_INDENTS).map(|level| if level.is_empty() { "  " } else { "│ " });
    let depth = if above.len() > MOST_INDENTS { format!("<{}> ", levels.len()) } else { String::new() };
    bars.chain([if own.is_empty() { "└ " } else { "├ " }, &depth]).collect()
}
