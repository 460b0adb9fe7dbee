//! Framing: finding the chunks of a file that are whole.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use memchr::memmem;
use prost::Message;

/// Starts every recording. The high bit and the line ending show a transfer that treated the file as text.
pub const MAGIC: [u8; 8] = *b"\x89MSPY\r\n\x1a";
/// The version of the format that is written.
pub const VERSION: u32 = 1;
/// The magic and the version.
pub const FILE_HEADER_BYTES: usize = MAGIC.len() + 4;
/// The most that a chunk may hold, before or after compression.
pub const MAX_CHUNK_BYTES: usize = 64 << 20;
/// How many times its own size a compressed frame may hold, so that a small file cannot ask for much memory.
pub const MAX_EXPANSION: usize = 32;

const MARKER: [u8; 4] = *b"\xf5CK\xa7";
const HEADER_BYTES: usize = 12;
const READ_BYTES: usize = 64 << 10;

/// A chunk's payload. A reader can place it in its run and in time without decompressing anything.
#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    /// Tells this run's chunks from those of its neighbours in the file.
    #[prost(fixed32, tag = "1")]
    pub run: u32,
    /// Counts the run's batches from 1. A spare copy of earlier definitions has 0.
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    /// How long the run had lasted.
    #[prost(uint64, tag = "3")]
    pub elapsed_us: u64,
    /// How far the events reach back from `elapsed_us`.
    #[prost(uint64, tag = "4")]
    pub before_us: u64,
    /// How far they reach beyond it.
    #[prost(uint64, tag = "5")]
    pub after_us: u64,
    /// Whether it is the run's last.
    #[prost(bool, tag = "6")]
    pub finished: bool,
    /// The length of each table before `definitions`.
    #[prost(uint32, repeated, tag = "7")]
    pub defined: Vec<u32>,
    /// A zstd frame, or nothing.
    #[prost(bytes = "vec", tag = "8")]
    pub definitions: Vec<u8>,
    /// A zstd frame, or nothing.
    #[prost(bytes = "vec", tag = "9")]
    pub events: Vec<u8>,
}

impl Chunk {
    pub(super) fn is_spare(&self) -> bool {
        self.sequence == 0
    }

    /// The chunk as the file holds it.
    pub fn framed(&self) -> Result<Vec<u8>> {
        let payload = self.encode_to_vec();
        check_size(payload.len())?;
        let (length, checksum) = (payload.len() as u32, crc32fast::hash(&payload));
        Ok([&MARKER[..], &length.to_le_bytes(), &checksum.to_le_bytes(), &payload].concat())
    }
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_CHUNK_BYTES, "a chunk of {bytes} bytes is over the limit of {} MiB", MAX_CHUNK_BYTES >> 20);
    Ok(())
}

/// What a recording starts with.
pub fn file_header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Reads chunks in order, and steps over whatever lies between them.
pub struct Scanner {
    /// The end of the last whole chunk.
    pub position: u64,
    window: Vec<u8>,
    window_start: u64,
    /// Bytes checksummed in vain. A file of nothing but false headers would otherwise take quadratic time.
    wasted: u64,
}

impl Scanner {
    /// Starts at a byte of the file.
    pub fn at(position: u64) -> Self {
        Self { position, window: Vec::new(), window_start: 0, wasted: 0 }
    }

    /// The next whole chunk among the first `length` bytes, and how many bytes were stepped over to reach it.
    pub fn next(&mut self, file: &File, length: u64) -> Result<Option<(Chunk, u64)>> {
        let (mut start, wasted_before) = (self.position, self.wasted);
        while start + HEADER_BYTES as u64 <= length {
            if let Some((chunk, end)) = self.chunk_at(file, start, length)? {
                // Files joined with `cat` have a second header, which is no damage.
                let mut skipped = start - self.position;
                if skipped == FILE_HEADER_BYTES as u64 && self.read(file, self.position, 12, length)? == file_header() {
                    skipped = 0;
                }
                self.position = end;
                return Ok(Some((chunk, skipped)));
            }
            ensure!(self.wasted <= 4 * (length + MAX_CHUNK_BYTES as u64), "it is damaged beyond reading");
            let ahead = self.read(file, start + 1, (length - start - 1).min(4096) as usize, length)?;
            start += 1 + memmem::find(ahead, &MARKER).unwrap_or(ahead.len() + 1 - MARKER.len()) as u64;
        }
        // The rest may yet be written, and will then be looked at again.
        self.window.clear();
        self.wasted = wasted_before;
        Ok(None)
    }

    fn chunk_at(&mut self, file: &File, start: u64, length: u64) -> io::Result<Option<(Chunk, u64)>> {
        let header = self.read(file, start, HEADER_BYTES, length)?;
        let word = |at: usize| u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
        let (size, checksum) = (word(4) as usize, word(8));
        let end = start + (HEADER_BYTES + size) as u64;
        if header[..4] != MARKER || !(1..=MAX_CHUNK_BYTES).contains(&size) || end > length {
            return Ok(None);
        }
        let payload = self.read(file, start + HEADER_BYTES as u64, size, length)?;
        let chunk = if crc32fast::hash(payload) == checksum { Chunk::decode(payload).ok() } else { None };
        if chunk.is_none() {
            self.wasted += size as u64;
        }
        Ok(chunk.map(|chunk| (chunk, end)))
    }

    /// `size` bytes from `start`, which the caller has seen to lie within the file's `length`.
    fn read(&mut self, file: &File, start: u64, size: usize, length: u64) -> io::Result<&[u8]> {
        if start < self.window_start || start + size as u64 > self.window_start + self.window.len() as u64 {
            self.window.resize(size.max(READ_BYTES).min((length - start) as usize), 0);
            self.window_start = start;
            file.read_exact_at(&mut self.window, start).inspect_err(|_| self.window.clear())?;
        }
        Ok(&self.window[(start - self.window_start) as usize..][..size])
    }
}
