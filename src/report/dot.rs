//! `dot`: the call graph for Graphviz, with one box a function and recursive calls pruned.

use std::io::Write;

use anyhow::Result;

use super::Report;
use super::flamegraph::colour;

/// Graphviz takes minutes over graphs much larger than this.
const MOST_BOXES: usize = 200;
const MOST_ARROWS: usize = 600;
const LONGEST_NAME: usize = 120;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let calls = &report.calls;
    let least = report.style.least_ticks(calls, 0.5);
    let mut boxes: Vec<usize> = (0..calls.frames.len()).filter(|&id| calls.frames[id].total >= least).collect();
    boxes.sort_by_key(|&id| std::cmp::Reverse(calls.frames[id].total));
    boxes.truncate(report.style.limit.unwrap_or(MOST_BOXES));
    let mut drawn = vec![false; calls.frames.len()];

    let left_out = calls.frames.len() - boxes.len();
    let left_out = if left_out > 0 { format!("; {left_out} smaller functions left out") } else { String::new() };
    let title = quoted(&format!("{}: {}{left_out}", report.profile.subject(), report.profile.headline()));
    writeln!(out, "digraph profile {{")?;
    writeln!(out, "  graph [rankdir=LR, labelloc=t, fontname=\"sans-serif\", label=\"{title}\"];")?;
    writeln!(out, "  node [shape=box, style=\"filled,rounded\", fontname=\"sans-serif\", fontsize=11];")?;
    writeln!(out, "  edge [fontname=\"sans-serif\", fontsize=10];")?;
    for &id in &boxes {
        drawn[id] = true;
        let (frame, [r, g, b]) = (&calls.frames[id], colour(&calls.frames[id]));
        let (total, own) = (calls.percent(frame.total), calls.percent(frame.own));
        let cut = frame.text.char_indices().nth(LONGEST_NAME).map(|(end, _)| format!("{}…", &frame.text[..end]));
        let (name, mark) =
            (quoted(cut.as_ref().unwrap_or(&frame.text)), if frame.recursive { ", recursive" } else { "" });
        writeln!(
            out,
            "  f{id} [label=\"{name}\\n{total:.2}% total, {own:.2}% self{mark}\", fillcolor=\"#{r:02x}{g:02x}{b:02x}\"];"
        )?;
    }
    let edges = calls.edges().into_iter().filter(|edge| drawn[edge.caller as usize] && drawn[edge.callee as usize]);
    for edge in edges.take(MOST_ARROWS.max(3 * boxes.len())) {
        let (caller, callee, percent) = (edge.caller, edge.callee, calls.percent(edge.ticks));
        writeln!(out, "  f{caller} -> f{callee} [label=\"{percent:.2}%\", penwidth={:.1}];", 1.0 + percent / 25.0)?;
    }
    Ok(writeln!(out, "}}")?)
}

/// Graphviz reads escapes such as `\N` in a label, and entities such as `&lt;`.
fn quoted(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
