//! Names native code, with one symbolizer a binary however many processes map it.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use sampler::{Binary, ProcessInfo};
use symbolizer::{Frame, JitMap, Options, Source, Symbols};

/// The symbolizers of the binaries that samples have touched.
pub struct Names {
    options: Options,
    binaries: FxHashMap<u64, (Weak<Binary>, Symbols)>,
    jit_maps: FxHashMap<u64, JitMap>,
    /// What has gone wrong since this was last emptied.
    pub warnings: Vec<String>,
}

impl Names {
    /// Opens nothing yet.
    pub fn new(options: Options) -> Self {
        Self { options, binaries: FxHashMap::default(), jit_maps: FxHashMap::default(), warnings: Vec::new() }
    }

    /// Where debug files are looked for.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The frames at `address`, outermost first: never none. `function` is its function's start, where known.
    /// `briefly` leaves out inlined calls and lines.
    pub fn native(&mut self, binary: &Arc<Binary>, address: u64, function: Option<u64>, briefly: bool) -> Vec<Frame> {
        if !self.binaries.contains_key(&binary.id) {
            self.binaries.retain(|_, (binary, _)| binary.strong_count() > 0);
        }
        let open = || (Arc::downgrade(binary), Symbols::open(&source(binary), &self.options));
        let (_, symbols) = self.binaries.entry(binary.id).or_insert_with(open);
        let mut frames = if briefly { Vec::new() } else { symbols.resolve(address) };
        if frames.is_empty() {
            let name = [Some(address), function].into_iter().flatten().find_map(|address| symbols.name(address));
            // Without a start, any address would make a frame of its own.
            let name = name.or(function.map(|start| format!("{start:#x}"))).unwrap_or_else(|| "[unknown]".into());
            frames.push(Frame { name, file: None, line: None });
        }
        self.warnings.extend(symbols.take_warning());
        frames
    }

    /// The name that `process` has given the code that it made at `address`.
    pub fn jit(&mut self, process: &ProcessInfo, address: u64) -> Option<String> {
        let file = process.jit_map.get()?;
        self.jit_maps.entry(process.id).or_insert_with(|| JitMap::new(file.clone())).resolve(address)
    }

    /// Frees what was kept for a process that has ended.
    pub fn forget(&mut self, process: &ProcessInfo) {
        self.jit_maps.remove(&process.id);
    }
}

/// A binary as the symbolizer takes it.
pub fn source(binary: &Binary) -> Source {
    let image = match &binary.image {
        sampler::Image::File(file) => symbolizer::Image::File(file.clone()),
        sampler::Image::Bytes(bytes) => symbolizer::Image::Bytes(bytes.clone()),
    };
    Source { image, path: binary.path.clone(), root: binary.root.clone() }
}
