//! The class of a frame's first argument.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Layout, text};
use crate::memory::Memory;

const MOST_CACHED: usize = 20_000;
/// The longest that a class's name is used without reading it again.
const LONGEST_TRUST_NS: u64 = 100_000_000;

/// What `object` holds, if it is a cell: an argument that an inner function uses is kept in one.
pub fn cell_content(layout: &Layout, cell_type: u64, object: u64, memory: &dyn Memory) -> Option<u64> {
    let is_cell = memory.u64(object.wrapping_add(layout.object_type))? == cell_type;
    is_cell.then(|| memory.u64(object.wrapping_add(layout.cell_value)))?
}

/// The address of the class of `argument`.
pub fn of(layout: &Layout, cell_type: u64, argument: u64, memory: &dyn Memory) -> Option<u64> {
    let object = cell_content(layout, cell_type, argument, memory).unwrap_or(argument);
    memory.u64(object.wrapping_add(layout.object_type))
}

struct Entry {
    name: Arc<str>,
    since: u64,
    trusted_until: u64,
}

/// The names of classes, by address.
#[derive(Default)]
pub struct Classes(FxHashMap<u64, Entry>);

impl Classes {
    /// The name of the class at `address` at `time`. Classes can be freed, so a name is trusted only for a small part
    /// of the time for which it has already held.
    pub fn name(&mut self, layout: &Layout, address: u64, live: Option<&dyn Memory>, time: u64) -> Option<Arc<str>> {
        let known = self.0.get(&address);
        let Some(live) = live.filter(|_| known.is_none_or(|entry| time > entry.trusted_until)) else {
            return known.map(|entry| entry.name.clone());
        };
        let name = text::c_string(live.u64(address.wrapping_add(layout.type_name))?, live)?;
        let (name, since) = match known {
            Some(entry) if *entry.name == name => (entry.name.clone(), entry.since),
            _ => (name.into(), time),
        };
        if self.0.len() >= MOST_CACHED {
            self.0.clear();
        }
        let trusted_until = time + (time.saturating_sub(since) / 16).min(LONGEST_TRUST_NS);
        self.0.insert(address, Entry { name: name.clone(), since, trusted_until });
        Some(name)
    }
}
