//! What changed between two profiles, and whether sampling alone could explain it.

pub mod flamegraph;
pub mod folded;
pub mod json;
pub mod table;

use std::collections::BTreeMap;

use super::Style;
use crate::profile::{Calls, Frame, Origin, Profile};

/// A difference within this many standard errors is noise.
const STANDARD_ERRORS: f64 = 3.0;

/// What a cost is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Seconds for one step.
    SecondsPerStep,
    /// A share of all samples, from 0 to 1. Without steps, a longer recording cannot be told from a slower program.
    Share,
}

/// One of the two profiles.
pub struct Side<'a> {
    /// What the user called it.
    pub name: String,
    /// The profile.
    pub profile: &'a Profile,
    /// Its call tree.
    pub calls: Calls,
    /// How many steps it spans, where costs are for one step.
    pub steps: Option<f64>,
    /// The ticks that make a cost of 1.
    unit: f64,
    /// The ticks that a frame could have had.
    chances: f64,
    /// The variance that comes from where sampling began and ended, a tick at each.
    edges: f64,
}

impl<'a> Side<'a> {
    fn new((name, profile): (String, &'a Profile), basis: Basis) -> Self {
        let (calls, count) = (profile.calls(), profile.analyses().model.step_count());
        let (ticks, rate) = (calls.ticks() as f64, profile.rate_hz().unwrap_or(1.0));
        let (steps, unit, chances, edges) = match basis {
            Basis::SecondsPerStep => (Some(count.steps), count.steps * rate, count.seconds * rate, count.runs),
            Basis::Share => (None, ticks, ticks, 1),
        };
        Self { name, profile, calls, steps, unit, chances, edges: edges as f64 }
    }

    /// The cost that `ticks` stand for, and its variance.
    fn cost(&self, ticks: u64) -> (f64, f64) {
        let ticks = ticks as f64;
        let variance = (ticks * (1.0 - ticks / self.chances).max(0.0) + self.edges) * self.profile.heaviest_sample();
        (ticks / self.unit, variance / (self.unit * self.unit))
    }
}

/// One cost in both profiles.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Change {
    /// In the first.
    pub before: f64,
    /// In the second.
    pub after: f64,
    /// How far apart sampling alone may put the two.
    pub noise: f64,
    /// Whether they are no further apart than that.
    pub within_noise: bool,
}

impl Change {
    /// How much it grew.
    pub fn growth(&self) -> f64 {
        self.after - self.before
    }
}

/// A label or a function in both profiles.
#[derive(serde::Serialize)]
pub struct Row<'a> {
    /// The frame's text.
    pub name: &'a str,
    /// With the frame innermost.
    #[serde(rename = "self")]
    pub own: Change,
    /// With the frame anywhere.
    pub total: Change,
}

/// Two profiles, compared.
pub struct Diff<'a> {
    /// The first.
    pub before: Side<'a>,
    /// The second.
    pub after: Side<'a>,
    /// What the costs are.
    pub basis: Basis,
    /// How to draw it.
    pub style: Style,
}

impl<'a> Diff<'a> {
    /// Compares two named profiles that have samples. For costs a step, they hold only samples in steps.
    pub fn new(before: (String, &'a Profile), after: (String, &'a Profile), basis: Basis, style: Style) -> Self {
        Self { before: Side::new(before, basis), after: Side::new(after, basis), basis, style }
    }

    /// The change from `before` ticks to `after` ticks.
    pub fn change(&self, before: u64, after: u64) -> Change {
        let ((before, one), (after, other)) = (self.before.cost(before), self.after.cost(after));
        let noise = STANDARD_ERRORS * (one + other).sqrt();
        Change { before, after, noise, within_noise: (after - before).abs() <= noise }
    }

    /// The change in everything together: a step's cost, where there are steps.
    pub fn whole(&self) -> Change {
        self.change(self.before.calls.ticks(), self.after.calls.ticks())
    }

    /// How much `change` grew, as a percentage of the whole before.
    pub fn percent(&self, change: &Change) -> f64 {
        100.0 * change.growth() / self.whole().before
    }

    /// The labels, largest change in total first.
    pub fn operations(&self) -> Vec<Row<'_>> {
        self.rows(|frame| frame.origin == Origin::Label, |row| (row.total, row.total))
    }

    /// The other frames, largest change in their own cost first.
    pub fn functions(&self) -> Vec<Row<'_>> {
        self.rows(|frame| frame.origin != Origin::Label, |row| (row.own, row.total))
    }

    fn rows(&self, wanted: fn(&Frame) -> bool, order: fn(&Row) -> (Change, Change)) -> Vec<Row<'_>> {
        let mut ticks: BTreeMap<&str, [(u64, u64); 2]> = BTreeMap::new();
        for (index, side) in [&self.before, &self.after].into_iter().enumerate() {
            for frame in side.calls.frames.iter().filter(|frame| wanted(frame)) {
                ticks.entry(&frame.text).or_default()[index] = (frame.own, frame.total);
            }
        }
        let row = |(name, [before, after]): (_, [(u64, u64); 2])| Row {
            name,
            own: self.change(before.0, after.0),
            total: self.change(before.1, after.1),
        };
        let mut rows: Vec<Row> = ticks.into_iter().map(row).collect();
        let size = |row: &Row| {
            let (first, second) = order(row);
            // Sizes that differ only by rounding tie, and growth then comes first.
            let size = |change: Change| (1e9 * change.growth().abs() / self.whole().before).round() as u64;
            let real = |change: Change| if change.within_noise { 0 } else { size(change) };
            std::cmp::Reverse((real(first), real(second), size(first), size(second), first.growth() > 0.0))
        };
        rows.sort_by_cached_key(size);
        rows
    }

    /// Says what grew by more than `percent`, and by more than noise, if anything did.
    pub fn regression(&self, percent: f64) -> Option<String> {
        let beyond = |change: &Change| !change.within_noise && self.percent(change) > percent;
        if self.basis == Basis::SecondsPerStep {
            let grown = self.percent(&self.whole());
            return beyond(&self.whole()).then(|| format!("a step takes {grown:.1}% longer"));
        }
        let rows = self.operations().into_iter().chain(self.functions());
        let changes = rows.flat_map(|row| [(row.name, row.total), (row.name, row.own)]).filter(|it| beyond(&it.1));
        let (name, worst) = changes.max_by(|one, other| one.1.growth().total_cmp(&other.1.growth()))?;
        Some(format!("{name} grew from {:.1}% to {:.1}% of the samples", 100.0 * worst.before, 100.0 * worst.after))
    }
}

/// For each node of `these`, the node of `those` that has the same stack.
fn counterparts(these: &Calls, those: &Calls) -> Vec<Option<u32>> {
    let mut found = vec![None; these.nodes.len()];
    found[0] = Some(0);
    for node in 0..these.nodes.len() as u32 {
        let Some(other) = found[node as usize] else { continue };
        // Both lists of callees are in the order of their texts.
        let mut others = those.callees(other).peekable();
        for callee in these.callees(node) {
            let text = &these.frame(callee).text;
            while others.next_if(|&other| those.frame(other).text < *text).is_some() {}
            found[callee as usize] = others.next_if(|&other| those.frame(other).text == *text);
        }
    }
    found
}
