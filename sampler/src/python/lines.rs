//! A code object's table of locations, whose format CPython describes in `InternalDocs/code_objects.md`.

/// Runs of instructions on one line: the index at which each ends, and its line (0 for none).
#[derive(Default)]
pub struct Lines(Vec<(u32, u32)>);

impl Lines {
    /// Decodes `co_linetable`.
    pub fn decode(table: &[u8], first_line: u32) -> Self {
        let (mut runs, mut end, mut line) = (Vec::<(u32, u32)>::new(), 0u32, first_line);
        // Only an entry's first byte has its top bit set.
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let form = (entry[0] >> 3) & 15;
            line = line.wrapping_add_signed(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            end = end.saturating_add(u32::from(entry[0] & 7) + 1);
            let shown = if form == 15 { 0 } else { line };
            match runs.last_mut() {
                Some(last) if last.1 == shown => last.0 = end,
                _ => runs.push((end, shown)),
            }
        }
        Self(runs)
    }

    /// The line of the instruction at `index`.
    pub fn at(&self, index: u32) -> u32 {
        self.0.get(self.0.partition_point(|(end, _)| *end <= index)).map_or(0, |(_, line)| *line)
    }
}

fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let value = bytes[..length].iter().rev().fold(0u32, |value, byte| value << 6 | u32::from(byte & 63));
    if value & 1 == 0 { (value >> 1) as i32 } else { -((value >> 1) as i32) }
}
