//! Inlined calls and lines from DWARF, read one unit at a time.

mod abbrev;
mod cache;
mod index;
mod naming;
mod scopes;
mod split;
mod unit;

use std::rc::Rc;

use gimli::{Reader as _, Section as _};
use rustc_hash::FxHashSet;

use crate::elf::{Elf, Reader};
use crate::error::Result;
use crate::names::Memo;
use crate::search::Search;
use cache::Cache;
use index::{AddressIndex, UnitStarts};
use naming::Place;
use split::SplitUnits;
use unit::Unit;

type Sections = gimli::Dwarf<Reader>;

/// Another handle on the same sections.
fn share(sections: &Sections) -> Sections {
    Sections {
        debug_abbrev: sections.debug_abbrev.clone(),
        debug_addr: sections.debug_addr.clone(),
        debug_line: sections.debug_line.clone(),
        debug_line_str: sections.debug_line_str.clone(),
        debug_str: sections.debug_str.clone(),
        debug_str_offsets: sections.debug_str_offsets.clone(),
        ranges: sections.ranges.clone(),
        file_type: sections.file_type,
        ..Sections::default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum File {
    Main,
    /// The file of what dwz found common to several.
    Supplement,
}

impl File {
    fn of(self, sections: &Sections) -> Option<&Sections> {
        match self {
            Self::Main => Some(sections),
            Self::Supplement => sections.sup(),
        }
    }
}

/// A unit, by its offset in a file's `.debug_info`.
type UnitId = (File, usize);

/// What DWARF knows of one function at an address.
#[derive(Default)]
pub struct Call {
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub struct Dwarf {
    sections: Sections,
    search: Rc<Search>,
    addresses: AddressIndex,
    /// By [`File`].
    starts: [UnitStarts; 2],
    split: SplitUnits,
    cache: Cache,
    memo: Memo,
    /// Units that are not tried again.
    damaged: FxHashSet<UnitId>,
}

impl Dwarf {
    pub fn new(elf: &Elf, supplement: Option<&Elf>, search: Rc<Search>) -> Result<Self> {
        let mut sections = load(elf)?;
        if let Some(supplement) = supplement {
            sections.set_sup(load(supplement)?);
        }
        let cache = Cache::new(sections.debug_info.reader().len());
        let (addresses, starts, split, memo, damaged) = Default::default();
        Ok(Self { sections, search, addresses, starts, split, cache, memo, damaged })
    }

    /// The functions at `address`, outermost first. If the caller has a symbol for the outermost, that one is named
    /// only where DWARF does better: in Fortran, whose symbols lose the names of programs and of hosts.
    pub fn calls(&mut self, address: u64, has_symbol: bool) -> Result<Vec<Call>> {
        for offset in self.addresses.units_at(&self.sections, address)? {
            let Some(unit) = self.unit((File::Main, offset))? else { continue };
            let hits = unit.hits(address).inspect_err(|_| _ = self.damaged.insert((File::Main, offset)))?;
            let skip_outermost = has_symbol && !naming::is_fortran(unit.full().language);
            let mut calls = Vec::with_capacity(hits.len());
            for hit in hits {
                let name = match hit.entry.filter(|_| !(calls.is_empty() && skip_outermost)) {
                    Some(entry) => self.name(&Place { file: File::Main, unit: unit.clone(), entry })?,
                    None => None,
                };
                calls.push(Call { name, file: hit.file, line: hit.line });
            }
            if !calls.is_empty() {
                return Ok(calls);
            }
        }
        Ok(Vec::new())
    }

    fn unit(&mut self, id: UnitId) -> Result<Option<Rc<Unit>>> {
        let Some(sections) = id.0.of(&self.sections).filter(|_| !self.damaged.contains(&id)) else { return Ok(None) };
        if let Some(unit) = self.cache.get(id) {
            return Ok(Some(unit));
        }
        let mut unit = Unit::parse(sections, id.1).inspect_err(|_| _ = self.damaged.insert(id))?;
        // Without its other half a unit still has lines.
        unit.split = self.search.warning.check(self.split.find(&self.search, sections, &unit)).flatten().map(Box::new);
        let unit = Rc::new(unit);
        self.cache.insert(id, unit.clone());
        Ok(Some(unit))
    }
}

fn load(elf: &Elf) -> Result<Sections> {
    use gimli::SectionId::*;
    Sections::load(|section| match section {
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes => Ok(Reader::default()),
        needed => elf.contents(needed.name()),
    })
}
