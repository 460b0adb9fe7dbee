//! The stubs through which a file calls other files. They have no symbols, so each is named after the relocation of
//! the slot that it jumps through.

use gimli::Reader as _;
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, elf};

use super::symtab::SymbolTable;
use super::{Elf, Section};
use crate::error::Result;

/// x86-64's `jmp *displacement(%rip)`. Every linker's stubs have one, after instructions that differ.
const JUMP: [u8; 2] = [0xff, 0x25];
const JUMP_LENGTH: usize = 6;
const STUB_LENGTH: u64 = 16;
/// Stubs that are never bound lazily are the jump and two bytes of padding.
const SHORT_STUB_LENGTH: u64 = 8;

/// The raw name of the function that the stub at `address` leads to.
pub fn callee(elf: &Elf, symbols: &SymbolTable, address: u64) -> Result<Option<String>> {
    let is_stubs = |section: &&Section| section.name.starts_with(".plt") || section.name == ".iplt";
    let Some(stubs) = elf.sections.iter().filter(is_stubs).find(|stubs| stubs.addresses().contains(&address)) else {
        return Ok(None);
    };
    let Some(slot) = slot(elf, stubs, address)? else { return Ok(None) };
    // The stubs' own relocations come after the others, and are far fewer.
    for table in elf.sections.iter().rev().filter(|section| section.header.sh_type(LE) == elf::SHT_RELA) {
        let mut found = None;
        elf.read(table)?.for_each(|relocation: &elf::Rela64<LE>| {
            if relocation.r_offset.get(LE) == slot {
                found = Some(*relocation);
            }
        })?;
        let Some(relocation) = found else { continue };
        let index = relocation.r_sym(LE, false) as usize;
        if index == 0 {
            // The addend is the file's own code that picks an implementation, and has the function's name.
            return Ok(symbols.find(relocation.r_addend.get(LE) as u64)?.map(|symbol| symbol.name));
        }
        let imports = elf.linked(table)?;
        let name = elf.read(imports)?.after(index * size_of::<elf::Sym64<LE>>())?.read_u32()?;
        return Ok(Some(elf.read(elf.linked(imports)?)?.string_at(name as usize)?));
    }
    Ok(None)
}

/// The address of the slot that the stub at `address` jumps through.
fn slot(elf: &Elf, stubs: &Section, address: u64) -> Result<Option<u64>> {
    let all = elf.read(stubs)?;
    let within = address - stubs.addresses().start;
    let code_at = |length: u64| -> Result<_> {
        let code = all.after((within - within % length) as usize)?;
        Ok((address - within % length, code.clone().split(code.len().min(length as usize))?.to_slice()?.into_owned()))
    };
    let short = code_at(SHORT_STUB_LENGTH)?;
    let (start, code) = if short.1.starts_with(&JUMP) { short } else { code_at(STUB_LENGTH)? };
    let jump = code.windows(JUMP_LENGTH).enumerate().find(|(_, bytes)| bytes.starts_with(&JUMP));
    Ok(jump.map(|(at, bytes)| {
        let displacement = i32::from_le_bytes([bytes[2], bytes[3], bytes[4], bytes[5]]);
        start.wrapping_add((at + JUMP_LENGTH) as u64).wrapping_add_signed(displacement.into())
    }))
}
