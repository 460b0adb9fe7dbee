//! A section of any size, read through a small cache of blocks.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::io::{self, Read};
use std::rc::Rc;

use gimli::{Error, LittleEndian, Reader as _, ReaderOffsetId, Result};

use super::inflate::Inflater;
use crate::Image;

const BLOCK: usize = 8 << 10;
/// Each block has one place in the cache, by its number, so there is nothing to search or to age.
const SLOTS: usize = 32;
/// No name, path or note is longer.
const MAX_STRING: usize = 1 << 20;

/// Where a section's bytes come from.
pub enum Backing {
    Plain { image: Image, offset: u64 },
    Compressed(Inflater),
}

struct Section {
    backing: Backing,
    length: usize,
    slots: [Option<(usize, Box<[u8; BLOCK]>)>; SLOTS],
}

impl Section {
    #[inline(always)]
    fn block(&mut self, number: usize) -> Result<&[u8; BLOCK]> {
        if !matches!(self.slots[number % SLOTS], Some((held, _)) if held == number) {
            self.load(number).map_err(|_| Error::Io)?;
        }
        self.slots[number % SLOTS].as_ref().map(|(_, bytes)| &**bytes).ok_or(Error::Io)
    }

    #[cold]
    fn load(&mut self, number: usize) -> io::Result<()> {
        let mut bytes = self.slots[number % SLOTS].take().map_or_else(|| Box::new([0; BLOCK]), |(_, bytes)| bytes);
        let start = number * BLOCK;
        let buffer = &mut bytes[..BLOCK.min(self.length - start)];
        match &mut self.backing {
            Backing::Plain { image, offset } => image.stream(*offset + start as u64).read_exact(buffer)?,
            Backing::Compressed(inflater) => inflater.read(start, buffer)?,
        }
        self.slots[number % SLOTS] = Some((number, bytes));
        Ok(())
    }
}

/// A range of a section. It lends out no bytes, so the cache is free to reuse any block at any time.
#[derive(Clone)]
pub struct Reader {
    section: Rc<RefCell<Section>>,
    start: usize,
    end: usize,
}

impl Reader {
    pub fn new(backing: Backing, length: usize) -> Self {
        let section = Section { backing, length, slots: Default::default() };
        Self { section: Rc::new(RefCell::new(section)), start: 0, end: length }
    }

    /// What follows the first `offset` bytes.
    pub fn after(&self, offset: usize) -> Result<Self> {
        let mut rest = self.clone();
        rest.skip(offset)?;
        Ok(rest)
    }

    /// The NUL-terminated text at `offset`.
    pub fn string_at(&self, offset: usize) -> Result<String> {
        self.after(offset)?.read_null_terminated_slice()?.text()
    }

    /// The whole range as text.
    pub fn text(&self) -> Result<String> {
        self.to_string_lossy().map(Cow::into_owned)
    }

    /// Calls `visit` with each of the records that the range holds.
    pub fn for_each<T: object::Pod>(mut self, mut visit: impl FnMut(&T)) -> Result<()> {
        let mut aligned = [0u64; 3 << 10];
        let buffer = object::pod::bytes_of_slice_mut(&mut aligned);
        while self.len() >= size_of::<T>() {
            let count = self.len().min(buffer.len()) / size_of::<T>();
            self.read_slice(&mut buffer[..count * size_of::<T>()])?;
            object::pod::slice_from_bytes(buffer, count).map_err(|()| Error::Io)?.0.iter().for_each(&mut visit);
        }
        Ok(())
    }

    #[inline(always)]
    fn require(&self, length: usize) -> Result<()> {
        if length <= self.len() { Ok(()) } else { Err(Error::UnexpectedEof(self.offset_id())) }
    }

    #[inline(never)]
    fn read_across_blocks(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        let mut section = self.section.borrow_mut();
        while !buffer.is_empty() {
            let bytes = &section.block(self.start / BLOCK)?[self.start % BLOCK..];
            let (now, later) = buffer.split_at_mut(bytes.len().min(buffer.len()));
            now.copy_from_slice(&bytes[..now.len()]);
            self.start += now.len();
            buffer = later;
        }
        Ok(())
    }
}

impl Default for Reader {
    fn default() -> Self {
        Self::new(Backing::Plain { image: Image::Bytes([].into()), offset: 0 }, 0)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (self.start..self.end).fmt(formatter)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    #[inline]
    fn truncate(&mut self, length: usize) -> Result<()> {
        self.require(length)?;
        self.end = self.start + length;
        Ok(())
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.start - base.start
    }

    #[inline]
    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.start).filter(|&offset| offset <= self.len())
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut section = self.section.borrow_mut();
        let (mut at, end) = (self.start, self.end.min(self.start + MAX_STRING));
        while at < end {
            let bytes = &section.block(at / BLOCK)?[at % BLOCK..];
            if let Some(index) = bytes.iter().take(end - at).position(|&other| other == byte) {
                return Ok(at + index - self.start);
            }
            at += bytes.len();
        }
        Err(Error::UnexpectedEof(self.offset_id()))
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.require(length)?;
        self.start += length;
        Ok(())
    }

    #[inline]
    fn split(&mut self, length: usize) -> Result<Self> {
        let start = self.start;
        self.skip(length)?;
        Ok(Self { section: self.section.clone(), start, end: self.start })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len().min(MAX_STRING)];
        self.clone().read_slice(&mut bytes)?;
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        let text = String::from_utf8(self.to_slice()?.into_owned());
        Ok(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()).into())
    }

    #[inline(always)]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.require(buffer.len())?;
        let within = self.start % BLOCK;
        if buffer.is_empty() || within + buffer.len() > BLOCK {
            return self.read_across_blocks(buffer);
        }
        buffer.copy_from_slice(&self.section.borrow_mut().block(self.start / BLOCK)?[within..within + buffer.len()]);
        self.start += buffer.len();
        Ok(())
    }

    #[inline(always)]
    fn read_u8(&mut self) -> Result<u8> {
        self.require(1)?;
        let byte = self.section.borrow_mut().block(self.start / BLOCK)?[self.start % BLOCK];
        self.start += 1;
        Ok(byte)
    }

    /// Most numbers are one byte long, and most time goes on them.
    #[inline(always)]
    fn read_uleb128(&mut self) -> Result<u64> {
        let first = self.read_u8()?;
        if first < 0x80 {
            return Ok(first.into());
        }
        self.start -= 1;
        gimli::leb128::read::unsigned(self)
    }
}
