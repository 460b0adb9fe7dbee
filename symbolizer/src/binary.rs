//! Joins what the symbol tables and the DWARF of one binary say.

use std::path::Path;
use std::rc::Rc;

use crate::dwarf::{Call, Dwarf};
use crate::elf::symtab::{Symbol, SymbolTable};
use crate::elf::{Elf, plt};
use crate::error::Result;
use crate::search::{self, Search};
use crate::{Coverage, Frame, Image, Origin, names};

pub struct Binary {
    elf: Elf,
    debug_files: Vec<Elf>,
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    search: Rc<Search>,
    memo: names::Memo,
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

        let with_dwarf = files().find(|(elf, _)| elf.has_dwarf());
        let supplement = with_dwarf.and_then(|(elf, _)| search.supplement(elf, found.as_ref()));
        let dwarf = with_dwarf.and_then(|(elf, _)| warning.check(Dwarf::new(elf, supplement.as_ref(), search.clone())));

        let coverage = Coverage {
            build_id: elf.build_id.as_deref().map(search::hex),
            functions: symbols.len(),
            symbols: (symbols.len() > 0).then_some(symbols_origin),
            dwarf: with_dwarf.filter(|_| dwarf.is_some()).map(|(_, origin)| origin.clone()),
        };
        let debug_files = found.map(|found| found.elf).into_iter().chain(supplement).collect();
        Ok(Self { elf, debug_files, symbols, dwarf, search, memo: names::Memo::default(), coverage })
    }

    /// Whether the files still hold what was opened. Otherwise they would give another build's names.
    pub fn is_intact(&self) -> bool {
        self.elf.is_intact() && self.debug_files.iter().all(Elf::is_intact)
    }

    fn stub(&self, address: u64) -> Option<String> {
        let callee = self.search.warning.check(plt::callee(&self.elf, &self.symbols, address))??;
        Some(format!("{}@plt", names::readable(&callee)))
    }

    pub fn name(&mut self, address: u64) -> Option<String> {
        self.stub(address).or_else(|| {
            let symbol = self.search.warning.check(self.symbols.find(address))??;
            Some(self.memo.readable(&symbol.name))
        })
    }

    pub fn resolve(&mut self, address: u64) -> Vec<Frame> {
        if let Some(name) = self.stub(address) {
            return vec![Frame { name, file: None, line: None }];
        }
        let symbol = self.search.warning.check(self.symbols.find(address)).flatten();
        // Of functions that were merged, take the one that the DWARF's lines belong to.
        let is_settled = symbol.as_ref().is_some_and(|symbol| !(symbol.shared && names::is_mangled(&symbol.name)));
        let mut calls = self.calls(address, is_settled);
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
        let name = self.memo.readable(&symbol.name);
        if name != names::ORPHAN_REGION {
            return name;
        }
        // Older versions of clang give every region the same name. Their places tell them apart.
        match self.calls(symbol.start, true).first() {
            Some(Call { file: Some(file), line: Some(line), .. }) => {
                format!("{name} at {}:{line}", Path::new(file).file_name().unwrap_or_default().display())
            }
            _ => format!("{name} at {:#x}", symbol.start),
        }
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
