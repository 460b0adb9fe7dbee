//! `perf-PID.map`: a line of `START SIZE NAME`, in hexadecimal, for each function that a JIT compiler has made.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::{Image, names};

/// The rest of a longer line is dropped.
const MAX_LINE: u64 = 16 << 10;
/// What lies further into the file is not read.
const MAX_FILE: u64 = 1 << 30;

#[derive(Clone, Copy)]
struct Code {
    end: u64,
    /// Where its line is in the file. Names are read when asked for, as few ever are.
    line_offset: u32,
    line_length: u32,
}

/// Names of JIT code, from a `perf-PID.map` file that may still grow.
pub struct JitMap {
    file: Arc<File>,
    /// By start, and never overlapping: later code replaces earlier code at its addresses.
    code: BTreeMap<u64, Code>,
    /// Where the last whole line ends.
    parsed: u64,
    /// How long the file was at the last look.
    length: u64,
}

impl JitMap {
    /// Reads from `file` as needed.
    pub fn new(file: Arc<File>) -> Self {
        Self { file, code: BTreeMap::new(), parsed: 0, length: 0 }
    }

    /// The name of the code at an address of the process. Only what the file has gained since the last call is read.
    pub fn resolve(&mut self, address: u64) -> Option<String> {
        self.catch_up();
        let (_, code) = self.code.range(..=address).next_back().filter(|(_, code)| address < code.end)?;
        let mut line = vec![0; code.line_length as usize];
        self.file.read_exact_at(&mut line, code.line_offset.into()).ok()?;
        let line = String::from_utf8_lossy(&line);
        let (_, _, name) = parse(&line).filter(|&(start, end, _)| (start..end).contains(&address))?;
        // Other names are free text, in which `@` and a final `.1` mean something else.
        Some(if name.starts_with('_') { names::readable(name) } else { names::shortened(name.to_owned()) })
    }

    fn catch_up(&mut self) {
        let length = self.file.metadata().map_or(0, |status| status.len().min(MAX_FILE));
        if length < self.length {
            *self = Self::new(self.file.clone());
        }
        if length == self.length {
            return;
        }
        self.length = length;
        let mut rest = BufReader::new(Image::File(self.file.clone()).stream(self.parsed).take(length - self.parsed));
        let mut line = Vec::new();
        // A line without its end is still being written.
        while let Ok(kept @ 1..) = rest.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
            let dropped = match line.last() {
                Some(b'\n') => 0,
                _ if kept as u64 == MAX_LINE => rest.skip_until(b'\n').unwrap_or(0),
                _ => break,
            };
            if let Some((start, end, _)) = parse(&String::from_utf8_lossy(&line)) {
                self.insert(start, Code { end, line_offset: self.parsed as u32, line_length: kept as u32 });
            }
            self.parsed += (kept + dropped) as u64;
            line.clear();
        }
    }

    fn insert(&mut self, start: u64, new: Code) {
        while let Some((&old_start, &old)) = self.code.range(..new.end).next_back().filter(|(_, old)| old.end > start) {
            self.code.remove(&old_start);
            if old.end > new.end {
                self.code.insert(new.end, old);
            }
            if old_start < start {
                self.code.insert(old_start, Code { end: start, ..old });
            }
        }
        self.code.insert(start, new);
    }
}

/// The start, end and name on a line.
fn parse(line: &str) -> Option<(u64, u64, &str)> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = text.trim_start().split_once([' ', '\t'])?;
        Some((u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()?, rest))
    }
    let (start, rest) = number(line.trim_start_matches('\u{feff}'))?;
    let (size, name) = number(rest)?;
    (size > 0 && !name.trim().is_empty()).then_some((start, start.checked_add(size)?, name.trim()))
}
