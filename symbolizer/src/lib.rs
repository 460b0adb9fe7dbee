//! Turns an address in an ELF file into named frames. Never touches a process.
//!
//! `search` finds the debug files, `elf` reads sections and symbol tables, `dwarf` adds inlined calls and lines,
//! `names` makes names readable and `binary` joins them. Everything is read on demand, and all of it is untrusted.

mod binary;
mod dwarf;
mod elf;
mod error;
mod jit;
mod names;
mod search;
mod spans;

use std::fmt;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use binary::Binary;
pub use jit::JitMap;
use search::{Search, debuginfod};

/// Where debug files are looked for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Folders searched before the usual places.
    pub debug_dirs: Vec<PathBuf>,
    /// debuginfod servers.
    pub debuginfod_urls: Vec<String>,
    /// The folder in which their files are kept for next time.
    pub debuginfod_cache: Option<PathBuf>,
}

impl Options {
    /// Takes the servers and their cache from the variables that all debuginfod clients read.
    pub fn from_env(debug_dirs: Vec<PathBuf>) -> Self {
        Self {
            debug_dirs,
            debuginfod_urls: debuginfod::urls_from_env(),
            debuginfod_cache: debuginfod::cache_from_env(),
        }
    }
}

/// The bytes of a binary.
#[derive(Clone, Debug)]
pub enum Image {
    /// The file that the target mapped, held open since it may be deleted or replaced.
    File(Arc<File>),
    /// An ELF image that exists only in memory, such as the vDSO.
    Bytes(Arc<[u8]>),
}

/// A binary as a target sees it.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its bytes.
    pub image: Image,
    /// Its path in the target's mount namespace.
    pub path: PathBuf,
    /// The target's root folder, held open, under which that path and its debug files are found.
    pub root: Option<Arc<File>>,
}

/// One function at an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The readable name.
    pub name: String,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
}

/// Where symbols or DWARF were found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// In the binary itself.
    Binary,
    /// In a stripped binary, which names only the functions that it exports.
    Exports,
    /// In the binary's compressed `.gnu_debugdata`.
    MiniDebugInfo,
    /// In a separate file.
    DebugFile(PathBuf),
    /// In a file from a debuginfod server, or from the cache of such files.
    Debuginfod,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Binary => formatter.write_str("the file itself"),
            Self::Exports => formatter.write_str("exported functions only"),
            Self::MiniDebugInfo => formatter.write_str("MiniDebugInfo"),
            Self::DebugFile(path) => path.display().fmt(formatter),
            Self::Debuginfod => formatter.write_str("debuginfod"),
        }
    }
}

/// What there is to name a binary's code with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The build id, in hexadecimal.
    pub build_id: Option<String>,
    /// How many symbols name functions.
    pub functions: usize,
    /// Where those symbols are.
    pub symbols: Option<Origin>,
    /// Where inlined calls and lines come from.
    pub dwarf: Option<Origin>,
}

/// The names in one binary.
pub struct Symbols {
    path: PathBuf,
    search: Rc<Search>,
    /// Gone once the file has proved unreadable.
    binary: Option<Binary>,
}

// SAFETY: what is not `Send` here are `Rc`s, cells and decompressors of owned data. All are made by this value's
// methods and held only within it: none is static or handed out, so they all change thread together.
unsafe impl Send for Symbols {}

impl Symbols {
    /// Opens `source` and its debug files. What cannot be read costs names and gives a warning.
    ///
    /// This reads headers and one symbol table, and no DWARF. It waits for a download only if `options` names servers.
    pub fn open(source: &Source, options: &Options) -> Self {
        let search = Rc::new(Search::new(source, options));
        let opened = contain(&search, || Binary::open(source.image.clone(), search.clone()));
        let binary = opened.and_then(|opened| search.warning.check(opened));
        Self { path: source.path.clone(), search, binary }
    }

    /// The frames at a virtual address of the file, outermost first. Empty if no symbol covers it.
    ///
    /// A symbol that has no size covers its first byte only, so ask for the function's start too where that is known.
    pub fn resolve(&mut self, address: u64) -> Vec<Frame> {
        self.ask(|binary| binary.resolve(address)).unwrap_or_default()
    }

    /// The readable name of the symbol that covers a virtual address. Unlike [`Self::resolve`], this reads no DWARF.
    pub fn name(&mut self, address: u64) -> Option<String> {
        self.ask(|binary| binary.name(address)).flatten()
    }

    /// The virtual address where a function starts, by its symbol or its readable name. Static functions count.
    ///
    /// Of several with one readable name, the function itself comes before its clones, an exported one before a
    /// static one, and then the lowest address. This reads every name in the symbol table.
    pub fn address_of(&mut self, name: &str) -> Option<u64> {
        self.ask(|binary| binary.address_of(name)).flatten()
    }

    /// Whether the file has symbols and DWARF, and from where.
    pub fn coverage(&self) -> Coverage {
        self.binary.as_ref().map(|binary| binary.coverage.clone()).unwrap_or_default()
    }

    /// The one warning about this file, once. It names the file.
    pub fn take_warning(&mut self) -> Option<String> {
        self.search.warning.take().map(|problem| format!("names in {} may be missing: {problem}", self.path.display()))
    }

    fn ask<T>(&mut self, question: impl FnOnce(&mut Binary) -> T) -> Option<T> {
        let binary = self.binary.as_mut()?;
        let answer = if binary.is_intact() {
            contain(&self.search, || question(binary))
        } else {
            self.search.warning.raise("it or its debug file was overwritten while in use");
            None
        };
        if answer.is_none() {
            self.binary = None;
        }
        answer
    }
}

/// Runs a parser. Should a file find a way to make one panic, that costs the file's names and not the recording.
fn contain<T>(search: &Search, work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| search.warning.raise("reading it caused a panic")).ok()
}
