//! What is known about one ELF file, shared by every process that maps it.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use object::read::elf::{ElfFile64, ElfSymbol64, ProgramHeader};
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SymbolKind, elf};

use crate::arch;
use crate::event::next_id;
use crate::python::RuntimeSymbols;
use crate::snapshot::span;
use crate::unwind::{Cfi, Functions, MOST_FUNCTION_BYTES, Rule, Sections};

/// The largest unwind section that is read.
const MOST_SECTION_BYTES: u64 = 256 << 20;

/// The bytes of a binary.
#[derive(Clone, Debug)]
pub enum Image {
    /// The file that was mapped, held open since it may be deleted or replaced.
    File(Arc<File>),
    /// A copy from the target's memory: the vDSO, or a file that can no longer be opened.
    Bytes(Arc<[u8]>),
}

impl Image {
    fn read(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let length = range.end.checked_sub(range.start).filter(|length| *length <= MOST_SECTION_BYTES)?;
        match self {
            Self::File(file) => {
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, range.start).ok().map(|()| bytes)
            }
            Self::Bytes(bytes) => bytes.get(range.start as usize..range.end as usize).map(Vec::from),
        }
    }
}

/// A part of the file, and its address before relocation.
#[derive(Clone, Debug, Default)]
struct Part {
    address: u64,
    file: Range<u64>,
}

/// What is taken from the headers.
#[derive(Debug, Default)]
struct Headers {
    code: Vec<Part>,
    stubs: Vec<Range<u64>>,
    entry: u64,
    signature: Part,
    eh_frame: Part,
    eh_frame_hdr: Part,
    debug_frame: Vec<u8>,
    python: Option<RuntimeSymbols>,
}

/// An executable or a shared library.
pub struct Binary {
    /// No other binary of this run has the same.
    pub id: u64,
    /// Its path, as the target sees it.
    pub path: PathBuf,
    /// Its bytes.
    pub image: Image,
    /// The root folder of the first process seen to map it.
    pub root: Option<Arc<File>>,
    headers: Headers,
    signature: Vec<u8>,
    cfi: OnceLock<Mutex<Cfi>>,
    /// Those that have a symbol, in order. They are read only if some code has no unwind rules.
    functions: OnceLock<Vec<Range<u64>>>,
}

impl std::fmt::Debug for Binary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(formatter)
    }
}

impl Binary {
    /// Reads the headers of `image`. `None` if it is no ELF file for this processor.
    pub(crate) fn open(image: Image, path: PathBuf, root: Option<Arc<File>>) -> Option<Self> {
        let headers = match &image {
            Image::File(file) => Headers::parse(&ReadCache::new(&**file)),
            Image::Bytes(bytes) => Headers::parse(&**bytes),
        }?;
        let signature = image.read(headers.signature.file.clone())?;
        Some(Self {
            id: next_id(),
            path,
            image,
            root,
            headers,
            signature,
            cfi: OnceLock::new(),
            functions: OnceLock::new(),
        })
    }

    /// What to add to the file's addresses, given that its code at file offset `offset` is mapped at `mapped`.
    pub(crate) fn bias(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(mapped.end - mapped.start);
        let part = self.headers.code.iter().find(|part| part.file.start < end && offset < part.file.end)?;
        Some(mapped.start.wrapping_sub(offset).wrapping_add(part.file.start).wrapping_sub(part.address))
    }

    /// Bytes that tell this file from others in memory, and their address in it.
    pub(crate) fn signature(&self) -> (u64, &[u8]) {
        (self.headers.signature.address, &self.signature)
    }

    /// Whether `address` is in the code that the kernel starts a process in. It often lacks unwind rules.
    pub(crate) fn is_entry(&self, address: u64) -> bool {
        self.headers.entry != 0 && address.wrapping_sub(self.headers.entry) < 80
    }

    /// Whether `address` is in a linker's stub, which has no frame.
    pub(crate) fn is_stub(&self, address: u64) -> bool {
        self.headers.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    /// The address of a symbol. This reads every name in the file's tables.
    pub(crate) fn symbol(&self, name: &str) -> Option<u64> {
        let Image::File(file) = &self.image else { return None };
        let cache = ReadCache::new(&**file);
        let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
        let wanted = format!("{name}\0");
        [(".dynstr", file.dynamic_symbols()), (".strtab", file.symbols())].into_iter().find_map(
            |(names, mut symbols)| {
                let names =
                    file.section_by_name(names).filter(|names| names.size() <= MOST_SECTION_BYTES)?.data().ok()?;
                let is_named =
                    |at: u32| names.get(at as usize..).is_some_and(|rest| rest.starts_with(wanted.as_bytes()));
                let found =
                    symbols.find(|it| it.is_definition() && is_named(it.elf_symbol().st_name.get(NativeEndian)));
                found.map(|symbol| symbol.address())
            },
        )
    }

    /// Whether it holds CPython.
    pub fn is_interpreter(&self) -> bool {
        self.python().is_some()
    }

    /// Where CPython's state is, if this file holds the interpreter.
    pub(crate) fn python(&self) -> Option<&RuntimeSymbols> {
        self.headers.python.as_ref()
    }

    /// The unwind rule at `address`. The rules are loaded on first use.
    pub(crate) fn rule(&self, address: u64) -> Option<Arc<Rule>> {
        let load = || {
            let section = |part: &Part| (part.address, self.image.read(part.file.clone()).unwrap_or_default());
            Mutex::new(Cfi::new(Sections {
                eh_frame: section(&self.headers.eh_frame),
                eh_frame_hdr: section(&self.headers.eh_frame_hdr),
                debug_frame: self.headers.debug_frame.clone(),
            }))
        };
        self.cfi.get_or_init(load).lock().unwrap_or_else(|poisoned| poisoned.into_inner()).rule(address, self)
    }

    fn read_functions(&self) -> Option<Vec<Range<u64>>> {
        let Image::File(file) = &self.image else { return None };
        let cache = ReadCache::new(&**file);
        let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
        let is_function = |symbol: &ElfSymbol64<'_, '_, NativeEndian, _>| {
            symbol.kind() == SymbolKind::Text && (1..=MOST_FUNCTION_BYTES).contains(&symbol.size())
        };
        let symbols = file.symbols().chain(file.dynamic_symbols()).filter(is_function);
        let mut functions = Vec::from_iter(symbols.map(|symbol| span(symbol.address(), symbol.size())));
        functions.sort_unstable_by_key(|function| function.start);
        Some(functions)
    }
}

impl Functions for Binary {
    fn around(&self, address: u64) -> Option<Range<u64>> {
        let functions = self.functions.get_or_init(|| self.read_functions().unwrap_or_default());
        let before = &functions[..functions.partition_point(|function| function.start <= address)];
        before.last().filter(|function| function.contains(&address)).cloned()
    }

    fn code(&self, function: Range<u64>) -> Option<Vec<u8>> {
        let holds = |part: &&Part| span(part.address, part.file.end - part.file.start).contains(&function.start);
        let part = self.headers.code.iter().find(holds)?;
        self.image.read(span(part.file.start + (function.start - part.address), function.end - function.start))
    }
}

impl Headers {
    fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let file = ElfFile64::<NativeEndian, _>::parse(data).ok()?;
        if file.architecture() != arch::ELF_ARCHITECTURE {
            return None;
        }
        let segment = |header: &elf::ProgramHeader64<NativeEndian>| {
            let (offset, size) = header.file_range(NativeEndian);
            Part { address: header.p_vaddr(NativeEndian), file: offset..offset.saturating_add(size) }
        };
        let loads = || file.elf_program_headers().iter().filter(|header| header.p_type(NativeEndian) == elf::PT_LOAD);
        let section = |name: &str| {
            let section = file.section_by_name(name)?;
            let (offset, size) = section.file_range()?;
            Some(Part { address: section.address(), file: offset..offset.saturating_add(size) })
        };
        // Without a build id, the headers and the start of the symbol table serve.
        let mut signature = section(".note.gnu.build-id").or_else(|| loads().next().map(segment))?;
        signature.file.end = signature.file.end.min(signature.file.start.saturating_add(2048));
        let stubs = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(section);
        let debug_frame = file.section_by_name(".debug_frame").and_then(|section| section.compressed_data().ok());
        let debug_frame = debug_frame.filter(|data| data.uncompressed_size <= MOST_SECTION_BYTES);
        Some(Self {
            code: loads().filter(|header| header.p_flags(NativeEndian).contains(elf::PF_X)).map(segment).collect(),
            stubs: stubs.map(|part| span(part.address, part.file.end - part.file.start)).collect(),
            entry: file.entry(),
            signature,
            eh_frame: section(".eh_frame").unwrap_or_default(),
            eh_frame_hdr: section(".eh_frame_hdr").unwrap_or_default(),
            debug_frame: debug_frame.and_then(|data| data.decompress().ok()).unwrap_or_default().into_owned(),
            python: Self::find_python(&file),
        })
    }

    fn find_python<'a>(file: &ElfFile64<'a, NativeEndian, impl ReadRef<'a>>) -> Option<RuntimeSymbols> {
        let runtime = file.section_by_name(".PyRuntime").map(|section| section.address());
        let names = file.section_by_name(".dynstr").and_then(|section| section.data().ok()).unwrap_or_default();
        if runtime.is_none() && memchr::memmem::find(names, b"\0_PyEval_EvalFrameDefault\0").is_none() {
            return None;
        }
        let mut found = RuntimeSymbols { runtime, ..RuntimeSymbols::default() };
        for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_definition) {
            let name = names.get(symbol.elf_symbol().st_name.get(NativeEndian) as usize..).unwrap_or_default();
            let name = std::ffi::CStr::from_bytes_until_nul(name).unwrap_or_default();
            found.note(name.to_bytes(), symbol.address(), symbol.size());
        }
        if found.version.is_none() {
            for symbol in file.symbols().filter(ObjectSymbol::is_definition) {
                found.note(symbol.name_bytes().unwrap_or_default(), symbol.address(), symbol.size());
            }
        }
        (found.runtime.is_some() || !found.eval_loop.is_empty()).then_some(found)
    }
}
