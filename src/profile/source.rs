//! One run on its way into a profile: each recorded stack is labelled and folded once, from its parent's result.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::frames::{Named, Origin};
use super::names::{base_name, installed_path, lengthen};
use super::stacks::{Built, Class, Piece, Stacks};
use super::tables::Tables;
use super::view::View;
use crate::model::label::{self, Label, Scope};
use crate::model::rules::{self, Meaning, Rules};
use crate::recording::schema::{Batch, Frame, Function, FunctionKind, Run, Sample, flag};

/// The rules of the latest run and what they said, for the next run with the same: a job has one for each rank.
#[derive(Default)]
pub(super) struct Meanings {
    texts: Vec<String>,
    rules: Arc<Rules>,
    known: FxHashMap<(FunctionKind, String, String), Arc<Meaning>>,
}

impl Meanings {
    fn rules(&mut self, texts: Vec<String>) -> Result<Arc<Rules>> {
        if texts != self.texts {
            *self = Self { rules: Arc::new(Rules::new(&texts)?), texts, known: FxHashMap::default() };
        }
        Ok(self.rules.clone())
    }

    fn of(&mut self, rules: &Arc<Rules>, kind: FunctionKind, name: &str, path: &str) -> Arc<Meaning> {
        let look_up = || Arc::new(rules.meaning(kind, name, path));
        if !Arc::ptr_eq(rules, &self.rules) {
            return look_up();
        }
        self.known.entry((kind, name.to_owned(), path.to_owned())).or_insert_with(look_up).clone()
    }
}

/// All that counting a sample needs to know of its stack.
#[derive(Clone, Copy, Default)]
struct Resolved {
    built: Built,
    in_step: bool,
}

/// A run, with what has been worked out about its definitions.
pub struct Source {
    /// Its definitions.
    pub tables: Tables,
    /// The rules in force: `--rules`, the run's own and the built-in ones.
    pub rules: Arc<Rules>,
    /// What they say about each function, by id.
    pub meanings: Vec<Arc<Meaning>>,
    /// Whether `--rank` and `--pid` leave each process in, by id.
    pub wanted_processes: Vec<bool>,
    /// By function: the shown function.
    functions: Vec<u32>,
    /// By frame.
    pieces: Vec<Piece>,
    /// By stack. Kept apart from the scopes, which samples seldom need, so that more of it stays in the cache.
    resolved: Vec<Resolved>,
    scopes: Vec<Scope>,
    /// What a stack becomes in a sample that has the GC flag.
    collecting: FxHashMap<u32, Built>,
    labels: FxHashMap<Label, Piece>,
    /// The Python file that each short path stands for.
    short_paths: FxHashMap<String, u32>,
}

impl Source {
    pub(super) fn new(index: usize, run: &Run, view: &View, meanings: &mut Meanings) -> Result<Self> {
        let texts = view.rules.iter().chain(&run.rules).cloned().collect();
        Ok(Self {
            tables: Tables::new(index, run.clone())?,
            rules: meanings.rules(texts).context("its rules are not valid")?,
            meanings: Vec::new(),
            wanted_processes: Vec::new(),
            functions: Vec::new(),
            pieces: Vec::new(),
            resolved: vec![Resolved::default()],
            scopes: vec![Scope::default()],
            collecting: FxHashMap::default(),
            labels: FxHashMap::default(),
            short_paths: FxHashMap::default(),
        })
    }

    /// What a stack's frames mean for its callees: whether it is in a step, in MPI and so on.
    pub fn scope(&self, stack: u32) -> &Scope {
        &self.scopes[stack as usize]
    }

    /// Calls `visit` with a frame as [`Scope::enter`] takes it.
    pub fn with_frame<T>(&self, frame: u32, visit: impl FnOnce(&label::Frame) -> T) -> T {
        let (tables, frame) = (&self.tables, &self.tables.frames[frame as usize]);
        let notes: Vec<_> = frame.notes.iter().map(|it| (tables.string(it.key), tables.string(it.value))).collect();
        visit(&label::Frame {
            meaning: &self.meanings[frame.function as usize],
            name: tables.string(tables.function_of(frame).name),
            class: tables.string(frame.class),
            notes: &notes,
        })
    }

    /// The label that goes above the innermost frame of `stack`, and the rule that applies to that frame.
    pub fn entered(&self, stack: u32) -> label::Entered<'_> {
        let stack = self.tables.stacks[stack as usize];
        self.with_frame(stack.frame, |frame| self.scope(stack.parent).enter(&self.rules, frame))
    }

    pub(super) fn define(
        &mut self,
        batch: &Batch,
        view: &View,
        stacks: &mut Stacks,
        known: &mut Meanings,
    ) -> Result<()> {
        self.tables.extend(batch)?;
        for id in self.functions.len()..self.tables.functions.len() {
            let function = self.tables.functions[id].clone();
            let (name, path) = (self.tables.string(function.name), self.tables.string(function.path));
            self.meanings.push(known.of(&self.rules, function.kind(), name, path));
            let shown = self.show_function(&function, self.meanings[id].origin.into(), stacks);
            self.functions.push(shown);
        }
        for id in self.pieces.len()..self.tables.frames.len() {
            self.pieces.push(self.show_frame(&self.tables.frames[id], view, stacks));
        }
        for id in self.resolved.len()..self.tables.stacks.len() {
            let (stack, label::Entered { scope, label, .. }) = (self.tables.stacks[id], self.entered(id as u32));
            let mut built = self.resolved[stack.parent as usize].built;
            if let Some(label) = label {
                let piece = self.labels.entry(label);
                let piece =
                    piece.or_insert_with_key(|it| stacks.plain(view, &it.to_string(), Origin::Label, Class::Other));
                built = stacks.push(built, *piece);
            }
            built = stacks.push(built, self.pieces[stack.frame as usize]);
            self.resolved.push(Resolved { built, in_step: scope.in_step() });
            self.scopes.push(scope);
        }
        Ok(())
    }

    fn show_function(&mut self, function: &Function, origin: Origin, stacks: &mut Stacks) -> u32 {
        let (name, path) = (self.tables.string(function.name), self.tables.string(function.path));
        let named = Named { name, file: base_name(path), path, first_line: function.first_line, origin };
        stacks.frames.function(match function.kind() {
            _ if is_lost(function) => Named { name: "[damaged]", file: "", origin: Origin::Marker, ..named },
            FunctionKind::Marker => Named { file: "", origin: Origin::Marker, ..named },
            FunctionKind::Native | FunctionKind::Interpreter => named,
            FunctionKind::Python if is_stand_in(name) => Named { origin: Origin::Marker, ..named },
            FunctionKind::Python => {
                let recorded = Some(self.tables.string(function.short_path)).filter(|short| !short.is_empty());
                let mut file = recorded.or_else(|| installed_path(path)).unwrap_or(named.file);
                // Two files of one run, such as `a/util.py` and `b/util.py`, must not pass for one.
                while file != path && installed_path(path).is_none() {
                    let holder = *self.short_paths.entry(file.to_owned()).or_insert(function.path);
                    if self.tables.string(holder) == path {
                        break;
                    }
                    file = lengthen(path, file);
                }
                Named { file, ..named }
            }
        })
    }

    fn show_frame(&self, frame: &Frame, view: &View, stacks: &mut Stacks) -> Piece {
        let (function, source) = (self.tables.function_of(frame), self.tables.string(frame.file));
        let (name, path) = (self.tables.string(function.name), self.tables.string(function.path));
        let class = match function.kind() {
            _ if is_lost(function) => Class::Warning,
            FunctionKind::Marker if name == "[gap]" => Class::Native,
            FunctionKind::Marker => Class::Warning,
            FunctionKind::Interpreter => Class::Interpreter,
            // Our own frames in a job whose MPI calls are counted: the label above them says all.
            FunctionKind::Native if base_name(path).starts_with(sampler::mpi::SHIM_NAME) => Class::Interpreter,
            FunctionKind::Native if is_programs_own(name, path, source) => Class::Users { native: true },
            FunctionKind::Native => Class::Native,
            FunctionKind::Python => match self.meanings[frame.function as usize].origin {
                rules::Origin::User if !is_stand_in(name) => Class::Users { native: false },
                _ => Class::Other,
            },
        };
        let source = (!source.is_empty()).then(|| (base_name(source), source));
        let line = if source.is_some() || function.kind() == FunctionKind::Python { frame.line } else { 0 };
        let site = stacks.frames.site(self.functions[frame.function as usize], line, source);
        stacks.piece(view, site, class)
    }

    /// The shown stack of a recorded one, before the flags of a sample have their say.
    #[inline]
    pub(super) fn shown(&self, stack: u32) -> u32 {
        self.resolved[stack as usize].built.stack
    }

    /// The shown stack of a sample, if the sample counts.
    #[inline]
    pub(super) fn resolve(&mut self, sample: &Sample, view: &View, stacks: &mut Stacks) -> Option<u32> {
        let Resolved { mut built, in_step } = self.resolved[sample.stack as usize];
        if !view.who.counts(sample.flags, in_step) {
            return None;
        }
        if sample.flags & flag::GC != 0 && !self.scope(sample.stack).in_gc() {
            built = self.collecting.get(&sample.stack).copied().unwrap_or_else(|| {
                let built = self.with_gc(sample.stack, view, stacks);
                self.collecting.insert(sample.stack, built);
                built
            });
        }
        built.passes(view).then(|| match (built.stack, sample.stack) {
            (0, 0) => stacks.marker(0, "[truncated]"),
            (0, _) => stacks.all_hidden(view),
            (stack, _) => stack,
        })
    }

    /// `stack` with `[gc]` for the native frames below its last Python frame, where no symbol named the collector.
    #[cold]
    fn with_gc(&self, mut stack: u32, view: &View, stacks: &mut Stacks) -> Built {
        let mut below = Vec::new();
        while stack != 0 {
            let link = self.tables.stacks[stack as usize];
            if self.tables.function_of(&self.tables.frames[link.frame as usize]).kind() == FunctionKind::Python {
                break;
            }
            below.extend(view.all_frames.then_some(self.pieces[link.frame as usize]));
            stack = link.parent;
        }
        below.push(stacks.plain(view, label::GC, Origin::Label, Class::Other));
        below.into_iter().rfold(self.resolved[stack as usize].built, |built, piece| stacks.push(built, piece))
    }
}

/// Whether this is the empty function that stands for one that a damaged file lost.
fn is_lost(function: &Function) -> bool {
    function.name == 0 && function.kind() != FunctionKind::Python
}

/// Whether a Python frame has a name such as `[freed]` because its own could not be read. It may be anyone's code.
fn is_stand_in(name: &str) -> bool {
    name.starts_with('[')
}

/// Whether a native function is in the executable, and was not inlined from a compiler's or the system's library.
fn is_programs_own(name: &str, binary: &str, source: &str) -> bool {
    let file = base_name(binary);
    let library = file.ends_with(".so") || file.contains(".so.") || file.starts_with('[') || file.is_empty();
    !library && name != "_start" && !["/usr/include/", "/usr/lib/", "/rustc/"].iter().any(|it| source.starts_with(it))
}
