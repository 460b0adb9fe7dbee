//! Takes out of the samples what is there only because of us or of a notebook's kernel.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampler::{Activity, Code, Event, Frame, Sample, Stack};

use super::channel::Caller;
use crate::profile::names::{base_name, installed_path};

const KERNEL_PACKAGES: [&str; 2] = ["IPython/", "ipykernel/"];
/// The kernel's threads that run no Python.
const KERNEL_THREADS: &str = "ZMQbg/";

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// Ours: what it calls is the root of the stack.
    Root,
    /// Ours, around a call that it counts.
    Wrapper,
    /// Ours, starting or ending the run.
    Control,
    Kernel,
    /// The top level of a cell.
    Cell,
    /// A function defined in a cell.
    InCell,
    Other,
}

pub struct Trim {
    caller: Caller,
    /// The names of cells, by the paths and the short paths that a recorder gives their code.
    cell_names: HashMap<String, String>,
    parts: FxHashMap<u64, Part>,
    /// Whether the user's code has run on another thread than the caller's.
    others_ran: bool,
}

impl Trim {
    pub fn new(caller: Caller) -> Self {
        let both = |(path, name): (&String, &String)| [path, base_name(path)].map(|it| (it.to_owned(), name.clone()));
        let cell_names = caller.cells.iter().flat_map(both).collect();
        Self { caller, cell_names, parts: FxHashMap::default(), others_ran: false }
    }

    pub fn name_cells(&self, strings: &mut [String]) {
        for string in strings {
            self.cell_names.get(string).into_iter().for_each(|name| string.clone_from(name));
        }
    }

    pub fn samples(&mut self, events: &mut Vec<Event>) {
        events.retain_mut(|event| if let Event::Sample(sample) = event { self.sample(sample) } else { true });
    }

    fn is_notebook(&self) -> bool {
        !self.caller.cells.is_empty()
    }

    fn part(&self, code: &Code) -> Part {
        let in_kernel = |path: &str| KERNEL_PACKAGES.iter().any(|package| path.starts_with(package));
        match code.file.strip_prefix(&self.caller.package).and_then(|file| file.strip_prefix('/')) {
            Some("_counting.py") if code.qualname == "as_root" => Part::Root,
            Some("_counting.py") => Part::Wrapper,
            Some(_) => Part::Control,
            None if self.caller.cells.contains_key(&code.file) && code.qualname == "<module>" => Part::Cell,
            None if self.caller.cells.contains_key(&code.file) => Part::InCell,
            None if self.is_notebook() && installed_path(&code.file).is_some_and(in_kernel) => Part::Kernel,
            None => Part::Other,
        }
    }

    /// Trims a sample's stack, and says whether the sample stays.
    fn sample(&mut self, sample: &mut Sample) -> bool {
        // A native frame goes with the Python frame that called it.
        let (mut parts, mut part) = (Vec::with_capacity(sample.stack.frames.len()), Part::Other);
        for frame in &sample.stack.frames {
            if let Frame::Python { code, .. } = frame {
                part = self.parts.get(&code.id).copied().unwrap_or_else(|| {
                    let part = self.part(code);
                    self.parts.insert(code.id, part);
                    part
                });
            }
            parts.push(part);
        }
        let root = parts.iter().rposition(|part| *part == Part::Root).map_or(0, |root| root + 1);
        let root = root + parts[root..].iter().position(|part| *part == Part::Cell).unwrap_or(0);
        let has = |part| parts[root..].contains(&part);
        let is_caller = sample.thread.tid == self.caller.thread;
        let is_kernels = has(Part::Kernel) || (self.is_notebook() && sample.thread.name.starts_with(KERNEL_THREADS));
        let is_users = is_caller || has(Part::InCell) || has(Part::Cell);
        if has(Part::Control) || (root > 0 && root == parts.len()) || (is_kernels && !is_users) {
            return false;
        }

        // The kernel's threads wake all the time, so a cell that sleeps is seldom what ran last.
        self.others_ran |= !is_caller && sample.activity == Activity::Running;
        if is_caller && self.is_notebook() && !self.others_ran && sample.activity == Activity::Asleep {
            sample.activity = Activity::RanLast;
        }
        if root > 0 || has(Part::Wrapper) || has(Part::Kernel) {
            let Stack { frames, gil, gc, found } = &*sample.stack;
            let kept = frames.iter().zip(&parts).skip(root).filter(|it| !matches!(it.1, Part::Wrapper | Part::Kernel));
            let frames = kept.map(|(frame, _)| frame.clone()).collect();
            sample.stack = Arc::new(Stack { frames, gil: *gil, gc: *gc, found: found.clone() });
        }
        !sample.stack.frames.is_empty() || parts.is_empty()
    }
}
