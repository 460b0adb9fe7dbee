//! Opens the file behind a mapping, once for all processes.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use procfs::process::{MMapPath, MemoryMap};
use rustc_hash::FxHashMap;

use super::binary::{Binary, Image};
use super::rebuild::rebuild;
use super::{Module, range_of};
use crate::memory::{Live, Memory};

/// How many binaries are kept, in case their program runs again, before those that nothing maps are closed.
const KEPT: usize = 384;

/// The binaries that have been opened, by device and inode.
#[derive(Default)]
pub struct Registry {
    binaries: FxHashMap<((i32, i32), u64), Arc<Binary>>,
    prune_at: usize,
}

impl Registry {
    /// The module for the executable mapping `map`, one of `all` in the process of `live`.
    pub fn module(
        &mut self,
        map: &MemoryMap,
        all: &[MemoryMap],
        live: Live,
        root: &Option<Arc<File>>,
    ) -> Option<Module> {
        let range = range_of(map);
        // A file is believed only if it is what the process has in memory.
        let place = |binary: Arc<Binary>| {
            let module = Module::new(range.clone(), binary.bias(&range, map.offset)?, Some(binary));
            module.is_mapped(&live).then_some(module)
        };
        let key = (map.dev, map.inode);
        if let Some(module) = self.binaries.get(&key).cloned().and_then(place) {
            return Some(module);
        }
        let open = |image, path: &Path| place(Arc::new(Binary::open(image, path.to_owned(), root.clone())?));
        let module = match &map.pathname {
            MMapPath::Vdso => {
                let bytes = live.bytes(range.start, (range.end - range.start).min(1 << 20) as usize)?;
                open(Image::Bytes(bytes.into()), Path::new("[vdso]"))
            }
            MMapPath::Path(shown) => {
                let name = shown.as_os_str().as_bytes();
                let path = Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)));
                let proc = PathBuf::from(format!("/proc/{}", live.tid));
                let ways = [
                    proc.join(format!("map_files/{:x}-{:x}", range.start, range.end)),
                    proc.join("root").join(path.strip_prefix("/").unwrap_or(path)),
                    proc.join("exe"),
                ];
                let mut files = ways.iter().filter_map(|way| open_regular(way));
                let from_file = files.find_map(|file| {
                    // Overlay file systems show another inode in `maps`; there the name and the signature must do.
                    let same = file.metadata().ok()?.ino() == map.inode || shown == path;
                    same.then(|| open(Image::File(Arc::new(file)), path))?
                });
                from_file.or_else(|| {
                    let parts: Vec<_> = all.iter().filter(|other| (other.dev, other.inode) == key).collect();
                    open(Image::Bytes(rebuild(&parts, &live)?.into()), path)
                })
            }
            _ => None,
        }?;
        self.binaries.extend(module.binary.clone().map(|binary| (key, binary)));
        if self.binaries.len() > self.prune_at.max(KEPT) {
            self.binaries.retain(|_, binary| Arc::strong_count(binary) > 1);
            self.prune_at = self.binaries.len() + KEPT / 4;
        }
        Some(module)
    }
}

/// Opens a path that the target controls, if it is a plain file. Opening a device or a FIFO could act or block.
pub fn open_regular(path: &Path) -> Option<File> {
    std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file)?;
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}
