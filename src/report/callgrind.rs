//! `callgrind`: costs by line and by call, for KCachegrind, `callgrind_annotate` and gprof2dot.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;

use super::Report;
use crate::Numbered;

/// Readers take a function's total from the calls to it, so the roots need a caller too.
const ROOT: &str = "[all]";

#[derive(Default)]
struct Function<'a> {
    /// The format gives a function one source file.
    path: &'a str,
    has_lines: bool,
    /// Own ticks by line.
    lines: BTreeMap<u32, u64>,
    /// Ticks by calling line and callee.
    calls: BTreeMap<(u32, u32), u64>,
}

/// A name is spelled out once, and then goes by its number.
#[derive(Default)]
struct Numbers(Numbered<String>);

impl Numbers {
    fn of(&mut self, name: &str) -> String {
        let name = if name.is_empty() { "???" } else { name };
        match self.0.insert_full(name.to_owned()) {
            (index, true) => format!("({}) {name}", index + 1),
            (index, false) => format!("({})", index + 1),
        }
    }
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let calls = report.profile.calls_with(true);
    let mut functions: BTreeMap<u32, Function> = BTreeMap::new();
    for frame in &calls.frames {
        let function = functions.entry(frame.function).or_default();
        if !function.has_lines {
            (function.path, function.has_lines) = (&frame.path, frame.line != 0);
        }
        if frame.own > 0 {
            *function.lines.entry(if *frame.path == *function.path { frame.line } else { 0 }).or_default() += frame.own;
        }
    }
    // Readers add up the calls to a function, which would count a recursive one many times if those were in.
    for edge in calls.edges() {
        let (caller, callee) = (&calls.frames[edge.caller as usize], &calls.frames[edge.callee as usize]);
        let function = functions.entry(caller.function).or_default();
        let line = if *caller.path == *function.path { caller.line } else { 0 };
        *function.calls.entry((line, callee.function)).or_default() += edge.ticks;
    }
    let mut root = Function::default();
    for node in calls.callees(0) {
        *root.calls.entry((0, calls.frame(node).function)).or_default() += calls.nodes[node as usize].total;
    }

    writeln!(out, "# callgrind format\nversion: 1\ncreator: modelly-spy\ncmd: {}", report.profile.subject())?;
    writeln!(out, "desc: Sampled: {}", report.profile.headline())?;
    writeln!(out, "positions: line\nevents: Samples\nsummary: {}", calls.ticks())?;
    let (mut files, mut names) = (Numbers::default(), Numbers::default());
    let named = functions.iter().map(|(&id, function)| (report.profile.function(id).text, function));
    for (name, function) in named.chain([(ROOT.to_owned(), &root)]) {
        writeln!(out, "\nfl={}\nfn={}", files.of(function.path), names.of(&name))?;
        for (line, ticks) in &function.lines {
            writeln!(out, "{line} {ticks}")?;
        }
        for (&(line, id), ticks) in &function.calls {
            let callee = report.profile.function(id);
            writeln!(out, "cfi={}\ncfn={}", files.of(functions[&id].path), names.of(&callee.text))?;
            // Sampling counts no calls, and readers take a count of 0 to mean that there was no call.
            writeln!(out, "calls=1 {}\n{line} {ticks}", callee.first_line)?;
        }
    }
    Ok(())
}
