//! The hottest source lines. Each stack counts for one line: the innermost that the user can do most about.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::source::Sources;
use crate::profile::{Frame, Origin};
use crate::report::Report;

const MOST_LINES: usize = 500;
/// Source text is put on the page only around lines with this percentage of the samples.
const QUOTED_FROM: f64 = 0.1;

#[derive(Default, Serialize)]
pub struct Lines {
    functions: Vec<Function>,
    /// An index into the functions, a line number and its ticks, the hottest first.
    lines: Vec<(usize, u32, u64)>,
}

/// A function's part of one source file. The file's folders stay off the page.
#[derive(Serialize)]
struct Function {
    name: String,
    file: String,
    origin: Origin,
    /// Text by line number.
    source: BTreeMap<u32, String>,
}

/// How near a frame's line is to the user: their own Python, then other files here, then a system's or a compiler's.
fn nearness(frame: &Frame) -> Option<u8> {
    let foreign = !frame.path.starts_with('/') || ["/usr/", "/rustc/"].iter().any(|it| frame.path.starts_with(it));
    (frame.line > 0).then_some(if frame.origin == Origin::User { 2 } else { u8::from(!foreign) })
}

impl Lines {
    /// The lines, and a way to find which of them one of the profile's stacks counts for.
    pub fn of(report: &Report) -> (Self, impl Fn(u32) -> Option<u32> + use<>) {
        let calls = report.profile.calls_with(true);
        let near: Vec<_> = calls.frames.iter().map(nearness).collect();
        let (mut charged, mut ticks) = (vec![None::<u32>; calls.nodes.len()], vec![0; calls.frames.len()]);
        for (id, node) in calls.nodes.iter().enumerate().skip(1) {
            let (above, here) = (charged[node.parent as usize], near[node.frame as usize]);
            let takes_over = here.is_some() && above.is_none_or(|above| here >= near[above as usize]);
            charged[id] = if takes_over { Some(node.frame) } else { above };
            charged[id].into_iter().for_each(|frame| ticks[frame as usize] += node.own);
        }
        let mut hottest: Vec<usize> = (0..ticks.len()).filter(|&frame| ticks[frame] > 0).collect();
        hottest.sort_by_key(|&frame| Reverse(ticks[frame]));
        hottest.truncate(MOST_LINES);

        let (mut lines, mut places, mut line_of) = (Self::default(), FxHashMap::default(), vec![None; ticks.len()]);
        let began = report.profile.period().map(|period| period.start).filter(|_| !report.style.no_source);
        let mut sources = began.map(Sources::unchanged_since);
        for index in hottest {
            let frame = &calls.frames[index];
            let function = *places.entry((frame.function, &frame.path)).or_insert_with(|| {
                let (name, file) = (frame.name.to_string(), frame.file.to_string());
                lines.functions.push(Function { name, file, origin: frame.origin, source: BTreeMap::new() });
                lines.functions.len() - 1
            });
            if let Some(sources) = sources.as_mut().filter(|_| calls.percent(ticks[index]) >= QUOTED_FROM) {
                lines.functions[function].source.extend(sources.around(frame));
            }
            line_of[index] = Some(lines.lines.len() as u32);
            lines.lines.push((function, frame.line, ticks[index]));
        }
        drop(places);
        (lines, move |stack| line_of[charged[calls.node_of(stack) as usize]? as usize])
    }
}
