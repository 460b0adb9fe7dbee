//! The differential flame graph: the second profile's shape, coloured by how each box changed.

use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Basis, Diff, counterparts};
use crate::profile::Frame;
use crate::report::flamegraph::{Picture, least_ticks};

const GREW: [u8; 3] = [245, 95, 85];
const SHRANK: [u8; 3] = [95, 150, 245];
const SAME: [u8; 3] = [225, 225, 225];

/// Writes the SVG.
pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    let [before, mut after] = [&diff.before.calls, &diff.after.calls].map(|calls| match diff.style.reverse {
        true => calls.reversed(least_ticks(calls)),
        false => calls.clone(),
    });
    // In tenths of a percent of the whole before; 0 within noise.
    let changes: Vec<i64> = (counterparts(&after, &before).into_iter().zip(&after.nodes))
        .map(|(earlier, node)| diff.change(earlier.map_or(0, |it| before.nodes[it as usize].total), node.total))
        .map(|change| if change.within_noise { 0 } else { (10.0 * diff.percent(&change)).round() as i64 })
        .collect();
    let largest = changes.iter().skip(1).map(|change| change.abs()).max().unwrap_or(0);

    // Inferno colours by text, so each change of a frame becomes a frame of its own.
    let (mut colours, mut changed) = (vec![SAME; after.frames.len()], FxHashMap::default());
    for (node, change) in after.nodes.iter_mut().zip(changes).skip(1).filter(|(_, change)| *change != 0) {
        let frame = node.frame as usize;
        node.frame = *changed.entry((frame, change)).or_insert_with(|| {
            let text = format!("{} {:+.1}%", after.frames[frame].text, change as f64 / 10.0);
            after.frames.push(Frame { text, ..after.frames[frame].clone() });
            let (full, depth) = (if change > 0 { GREW } else { SHRANK }, change.abs() as f64 / largest as f64);
            colours.push(full.map(|channel| (255.0 - f64::from(255 - channel) * (0.3 + 0.7 * depth)) as u8));
            after.frames.len() as u32 - 1
        });
    }
    let what = match diff.basis {
        Basis::SecondsPerStep => format!("a step takes {:+.1}%", diff.percent(&diff.whole())),
        Basis::Share => "change in shares".into(),
    };
    let title = format!("{} to {}: {what}", diff.before.name, diff.after.name);
    let legend = vec![("grew", GREW), ("shrank", SHRANK), ("within noise", SAME)];
    Picture { title, legend, style: &diff.style }.draw(&after, &colours, out)
}
