//! How many steps a profile's samples span, so that costs can be given for one step.

use std::collections::BTreeMap;

use super::{Analysis, Seen, Source};

/// The samples of one model while its step count only rose.
#[derive(Clone, Copy)]
struct Stretch {
    /// The lowest step and the highest, with the time seen in each.
    first: (u64, f64),
    last: (u64, f64),
    seconds: f64,
    tick_s: f64,
    /// The thread and the step of the latest sample.
    latest: (u32, u64),
}

/// Steps, summed over models, processes and runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepCount {
    /// The time seen in steps, whether or not the view counts it.
    pub seconds: f64,
    /// How many separate stretches of steps that time is in.
    pub stretches: u64,
    /// The steps that were seen from start to end, and the time in them.
    whole: (u64, f64),
    /// How many stretches have more than one step, and the time of one tick of each.
    advancing: (u64, f64),
    /// The steps at the ends of stretches.
    ends: u64,
}

impl StepCount {
    /// How many steps. The first and the last of a stretch may have been seen in part, and count by their time.
    pub fn steps(&self) -> f64 {
        let ((whole, whole_s), (advancing, ticks_s)) = (self.whole, self.advancing);
        if whole == 0 {
            return self.ends as f64;
        }
        // With steps shorter than a tick, what is known is the time from a stretch's first sample to its last.
        let (long_s, short_s) = (whole_s / whole as f64, (whole_s + ticks_s) / (whole as f64 + advancing as f64));
        self.seconds / long_s.max(short_s)
    }

    fn add(&mut self, stretch: &Stretch) {
        let (first, last) = (stretch.first, stretch.last);
        self.seconds += stretch.seconds;
        self.stretches += 1;
        self.ends += 1 + u64::from(last.0 > first.0);
        if last.0 > first.0 {
            self.whole.0 = self.whole.0.saturating_add(last.0 - first.0 - 1);
            self.whole.1 += stretch.seconds - first.1 - last.1;
            self.advancing = (self.advancing.0 + 1, self.advancing.1 + stretch.tick_s);
        }
    }
}

/// Counts steps from the step numbers of samples.
#[derive(Default)]
pub struct Steps {
    /// By run, process and model.
    open: BTreeMap<(usize, u32, u32), Stretch>,
    closed: StepCount,
}

impl Steps {
    /// The count so far.
    pub fn count(&self) -> StepCount {
        let mut count = self.closed;
        self.open.values().for_each(|stretch| count.add(stretch));
        count
    }
}

impl Analysis for Steps {
    fn sample(&mut self, source: &Source, Seen { sample, seconds, .. }: Seen) {
        let Some(step) = sample.step else { return };
        let key = (source.tables.index, source.tables.threads[sample.thread as usize].process, sample.model);
        let tick_s = 1.0 / source.tables.run.rate_hz;
        let fresh =
            Stretch { first: (step, 0.0), last: (step, 0.0), seconds: 0.0, tick_s, latest: (sample.thread, step) };
        let stretch = self.open.entry(key).or_insert(fresh);
        if stretch.latest.0 == sample.thread && step < stretch.latest.1 {
            self.closed.add(&std::mem::replace(stretch, fresh));
        }
        if step < stretch.first.0 {
            stretch.first = fresh.first;
        } else if step > stretch.last.0 {
            stretch.last = fresh.last;
        }
        for end in [&mut stretch.first, &mut stretch.last].into_iter().filter(|end| end.0 == step) {
            end.1 += seconds;
        }
        stretch.seconds += seconds;
        stretch.latest = fresh.latest;
    }

    fn end_run(&mut self, source: &Source) {
        self.open.retain(|key, stretch| {
            if key.0 == source.tables.index {
                self.closed.add(stretch);
            }
            key.0 != source.tables.index
        });
    }
}
