//! The registers of one frame, and the arithmetic that gives its caller's.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, NativeEndian};

use super::End;
use super::cfi::{Formula, Rule, Saved};
use crate::arch::{PC, PRESERVED, REGISTERS, Registers, SP};
use crate::memory::Memory;

/// Most saved registers are never needed, so they are read only on demand.
#[derive(Clone, Copy)]
enum Value {
    Unknown,
    Is(u64),
    At(u64),
}

/// What is known of one frame's registers.
pub struct State<'a> {
    values: [Value; REGISTERS],
    /// The thread's stack.
    pub stack: &'a dyn Memory,
}

impl<'a> State<'a> {
    /// The innermost frame's.
    pub fn new(registers: &Registers, stack: &'a dyn Memory) -> Self {
        Self { values: registers.0.map(|value| value.map_or(Value::Unknown, Value::Is)), stack }
    }

    /// A register's value, or what the lack of it means for the walk.
    pub fn get(&self, register: usize) -> Result<u64, End> {
        match self.values.get(register) {
            Some(Value::Is(value)) => Ok(*value),
            Some(Value::At(address)) => self.stack.u64(*address).ok_or(End::OutOfMemory),
            _ => Err(End::Lost),
        }
    }

    /// Sets a register.
    pub fn set(&mut self, register: usize, value: u64) {
        self.values[register] = Value::Is(value);
    }

    /// Says where in memory a register's value is.
    pub fn set_saved(&mut self, register: usize, address: u64) {
        self.values[register] = Value::At(address);
    }

    /// Forgets the registers that a frame without rules may have saved and changed.
    pub fn forget_preserved(&mut self) {
        for register in PRESERVED {
            self.values[register] = Value::Unknown;
        }
    }

    /// Moves to the caller.
    pub fn apply(&mut self, rule: &Rule) -> Result<(), End> {
        let (frame, sp) = (self.compute(&rule.frame, None)?, self.get(SP)?);
        let mut caller = [Value::Unknown; REGISTERS];
        for register in PRESERVED {
            caller[register] = self.values[register];
        }
        caller[SP] = Value::Is(frame);
        for (register, saved) in &rule.saved {
            caller[*register] = match saved {
                Saved::Undefined => Value::Unknown,
                Saved::Is(formula) => self.compute(formula, Some(frame)).map_or(Value::Unknown, Value::Is),
                Saved::At(formula) => match self.compute(formula, Some(frame)) {
                    // Rules go on naming a slot after an epilogue has popped it back into the register. Only a leaf
                    // that saves into the red zone has live slots below the stack pointer, and those are copied.
                    Ok(slot) if slot < sp && *register != PC && self.stack.u64(slot).is_none() => {
                        self.values[*register]
                    }
                    slot => slot.map_or(Value::Unknown, Value::At),
                },
            };
        }
        self.values = caller;
        Ok(())
    }

    fn compute(&self, formula: &Formula, frame: Option<u64>) -> Result<u64, End> {
        match formula {
            Formula::Register(register, offset) => Ok(self.get(*register)?.wrapping_add_signed(*offset)),
            Formula::Frame(offset) => Ok(frame.ok_or(End::Lost)?.wrapping_add_signed(*offset)),
            Formula::Expression(code) => self.evaluate(code, frame),
        }
    }

    fn evaluate(&self, code: &[u8], frame: Option<u64>) -> Result<u64, End> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(EndianSlice::new(code, NativeEndian)).evaluation(encoding);
        evaluation.set_max_iterations(256);
        if let Some(frame) = frame {
            evaluation.set_initial_value(frame);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.map_err(|_| End::Lost)? {
                EvaluationResult::Complete => {
                    return evaluation.value_result().and_then(|value| value.to_u64(!0).ok()).ok_or(End::Lost);
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    let value = self.stack.u64(address).ok_or(End::OutOfMemory)?;
                    evaluation.resume_with_memory(gimli::Value::Generic(value))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(gimli::Value::Generic(self.get(register.0.into())?))
                }
                _ => return Err(End::Lost),
            };
        }
    }
}
