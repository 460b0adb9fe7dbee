//! The readable name of an entry, which may be declared in another unit or in the supplement.

use std::rc::Rc;

use gimli::{AttributeValue, DwLang, UnitOffset};

use super::abbrev::DECLARED_BY;
use super::unit::Unit;
use super::{Dwarf, File};
use crate::elf::Reader;
use crate::error::Result;
use crate::names;

/// The most links and enclosing scopes that are followed for one name. Damage can make them go round.
const MAX_STEPS: u32 = 48;

/// An entry, wherever it is.
#[derive(Clone)]
pub struct Place {
    pub file: File,
    pub unit: Rc<Unit>,
    pub entry: UnitOffset,
}

pub fn is_fortran(language: Option<DwLang>) -> bool {
    language.and_then(|language| language.static_string()).is_some_and(|name| name.starts_with("DW_LANG_Fortran"))
}

fn is_c(language: Option<DwLang>) -> bool {
    use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
    matches!(language, Some(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17))
}

impl Dwarf {
    pub(super) fn name(&mut self, place: &Place) -> Result<Option<String>> {
        let mut steps = MAX_STEPS;
        self.name_within(place, place.unit.full().language, &mut steps)
    }

    fn name_within(&mut self, place: &Place, language: Option<DwLang>, steps: &mut u32) -> Result<Option<String>> {
        let unit = place.unit.full();
        if let Some(known) = unit.names.borrow().get(&place.entry) {
            return Ok(known.clone());
        }
        let Some(left) = steps.checked_sub(1) else { return Ok(None) };
        *steps = left;
        // The units that dwz makes have no language of their own.
        let language = unit.language.or(language);
        let entry = unit.parsed.entry(place.entry)?;
        let text = |attribute| entry.attr_value(attribute).and_then(|value| unit.string(value).ok());
        let plain = text(gimli::DW_AT_name);
        let linkage = text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_MIPS_linkage_name));
        // In C and Fortran a linkage name only adds decoration, or is an alias for the linker's use.
        let linkage = linkage.filter(|_| !is_c(language) && !is_fortran(language));

        let name = if let Some(raw) = linkage {
            Some(self.memo.readable(&raw))
        } else if let Some(raw) = plain.as_ref().filter(|name| names::is_region(name)) {
            // gfortran names a region after its parent's symbol, which may be as unhelpful as `MAIN__`.
            let parent = if is_fortran(language) { self.scope_name(place, language, steps)? } else { None };
            let parent = parent.filter(|parent| !names::is_readable_region(parent));
            Some(parent.map_or_else(|| names::readable(raw), |parent| names::region_in(&parent, raw)))
        } else if let Some(link) = entry.attr_value(DECLARED_BY) {
            let Some(declaration) = self.follow(place, link)? else { return Ok(None) };
            return self.name_within(&declaration, language, steps);
        } else if is_c(language) {
            plain
        } else if let Some(own) = plain.or_else(|| unnamed(entry.tag()).map(str::to_owned)) {
            let outer = self.scope_name(place, language, steps)?;
            let name = outer.map_or_else(|| own.clone(), |outer| format!("{outer}::{own}"));
            Some(names::concise(name.replace("{unnamed type}::operator()", "{lambda}::operator()")))
        } else {
            None
        };
        let name = name.map(names::shortened);
        unit.names.borrow_mut().insert(place.entry, name.clone());
        Ok(name)
    }

    fn scope_name(&mut self, place: &Place, language: Option<DwLang>, steps: &mut u32) -> Result<Option<String>> {
        let Some(entry) = place.unit.full().scope_of(place.entry)? else { return Ok(None) };
        self.name_within(&Place { entry, ..place.clone() }, language, steps)
    }

    fn follow(&mut self, from: &Place, link: AttributeValue<Reader>) -> Result<Option<Place>> {
        let (file, offset) = match link {
            AttributeValue::UnitRef(entry) => return Ok(Some(Place { entry, ..from.clone() })),
            AttributeValue::DebugInfoRef(offset) if from.unit.split.is_none() => (from.file, offset),
            AttributeValue::DebugInfoRefSup(offset) => (File::Supplement, offset),
            _ => return Ok(None),
        };
        let Some(sections) = file.of(&self.sections) else { return Ok(None) };
        let start = self.starts[file as usize].holding(sections, offset)?;
        Ok(self.unit((file, start))?.map(|unit| Place { file, unit, entry: UnitOffset(offset.0 - start) }))
    }
}

/// What a scope without a name is called.
fn unnamed(tag: gimli::DwTag) -> Option<&'static str> {
    match tag {
        gimli::DW_TAG_namespace => Some("(anonymous namespace)"),
        gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type => Some("{unnamed type}"),
        _ => None,
    }
}
