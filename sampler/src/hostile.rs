//! Runs the readers of a target's memory and unwind rules on arbitrary bytes.
//! They must end, without a panic and in bounded memory, whatever the bytes are.

use std::ops::Range;
use std::sync::Arc;

use crate::arch::{PAGE, REGISTERS, Registers};
use crate::memory::Memory;
pub use crate::mpi::log::hostile::shim_log;
use crate::probe::hostile::read;
use crate::python::{Layout, Runtime, RuntimeSymbols};
use crate::snapshot::Snapshot;
use crate::unwind::{Cfi, Functions, Sections, State};

const BASE: u64 = 0x10000;
/// Where the names of the classes that readers look for are, a page each.
const NAMES_AT: u64 = 0x1000_0000;
const NAMES: [&str; 12] =
    ["code", "int", "float", "str", "tuple", "list", "set", "dict", "dict_keys", "cell", "method", "function"];
const EXPRESSIONS: [&str; 5] = ["model", "len(model)", "model[1]", "keys(model)[0]", "model.a or model['a']"];

/// Memory in which each two bytes become a word, most of them pointers into it or small numbers, so that readers get
/// further than their first step.
fn memory(bytes: &[u8]) -> Snapshot {
    let (pairs, _) = bytes.as_chunks();
    let word = |pair: &[u8; 2]| match (u64::from(u16::from_le_bytes(*pair)) >> 3, pair[0] & 7) {
        (value, 0..=3) => BASE + 8 * (value % pairs.len() as u64),
        (_, 4) => 0,
        (value, 5) => value & 0xff,
        (value, 6) if value % 2 == 0 => NAMES_AT + PAGE * (value / 2 % NAMES.len() as u64),
        (value, 6) => value.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        (value, _) => !value,
    };
    let mut snapshot = Snapshot::new(0, Registers(std::array::from_fn(|index| pairs.get(index).map(word))));
    snapshot.add(BASE, &Vec::from_iter(pairs.iter().flat_map(|pair| word(pair).to_ne_bytes())));
    for (name, index) in NAMES.iter().zip(0..) {
        snapshot.add(NAMES_AT + PAGE * index, &[name.as_bytes(), &[0; 256]].concat());
    }
    snapshot
}

/// Reads `bytes` as the memory of an interpreter of each kind. Gives how many frames were found.
pub fn interpreter(bytes: &[u8]) -> usize {
    let mut memory = memory(bytes);
    let mut offsets = Snapshot::default();
    offsets.add(BASE, &Vec::from_iter(bytes.iter().flat_map(|byte| u64::from(*byte).to_ne_bytes())));
    let mut frames = 0;
    for layout in (11..=15).filter_map(|minor| Layout::of(0x0300_00f0 | minor << 16, BASE, &offsets)) {
        let layout = Layout { interpreters_head: 0, threads_head: 16, interpreter_next: 8, ..layout };
        let symbols = RuntimeSymbols { cell_type: Some(BASE), ..RuntimeSymbols::default() };
        EXPRESSIONS.iter().for_each(|expression| drop(read(&layout, &memory, BASE, expression)));
        let mut runtime = Runtime::new(Arc::new(layout), BASE, &symbols, 0, 0);
        for state in runtime.thread_states(&memory).iter().take(2) {
            memory.thread_state = Some(state.address);
            let live: &dyn Memory = &memory;
            frames += runtime.read(state, &memory, Some(live), 1).map_or(0, |reading| reading.frames.len());
        }
    }
    frames
}

/// The code of one function, at address 0.
struct Function<'a>(&'a [u8]);

impl Functions for Function<'_> {
    fn around(&self, _: u64) -> Option<Range<u64>> {
        Some(0..self.0.len() as u64)
    }

    fn code(&self, _: Range<u64>) -> Option<Vec<u8>> {
        Some(self.0.into())
    }
}

/// Reads `section` as unwind rules of both kinds and as code to infer them from, and applies them to `stack`. Gives how many applied.
pub fn unwind_rules(section: &[u8], stack: &[u8]) -> usize {
    let stack = memory(stack);
    let sections = [
        Sections { eh_frame: (0, section.into()), ..Sections::default() },
        Sections { eh_frame: (0, section.into()), eh_frame_hdr: (0, section.into()), ..Sections::default() },
        Sections { debug_frame: section.into(), ..Sections::default() },
    ];
    let mut applied = 0;
    for mut cfi in sections.map(Cfi::new) {
        let mut state = State::new(&stack.registers, &stack);
        for rule in (0..512).filter_map(|address| cfi.rule(address, &Function(section))) {
            applied += usize::from(state.apply(&rule).is_ok());
            (0..REGISTERS).for_each(|register| state.set(register, state.get(register).unwrap_or(BASE)));
        }
    }
    applied
}

#[test]
fn no_memory_makes_the_interpreter_reader_panic_or_hang() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut case = |_| interpreter(&Vec::from_iter((0..random.usize(400..3000)).map(|_| random.u8(..))));
    let frames = Vec::from_iter((0..1500).map(&mut case));
    assert!(frames.iter().filter(|frames| **frames > 0).count() > 50);
    // Some chains are cycles, which are not followed round and round.
    assert!(frames.iter().all(|frames| *frames < 2000));
}

#[test]
fn no_damage_to_unwind_rules_makes_the_unwinder_panic_or_hang() {
    // One entry for addresses 16 to 272, with rules by register, by offset and by expressions that read memory.
    let common = [16, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1, 0, 0];
    let range = [40, 0, 0, 0, 24, 0, 0, 0, 16, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let rules = [0x41, 0x0e, 16, 0x86, 2, 0x43, 0x0d, 6, 0x48, 0x0f, 3, 0x76, 0x78, 6, 0x10, 3, 2, 0x76, 0, 0];
    let whole = [&common[..], &range, &rules].concat();
    let mut random = fastrand::Rng::with_seed(2);
    let stack = Vec::from_iter((0..512).map(|_| random.u8(..) & !4));
    assert!(unwind_rules(&whole, &stack) > 100);
    for _ in 0..3000 {
        let mut damaged = whole.clone();
        (0..random.usize(1..5)).for_each(|_| damaged[random.usize(..whole.len())] = random.u8(..));
        assert!(unwind_rules(&damaged, &stack) <= 3 * 512);
    }
}
