//! Everything that depends on the processor: registers, system-call numbers and a little instruction decoding.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("modelly-spy runs on Linux on x86-64");

/// A thread's registers by DWARF number. A sleeping thread shows only two of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers(pub [Option<u64>; REGISTERS]);

impl Registers {
    /// The registers of a thread of which only these two are known.
    pub fn from_sp_and_pc(sp: u64, pc: u64) -> Self {
        let mut registers = Self::default();
        registers.0[SP] = Some(sp);
        registers.0[PC] = Some(pc);
        registers
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.0[SP].unwrap_or(0)
    }
}

/// One machine instruction.
pub struct Instruction {
    /// In bytes.
    pub length: u64,
    /// In order.
    pub effects: Vec<Effect>,
    /// What runs after it.
    pub next: Next,
}

/// A change to a register, by its DWARF number, or to memory.
#[allow(missing_docs, reason = "each variant names its fields")]
pub enum Effect {
    /// `to = from + plus`.
    Set { to: usize, from: usize, plus: i64 },
    /// `to = base[offset]`.
    Load { to: usize, base: usize, offset: i64 },
    /// `size` bytes at `base[offset]` become the register `from`, or something else.
    Store { base: usize, offset: i64, size: i64, from: Option<usize> },
    /// The register changes in some other way.
    Spoil(usize),
}

/// Where control goes from an instruction.
pub enum Next {
    /// To the one after it, also by way of a call.
    Following,
    /// To this address.
    Jump(u64),
    /// To either of those.
    Branch(u64),
    /// To the caller.
    Return,
    /// Nowhere that its bytes tell.
    Unknown,
}
