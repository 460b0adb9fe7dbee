//! The page's time axis: cells of equal length, and the stacks in them, so that a range can be counted anew.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::model::results::Model;
use crate::report::Report;

const MOST_CELLS: usize = 240;
/// Cells grow until they hold this many ticks, or there are this few of them: else a chart shows only chance.
const TICKS_A_CELL: u64 = 80;
const FEW_CELLS: usize = 50;
/// A gap of more empty cells than this, as between two runs, is cut out of the axis.
const LONGEST_GAP: u64 = 8;
/// The length of a cell where no model's timeline gives one.
const LEAST_WIDTH_US: u64 = 50_000;

#[derive(Serialize)]
pub struct Axis {
    width_us: u64,
    /// When each cell begins, in microseconds since the Unix epoch.
    cells: Vec<u64>,
    /// The slice that each cell is in. It is one cell long, unless the profile has had to blur the order of samples.
    slice_of: Vec<usize>,
    /// The distinct pairs of a node and an index into the hot lines (or -1), with each node less the one before.
    nodes: Vec<u32>,
    lines: Vec<i32>,
    /// For each slice, pairs of numbers in a row: a stack less the one before, and its ticks.
    slices: Vec<Vec<u64>>,
}

/// The cells of `width` that hold any of `times`, which are in order, and those in short gaps.
fn cells(times: &[u64], width: u64) -> Vec<u64> {
    let mut cells: Vec<u64> = Vec::new();
    for cell in times.iter().map(|time| time / width) {
        let next = cells.last().map(|last| last + 1).filter(|&next| cell.saturating_sub(next) <= LONGEST_GAP);
        cells.extend(next.unwrap_or(cell)..=cell);
    }
    cells
}

impl Axis {
    /// `None` unless every sample has a time. `line_of` gives the hot line of one of the profile's stacks.
    pub fn of(report: &Report, models: &[Model], line_of: &dyn Fn(u32) -> Option<u32>) -> Option<Self> {
        let (timeline, moments) = (report.profile.by_time(), || models.iter().flat_map(|model| &model.timeline));
        let points = timeline.points();
        if points.is_empty() || points.iter().any(|point| point.at == 0) {
            return None;
        }
        let mut times: Vec<u64> = points.iter().map(|it| it.at).chain(moments().map(|it| it.start_unix_us)).collect();
        times.sort_unstable();
        // Each of a model's periods then lies in one cell.
        let mut width = moments().map(|it| (it.duration_s * 1e6).round() as u64).max().unwrap_or(LEAST_WIDTH_US);
        let most = (report.calls.ticks() / TICKS_A_CELL).clamp(FEW_CELLS as u64, MOST_CELLS as u64) as usize;
        while cells(&times, width).len() > most {
            width *= 2;
        }
        let cells: Vec<u64> = cells(&times, width).iter().map(|cell| cell * width).collect();

        // A blurred point must not straddle two slices by any amount that matters.
        let blur = timeline.resolution();
        let slice_us = if blur <= width / 32 { width } else { blur.max(width.next_power_of_two()) };
        let period_of = |cell: &u64| cell.saturating_add(width / 2) / slice_us;
        let mut periods: Vec<u64> = cells.iter().map(period_of).collect();
        periods.dedup();
        let slice = |period: u64| periods.partition_point(|&known| known < period).min(periods.len() - 1);

        let mut known = FxHashMap::default();
        let mut counts: Vec<_> = (points.iter())
            .map(|point| {
                let stack = *known.entry(point.stack).or_insert_with(|| {
                    (report.calls.node_of(point.stack), line_of(point.stack).map_or(-1, |line| line as i32))
                });
                (stack, slice(point.at / slice_us), point.ticks as u64)
            })
            .collect();
        counts.sort_unstable();
        let (mut nodes, mut lines, mut last_node) = (Vec::new(), Vec::new(), 0);
        let (mut slices, mut last_stacks) = (vec![Vec::new(); periods.len()], vec![0; periods.len()]);
        for (alike, stack) in counts.chunk_by(|one, other| one.0 == other.0).zip(0..) {
            let (node, line) = alike[0].0;
            nodes.push(node - std::mem::replace(&mut last_node, node));
            lines.push(line);
            for together in alike.chunk_by(|one, other| one.1 == other.1) {
                let (slice, ticks) = (together[0].1, together.iter().map(|count| count.2).sum());
                slices[slice].extend([stack - std::mem::replace(&mut last_stacks[slice], stack), ticks]);
            }
        }
        let slice_of = cells.iter().map(|cell| slice(period_of(cell))).collect();
        Some(Self { width_us: width, cells, slice_of, nodes, lines, slices })
    }
}

#[cfg(test)]
mod tests {
    use super::cells;

    #[test]
    fn short_gaps_are_kept_and_long_ones_cut_out() {
        assert_eq!(cells(&[10, 11, 19, 45, 5000, 5010], 10), [1, 2, 3, 4, 500, 501]);
    }
}
