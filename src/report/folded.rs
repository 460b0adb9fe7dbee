//! `folded`: one line a stack, root first, and its ticks.

use std::io::Write;

use anyhow::Result;

use super::Report;
use crate::profile::Calls;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let reversed = report.style.reverse.then(|| report.calls.reversed(1));
    let calls = reversed.as_ref().unwrap_or(&report.calls);
    each_stack(calls, &texts(calls), 1, |stack, _, ticks| Ok(writeln!(out, "{stack} {ticks}")?))
}

/// Each frame's text, without the character that parts frames, and so that no line passes for a comment.
pub(super) fn texts(calls: &Calls) -> Vec<String> {
    let escape = |text: &str| if text == "#" || text.starts_with("# ") { "\\" } else { "" };
    calls.frames.iter().map(|frame| format!("{}{}", escape(&frame.text), frame.text.replace(';', ":"))).collect()
}

/// Visits the text, node and ticks of each stack. Nodes with fewer than `least` ticks count as their caller's own.
pub(super) fn each_stack(
    calls: &Calls,
    texts: &[String],
    least: u64,
    mut visit: impl FnMut(&str, u32, u64) -> Result<()>,
) -> Result<()> {
    let (mut stack, mut ends) = (String::new(), vec![0]);
    let mut id = 1;
    while let Some(node) = calls.nodes.get(id as usize) {
        if node.total < least && node.depth > 1 {
            id = node.end;
            continue;
        }
        ends.truncate(node.depth as usize);
        stack.truncate(ends[ends.len() - 1]);
        stack.push_str(if node.depth > 1 { ";" } else { "" });
        stack.push_str(&texts[node.frame as usize]);
        ends.push(stack.len());
        let callees = calls.callees(id).map(|callee| calls.nodes[callee as usize].total);
        let ticks = node.own + callees.filter(|&total| total < least).sum::<u64>();
        if ticks > 0 {
            visit(&stack, id, ticks)?;
        }
        id += 1;
    }
    Ok(())
}
