//! The analysis as views see it: that of the samples, with exact counts put in where a recording has them.

mod hints;
mod merge;
mod sizes;
mod tally;

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::analysis;
use super::results::Model;
use crate::profile::names::inert;
use crate::profile::{self, Seen, Source, View};
use crate::recording::schema::Batch;
pub use sizes::{Comparison, Growth};
use tally::Tally;

/// The models in the samples and the counts so far.
#[derive(Default)]
pub struct Analysis {
    /// Of the runs that have no counts.
    sampled: analysis::Analysis,
    counted: Vec<Counted>,
    /// Places in `counted`: by size and class, and by [`profile::Tables::index`].
    by_model: BTreeMap<(Option<u64>, String), usize>,
    by_run: BTreeMap<usize, usize>,
}

/// The runs of one class at one size.
struct Counted {
    tally: Tally,
    sampled: analysis::Analysis,
    runs: FxHashSet<usize>,
}

impl profile::Analysis for Analysis {
    fn batch(&mut self, source: &Source, batch: &Batch, view: &View) {
        // Counts are of whole runs, so under a filter the samples speak alone.
        if let Some(counts) = batch.counts.as_ref().filter(|_| view.filter.names().is_empty()) {
            let model = inert(&counts.model).into_owned();
            let place = *self.by_model.entry((counts.size, model.clone())).or_insert_with(|| {
                let tally = Tally::new(model, counts, view.timelines.by_step);
                self.counted.push(Counted { tally, sampled: Default::default(), runs: FxHashSet::default() });
                self.counted.len() - 1
            });
            self.by_run.insert(source.tables.index, place);
            self.counted[place].runs.insert(source.tables.index);
            self.counted[place].tally.add(counts);
        }
        self.of(source).batch(source, batch, view);
    }

    fn sample(&mut self, source: &Source, seen: Seen) {
        self.of(source).sample(source, seen);
    }

    fn end_run(&mut self, source: &Source) {
        self.of(source).end_run(source);
    }
}

impl Counted {
    /// The model that was counted, if any of its steps were, and the others that were sampled beside it.
    fn models(&self, with_steps: bool) -> (Option<Model>, Vec<Model>) {
        let mut others = if with_steps { self.sampled.models_with_steps() } else { self.sampled.models() };
        let own = self.tally.has_steps().then(|| {
            let place = others.iter().position(|model| model.model == self.tally.model);
            let sampled = place.map(|place| others.remove(place)).unwrap_or_default();
            Model { runs: self.runs.len() as u64, ..merge::model(&self.tally, sampled, with_steps) }
        });
        (own, others)
    }
}

impl Analysis {
    fn of(&mut self, source: &Source) -> &mut analysis::Analysis {
        match self.by_run.get(&source.tables.index) {
            Some(&place) => &mut self.counted[place].sampled,
            None => &mut self.sampled,
        }
    }

    fn in_order(&self) -> impl Iterator<Item = &Counted> {
        self.by_model.values().map(|&place| &self.counted[place])
    }

    /// Every model that was seen in a step or an event, without [`Model::steps`]: those that were counted, by size,
    /// and then the costliest first.
    pub fn models(&self) -> Vec<Model> {
        self.with_counted(self.sampled.models(), false)
    }

    /// The same with their steps.
    pub fn models_with_steps(&self) -> Vec<Model> {
        self.with_counted(self.sampled.models_with_steps(), true)
    }

    fn with_counted(&self, sampled: Vec<Model>, with_steps: bool) -> Vec<Model> {
        let (own, others): (Vec<_>, Vec<_>) = self.in_order().map(|counted| counted.models(with_steps)).unzip();
        own.into_iter().flatten().chain(others.into_iter().flatten()).chain(sampled).collect()
    }

    /// How many steps the samples span, under a view that has a filter.
    pub fn step_count(&self) -> analysis::StepCount {
        self.sampled.step_count()
    }

    /// Whether any run was counted, so that there is something to report even without a sample.
    pub fn has_counts(&self) -> bool {
        !self.counted.is_empty()
    }

    /// What an agent costs at each size, if a model was counted at several.
    pub fn sizes(&self) -> Option<Comparison> {
        let sized = self.in_order().filter(|counted| counted.tally.size.is_some());
        Comparison::of(&Vec::from_iter(sized.filter_map(|it| Some((&it.tally, it.models(false).0?)))))
    }
}
