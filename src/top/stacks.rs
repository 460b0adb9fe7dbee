//! The tabs that show stacks: functions, one function's callers and callees, and the call tree.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::sheet::{Item, Opens, Sheet, key};
use crate::profile::{Calls, Frame};
use crate::report::table::{Figure, Row};

/// A branch of the tree is open at first if it has this percentage of the samples, and is no recursive call.
const OPEN_FROM: f64 = 5.0;
/// A search opens no more branches once the tree has this many rows.
const MOST_ROWS: usize = 20_000;

/// A call tree, and the time that one of its ticks stands for.
#[derive(Clone, Copy)]
pub struct Stacks<'a> {
    pub calls: &'a Calls,
    pub rate_hz: Option<f64>,
}

pub fn percent(value: f64) -> Figure {
    Figure::new(value, |value| format!("{value:.2}"))
}

/// The time that `ticks` stand for. Folded text has no rate, and so no times.
pub fn seconds(ticks: f64, rate_hz: Option<f64>) -> Figure {
    Figure::new(rate_hz.map(|rate| ticks / rate), |value| format!("{value:.2}"))
}

impl Stacks<'_> {
    /// A row with each of `ticks` as a percentage and then as a time. The first is its share.
    fn item(&self, parent: u64, frame: &Frame, ticks: &[u64]) -> Item {
        let percents = ticks.iter().map(|&ticks| percent(self.calls.percent(ticks)));
        let figures = percents.chain(ticks.iter().map(|&ticks| seconds(ticks as f64, self.rate_hz))).collect();
        let row =
            Row { figures, name: frame.text.clone(), depth: 0, share: Some(self.calls.percent(ticks[0]) / 100.0) };
        Item { origin: Some(frame.origin), ..Item::new(parent, row, Opens::Function(frame.function)) }
    }

    /// Adds a table of percentages and then times. Folded text has no times, and so no columns for them.
    fn add(&self, sheet: &mut Sheet, columns: &[&'static str], subject: &'static str, items: Vec<Item>) {
        let known = |column: &&str| self.rate_hz.is_some() || column.starts_with('%');
        sheet.items(&Vec::from_iter(columns.iter().copied().filter(known)), subject, items, 1);
    }

    fn costs(&self, subject: &'static str, wanted: impl Fn(&Frame) -> bool, sheet: &mut Sheet) {
        let frames = self.calls.by_cost().into_iter().filter(|frame| wanted(frame) && sheet.finds(&frame.text));
        let items = frames.map(|frame| self.item(0, frame, &[frame.own, frame.total])).collect();
        self.add(sheet, &["% self", "% total", "self s", "total s"], subject, items);
    }

    /// The self/total table.
    pub fn functions(&self, sheet: &mut Sheet) {
        self.costs("name", |_| true, sheet);
    }

    /// The callers and the callees of the function shown as `text`, and its lines, which `by_line` has.
    pub fn neighbours(&self, text: &str, by_line: &Calls, sheet: &mut Sheet) {
        let calls = self.calls;
        sheet.title(text);
        let found = calls.frames.binary_search_by(|frame| frame.text.as_str().cmp(text)).ok();
        let Some((index, frame)) = found.map(|at| (at as u32, &calls.frames[at])) else {
            return sheet.text("", "It has no samples here.");
        };
        sheet.text("", &format!("{:.2}% total, {:.2}% self", calls.percent(frame.total), calls.percent(frame.own)));
        let mut edges = calls.edges();
        edges.retain(|edge| edge.caller == index || edge.callee == index);
        for (table, subject) in [(1, "called by"), (2, "calls")] {
            let ends =
                edges.iter().map(|it| if table == 1 { (it.callee, it.caller, it) } else { (it.caller, it.callee, it) });
            let others =
                ends.filter(|end| end.0 == index).map(|(_, other, edge)| (&calls.frames[other as usize], edge));
            let found = others.filter(|(other, _)| sheet.finds(&other.text));
            let items = found.map(|(other, edge)| self.item(table, other, &[edge.ticks])).collect();
            sheet.gap();
            self.add(sheet, &["% total", "total s"], subject, items);
        }
        let is_its_line = |line: &Frame| line.function == frame.function && line.line > 0;
        if by_line.frames.iter().any(is_its_line) {
            sheet.gap();
            Stacks { calls: by_line, rate_hz: self.rate_hz }.costs("its lines", is_its_line, sheet);
        }
    }

    /// The call tree. `opened` has the branches that the user has opened or closed, by key.
    pub fn tree(&self, opened: &FxHashMap<u64, bool>, sheet: &mut Sheet) {
        let calls = self.calls;
        let found: Vec<bool> = calls.frames.iter().map(|it| sheet.is_searched() && sheet.finds(&it.text)).collect();
        let mut leads_to_match = vec![false; calls.nodes.len()];
        for (id, node) in calls.nodes.iter().enumerate().skip(1).rev() {
            leads_to_match[node.parent as usize] |= leads_to_match[id] || found[node.frame as usize];
        }
        let callees = |node: u32, key: u64, all: bool| {
            let mut callees: Vec<_> = calls.callees(node).map(|callee| (callee, key, all)).collect();
            callees.sort_by_key(|&(callee, ..)| (calls.nodes[callee as usize].total, Reverse(callee)));
            callees
        };
        // By frame: the nodes in and below its latest call that was not a recursive one.
        let mut outermost_calls = vec![0..0; calls.frames.len()];
        // Each node waits with its caller's key, and with whether it is shown even if it leads to no match.
        let (mut waiting, mut items) = (callees(0, 0, !sheet.is_searched()), Vec::new());
        while let Some((id, parent, shown)) = waiting.pop() {
            let (node, frame) = (calls.nodes[id as usize], calls.frame(id));
            let shown = shown || found[node.frame as usize];
            if !shown && !leads_to_match[id as usize] {
                continue;
            }
            let key = key(parent, &frame.text);
            let outermost = &mut outermost_calls[node.frame as usize];
            let recurs = outermost.contains(&id);
            if !recurs {
                *outermost = id..node.end;
            }
            let at_first = (calls.percent(node.total) >= OPEN_FROM && !recurs) || leads_to_match[id as usize];
            let open = opened.get(&key).copied().unwrap_or(at_first && items.len() < MOST_ROWS);
            let mut item = self.item(parent, frame, &[node.total, node.own]);
            item.row.depth = node.depth as usize - 1;
            items.push(Item { opens: Opens::Branch(frame.function, (node.end > id + 1).then_some(open)), ..item });
            if open {
                waiting.extend(callees(id, key, shown));
            }
        }
        self.add(sheet, &["% total", "% self", "total s"], "name", items);
    }
}
