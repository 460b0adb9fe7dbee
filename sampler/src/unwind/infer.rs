//! Unwind rules for a function that comes without any, as OpenBLAS's kernels do, worked out from its instructions.
//!
//! Every path from the function's start is followed, noting which registers and stack slots hold an address in its
//! frame or a value of its caller's. Where paths meet, only what they agree on is kept. The result is believed only if
//! the function returns, and always with its stack as it found it: a part that is entered by a jump does not.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::cfi::{Formula, Rows, Rule, Saved};
use crate::arch::{Disassembler, Effect, FP, Next, PC, PRESERVED, RETURN_SLOT, SP};

/// The largest function whose code is worth reading.
pub const MOST_FUNCTION_BYTES: u64 = 1 << 20;
/// A function that takes more instructions than this to follow gets no rules.
const MOST_STEPS: usize = 200_000;
const MOST_SLOTS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// The caller's stack pointer, plus this.
    Frame(i64),
    /// What this register held in the caller.
    Callers(usize),
}

/// What is known before one instruction.
#[derive(Clone, PartialEq)]
struct Known {
    registers: [Option<Value>; PC],
    /// By their offset from the caller's stack pointer.
    slots: BTreeMap<i64, Value>,
}

impl Known {
    fn at_start() -> Self {
        let mut registers = std::array::from_fn(|it| PRESERVED.contains(&it).then_some(Value::Callers(it)));
        registers[SP] = Some(Value::Frame(RETURN_SLOT));
        Self { registers, slots: BTreeMap::from([(RETURN_SLOT, Value::Callers(PC))]) }
    }

    /// Where in the frame `offset` from the register `base` is.
    fn place(&self, base: usize, offset: i64) -> Option<i64> {
        let Value::Frame(at) = self.registers[base]? else { return None };
        at.checked_add(offset)
    }

    fn apply(&mut self, effect: &Effect) {
        match *effect {
            Effect::Set { to, from, plus: 0 } => self.registers[to] = self.registers[from],
            Effect::Set { to, from, plus } => self.registers[to] = self.place(from, plus).map(Value::Frame),
            Effect::Load { to, base, offset } => {
                self.registers[to] = self.place(base, offset).and_then(|at| self.slots.get(&at).copied());
            }
            // Code that writes over its saved registers through some other pointer could not return.
            Effect::Store { base, offset, size, from } => {
                let Some(at) = self.place(base, offset) else { return };
                self.slots.retain(|slot, _| slot.saturating_add(8) <= at || *slot >= at.saturating_add(size));
                let value = from.and_then(|from| self.registers[from]).filter(|_| self.slots.len() < MOST_SLOTS);
                self.slots.extend(value.map(|value| (at, value)));
            }
            Effect::Spoil(register) => self.registers[register] = None,
        }
    }

    fn shared_with(&self, other: &Self) -> Self {
        let registers = std::array::from_fn(|it| self.registers[it].filter(|own| other.registers[it] == Some(*own)));
        let slots = self.slots.iter().filter(|(at, value)| other.slots.get(at) == Some(value));
        Self { registers, slots: slots.map(|(at, value)| (*at, *value)).collect() }
    }

    fn can_return(&self) -> bool {
        self.place(SP, 0) == Some(RETURN_SLOT) && self.slots.get(&RETURN_SLOT) == Some(&Value::Callers(PC))
    }

    fn rule(&self, function: u64) -> Option<Rule> {
        let mut bases = [SP, FP].into_iter().chain(0..PC);
        let frame = bases.find_map(|base| Some(Formula::Register(base, self.place(base, 0)?.checked_neg()?)))?;
        let changed = PRESERVED.into_iter().filter(|it| self.registers[*it] != Some(Value::Callers(*it)));
        // The outermost slot, since a copy further in may lie below the stack pointer by now.
        let slot = |register| self.slots.iter().rfind(|(_, value)| **value == Value::Callers(register));
        let saved = |register| slot(register).map_or(Saved::Undefined, |(at, _)| Saved::At(Formula::Frame(*at)));
        slot(PC)?;
        Some(Rule { function, frame, saved: changed.chain([PC]).map(|it| (it, saved(it))).collect(), signal: false })
    }
}

/// The rules of the function whose `code` is at `start`.
pub fn rows(code: &[u8], start: u64) -> Option<Rows> {
    let (mut disassembler, mut returns) = (Disassembler::default(), false);
    // What is known before each instruction that has been reached, and where that instruction ends.
    let mut reached = BTreeMap::from([(start, (Rc::new(Known::at_start()), start))]);
    let mut pending = BTreeSet::from([start]);
    for _ in 0..MOST_STEPS {
        let Some(address) = pending.pop_first() else { break };
        let instruction = disassembler.decode(&code[address.wrapping_sub(start) as usize..], address)?;
        let (before, end) = reached.get_mut(&address)?;
        *end = address.checked_add(instruction.length)?;
        let next = match instruction.next {
            Next::Following => [Some(*end), None],
            Next::Jump(target) => [Some(target), None],
            Next::Branch(target) => [Some(*end), Some(target)],
            Next::Return if !before.can_return() => return None,
            Next::Return | Next::Unknown => [None, None],
        };
        returns |= matches!(instruction.next, Next::Return);
        let mut after = Known::clone(before);
        instruction.effects.iter().for_each(|effect| after.apply(effect));
        let after = if after == **before { before.clone() } else { Rc::new(after) };
        for target in next.into_iter().flatten().filter(|it| it.wrapping_sub(start) < code.len() as u64) {
            let earlier = reached.get(&target).map(|(known, _)| &**known);
            let known = earlier.map_or_else(|| after.clone(), |earlier| Rc::new(earlier.shared_with(&after)));
            if earlier != Some(&known) {
                reached.insert(target, (known, target));
                pending.insert(target);
            }
        }
    }
    (returns && pending.is_empty()).then_some(())?;

    let (mut rows, mut last): (Rows, Option<&Known>) = (Vec::new(), None);
    for (address, (known, end)) in &reached {
        match rows.last_mut() {
            Some(row) if row.0 > *address => return None,
            Some(row) if row.0 == *address && last == Some(known) => row.0 = *end,
            _ => rows.extend([(*address, None), (*end, known.rule(start).map(Arc::new))]),
        }
        last = Some(known);
    }
    Some(rows)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::cfi::{Formula, Saved};
    use super::super::{Cfi, Functions};
    use crate::memory::Live;
    use crate::space::{AddressSpace, Registry};

    #[test]
    fn inferred_rules_never_contradict_those_that_the_c_library_comes_with() {
        let space = AddressSpace::new(Live { tid: std::process::id() as i32 }, &mut Registry::default());
        let libc = space.modules().iter().find(|it| it.range.contains(&(libc::getpid as *const () as u64))).unwrap();
        let (binary, mut without) = (libc.binary.as_ref().unwrap(), Cfi::new(Default::default()));
        let (mut compared, mut wrong) = (0, BTreeSet::new());
        for address in (libc.range.start - libc.bias..libc.range.end - libc.bias).step_by(5) {
            let Some((inferred, given)) = without.rule(address, &**binary).zip(binary.rule(address)) else { continue };
            let (Formula::Register(base, own), Formula::Register(other, theirs)) = (&inferred.frame, &given.frame)
            else {
                continue;
            };
            let is_lost = |(register, saved): &(usize, Saved)| {
                *saved == Saved::Undefined && given.saved.iter().all(|(changed, _)| changed != register)
            };
            compared += usize::from(base == other && !inferred.saved.iter().any(is_lost));
            if base == other && own != theirs {
                wrong.insert(binary.around(address).unwrap().start);
            }
        }
        assert!(compared > 30_000 && wrong.is_empty(), "{compared} compared; wrong in {wrong:x?}");
    }

    #[test]
    fn a_part_that_is_entered_by_a_jump_gets_no_rules() {
        let (pop_and_return, jump_back) = ([0x5b, 0xc3], [0x90, 0xeb, 0x80]);
        assert!(super::rows(&pop_and_return, 0x1000).is_none() && super::rows(&jump_back, 0x1000).is_none());
    }
}
