//! Random access to a compressed section, which can itself only be read from its start.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// How much is decompressed at a time.
const CHUNK: usize = 64 << 10;

/// A nameless temporary file for what has been decompressed, most of which is never looked at again.
/// One serves all the sections of a file.
#[derive(Default)]
pub struct Spill {
    file: OnceCell<Option<File>>,
    length: Cell<u64>,
}

impl Spill {
    /// Where `bytes` were put, if there is room.
    fn append(&self, bytes: &[u8]) -> Option<u64> {
        let file = self.file.get_or_init(|| tempfile::tempfile().ok()).as_ref()?;
        file.write_all_at(bytes, self.length.get()).ok()?;
        Some(self.length.replace(self.length.get() + bytes.len() as u64))
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.get().and_then(Option::as_ref).ok_or(io::ErrorKind::NotFound)?.read_exact_at(buffer, offset)
    }
}

enum Chunk {
    Spilled(u64),
    Kept(Vec<u8>),
}

/// A section that is decompressed as far as it is asked for.
pub struct Inflater {
    /// Dropped, with its buffers, at the section's end or at the first error.
    decoder: Option<Box<dyn Read>>,
    length: usize,
    chunks: Vec<Chunk>,
    spill: Rc<Spill>,
}

impl Inflater {
    pub fn new(decoder: Box<dyn Read>, length: usize, spill: Rc<Spill>) -> Self {
        Self { decoder: Some(decoder), length, chunks: Vec::new(), spill }
    }

    /// Fills `buffer`, which must lie within the section and within one chunk.
    pub fn read(&mut self, offset: usize, buffer: &mut [u8]) -> io::Result<()> {
        while self.chunks.len() <= offset / CHUNK {
            self.advance()?;
        }
        let within = offset % CHUNK;
        match &self.chunks[offset / CHUNK] {
            Chunk::Spilled(start) => self.spill.read(start + within as u64, buffer),
            Chunk::Kept(bytes) => (&bytes[within..]).read_exact(buffer),
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        let mut decoder = self.decoder.take().ok_or(io::ErrorKind::InvalidData)?;
        let left = self.length - self.chunks.len() * CHUNK;
        let mut bytes = vec![0; left.min(CHUNK)];
        decoder.read_exact(&mut bytes)?;
        self.decoder = (left > CHUNK).then_some(decoder);
        let spilled = if self.length > CHUNK { self.spill.append(&bytes) } else { None };
        self.chunks.push(spilled.map_or(Chunk::Kept(bytes), Chunk::Spilled));
        Ok(())
    }
}
