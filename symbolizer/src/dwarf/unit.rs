//! One unit: its entries, and addr2line's view of it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AttributeValue, DebugInfoOffset, DwLang, Reader as _, Section as _, UnitOffset};
use rustc_hash::FxHashMap;

use super::scopes::Scopes;
use super::{Sections, abbrev};
use crate::elf::{Elf, Reader};
use crate::error::{Error, Result};

/// A function, inlined or not, at an address.
pub struct Hit {
    pub entry: Option<UnitOffset>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// The other half of a unit, and the file that it is in.
pub struct Split {
    pub unit: Unit,
    pub file: Rc<Elf>,
}

pub struct Unit {
    /// The file's sections, with `.debug_info` cut down to this unit.
    sections: Arc<Sections>,
    pub parsed: gimli::Unit<Reader>,
    /// Where the entries are, when this unit is the skeleton of split DWARF.
    pub split: Option<Box<Split>>,
    pub language: Option<DwLang>,
    /// Readable names already worked out, by entry.
    pub names: RefCell<FxHashMap<UnitOffset, Option<String>>>,
    line_program_size: usize,
    scopes: OnceCell<Result<Scopes>>,
    context: OnceCell<Result<Context<Reader>>>,
}

impl Unit {
    /// The unit at `offset` in `.debug_info`.
    pub fn parse(all: &Sections, offset: usize) -> Result<Self> {
        let header = all.unit_header(DebugInfoOffset(offset))?;
        let table = header.debug_abbrev_offset();
        let mut sections = Sections {
            debug_info: all.debug_info.reader().after(offset)?.split(header.length_including_self())?.into(),
            debug_aranges: Reader::default().into(),
            abbreviations_cache: gimli::AbbreviationsCache::new(),
            sup: None,
            ..super::share(all)
        };
        // Names may be in the supplement's strings, but its units are ours to read.
        if let Some(supplement) = all.sup() {
            sections.set_sup(Sections { debug_str: supplement.debug_str.clone(), ..Sections::default() });
        }
        let abbreviations = abbrev::parse(all.debug_abbrev.reader().after(table.0)?)?;
        sections.abbreviations_cache.set::<Reader>(table, Arc::new(abbreviations));
        let mut parsed = sections.unit(sections.unit_header(DebugInfoOffset(0))?)?;
        let line_program_size = parsed.line_program.take().map_or(0, |program| program.header().unit_length());
        let language = match parsed.entry(parsed.header.root_offset())?.attr_value(gimli::DW_AT_language) {
            Some(AttributeValue::Language(language)) => Some(language),
            _ => None,
        };
        #[expect(clippy::arc_with_non_send_sync, reason = "addr2line takes an Arc")]
        let sections = Arc::new(sections);
        let (names, scopes, context) = Default::default();
        Ok(Self { sections, parsed, split: None, language, names, line_program_size, scopes, context })
    }

    /// The unit that has this one's entries.
    pub fn full(&self) -> &Self {
        self.split.as_ref().map_or(self, |split| &split.unit)
    }

    pub fn string(&self, value: AttributeValue<Reader>) -> Result<String> {
        Ok(self.sections.attr_string(&self.parsed, value)?.text()?)
    }

    /// Roughly how much memory the unit takes once addresses have been looked up in it.
    pub fn weight(&self) -> usize {
        (64 << 10) + 5 * self.line_program_size + self.full().sections.debug_info.reader().len() / 4
    }

    /// The functions at `address`, outermost first.
    pub fn hits(&self, address: u64) -> Result<Vec<Hit>> {
        if self.split.as_ref().is_some_and(|split| !split.file.is_intact()) {
            return Err(Error::Invalid("its split DWARF was overwritten while in use"));
        }
        // This checks the depth of the entries.
        self.full().scopes()?;
        let context = self.context.get_or_init(|| Ok(Context::from_arc_dwarf(self.sections.clone())?));
        let mut lookup = context.as_ref().map_err(|_| DAMAGED)?.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { continuation, .. } => {
                    lookup = continuation.resume(self.split.as_ref().map(|split| split.unit.sections.clone()));
                }
            }
        };
        let mut hits = Vec::new();
        while let Some(frame) = frames.next()? {
            let (file, line) = frame.location.map_or((None, None), |place| (place.file, place.line));
            hits.push(Hit { entry: frame.dw_die_offset, file: file.map(str::to_owned), line });
        }
        hits.reverse();
        match hits.first().and_then(|hit| hit.entry) {
            Some(function) if self.full().is_discarded(function)? => Ok(Vec::new()),
            _ => Ok(hits),
        }
    }

    /// A function that the linker dropped keeps its entry, at address 0, and a long one reaches into real code.
    fn is_discarded(&self, function: UnitOffset) -> Result<bool> {
        let Some(start) = self.parsed.entry(function)?.attr_value(gimli::DW_AT_low_pc) else { return Ok(false) };
        Ok(self.sections.attr_address(&self.parsed, start)? == Some(0))
    }

    /// The namespace, type, module or function that `entry` is declared in.
    pub fn scope_of(&self, entry: UnitOffset) -> Result<Option<UnitOffset>> {
        Ok(self.scopes()?.around(entry))
    }

    fn scopes(&self) -> Result<&Scopes> {
        self.scopes.get_or_init(|| Scopes::find(&self.parsed)).as_ref().map_err(|_| DAMAGED)
    }
}

const DAMAGED: Error = Error::Invalid("damaged DWARF (a unit cannot be read)");
