//! Functions that a process has compiled while it ran. Their unwind rules are worked out from their code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::memory::Memory;
use crate::unwind::{Cfi, Functions, MOST_FUNCTION_BYTES, Rule, Sections};

const MOST_FUNCTIONS: usize = 1_000_000;

/// Those of one process.
#[derive(Default)]
pub struct Compiled {
    /// Where each ends, by its start.
    ends: BTreeMap<u64, u64>,
    cfi: Option<Cfi>,
}

struct InMemory<'a>(&'a BTreeMap<u64, u64>, &'a dyn Memory);

impl Functions for InMemory<'_> {
    fn around(&self, address: u64) -> Option<Range<u64>> {
        self.0.range(..=address).next_back().map(|(start, end)| *start..*end).filter(|it| it.contains(&address))
    }

    fn code(&self, function: Range<u64>) -> Option<Vec<u8>> {
        self.1.bytes(function.start, (function.end - function.start) as usize)
    }
}

impl Compiled {
    /// Adds a function, which may take the place of others.
    pub fn add(&mut self, function: Range<u64>) {
        if (1..=MOST_FUNCTION_BYTES).contains(&(function.end - function.start)) && self.ends.len() < MOST_FUNCTIONS {
            self.ends.extract_if(function.clone(), |_, _| true).for_each(drop);
            self.ends.insert(function.start, function.end);
            self.cfi = None;
        }
    }

    /// The rule at an address of the process whose `memory` that is.
    pub fn rule(&mut self, address: u64, memory: &dyn Memory) -> Option<Arc<Rule>> {
        self.cfi.get_or_insert_with(|| Cfi::new(Sections::default())).rule(address, &InMemory(&self.ends, memory))
    }
}
