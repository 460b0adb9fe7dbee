//! Keeps addr2line within one unit.
//!
//! Given a whole file, addr2line parses the head of every unit before it answers: tens of megabytes for libc alone.
//! So it is given one unit at a time. It would then fail at each name that another unit holds, so the attributes that
//! lead to names are renamed in the unit's abbreviations. addr2line finds the entries and lines, and we follow the
//! links of only those entries that were hit.

use gimli::{Abbreviations, DebugAbbrev, DebugAbbrevOffset, DwAt, LittleEndian, Reader as _};

use crate::elf::Reader;
use crate::error::{Error, Result};

/// Stands for `DW_AT_abstract_origin` and `DW_AT_specification`. No function has it otherwise.
pub const DECLARED_BY: DwAt = gimli::DW_AT_friend;

const MAX_TABLE: usize = 4 << 20;

/// The table at the start of `table`, with the links renamed.
pub fn parse(mut table: Reader) -> Result<Abbreviations> {
    let mut copy = Vec::new();
    // Copies a LEB128 number, and gives its first byte: enough to know the small values that matter here.
    let mut number = |copy: &mut Vec<u8>| {
        let start = copy.len();
        while copy.len() < MAX_TABLE {
            let byte = if table.is_empty() { 0 } else { table.read_u8()? };
            copy.push(byte);
            if byte < 0x80 {
                return Ok(u16::from(copy[start]));
            }
        }
        Err(Error::Invalid("a DWARF abbreviation table has no end"))
    };
    while number(&mut copy)? != 0 {
        let (_tag, _has_children) = (number(&mut copy)?, number(&mut copy)?);
        loop {
            let at = copy.len();
            let (name, form) = (DwAt(number(&mut copy)?), gimli::DwForm(number(&mut copy)?));
            match name {
                DwAt(0) => break,
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => copy[at] = DECLARED_BY.0 as u8,
                _ => {}
            }
            if form == gimli::DW_FORM_implicit_const {
                number(&mut copy)?;
            }
        }
    }
    Ok(DebugAbbrev::new(&copy, LittleEndian).abbreviations(DebugAbbrevOffset(0))?)
}
