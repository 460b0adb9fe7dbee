//! Turns an address in an ELF file into named frames. Never touches a process.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

/// Where debug files are looked for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Folders searched before the usual places.
    pub debug_dirs: Vec<PathBuf>,
    /// debuginfod servers.
    pub debuginfod_urls: Vec<String>,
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

/// The names in one binary.
pub struct Symbols;

impl Symbols {
    /// Opens `source` and its debug files. What cannot be read costs names and gives a warning.
    pub fn open(_source: &Source, _options: &Options) -> Self {
        Self
    }

    /// The frames at a virtual address of the file, outermost first. Empty if no symbol covers it.
    pub fn resolve(&mut self, _address: u64) -> Vec<Frame> {
        Vec::new()
    }

    /// The one warning about this file, once.
    pub fn take_warning(&mut self) -> Option<String> {
        None
    }
}

/// Names of JIT code, from a `perf-PID.map` file that may still grow.
pub struct JitMap;

impl JitMap {
    /// Reads from `file` as needed.
    pub fn new(_file: Arc<File>) -> Self {
        Self
    }

    /// The name of the code at an address of the process.
    pub fn resolve(&mut self, _address: u64) -> Option<String> {
        None
    }
}
