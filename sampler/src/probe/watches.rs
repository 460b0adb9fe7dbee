//! The memory that one thread's ticks should copy, kept for as long as it is being asked for.

use crate::snapshot::Watch;

/// Each one costs a stopped target about 0.4 µs a tick.
const MOST: usize = 12;

/// A thread's watches, each with the sample at which it lapses.
#[derive(Debug, Default)]
pub struct Watches {
    wanted: Vec<(Watch, u64)>,
    now: u64,
    /// Whether this sample wanted something that its tick had not copied.
    pub missed: bool,
}

impl Watches {
    /// Starts the next sample.
    pub fn advance(&mut self) {
        (self.now, self.missed) = (self.now + 1, false);
        self.wanted.retain(|&(_, until)| until > self.now);
    }

    /// Keeps `watch` for the next `samples` samples, in place of the one that would lapse first if there is no room.
    pub fn keep(&mut self, watch: Watch, samples: u64) {
        let entry = (watch, self.now + samples);
        if let Some(known) = self.wanted.iter_mut().find(|known| known.0 == watch) {
            *known = entry;
        } else if self.wanted.len() < MOST {
            self.wanted.push(entry);
        } else if let Some(first) = self.wanted.iter_mut().min_by_key(|known| known.1) {
            *first = entry;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Watch> {
        self.wanted.iter().map(|known| known.0)
    }
}
