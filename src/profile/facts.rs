//! What a profile says of its own sampling: how long, how fast, of what, and what was lost.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Profile;

impl Profile {
    /// The ticks that count.
    pub fn ticks(&self) -> u64 {
        self.threads().iter().map(|thread| thread.ticks).sum::<f64>().round() as u64
    }

    /// Whether the input has any samples, counted or not, in the part that was read.
    pub fn was_offered_samples(&self) -> bool {
        self.counts.offered > 0
    }

    /// Ticks a second: the highest of any run. Folded text has none.
    pub fn rate_hz(&self) -> Option<f64> {
        self.rates.map(|(_, highest)| highest)
    }

    /// The most ticks that one sample was worth: 1, unless runs differ in rate.
    pub fn heaviest_sample(&self) -> f64 {
        self.rates.map_or(1.0, |(lowest, highest)| highest / lowest)
    }

    /// From the first moment counted to the last, in microseconds since the Unix epoch.
    pub fn period(&self) -> Option<Range<u64>> {
        self.counts.periods.values().cloned().reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
    }

    /// How long sampling went on. Time in which several runs did so counts once.
    pub fn duration_s(&self) -> Option<f64> {
        let mut periods: Vec<_> = self.counts.periods.values().collect();
        periods.sort_by_key(|period| period.start);
        let (mut reached, mut total_us) = (0, 0);
        for period in periods {
            total_us += period.end.saturating_sub(period.start.max(reached));
            reached = reached.max(period.end);
        }
        self.rates.map(|_| total_us as f64 / 1e6)
    }

    /// The engines that sampled, joined by `+`.
    pub fn engine(&self) -> Option<String> {
        (!self.engines.is_empty()).then(|| Vec::from_iter(self.engines.iter().map(String::as_str)).join("+"))
    }

    /// Ticks that gave no sample, by cause.
    pub fn lost(&self) -> &BTreeMap<String, u64> {
        &self.counts.lost
    }

    /// What the reader of a report should know.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// What was profiled, in a word or two, such as `model.py`.
    pub fn subject(&self) -> &str {
        let busiest = self.threads().iter().rev().max_by(|one, other| one.ticks.total_cmp(&other.ticks));
        busiest.map_or("profile", |thread| &self.processes()[thread.process as usize].program)
    }

    /// How it was sampled, such as `10.0 s at 199 Hz (bpf), 1990 samples, 0 lost`.
    pub fn headline(&self) -> String {
        let samples = format!("{} sample{}", self.ticks(), if self.ticks() == 1 { "" } else { "s" });
        let (Some((lowest, highest)), Some(duration)) = (self.rates, self.duration_s()) else { return samples };
        let rate = if lowest < highest { format!("{lowest} to {highest}") } else { highest.to_string() };
        let engine = self.engine().map_or(String::new(), |engine| format!(" ({engine})"));
        let weighted = if lowest < highest { format!(" when weighted to {highest} Hz") } else { String::new() };
        let lost: Vec<_> = self.lost().iter().filter(|lost| *lost.1 > 0).collect();
        let causes = lost.iter().map(|(cause, ticks)| format!("{cause}: {ticks}")).collect::<Vec<_>>().join(", ");
        let causes = if lost.is_empty() { causes } else { format!(" ({causes})") };
        let lost = lost.iter().fold(0u64, |sum, lost| sum.saturating_add(*lost.1));
        format!("{duration:.1} s at {rate} Hz{engine}, {samples}{weighted}, {lost} lost{causes}")
    }
}
