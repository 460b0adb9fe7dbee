//! The order of samples, in bounded memory.

use super::Rounder;

/// How many points a timeline holds before it grows coarser.
const MOST_POINTS: usize = 500_000;

/// Ticks of one thread on one stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// By time: when the first of them was, in microseconds since the Unix epoch. By step: the step plus 1, or 0.
    pub at: u64,
    /// An index into [`super::Profile::threads`].
    pub thread: u32,
    /// The stack, for [`super::Calls::node_of`].
    pub stack: u32,
    /// How many, at the profile's rate.
    pub ticks: f64,
}

/// Points along an axis. When there are too many, those of one thread and stack that lie close together become one,
/// so every total stays exact and only the order is blurred.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    points: Vec<Point>,
    /// By stack: where its latest point may be.
    latest: Vec<u32>,
    /// Points merge where their `at` agrees in all but this many bits.
    blurred_bits: u32,
    /// How many points the last merge left.
    merged: usize,
}

/// What points must share to merge. Those that have no place on the axis stay apart from those that have.
fn key(point: &Point, blurred_bits: u32) -> (u64, u32, u32) {
    ((point.at >> blurred_bits).saturating_add(u64::from(point.at != 0)), point.thread, point.stack)
}

impl Timeline {
    /// Brings the latest points of `stacks` into the cache together, where [`Self::push`] would wait for each in turn.
    pub(super) fn prefetch(&self, stacks: impl Iterator<Item = u32>) {
        if !self.points.is_empty() {
            let points = stacks.filter_map(|stack| self.points.get(*self.latest.get(stack as usize)? as usize));
            std::hint::black_box(points.fold(0, |all, point| all | point.at | point.ticks.to_bits()));
        }
    }

    pub(super) fn push(&mut self, point: Point) {
        if self.latest.len() <= point.stack as usize {
            self.latest.resize(point.stack as usize + 1, 0);
        }
        let latest = &mut self.latest[point.stack as usize];
        if let Some(alike) = self.points.get_mut(*latest as usize)
            && key(alike, self.blurred_bits) == key(&point, self.blurred_bits)
        {
            alike.take_in(&point);
            return;
        }
        *latest = self.points.len() as u32;
        self.points.push(point);
        if self.points.len() >= MOST_POINTS.max(2 * self.merged) {
            self.blur();
        }
    }

    fn blur(&mut self) {
        merge(&mut self.points, self.blurred_bits);
        while self.points.len() > MOST_POINTS * 3 / 5 && self.blurred_bits < u64::BITS - 1 {
            let placed = &self.points[self.points.partition_point(|point| point.at == 0)..];
            let span = placed.first().zip(placed.last()).map_or(0, |(first, last)| last.at.abs_diff(first.at));
            // Finer than the mean gap between points, nothing would merge.
            let useful = (span / self.points.len() as u64).max(1).ilog2();
            self.blurred_bits = (self.blurred_bits.max(useful) + 2).min(u64::BITS - 1);
            merge(&mut self.points, self.blurred_bits);
        }
        self.merged = self.points.len();
        self.points.iter().zip(0..).for_each(|(point, index)| self.latest[point.stack as usize] = index);
    }

    pub(super) fn scale(&mut self, factor: f64) {
        self.points.iter_mut().for_each(|point| point.ticks *= factor);
    }

    /// How far apart two samples may have been that are now one point: 1 where none were merged.
    pub fn resolution(&self) -> u64 {
        1 << self.blurred_bits
    }

    /// The points by thread, then along the axis, with whole numbers of ticks.
    pub fn points(&self) -> Vec<Point> {
        let (mut points, mut rounder) = (self.points.clone(), Rounder::default());
        merge(&mut points, self.blurred_bits);
        points.sort_unstable_by_key(|point| (point.thread, point.at, point.stack));
        points.iter_mut().for_each(|point| point.ticks = rounder.whole(point.ticks) as f64);
        points
    }

    /// The same, for each thread that has any.
    pub fn by_thread(&self) -> Vec<(u32, Vec<Point>)> {
        let points = self.points();
        points.chunk_by(|one, next| one.thread == next.thread).map(|run| (run[0].thread, run.to_vec())).collect()
    }
}

impl Point {
    fn take_in(&mut self, other: &Self) {
        self.ticks += other.ticks;
        self.at = self.at.min(other.at);
    }
}

fn merge(points: &mut Vec<Point>, blurred_bits: u32) {
    points.sort_unstable_by_key(|point| key(point, blurred_bits));
    points.dedup_by(|next, kept| {
        let alike = key(next, blurred_bits) == key(kept, blurred_bits);
        if alike {
            kept.take_in(next);
        }
        alike
    });
}
