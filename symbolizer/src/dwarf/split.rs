//! Split DWARF: the entries of a unit are in a `.dwo` file of their own, or in the binary's `.dwp` package.

use std::cell::OnceCell;
use std::path::Path;
use std::rc::Rc;

use gimli::{DwarfPackage, SectionId, UnitType};

use super::Sections;
use super::unit::{Split, Unit};
use crate::elf::{Elf, Reader};
use crate::error::Result;
use crate::search::Search;

#[derive(Default)]
pub struct SplitUnits {
    packages: OnceCell<Vec<(DwarfPackage<Reader>, Rc<Elf>)>>,
}

impl SplitUnits {
    /// The other half of `skeleton`. Only one with the same id is taken: the file may have been rebuilt since.
    pub fn find(&self, search: &Search, parent: &Sections, skeleton: &Unit) -> Result<Option<Split>> {
        let Some(id) = skeleton.parsed.dwo_id else { return Ok(None) };
        let load_package = |file: Elf| {
            let package = DwarfPackage::load(|section| contents(&file, section), Reader::default());
            Some((search.warning.check(package)?, Rc::new(file)))
        };
        for (package, file) in self.packages.get_or_init(|| search.packages().filter_map(load_package).collect()) {
            if let Some(sections) = package.find_cu(id, parent)? {
                return matching(&sections, file.clone(), skeleton);
            }
        }
        let Some(name) = skeleton.parsed.dwo_name()? else { return Ok(None) };
        let folder = skeleton.parsed.comp_dir.as_ref().map(Reader::text).transpose()?.unwrap_or_default();
        let name = skeleton.string(name)?;
        for elf in search.split_objects(Path::new(&folder), Path::new(&name)) {
            let mut sections = Sections::load(|section| contents(&elf, section))?;
            sections.make_dwo(parent);
            if let Some(split) = matching(&sections, Rc::new(elf), skeleton)? {
                return Ok(Some(split));
            }
        }
        search.warning.raise(format_args!("its split DWARF file {name} is missing or from another build"));
        Ok(None)
    }
}

fn contents(elf: &Elf, section: SectionId) -> Result<Reader> {
    section.dwo_name().map_or_else(|| Ok(Reader::default()), |name| elf.contents(name))
}

fn matching(sections: &Sections, file: Rc<Elf>, skeleton: &Unit) -> Result<Option<Split>> {
    let mut headers = sections.units();
    while let Some(header) = headers.next()? {
        if !matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. }) {
            let mut unit = Unit::parse(sections, header.offset().0)?;
            if unit.parsed.dwo_id == skeleton.parsed.dwo_id {
                unit.parsed.copy_relocated_attributes(&skeleton.parsed);
                return Ok(Some(Split { unit, file }));
            }
        }
    }
    Ok(None)
}
