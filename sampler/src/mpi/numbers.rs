//! Reading the LEB128 numbers that the shim's records are made of.

use gimli::{EndianSlice, LittleEndian, Reader};

/// Bytes that are read from the front. Each method gives nothing where they run out or are malformed.
#[derive(Clone, Copy)]
pub struct Numbers<'a>(EndianSlice<'a, LittleEndian>);

impl<'a> Numbers<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(EndianSlice::new(bytes, LittleEndian))
    }

    /// Whether everything has been read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next number.
    pub fn one(&mut self) -> Option<u64> {
        self.0.read_uleb128().ok()
    }

    /// The next `N` numbers.
    pub fn take<const N: usize>(&mut self) -> Option<[u64; N]> {
        let mut numbers = [0; N];
        for number in &mut numbers {
            *number = self.one()?;
        }
        Some(numbers)
    }

    /// The next number, if it is at most `limit`.
    pub fn up_to(&mut self, limit: usize) -> Option<usize> {
        usize::try_from(self.one()?).ok().filter(|&number| number <= limit)
    }

    /// A length of at most `limit`, and that many bytes.
    pub fn text(&mut self, limit: usize) -> Option<&'a [u8]> {
        let length = self.up_to(limit)?;
        Some(self.0.split(length).ok()?.slice())
    }
}

/// Undoes [`super::layout::zigzag`].
pub fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}
