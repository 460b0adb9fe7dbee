//! One sample, as the model analysis sees it.

use super::places::Place;
use super::tally::Cost;
use crate::model::rules::Category;
use crate::profile::{Seen, Source};
use crate::recording::schema::{Sample, flag};

/// A sample, with what has been worked out about it.
pub struct Tick<'a> {
    pub sample: &'a Sample,
    pub place: Place,
    pub place_number: u32,
    pub cost: Cost,
    pub run: usize,
    pub time_us: u64,
    pub tick_s: f64,
    pub seen_s: f64,
    /// While ticks are being lost: the time since its thread's last sample, less what this one stands for.
    pub missed_s: f64,
    pub resident_kib: u64,
}

impl<'a> Tick<'a> {
    pub fn new(source: &Source, seen: Seen<'a>, place_number: u32, place: Place, resident_kib: u64) -> Self {
        let (sample, tables) = (seen.sample, &source.tables);
        // A sample that the view does not count still says which step the model is in.
        let (seconds, ticks) = if seen.counted.is_some() { (seen.seconds, seen.ticks) } else { (0.0, 0) };
        let part = |applies: bool| if applies { seconds } else { 0.0 };
        let cost = Cost {
            wall_s: seconds,
            cpu_s: part(sample.flags & flag::RUNNING != 0),
            gc_s: part(sample.flags & flag::GC != 0 || place.category == Some(Category::Gc)),
            ticks: ticks.into(),
            looks: if sample.flags & flag::RUNNING != 0 { ticks.min(1) } else { ticks }.into(),
        };
        let (time_us, tick_s) = (tables.unix_us(sample.time_us), 1.0 / tables.run.rate_hz);
        let (run, seen_s) = (tables.index, seen.seconds);
        Self { sample, place, place_number, cost, run, time_us, tick_s, seen_s, missed_s: 0.0, resident_kib }
    }
}
