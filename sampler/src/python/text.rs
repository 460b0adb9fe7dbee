//! Text in the target's memory.

use super::Layout;
use crate::arch::PAGE;
use crate::memory::Memory;

/// Names and paths are cut to this many characters.
const MOST_CHARACTERS: u64 = 4096;
const MOST_C_STRING_BYTES: u64 = 256;

/// The `str` at `address`. Surrogates, which stand for bytes that were not UTF-8, become U+FFFD.
pub fn string(layout: &Layout, address: u64, memory: &dyn Memory) -> Option<String> {
    let mut buffer = [0; 264];
    let header = &mut buffer[..layout.str_state.max(layout.object_size + 4) as usize + 4];
    memory.read(address, header)?;
    let length = u64::from_ne_bytes(*header[layout.object_size as usize..].first_chunk()?).min(MOST_CHARACTERS);
    let state = u32::from_ne_bytes(*header[layout.str_state as usize..].first_chunk()?) >> layout.str_kind_shift;
    let (width, compact, ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
    if !compact || !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let data = address.checked_add(if ascii { layout.str_ascii_data } else { layout.str_compact_data })?;
    let character = |unit: &[u8]| unit.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte));
    let bytes = memory.bytes(data, length as usize * width)?;
    Some(bytes.chunks(width).map(|unit| char::from_u32(character(unit)).unwrap_or('\u{fffd}')).collect())
}

/// The NUL-terminated text at `address`.
pub fn c_string(address: u64, memory: &dyn Memory) -> Option<String> {
    let rest_of_page = (PAGE - address % PAGE).min(MOST_C_STRING_BYTES);
    let bytes = [MOST_C_STRING_BYTES, rest_of_page].into_iter().find_map(|n| memory.bytes(address, n as usize))?;
    Some(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into_owned())
}
