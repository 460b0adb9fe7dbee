//! What a process is made of, for a user who asks why its frames have no names.

use std::sync::Arc;

use crate::memory::Live;
use crate::python::Runtime;
use crate::space::{AddressSpace, Binary, Registry};

/// What was found in a process.
pub struct Inspection {
    /// Its interpreter, such as `CPython 3.13`. The error describes one that cannot be read.
    pub python: Result<Option<String>, String>,
    /// The files whose code it has mapped, each once.
    pub binaries: Vec<Arc<Binary>>,
}

/// Looks at process `pid` without stopping it. One that may not be read seems to have nothing.
pub fn inspect(pid: i32) -> Inspection {
    let live = Live { tid: pid };
    let space = AddressSpace::new(live, &mut Registry::default());
    let mut binaries: Vec<_> = space.modules().iter().filter_map(|module| module.binary.clone()).collect();
    binaries.sort_by(|one, other| one.path.cmp(&other.path));
    binaries.dedup_by_key(|binary| binary.id);
    let describe = |runtime: Runtime| {
        format!(
            "CPython 3.{}{}",
            runtime.layout.minor,
            if runtime.layout.free_threaded { " (free-threaded)" } else { "" }
        )
    };
    Inspection { python: Runtime::find(&space, &live).map(|runtime| runtime.map(describe)), binaries }
}
