//! Joins what the symbol tables and the DWARF of one binary say.

use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::dwarf::{Call, Dwarf};
use crate::elf::symtab::{Symbol, SymbolTable};
use crate::elf::{Elf, plt};
use crate::error::Result;
use crate::search::{self, Search};
use crate::{Coverage, Frame, Image, Origin, names};

pub struct Binary {
    elf: Elf,
    debug_file: Option<Elf>,
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    search: Rc<Search>,
    /// Readable names of symbols, by their start.
    readable: FxHashMap<u64, String>,
    pub coverage: Coverage,
}

impl Binary {
    pub fn open(image: Image, search: Rc<Search>) -> Result<Self> {
        let warning = &search.warning;
        let elf = Elf::parse(image)?;
        let found = if elf.has_dwarf() { None } else { search.debug_file(&elf) };
        let own = (&elf, &Origin::Binary);
        let files = || found.iter().map(|found| (&found.elf, &found.origin)).chain([own]);

        let mut symbols = SymbolTable::default();
        let full_table = files().find(|(elf, _)| elf.has_symtab() && warning.check(symbols.add(elf)).is_some());
        let symbols_origin = if let Some((_, origin)) = full_table {
            origin.clone()
        } else {
            warning.check(symbols.add(&elf));
            let mini = warning.check(elf.mini_debug_info()).flatten();
            mini.and_then(|mini| warning.check(symbols.add(&mini))).map_or(Origin::Exports, |()| Origin::MiniDebugInfo)
        };

        let (dwarf, dwarf_origin) = (files().find(|(elf, _)| elf.has_dwarf()))
            .and_then(|(elf, origin)| {
                let supplement = search.supplement(elf, found.as_ref());
                Some((warning.check(Dwarf::new(elf, supplement.as_ref(), search.clone()))?, origin.clone()))
            })
            .unzip();

        let coverage = Coverage {
            build_id: elf.build_id.as_deref().map(search::hex),
            functions: symbols.len(),
            symbols: (symbols.len() > 0).then_some(symbols_origin),
            dwarf: dwarf_origin,
        };
        let debug_file = found.map(|found| found.elf);
        Ok(Self { elf, debug_file, symbols, dwarf, search, readable: FxHashMap::default(), coverage })
    }

    /// Whether the files still hold what was opened. Otherwise they would give another build's names.
    pub fn is_intact(&mut self) -> bool {
        self.elf.is_intact() && self.debug_file.as_mut().is_none_or(Elf::is_intact)
    }

    pub fn resolve(&mut self, address: u64) -> Vec<Frame> {
        if let Some(callee) = self.search.warning.check(plt::callee(&self.elf, &self.symbols, address)).flatten() {
            return vec![Frame { name: format!("{}@plt", names::readable(&callee)), file: None, line: None }];
        }
        let symbol = self.search.warning.check(self.symbols.find(address)).flatten();
        let mut calls = self.calls(address, symbol.is_some());
        if let Some(symbol) = symbol {
            if calls.is_empty() {
                calls.push(Call::default());
            }
            if calls[0].name.as_ref().is_none_or(|name| name == names::ORPHAN_REGION) {
                calls[0].name = Some(self.name_of(&symbol));
            }
        }
        if calls.first().is_none_or(|outermost| outermost.name.is_none()) {
            return Vec::new();
        }
        let mut frames = Vec::<Frame>::with_capacity(calls.len());
        for Call { name, file, line } in calls {
            let Some(name) = name else { continue };
            match frames.last_mut() {
                // clang inlines a region's body into a wrapper. They are one thing to the programmer.
                Some(wrapper) if names::is_readable_region(&name) && names::is_readable_region(&wrapper.name) => {
                    (wrapper.file, wrapper.line) = (file, line);
                }
                _ => frames.push(Frame { name, file, line }),
            }
        }
        frames
    }

    fn calls(&mut self, address: u64, has_symbol: bool) -> Vec<Call> {
        let calls = self.dwarf.as_mut().map(|dwarf| dwarf.calls(address, has_symbol));
        calls.and_then(|calls| self.search.warning.check(calls)).unwrap_or_default()
    }

    fn name_of(&mut self, symbol: &Symbol) -> String {
        if let Some(name) = self.readable.get(&symbol.start) {
            return name.clone();
        }
        let mut name = names::readable(&symbol.name);
        // Before version 17, clang gives every region the same name. Their places tell them apart.
        if name == names::ORPHAN_REGION {
            name = match self.calls(symbol.start, true).first() {
                Some(Call { file: Some(file), line: Some(line), .. }) => {
                    format!("{name} at {}:{line}", Path::new(file).file_name().unwrap_or_default().display())
                }
                _ => format!("{name} at {:#x}", symbol.start),
            };
        }
        self.readable.insert(symbol.start, name.clone());
        name
    }

    pub fn address_of(&self, wanted: &str) -> Option<u64> {
        // Demangling every symbol is slow, and most lack even the last word of the name.
        let plain = wanted.split(['<', '[']).next().unwrap_or_default();
        let word = plain.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap_or_default();
        let rank = |raw: &str| {
            let name = names::without_version(raw);
            let is_clone = names::without_clone_suffix(name) != name;
            // A cold part is jumped into, never called.
            let is_readable_match =
                || name.contains(word) && !name.contains(".cold") && names::readable(name) == wanted;
            (name == wanted || is_readable_match()).then(|| (name != wanted, is_clone, names::is_retired(raw)))
        };
        self.search.warning.check(self.symbols.start_of(rank)).flatten()
    }
}
