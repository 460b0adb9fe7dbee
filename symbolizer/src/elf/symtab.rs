//! The functions in symbol tables. Only their addresses are held; names are read when asked for.

use object::{LittleEndian as LE, elf};

use super::{Elf, Reader, Section};
use crate::error::Result;
use crate::names;
use crate::spans::{self, Span};

#[derive(Clone, Copy)]
struct Entry {
    name: u32,
    /// An index into `SymbolTable::strings`.
    table: u8,
    local: bool,
    /// The symbol names not this code but the function that this code picks at load time.
    indirect: bool,
    /// The symbol gives no size, so it is believed for its first byte only.
    sizeless: bool,
}

/// A function by its raw name.
pub struct Symbol {
    pub name: String,
    pub start: u64,
    /// The code has several names: aliases, or different functions that compiled to the same instructions.
    pub shared: bool,
}

#[derive(Default)]
pub struct SymbolTable {
    functions: Vec<Span<Entry>>,
    strings: Vec<Reader>,
}

impl SymbolTable {
    /// Adds the fullest table that `elf` has.
    pub fn add(&mut self, elf: &Elf) -> Result<()> {
        let Some(table) = elf.sections_of(elf::SHT_SYMTAB).chain(elf.sections_of(elf::SHT_DYNSYM)).next() else {
            return Ok(());
        };
        let index = self.strings.len() as u8;
        self.strings.push(elf.read(elf.linked(table)?)?);
        let outcome = elf.read(table)?.for_each(|symbol: &elf::Sym64<LE>| {
            let (start, size, name) = (symbol.st_value.get(LE), symbol.st_size.get(LE), symbol.st_name.get(LE));
            let section = elf.sections.get(usize::from(symbol.st_shndx.get(LE).0)).filter(|found| found.is_code());
            let indirect = symbol.st_type() == elf::STT_GNU_IFUNC;
            // Assembly often leaves the type out, but an untyped symbol with no size is only a label.
            let function = symbol.st_type() == elf::STT_FUNC || (symbol.st_type() == elf::STT_NOTYPE && size > 0);
            if (function || indirect)
                && name != 0
                && section.map(Section::addresses).is_some_and(|all| all.contains(&start))
            {
                let local = symbol.st_bind() == elf::STB_LOCAL;
                let entry = Entry { name, table: index, local, indirect, sizeless: size == 0 };
                self.functions.push(Span::new(start, size.max(1), entry));
            }
        });
        self.functions.sort_unstable_by_key(|span| span.start);
        self.functions.shrink_to_fit();
        Ok(outcome?)
    }

    pub fn len(&self) -> usize {
        self.functions.len()
    }

    fn name(&self, entry: &Entry) -> Result<String> {
        Ok(self.strings[usize::from(entry.table)].string_at(entry.name as usize)?)
    }

    /// The function that holds `address`, under the name that a programmer would have called it by.
    pub fn find(&self, address: u64) -> Result<Option<Symbol>> {
        let holding = || spans::holding(&self.functions, address);
        let Some(start) = holding().min_by_key(|span| span.value.sizeless).map(|span| span.start) else {
            return Ok(None);
        };
        let aliases = holding().filter(|span| span.start == start);
        let named = aliases.map(|span| Ok((self.name(&span.value)?, span.value))).collect::<Result<Vec<_>>>()?;
        let shared = named.len() > 1;
        let best = named.into_iter().min_by_key(|(name, entry)| (names::obscurity(name, entry.local), name.clone()));
        Ok(best.map(|(name, _)| Symbol { name, start, shared }))
    }

    /// Where the function starts whose raw name `rank` gives the lowest rank. Exported ones win a tie.
    pub fn start_of<K: Ord>(&self, rank: impl Fn(&str) -> Option<K>) -> Result<Option<u64>> {
        // In the order of their names, the string tables are read once through.
        let mut functions: Vec<_> = self.functions.iter().filter(|span| !span.value.indirect).collect();
        functions.sort_unstable_by_key(|span| (span.value.table, span.value.name));
        let mut found = Vec::new();
        for span in functions {
            found.extend(rank(&self.name(&span.value)?).map(|rank| (rank, span.value.local, span.start)));
        }
        Ok(found.into_iter().min().map(|(_, _, start)| start))
    }
}
