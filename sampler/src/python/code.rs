//! Code objects: read once, and never confused with a later one at the same address.
//!
//! A code object is read after the tick, when it may have been freed. So a snapshot holds the part of it that tells it
//! from others, and what is read later counts only if that part is still the same. The `ptrace` engine leaves out that
//! part for *settled* code, which has already lasted a while: if it is unchanged after the tick, it was there at it.

use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use super::chain::Link;
use super::lines::Lines;
use super::{Layout, text};
use crate::event::next_id;
use crate::memory::Memory;
use crate::snapshot::Snapshot;

const MOST_CACHED: usize = 100_000;
const MOST_LINE_TABLE_BYTES: u64 = 16 << 20;
const MOST_LOCAL_NAMES: u64 = 256;
const SETTLED_AFTER_NS: u64 = 50_000_000;

/// A Python function.
#[derive(Debug)]
pub struct Code {
    /// No other code of this run has the same.
    pub id: u64,
    /// Its qualified name.
    pub qualname: String,
    /// Its source file.
    pub file: String,
    /// The line of its definition.
    pub first_line: u32,
    /// How many positional arguments it takes.
    pub arguments: u32,
    /// The names of its local variables, in the order of their slots.
    pub local_names: Vec<String>,
}

/// What is kept about one code object.
pub struct Entry {
    /// What is shown of it.
    pub code: Arc<Code>,
    identity: u64,
    lines: Lines,
    instructions: u64,
    first_traceable: i64,
    /// Where each thread's copy of the bytecode is.
    copies: FxHashMap<u32, u64>,
    /// When it will count as settled. Never, at an address that has held other code.
    settles_at: u64,
    settled: bool,
    checked_round: u64,
}

/// The code objects of one process, by address.
#[derive(Default)]
pub struct Codes {
    entries: FxHashMap<u64, Entry>,
    /// Whether each settled one takes arguments. This is asked while a thread waits, so it is kept small.
    settled: FxHashMap<u64, bool>,
}

impl Codes {
    /// Whether the code at `address` takes arguments, if it is settled.
    pub fn settled_takes_arguments(&self, address: u64) -> Option<bool> {
        self.settled.get(&address).copied()
    }

    /// The code that was at `address` when `snapshot` was taken.
    pub fn get(
        &mut self,
        layout: &Layout,
        address: u64,
        snapshot: &Snapshot,
        live: Option<&dyn Memory>,
        round: u64,
    ) -> Option<&mut Entry> {
        let Some(wanted) = identity(layout, address, snapshot) else {
            let entry = self.entries.get_mut(&address).filter(|entry| entry.settled)?;
            let changed = |live| identity(layout, address, live) != Some(entry.identity);
            if entry.checked_round != round && live.is_some_and(changed) {
                (entry.settled, entry.settles_at) = (false, u64::MAX);
                self.settled.remove(&address);
                return None;
            }
            entry.checked_round = round;
            return Some(entry);
        };
        let known = self.entries.get(&address).map(|entry| entry.identity);
        if known != Some(wanted) {
            let mut entry = Entry::read(layout, address, wanted, live?)?;
            if known.is_none() {
                entry.settles_at = snapshot.time + SETTLED_AFTER_NS;
            }
            if self.entries.len() >= MOST_CACHED {
                *self = Self::default();
            }
            self.settled.remove(&address);
            self.entries.insert(address, entry);
        }
        let entry = self.entries.get_mut(&address)?;
        if !entry.settled && snapshot.time >= entry.settles_at {
            entry.settled = true;
            self.settled.insert(address, entry.code.arguments > 0);
        }
        Some(entry)
    }
}

fn identity(layout: &Layout, address: u64, memory: &dyn Memory) -> Option<u64> {
    let ((offset, size), mut buffer, mut hasher) = (layout.code_identity(), [0; 264], FxHasher::default());
    let bytes = &mut buffer[..size as usize];
    memory.read(address.wrapping_add(offset), bytes)?;
    hasher.write(bytes);
    for field in layout.code_identity_texts() {
        let text = memory.u64(address.wrapping_add(field))?;
        let length = memory.u64(text.wrapping_add(layout.object_size))?;
        let start = &mut buffer[..length.min(layout.identity_text_size() - layout.str_ascii_data) as usize];
        memory.read(text.wrapping_add(layout.str_ascii_data), start)?;
        hasher.write(start);
    }
    Some(hasher.finish())
}

impl Entry {
    fn read(layout: &Layout, address: u64, wanted: u64, live: &dyn Memory) -> Option<Self> {
        let mut header = Snapshot::default();
        header.add(address, &live.bytes(address, layout.code_bytecode as usize)?);
        let (word, int) = (|offset| header.u64(address + offset), |offset| header.u32(address + offset));
        let size_of = |object: u64| live.u64(object.wrapping_add(layout.object_size));

        let (table, names) = (word(layout.code_lines)?, word(layout.code_local_names)?);
        let table_size = size_of(table).filter(|size| *size <= MOST_LINE_TABLE_BYTES)?;
        let table = live.bytes(table.wrapping_add(layout.bytes_data), table_size as usize)?;
        let names =
            live.bytes(names.wrapping_add(layout.tuple_items), 8 * size_of(names)?.min(MOST_LOCAL_NAMES) as usize)?;
        let name = |pointer: &[u8; 8]| text::string(layout, u64::from_ne_bytes(*pointer), live).unwrap_or_default();
        let code = Code {
            id: next_id(),
            qualname: text::string(layout, word(layout.code_qualname)?, live)?,
            file: text::string(layout, word(layout.code_file)?, live)?,
            first_line: int(layout.code_first_line)?,
            arguments: int(layout.code_arguments)?,
            local_names: names.as_chunks().0.iter().map(name).collect(),
        };
        // A freed object keeps its fields while what they point to is used again, but not its type and count.
        let is_alive = || {
            let class = live.u64(address + layout.object_type)?;
            let is_code = text::c_string(live.u64(class.wrapping_add(layout.type_name))?, live)? == "code";
            Some(is_code && is_referenced(layout, address, live)?)
        };
        // In this order: a new object at the address is alive too, but by then it has its own identity.
        (is_alive()? && identity(layout, address, live)? == wanted).then_some(())?;
        Some(Self {
            identity: wanted,
            lines: Lines::decode(&table, code.first_line),
            code: Arc::new(code),
            instructions: word(layout.object_size)?,
            first_traceable: int(layout.code_first_traceable)?.into(),
            copies: FxHashMap::default(),
            settles_at: u64::MAX,
            settled: false,
            checked_round: 0,
        })
    }

    /// The index of the instruction that `link` is at; -1 before the first. `None` if it is not in this code.
    pub fn instruction(&mut self, layout: &Layout, link: &Link, live: Option<&dyn Memory>) -> Option<i64> {
        let count = self.instructions as i64;
        let index =
            |start: u64| Some(link.instruction.wrapping_sub(start) as i64 / 2).filter(|i| (-1..count).contains(i));
        let in_own = index(link.code.wrapping_add(layout.code_bytecode));
        if in_own.is_some() || link.bytecode_copy == 0 {
            return in_own;
        }
        self.copies.get(&link.bytecode_copy).and_then(|start| index(*start)).or_else(|| {
            // The array of copies is its length, then their addresses.
            let array = live?.u64(link.code.wrapping_add(layout.code_bytecode_copies))?;
            let start = live?.u64(array.wrapping_add(8 + 8 * u64::from(link.bytecode_copy)))?;
            let found = index(start)?;
            self.copies.insert(link.bytecode_copy, start);
            Some(found)
        })
    }

    /// The line of an instruction.
    pub fn line(&self, index: i64) -> u32 {
        u32::try_from(index).map_or(self.code.first_line, |index| self.lines.at(index))
    }

    /// Whether a frame at that instruction has been set up. Until then it is no part of a traceback.
    pub fn has_begun(&self, index: i64) -> bool {
        index >= self.first_traceable
    }
}

/// Whether the object at `address` starts with a reference count, and not with zero or an allocator's link.
pub fn is_referenced(layout: &Layout, address: u64, live: &dyn Memory) -> Option<bool> {
    if layout.free_threaded {
        // The thread's own count, and the shared one above its two bits of state.
        return Some(live.u32(address + 12)? != 0 || live.u64(address + 16)? >> 2 != 0);
    }
    let (count, rest) = (live.u32(address)?, live.u32(address + 4)?);
    // Above the count there are at most flags, which start at bit 48: too high for a pointer.
    Some(count != 0 && rest & 0xffff == 0)
}
