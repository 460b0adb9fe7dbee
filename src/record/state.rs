//! Chooses the samples that keep their model's state. Every sample has one, and most would say nothing new.

use rustc_hash::FxHashMap;
use sampler::probe::Sighting;

use super::intern::Interner;
use crate::recording::schema::{ModelState, Population, Sample};

/// Where steps are too short to get two samples each, one sample in this many keeps the state.
const SPARSE: u32 = 16;
/// Threads are forgotten once there are this many. One that is still there then keeps its next state.
const MOST_THREADS: usize = 4096;

/// What was last kept for one thread.
#[derive(Default)]
struct Last {
    instance: u32,
    step: Option<u64>,
    /// Ticks in that step, and samples since the state was kept.
    in_step: u32,
    since_kept: u32,
}

/// The states of one run.
#[derive(Default)]
pub struct States {
    threads: FxHashMap<u32, Last>,
    /// For each thread whose latest sample did not keep its state: that sample's place in the batch, and the state.
    withheld: FxHashMap<u32, (usize, ModelState)>,
}

impl States {
    /// Fills in the model of `sample`, which is about to be added to the batch in `tables`.
    pub fn describe(&mut self, sample: &mut Sample, seen: &Sighting, tables: &mut Interner) {
        (sample.model, sample.step) = (seen.instance, seen.step);
        if self.threads.len() >= MOST_THREADS {
            self.threads.clear();
        }
        let last = self.threads.entry(sample.thread).or_default();
        let starts_a_long_step = seen.step != last.step && (last.in_step > 1 || last.step.is_none());
        let is_kept = seen.instance != last.instance
            || starts_a_long_step
            || seen.later_step.is_some()
            || !seen.classes.is_empty()
            || last.since_kept >= SPARSE;
        *last = Last {
            instance: seen.instance,
            step: seen.step,
            in_step: sample.ticks.saturating_add(if seen.step == last.step { last.in_step } else { 0 }),
            since_kept: if is_kept { 0 } else { last.since_kept + 1 },
        };
        let classes =
            seen.classes.iter().map(|(class, agents)| Population { class: tables.string(class), agents: *agents });
        let state = ModelState {
            time: seen.time,
            agents: seen.agents,
            created: seen.created,
            classes: classes.collect(),
            later_step: seen.later_step,
        };
        if is_kept {
            self.withheld.remove(&sample.thread);
            sample.state = Some(Box::new(state));
        } else {
            self.withheld.insert(sample.thread, (tables.batch.samples.len(), state));
        }
    }

    /// Gives each thread's last sample in a batch its state, so that a recording ends on the latest.
    pub fn finish(&mut self, samples: &mut [Sample]) {
        for (_, (index, state)) in self.withheld.drain() {
            samples[index].state = Some(Box::new(state));
        }
    }
}
