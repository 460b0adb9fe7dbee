//! x86-64.

mod effects;

pub use effects::Disassembler;
use libc::user_regs_struct;

use super::Registers;
use crate::memory::Memory;

/// How many registers the unwinder follows.
pub const REGISTERS: usize = 17;
/// The frame pointer's DWARF number.
pub const FP: usize = 6;
/// The stack pointer's DWARF number.
pub const SP: usize = 7;
/// The DWARF number of the return address, under which the program counter is kept.
pub const PC: usize = 16;
/// Where a call leaves its return address, from the caller's stack pointer.
pub const RETURN_SLOT: i64 = -8;
/// The registers that a call leaves as they were.
pub const PRESERVED: [usize; 6] = [3, 6, 12, 13, 14, 15];
/// Memory is mapped in multiples of this.
pub const PAGE: u64 = 4096;
/// The machine of the ELF files that can be unwound.
pub const ELF_ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
/// The size of the kernel's `pt_regs`, with which ptrace's register set also begins.
pub const PT_REGS_SIZE: usize = 21 * 8;
/// Where the stack pointer is in `pt_regs`.
pub const PT_REGS_SP: usize = PT_REGS_WORD[SP] * 8;
/// The registers asked of perf_event.
pub const PERF_REGISTERS: u64 = 0xff01ff;

const PT_REGS_WORD: [usize; REGISTERS] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
const PERF_NUMBER: [u64; REGISTERS] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];

impl Registers {
    /// From the kernel's `pt_regs`.
    pub fn from_pt_regs(bytes: &[u8; PT_REGS_SIZE]) -> Self {
        let (words, _) = bytes.as_chunks();
        Self(PT_REGS_WORD.map(|word| Some(u64::from_ne_bytes(words[word]))))
    }

    /// From what ptrace gives.
    pub fn from_ptrace(r: &user_regs_struct) -> Self {
        let values = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
            r.r15, r.rip,
        ];
        Self(values.map(Some))
    }

    /// From a look-up by perf_event's register number.
    pub fn from_perf(register: impl Fn(u64) -> Option<u64>) -> Self {
        Self(PERF_NUMBER.map(register))
    }
}

/// If the stopped thread is leaving a system call with `EINTR`, changes `registers` so that the kernel makes the call
/// again, and says so. `ERESTARTNOHAND` still becomes `EINTR` when a signal handler runs, as it would without us.
pub fn restart_interrupted_call(registers: &mut user_regs_struct) -> bool {
    const ERESTARTNOHAND: i64 = 514;
    let call = registers.orig_rax as i64;
    // `close` has given up the descriptor even when it fails.
    let interrupted = call >= 0 && call != libc::SYS_close && registers.rax as i64 == -i64::from(libc::EINTR);
    if interrupted {
        registers.rax = -ERESTARTNOHAND as u64;
    }
    interrupted
}

/// Whether the instruction that ends at `address` is a call, as it is before every true return address.
pub fn follows_call(address: u64, code: &dyn Memory) -> bool {
    let mut before = [0; 7];
    if code.read(address.wrapping_sub(7), &mut before).is_none() {
        return false;
    }
    let indirect = |length: usize| {
        let (opcode, modrm) = (before[7 - length], before[8 - length]);
        let operand = match (modrm >> 6, modrm & 7) {
            (0, 4) => 1,
            (0, 5) => 4,
            (0 | 3, _) => 0,
            (1, base) => 1 + usize::from(base == 4),
            (_, base) => 4 + usize::from(base == 4),
        };
        opcode == 0xff && (modrm >> 3) & 7 == 2 && 2 + operand == length
    };
    before[2] == 0xe8 || (2..=7).any(indirect)
}

/// The values that the frame pointer may have in the function at `start`, nearest first, going by its prologue: the
/// stack pointer, plus the `pushed` bytes of saved registers, plus what `sub rsp` took.
pub fn frame_pointer_candidates(start: u64, sp: u64, pushed: u64, code: &dyn Memory) -> Vec<u64> {
    let mut prologue = [0; 96];
    if code.read(start, &mut prologue).is_none() {
        return Vec::new();
    }
    let taken = prologue.windows(7).filter_map(|bytes| match *bytes {
        [0x48, 0x83, 0xec, size, ..] => Some(u64::from(size)),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        [0x48, 0x81, 0xec, a, b, c, d] => Some(u64::from(u32::from_le_bytes([a, b, c, d]))),
        _ => None,
    });
    // Stack probing takes a large frame in several steps, and arguments may have been pushed since.
    let mut sizes: Vec<u64> = taken.scan(0, |sum, size| Some(*sum + size).inspect(|total| *sum = *total)).collect();
    sizes.push(0);
    let with_arguments = [0, 16].into_iter().flat_map(|arguments| sizes.iter().map(move |size| size + arguments));
    with_arguments.map(|size| sp.wrapping_add(pushed + size)).collect()
}
