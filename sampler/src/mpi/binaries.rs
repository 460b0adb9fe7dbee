//! The binaries of a rank: those that its call sites name, and those that may hold its iteration function.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use procfs::process::{MMPermissions, MMapPath, Process};
use rustc_hash::FxHashMap;

use crate::space::open_regular;
use crate::{Binary, Image};

/// Binaries by path. All ranks of a host run the same ones.
#[derive(Default)]
pub struct Binaries(FxHashMap<PathBuf, Option<Arc<Binary>>>);

impl Binaries {
    /// The file at `path` as process `pid` sees it, or as we do once that has ended.
    pub fn open(&mut self, pid: u32, path: &Path) -> Option<Arc<Binary>> {
        let open = || {
            let own = Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").ok()?);
            let file = open_regular(&own).or_else(|| open_regular(path))?;
            Binary::open(Image::File(file.into()), path.into(), None).map(Arc::new)
        };
        self.0.entry(path.into()).or_insert_with(open).clone()
    }

    /// Each binary of process `pid` whose path is `wanted`, with what the loader added to its addresses.
    pub fn mapped(&mut self, pid: u32, wanted: impl Fn(&Path) -> bool) -> Vec<(Arc<Binary>, u64)> {
        let maps = Process::new(pid as i32).and_then(|process| process.maps()).into_iter().flatten();
        let code = maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        let found = code.filter_map(|map| {
            let MMapPath::Path(path) = &map.pathname else { return None };
            let binary = wanted(path).then(|| self.open(pid, path))??;
            let bias = binary.bias(&(map.address.0..map.address.1), map.offset)?;
            Some((binary, bias))
        });
        found.collect()
    }
}

/// Where the function around `address` starts, by the unwind rules.
pub fn function_start(binary: &Binary, address: u64) -> Option<u64> {
    Some(binary.rule(address)?.function)
}
