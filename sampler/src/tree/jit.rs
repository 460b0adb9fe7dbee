//! Where the names of code made at run time come from. Both sources end as the lines of a `perf-PID.map`.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use nix::sys::memfd::{MFdFlags, memfd_create};
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashSet;

use crate::memory::{Live, Memory};
use crate::snapshot::span;
use crate::space::{AddressSpace, Module, open_regular};

const MOST_OBJECTS: usize = 100_000;
const MOST_OBJECT_BYTES: u64 = 32 << 20;
/// The most that is read from one process's objects, in all.
const MOST_BYTES: u64 = 512 << 20;

/// An entry of the list: its address, and the address and size of its object.
type Entry = [u64; 3];
/// Its addresses and its name.
type Function = (Range<u64>, String);

/// What has been read of the list of objects that LLVM keeps for debuggers, which is all that Numba publishes.
#[derive(Default)]
pub struct Jit {
    /// The version of the address space in which the list was last looked for.
    searched: u64,
    descriptor: Option<u64>,
    known: FxHashSet<Entry>,
    bytes: u64,
}

impl Jit {
    /// Fills `map` with the process's own file if it has one, or else keeps it up to date with the list.
    pub fn update(&mut self, map: &OnceLock<Arc<File>>, live: Live, inner_pid: i32, space: &mut AddressSpace) {
        if self.known.is_empty() {
            if map.get().is_some() {
                return;
            } else if let Some(file) = open_own_map(live, inner_pid) {
                return drop(map.set(Arc::new(file)));
            }
        }
        if self.descriptor.is_none() && std::mem::replace(&mut self.searched, space.version) < space.version {
            self.descriptor = space.modules().iter().find_map(descriptor_in);
        }
        let mut lines = String::new();
        for (addresses, name) in self.new_functions(&live).unwrap_or_default() {
            lines += &format!("{:x} {:x} {name}\n", addresses.start, addresses.end - addresses.start);
            space.compiled.add(addresses);
        }
        if !lines.is_empty() {
            let nameless = || memfd_create("jit", MFdFlags::MFD_CLOEXEC).ok().map(File::from).map(Arc::new);
            if let Some(file) = map.get().cloned().or_else(nameless) {
                let _ = (&**map.get_or_init(|| file)).write_all(lines.as_bytes());
            }
        }
    }

    /// The functions of the objects that have been added, oldest first. New ones are put at the head of the list.
    fn new_functions(&mut self, memory: &dyn Memory) -> Option<Vec<Function>> {
        let (mut next, mut new) = (memory.u64(self.descriptor?.wrapping_add(16))?, Vec::new());
        while self.known.len() < MOST_OBJECTS
            && let Some([after, object, size]) = words(memory, next)
            && self.known.insert([next, object, size])
        {
            new.push((object, size));
            next = after;
        }
        let mut found = Vec::new();
        for (object, size) in new.into_iter().rev().filter(|(_, size)| *size <= MOST_OBJECT_BYTES) {
            self.bytes += size;
            let bytes = (self.bytes <= MOST_BYTES).then(|| memory.bytes(object, size as usize)).flatten();
            found.extend(bytes.as_deref().and_then(functions).unwrap_or_default());
        }
        Some(found)
    }
}

fn words(memory: &dyn Memory, entry: u64) -> Option<[u64; 3]> {
    let field = |offset| memory.u64(entry.wrapping_add(offset));
    Some([field(0)?, field(16)?, field(24)?])
}

/// Only a file with LLVM in its name is searched, since that means reading all its symbols.
fn descriptor_in(module: &Module) -> Option<u64> {
    let binary = module.binary.as_ref()?;
    binary.path.file_name()?.to_string_lossy().to_lowercase().contains("llvm").then_some(())?;
    Some(binary.symbol("__jit_debug_descriptor")?.wrapping_add(module.bias))
}

/// Those of a relocatable object whose sections have been given their addresses in the process.
fn functions(object: &[u8]) -> Option<Vec<Function>> {
    let file = ElfFile64::<NativeEndian>::parse(object).ok()?;
    let mut room = 4 * object.len();
    let found = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).map_while(|symbol| {
        let name = symbol.name().ok()?;
        room = room.checked_sub(name.len())?;
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        let start = section.map(|section| section.address().wrapping_add(symbol.address()));
        Some(start.map(|start| (span(start, symbol.size()), name.replace('\n', " "))))
    });
    Some(found.flatten().collect())
}

fn open_own_map(live: Live, inner_pid: i32) -> Option<File> {
    let proc = format!("/proc/{}", live.tid);
    let path = format!("{proc}/root/tmp/perf-{inner_pid}.map");
    // Anyone can put a file or a link under that name.
    let (planted, owner) = (std::fs::symlink_metadata(&path).ok()?, std::fs::metadata(&proc).ok()?.uid());
    let file = open_regular(path.as_ref()).filter(|_| planted.is_file() && planted.uid() == owner)?;
    (file.metadata().ok()?.ino() == planted.ino()).then_some(file)
}
