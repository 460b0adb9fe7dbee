//! The order of samples, in bounded memory.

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
    /// How many, at the profile's rate. It is a whole number unless runs differ in rate.
    pub ticks: f64,
}

/// Points along an axis. When there are too many, those of one thread and stack that lie close together become one,
/// so every total stays exact and only the order is blurred.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    points: Vec<Point>,
    /// Points merge where their `at` agrees in all but this many bits.
    blurred_bits: u32,
    /// How many points the last merge left.
    merged: usize,
}

impl Timeline {
    pub(super) fn push(&mut self, point: Point) {
        match self.points.last_mut() {
            Some(last) if (last.at, last.thread, last.stack) == (point.at, point.thread, point.stack) => {
                last.ticks += point.ticks;
            }
            _ => self.points.push(point),
        }
        if self.points.len() >= MOST_POINTS.max(2 * self.merged) {
            self.merge();
            while self.points.len() > MOST_POINTS * 3 / 5 && self.blurred_bits < u64::BITS - 1 {
                let span = self.points[self.points.len() - 1].at.abs_diff(self.points[0].at);
                // Finer than the mean gap between points, nothing would merge.
                let useful = (span / self.points.len() as u64).max(1).ilog2();
                self.blurred_bits = (self.blurred_bits + 2).max(useful).min(u64::BITS - 1);
                self.merge();
            }
            self.merged = self.points.len();
        }
    }

    fn merge(&mut self) {
        let key = |point: &Point| (point.at >> self.blurred_bits, point.thread, point.stack);
        self.points.sort_unstable_by_key(key);
        self.points.dedup_by(|next, kept| {
            let same = key(next) == key(kept);
            if same {
                kept.ticks += next.ticks;
                kept.at = kept.at.min(next.at);
            }
            same
        });
    }

    pub(super) fn scale(&mut self, factor: f64) {
        self.points.iter_mut().for_each(|point| point.ticks *= factor);
    }

    /// How far apart two samples may have been that are now one point: 1 where none were merged.
    pub fn resolution(&self) -> u64 {
        1 << self.blurred_bits
    }

    /// The points by thread, then along the axis.
    pub fn points(&self) -> Vec<Point> {
        let mut merged = self.clone();
        merged.merge();
        merged.points.sort_unstable_by_key(|point| (point.thread, point.at, point.stack));
        merged.points
    }
}
