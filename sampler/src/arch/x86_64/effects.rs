//! What a machine instruction does to the registers and the stack, as far as unwinding cares.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::{FP, PC, PRESERVED, SP};
use crate::arch::{Effect, Instruction, Next};

const BY_NUMBER: [Register; PC] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

/// The DWARF number of a whole 64-bit register.
fn number(register: Register) -> Option<usize> {
    BY_NUMBER.iter().position(|known| *known == register)
}

/// Decodes instructions.
pub struct Disassembler(InstructionInfoFactory);

impl Default for Disassembler {
    fn default() -> Self {
        Self(InstructionInfoFactory::new())
    }
}

impl Disassembler {
    /// The instruction that `code`, which is at `address`, starts with.
    pub fn decode(&mut self, code: &[u8], address: u64) -> Option<Instruction> {
        let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
        (!decoded.is_invalid()).then_some(())?;
        let target = (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch_target());
        let next = match decoded.flow_control() {
            FlowControl::Return => Next::Return,
            FlowControl::ConditionalBranch => Next::Branch(target?),
            FlowControl::UnconditionalBranch => Next::Jump(target?),
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => Next::Following,
            _ => Next::Unknown,
        };
        let effects = match decoded.flow_control() {
            FlowControl::Call | FlowControl::IndirectCall => {
                (0..PC).filter(|it| *it != SP && !PRESERVED.contains(it)).map(Effect::Spoil).collect()
            }
            _ => exactly(&decoded).unwrap_or_else(|| self.spoiled(&decoded)),
        };
        Some(Instruction { length: decoded.len() as u64, effects, next })
    }

    /// All that an instruction may write.
    fn spoiled(&mut self, decoded: &iced_x86::Instruction) -> Vec<Effect> {
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        let info = self.0.info(decoded);
        let memory = info.used_memory().iter().filter(|it| writes(it.access()) && it.index() == Register::None);
        let stores = memory.filter_map(|it| {
            let (base, offset, size) = (number(it.base())?, it.displacement() as i64, it.memory_size().size() as i64);
            Some(Effect::Store { base, offset, size, from: None })
        });
        let registers = info.used_registers().iter().filter(|it| writes(it.access()));
        stores.chain(registers.filter_map(|it| number(it.register().full_register())).map(Effect::Spoil)).collect()
    }
}

/// The effects of the instructions that frames are made with.
fn exactly(decoded: &iced_x86::Instruction) -> Option<Vec<Effect>> {
    let (first, second) = (number(decoded.op0_register()), number(decoded.op1_register()));
    let is_plain = decoded.memory_index() == Register::None && decoded.segment_prefix() == Register::None;
    let place = number(decoded.memory_base()).filter(|_| is_plain).zip(Some(decoded.memory_displacement64() as i64));
    let add = |to, plus| Effect::Set { to, from: to, plus };
    let pop = |to| [Effect::Load { to, base: SP, offset: 0 }, add(SP, 8)];
    let constant = || Some(decoded.try_immediate(1).ok()? as i64);
    Some(match (decoded.mnemonic(), first, second) {
        (Mnemonic::Push, ..) if decoded.stack_pointer_increment() == -8 => {
            vec![Effect::Store { base: SP, offset: -8, size: 8, from: first }, add(SP, -8)]
        }
        (Mnemonic::Pop, Some(to), _) if to != SP => pop(to).into(),
        (Mnemonic::Leave, ..) if decoded.code() == Code::Leaveq => {
            [Effect::Set { to: SP, from: FP, plus: 0 }].into_iter().chain(pop(FP)).collect()
        }
        (Mnemonic::Add, Some(to), None) => vec![add(to, constant()?)],
        (Mnemonic::Sub, Some(to), None) => vec![add(to, constant()?.checked_neg()?)],
        (Mnemonic::Lea, Some(to), _) => vec![place.map(|(from, plus)| Effect::Set { to, from, plus })?],
        (Mnemonic::Mov, Some(to), Some(from)) => vec![Effect::Set { to, from, plus: 0 }],
        (Mnemonic::Mov, Some(to), None) => vec![place.map(|(base, offset)| Effect::Load { to, base, offset })?],
        (Mnemonic::Mov, None, from @ Some(_)) => {
            vec![place.map(|(base, offset)| Effect::Store { base, offset, size: 8, from })?]
        }
        _ => return None,
    })
}
