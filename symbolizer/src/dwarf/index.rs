//! Which unit describes an address, and which unit holds an offset.

use gimli::{DebugInfoOffset, Reader as _, Section as _, UnitType};
use rustc_hash::FxHashSet;

use super::Sections;
use crate::error::{Error, Result};
use crate::spans::{self, Span};

/// Far more address ranges than the largest programs have.
const MAX_RANGES: usize = 1 << 24;

/// Units by address. `.debug_aranges` answers without a look at the units, but clang does not write it and objects
/// from several compilers get linked together, so the first address that it lacks has the other units read.
#[derive(Default)]
pub struct AddressIndex {
    spans: Vec<Span<usize>>,
    steps_taken: usize,
}

impl AddressIndex {
    /// The offsets of the units that may describe `address`.
    pub fn units_at(&mut self, sections: &Sections, address: u64) -> Result<Vec<usize>> {
        let steps = [Self::add_listed, Self::add_unlisted];
        loop {
            let units: Vec<_> = spans::holding(&self.spans, address).map(|span| span.value).collect();
            let Some(step) = steps.get(self.steps_taken).filter(|_| units.is_empty()) else { return Ok(units) };
            self.steps_taken += 1;
            let outcome = step(self, sections);
            // Each unit that uses an inline function may claim the one copy that the linker kept: the first.
            self.spans.sort_unstable_by_key(|span| (span.start, span.size, span.value));
            self.spans.dedup_by_key(|span| (span.start, span.size));
            self.spans.shrink_to_fit();
            outcome?;
        }
    }

    fn add(&mut self, range: gimli::Range, unit: usize) -> Result<()> {
        // Linkers move the code that they discard to address 0 or 1.
        if range.begin > 1 && range.begin < range.end {
            self.spans.push(Span::new(range.begin, range.end - range.begin, unit));
        }
        if self.spans.len() > MAX_RANGES { Err(Error::Invalid("too many address ranges in the DWARF")) } else { Ok(()) }
    }

    fn add_listed(&mut self, sections: &Sections) -> Result<()> {
        let mut headers = sections.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            // A range that overflows is discarded code too.
            for entry in header.entries().flatten() {
                self.add(entry.range(), header.debug_info_offset().0)?;
            }
        }
        Ok(())
    }

    fn add_unlisted(&mut self, sections: &Sections) -> Result<()> {
        let listed: FxHashSet<_> = self.spans.iter().map(|span| span.value).collect();
        let mut headers = sections.units();
        while let Some(header) = headers.next()? {
            let offset = header.offset().0;
            if matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_)) && !listed.contains(&offset) {
                let mut ranges = sections.unit_ranges(&sections.unit(header)?)?;
                while let Some(range) = ranges.next()? {
                    self.add(range, offset)?;
                }
            }
        }
        Ok(())
    }
}

/// Where the units of a section start, found as far as has been asked.
#[derive(Default)]
pub struct UnitStarts {
    starts: Vec<usize>,
    end: usize,
}

impl UnitStarts {
    pub fn holding(&mut self, sections: &Sections, offset: DebugInfoOffset) -> Result<usize> {
        while self.end <= offset.0 {
            let mut rest = sections.debug_info.reader().after(self.end)?;
            let (length, format) = rest.read_initial_length()?;
            rest.skip(length)?;
            self.starts.push(self.end);
            self.end += usize::from(format.initial_length_size()) + length;
        }
        Ok(self.starts[self.starts.partition_point(|&start| start <= offset.0) - 1])
    }
}
