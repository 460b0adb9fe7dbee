//! Which code is where in a process.

mod binary;
mod compiled;
mod rebuild;
mod registry;

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

pub use binary::{Binary, Image};
pub use compiled::Compiled;
use procfs::FromBufRead;
use procfs::process::{MMPermissions, MemoryMap, MemoryMaps};
pub use registry::{Registry, open_regular};

use crate::clock::{now, own_cpu};
use crate::memory::{Live, Memory};

/// One executable mapping.
#[derive(Clone, Debug)]
pub struct Module {
    /// Its addresses in the process.
    pub range: Range<u64>,
    /// What was added to the file's addresses.
    pub bias: u64,
    /// `None` for code made at run time.
    pub binary: Option<Arc<Binary>>,
    /// Where it took the place of other code, when that was noticed. An earlier sample could be of either.
    since: u64,
    /// The round of decoding in which it was last seen to be mapped.
    checked: u64,
}

impl Module {
    fn new(range: Range<u64>, bias: u64, binary: Option<Arc<Binary>>) -> Self {
        Self { range, bias, binary, since: 0, checked: 0 }
    }

    fn is_mapped(&self, memory: &dyn Memory) -> bool {
        self.binary.as_ref().is_none_or(|binary| {
            let (address, signature) = binary.signature();
            memory.bytes(self.bias.wrapping_add(address), signature.len()).is_some_and(|bytes| bytes == signature)
        })
    }

    fn is_same(&self, other: &Self) -> bool {
        self.bias == other.bias && self.binary.as_ref().map(|b| b.id) == other.binary.as_ref().map(|b| b.id)
    }
}

fn range_of(map: &MemoryMap) -> Range<u64> {
    map.address.0..map.address.1
}

/// The executable mappings of one process. They are read again only when a sample shows them to be out of date.
pub struct AddressSpace {
    /// In address order. One that has been unmapped stays until another takes its place, for samples under way.
    modules: Vec<Module>,
    root: Option<Arc<File>>,
    read_at: u64,
    /// Not read again before this, so that wild addresses cannot take all our time.
    rest_until: u64,
    /// Counts the changes to `modules`.
    pub version: u64,
    /// The functions that are known in the code made at run time.
    pub compiled: Compiled,
}

impl AddressSpace {
    /// Reads the mappings of the process of `live`.
    pub fn new(live: Live, registry: &mut Registry) -> Self {
        let root = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(format!("/proc/{}/root", live.tid));
        let (modules, compiled) = Default::default();
        let mut space =
            Self { modules, root: root.ok().map(Arc::new), read_at: 0, rest_until: 0, version: 0, compiled };
        space.refresh(live, registry);
        space.rest_until = 0;
        space
    }

    /// Every module, in address order.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// Reads the mappings again.
    pub fn refresh(&mut self, live: Live, registry: &mut Registry) {
        let started = own_cpu();
        self.read_at = now();
        let Ok(text) = std::fs::read(format!("/proc/{}/maps", live.tid)) else { return };
        let Ok(MemoryMaps { 0: maps, .. }) = MemoryMaps::from_buf_read(String::from_utf8_lossy(&text).as_bytes())
        else {
            return;
        };
        let reading = own_cpu() - started;
        let mut changed = false;
        for map in maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
            let range = range_of(map);
            let first = self.modules.partition_point(|module| module.range.end <= range.start);
            let overlapped = first..self.modules.partition_point(|module| module.range.start < range.end);
            let old = &self.modules[overlapped.clone()];
            if matches!(old, [old] if old.range == range && old.binary.is_some() && old.is_mapped(&live)) {
                continue;
            }
            let found = registry.module(map, &maps, live, &self.root);
            let mut module = found.unwrap_or_else(|| Module::new(range, 0, None));
            if module.binary.is_none() && map.inode != 0 && live.u32(map.address.0).is_none() {
                // It was unmapped, or the process ended, since the list was read.
                continue;
            }
            let since = |old: &Module| if old.is_same(&module) { old.since } else { now() };
            module.since = old.iter().map(since).max().unwrap_or(0);
            changed |= module.binary.is_some();
            self.modules.splice(overlapped, [module]);
        }
        self.version += u64::from(changed);
        self.rest_until = now() + if changed { 0 } else { 20 * reading };
    }

    fn position(&self, address: u64) -> Option<usize> {
        let index = self.modules.partition_point(|module| module.range.end <= address);
        self.modules.get(index).filter(|module| module.range.contains(&address)).map(|_| index)
    }
}

/// An address space as it was at the time of one sample.
pub struct Lookup<'a> {
    /// The process's mappings.
    pub space: &'a mut AddressSpace,
    /// The binaries of all processes.
    pub registry: &'a mut Registry,
    /// The process, or `None` if nothing is to be checked against it: it has exited, or it is waiting for us.
    pub live: Option<Live>,
    /// When the sample was taken.
    pub time: u64,
    /// The round of decoding. Each module that samples touch is checked once a round.
    pub round: u64,
}

impl Lookup<'_> {
    /// The module that held `address`, unless that cannot be told.
    pub fn module(&mut self, address: u64) -> Option<&Module> {
        let mut index = self.space.position(address);
        if let Some(live) = self.live {
            let round = self.round;
            let current = |module: &Module| module.checked == round || module.is_mapped(&live);
            if !index.is_some_and(|index| current(&self.space.modules[index])) {
                if self.time > self.space.read_at && now() >= self.space.rest_until {
                    self.space.refresh(live, self.registry);
                }
                index = self.space.position(address).filter(|index| current(&self.space.modules[*index]));
            }
            self.space.modules[index?].checked = round;
        }
        Some(&self.space.modules[index?]).filter(|module| module.since <= self.time)
    }
}
