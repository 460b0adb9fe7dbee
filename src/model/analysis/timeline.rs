//! A model over time, in a bounded number of periods that widen as the recording grows.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::tally::{Cost, Group, Mean};

const MOST_PERIODS: usize = 240;
const FIRST_WIDTH_US: u64 = 50_000;

/// What happened in one period, or in several together.
#[derive(Clone, Debug, Default)]
pub struct Period {
    /// All samples in steps and events, by chain of operations.
    pub sampled: FxHashMap<u32, Cost>,
    pub resident_kib: u64,
    /// The steps that ended in it and whose time is known. The fields below are about those.
    pub steps: u64,
    /// The first and the last of them that were sampled.
    pub span: Option<(u64, u64)>,
    /// The steps themselves.
    pub in_steps: Cost,
    /// By chain of operations, events included.
    pub chains: FxHashMap<u32, Cost>,
    /// The size of each group, weighted by steps.
    pub sizes: FxHashMap<Group, Mean>,
}

impl Period {
    pub fn merge(&mut self, other: &Self) {
        other.sampled.iter().for_each(|(chain, cost)| *self.sampled.entry(*chain).or_default() += *cost);
        self.resident_kib = self.resident_kib.max(other.resident_kib);
        self.steps = self.steps.saturating_add(other.steps);
        other.span.into_iter().for_each(|span| self.widen(span));
        self.in_steps += other.in_steps;
        other.chains.iter().for_each(|(chain, cost)| *self.chains.entry(*chain).or_default() += *cost);
        for (group, size) in &other.sizes {
            let own = self.sizes.entry(*group).or_default();
            *own = Mean { sum: own.sum + size.sum, count: own.count + size.count };
        }
    }

    pub fn widen(&mut self, (first, last): (u64, u64)) {
        self.span = Some(self.span.map_or((first, last), |span| (span.0.min(first), span.1.max(last))));
    }

    pub fn sum<'a>(periods: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        periods.into_iter().for_each(|period| sum.merge(period));
        sum
    }

    /// The mean size of a group over the steps.
    pub fn size(&self, group: Group) -> Option<f64> {
        let own = self.sizes.get(&group).copied();
        match group {
            Group::Class(_) => Mean { sum: own?.sum, count: self.sizes.get(&Group::Classes)?.count }.value(),
            _ => own?.value(),
        }
    }

    /// `seconds` for each step.
    pub fn per_step(&self, seconds: f64) -> Option<f64> {
        (self.steps > 0).then(|| seconds / self.steps as f64)
    }
}

/// Periods of equal width, by their start over that width.
#[derive(Default)]
pub struct Timeline {
    doublings: u32,
    pub periods: BTreeMap<u64, Period>,
}

impl Timeline {
    pub fn width_us(&self) -> u64 {
        FIRST_WIDTH_US << self.doublings
    }

    /// The period that holds a time, in microseconds since the Unix epoch.
    pub fn at(&mut self, time_us: u64) -> &mut Period {
        while self.periods.len() > MOST_PERIODS {
            self.doublings += 1;
            for (index, period) in std::mem::take(&mut self.periods) {
                self.periods.entry(index / 2).or_default().merge(&period);
            }
        }
        self.periods.entry(time_us / self.width_us()).or_default()
    }
}
