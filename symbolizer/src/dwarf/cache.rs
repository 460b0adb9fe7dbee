//! The parsed units that are kept.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::UnitId;
use super::unit::Unit;

const FIRST_BUDGET: usize = 3 << 20;
const MAX_BUDGET: usize = 256 << 20;
const GROWTH: usize = 4;
/// Each `.dwo` file in use holds a descriptor.
const MAX_SPLIT_UNITS: usize = 128;

/// Drops the units used longest ago. Most are needed once, at start-up; whenever a dropped one is needed again the
/// budget grows by a few times its size, so that a program with wide hot code is not parsed over and over.
#[derive(Default)]
pub struct Cache {
    /// Each with the time of its last use.
    units: FxHashMap<UnitId, (Rc<Unit>, u64)>,
    dropped: FxHashSet<UnitId>,
    clock: u64,
    weight: usize,
    split_units: usize,
    budget: usize,
}

impl Cache {
    /// For a `.debug_info` of this size. Larger programs have larger units.
    pub fn new(section_size: usize) -> Self {
        Self { budget: FIRST_BUDGET + section_size / 16, ..Self::default() }
    }

    pub fn get(&mut self, id: UnitId) -> Option<Rc<Unit>> {
        let (unit, used) = self.units.get_mut(&id)?;
        self.clock += 1;
        *used = self.clock;
        Some(unit.clone())
    }

    pub fn insert(&mut self, id: UnitId, unit: Rc<Unit>) {
        if self.dropped.remove(&id) {
            self.budget += GROWTH * unit.weight();
        }
        self.weight += unit.weight();
        self.split_units += usize::from(unit.split.is_some());
        while self.weight > MAX_BUDGET.min(self.budget) || self.split_units > MAX_SPLIT_UNITS {
            let oldest = self.units.iter().min_by_key(|(_, (_, used))| used).map(|(&id, _)| id);
            let Some((id, (old, _))) = oldest.and_then(|id| self.units.remove_entry(&id)) else { break };
            self.weight -= old.weight();
            self.split_units -= usize::from(old.split.is_some());
            self.dropped.insert(id);
        }
        self.units.insert(id, (unit, self.clock));
    }
}
