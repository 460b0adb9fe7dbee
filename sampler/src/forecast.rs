//! What a thread's last snapshots say that its next will need. A stopped thread waits for each system call, so what
//! is likely to be needed is copied in the first.

use std::ops::Range;

use crate::snapshot::join_neighbours;

/// An object is expected once this many snapshots in a row have needed it. Each wrong guess costs the thread time.
const LASTING: u32 = 3;

/// One thread's forecast.
#[derive(Default)]
pub struct Forecast {
    /// Where its interpreter frames were.
    pub frame_pages: Vec<Range<u64>>,
    /// The objects that the snapshot being taken needs.
    pub needed: Vec<Range<u64>>,
    /// Those of the last one in order, and how many in a row have needed each.
    streaks: Vec<(Range<u64>, u32)>,
    expected: Vec<Range<u64>>,
}

impl Forecast {
    /// The frames and the objects that are expected, in order.
    pub fn expected(&self) -> &[Range<u64>] {
        &self.expected
    }

    /// Learns from the snapshot that has just been taken. This can wait until the thread has gone on.
    pub fn learn(&mut self) {
        let order = |range: &Range<u64>| (range.start, range.end);
        self.needed.sort_unstable_by_key(order);
        self.needed.dedup();
        let mut before = std::mem::take(&mut self.streaks).into_iter().peekable();
        self.streaks.extend(self.needed.drain(..).map(|range| {
            while before.next_if(|(old, _)| order(old) < order(&range)).is_some() {}
            let streak = before.next_if(|(old, _)| *old == range).map_or(1, |(_, streak)| streak.saturating_add(1));
            (range, streak)
        }));
        let lasting = self.streaks.iter().filter(|(_, streak)| *streak >= LASTING).map(|(range, _)| range);
        self.expected.clear();
        self.expected.extend(lasting.chain(&self.frame_pages).cloned());
        join_neighbours(&mut self.expected);
    }
}

#[cfg(test)]
mod tests {
    use super::Forecast;

    #[test]
    fn only_objects_that_last_are_expected() {
        let mut forecast = Forecast::default();
        let mut expected_after = |pages: &[u64]| {
            forecast.needed.extend(pages.iter().map(|page| page << 12..(page << 12) + 8));
            forecast.learn();
            Vec::from_iter(forecast.expected().iter().map(|range| range.start >> 12))
        };
        assert!(expected_after(&[9, 1, 5]).is_empty() && expected_after(&[5, 2, 9, 9]).is_empty());
        assert_eq!(expected_after(&[9, 3, 5, 2]), [5, 9]);
        assert_eq!(expected_after(&[2, 9]), [2, 9]);
    }
}
