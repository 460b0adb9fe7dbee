//! Applies probes to the stacks of one process, and keeps what is worth keeping from one to the next.

mod stack;

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stack::Stack;

use super::evaluate::Evaluator;
use super::instances::{Identity, Instance, Instances};
use super::objects::{Classes, Objects, Recent};
use super::offsets::Offsets;
use super::watches::Watches;
use super::{Findings, Note, Probe, Probes};
use crate::memory::Memory;
use crate::python::{Frame, Layout};
use crate::snapshot::Watch;

const MOST_FUNCTIONS: usize = 20_000;
/// Classes are seldom freed. What is known of them is read again after this many samples.
const CLASS_TRUST: u64 = 16_384;
/// A thread's name is read again after this many of its samples.
const NAME_TRUST: u64 = 256;
/// The least number of samples between two reads of a set's size, or of a model that a thread has left.
const COSTLY_READ_GAP: u64 = 16;

/// What a [`Prober`] keeps about one thread.
#[derive(Default)]
pub struct ThreadMemory {
    watches: Watches,
    /// The model of its last sample.
    model: Option<Identity>,
    samples: u64,
    next_size_read: u64,
    next_parting_read: u64,
    name: Option<Arc<str>>,
}

impl ThreadMemory {
    /// What to copy at the thread's next ticks.
    pub fn watches(&self) -> impl Iterator<Item = Watch> {
        self.watches.iter()
    }

    /// Whether its last sample would have said more with those.
    pub fn missed_a_watch(&self) -> bool {
        self.watches.missed
    }

    /// The name that its program gave it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

/// Reads what probes ask for from the stacks of one process.
pub struct Prober {
    probes: Arc<dyn Probes>,
    layout: Layout,
    offsets: Offsets,
    /// By the id of the code.
    by_function: FxHashMap<u64, Option<Arc<[Arc<Probe>]>>>,
    classes: Classes,
    instances: Instances,
    /// Stands in for the model on stacks that have none.
    nobody: Instance,
    passed: Arc<str>,
    samples: u64,
    period_ns: f64,
}

/// A frame that has probes.
type Probed = (usize, Arc<[Arc<Probe>]>);

impl Prober {
    /// A prober for an interpreter with this layout, whose threads give a sample every `period_ns`.
    pub fn new(probes: Arc<dyn Probes>, layout: &Layout, period_ns: f64) -> Self {
        Self {
            period_ns,
            probes,
            layout: *layout,
            offsets: Offsets::of(layout),
            by_function: FxHashMap::default(),
            classes: Classes::default(),
            instances: Instances::default(),
            nobody: Instance::default(),
            passed: "yes".into(),
            samples: 0,
        }
    }

    /// Reads from `frames`, which are innermost first, and sets their notes. `tick` is what was copied with them, and
    /// `live` is the memory now, if the process is still there.
    pub fn probe(
        &mut self,
        thread: &mut ThreadMemory,
        frames: &mut [Frame],
        tick: &dyn Memory,
        live: Option<&dyn Memory>,
    ) -> Findings {
        let (findings, notes) = self.read(thread, frames, tick, live);
        frames.iter_mut().filter_map(|frame| frame.call.as_mut()).for_each(|call| call.notes.clear());
        for (frame, note) in notes {
            frames[frame].call.iter_mut().for_each(|call| call.notes.push(note.clone()));
        }
        findings
    }

    fn read(
        &mut self,
        thread: &mut ThreadMemory,
        frames: &[Frame],
        tick: &dyn Memory,
        live: Option<&dyn Memory>,
    ) -> (Findings, Vec<(usize, Note)>) {
        let (has_ended, live) = (live.is_none(), live.unwrap_or(tick));
        self.samples += 1;
        if self.samples.is_multiple_of(CLASS_TRUST) && !has_ended {
            self.classes = Classes::default();
        }
        thread.samples += 1;
        thread.watches.advance();
        let probed = self.probed(frames);
        let ThreadMemory { watches, model: last_model, samples, next_size_read, next_parting_read, name } = thread;
        let period_ns = self.period_ns;
        let Self { layout, offsets, classes, instances, nobody, passed, .. } = self;
        let objects = Objects { layout, offsets, live, classes, recent: Recent::default() };
        let watches = Some(watches);
        let evaluator = Evaluator { objects, tick, frames, at: 0, model: None, group: None, watches, late: false };
        let mut stack = Stack {
            evaluator,
            probed: &probed,
            findings: Findings::default(),
            notes: Vec::new(),
            passed,
            has_ended,
            period_ns,
        };
        if *samples % NAME_TRUST == 1 {
            *name = stack.thread_name().or(name.take());
        }

        nobody.renew(has_ended, f64::INFINITY);
        let anchor = stack.with_memory_of(nobody, Stack::find_anchor);
        let left = mem::replace(last_model, anchor.as_ref().map(|anchor| anchor.identity));
        let Some(anchor) = anchor else {
            stack.with_memory_of(nobody, |stack| stack.walk(None));
            if let Some(mut instance) =
                left.filter(|_| *samples >= *next_parting_read).and_then(|it| instances.take(it))
            {
                *next_parting_read = *samples + COSTLY_READ_GAP;
                stack.findings.model = stack.parting_state(&mut instance);
                instances.put(instance);
            }
            return (stack.findings, stack.notes);
        };

        let mut instance = instances.take(anchor.identity);
        let mut walk = instance.as_mut().map(|instance| stack.read_model(&anchor, instance));
        if !instance.as_ref().zip(stack.findings.model.as_ref()).is_some_and(|(known, seen)| known.can_reach(seen)) {
            let new = instance.insert(instances.create(anchor.identity, anchor.probe.clone()));
            walk = Some(stack.read_model(&anchor, new));
        }
        if let (Some(mut instance), Some(walk)) = (instance, walk) {
            if let Some(sighting) = stack.findings.model.as_ref().filter(|_| !stack.evaluator.late) {
                instance.reached(sighting);
            }
            stack.note_run(&anchor, &mut instance);
            if let Some((frame, probe)) = walk.unnamed_set.filter(|_| *samples >= *next_size_read) {
                stack.findings.set_size = stack.set_size(frame, &probe);
                *next_size_read = *samples + if stack.findings.set_size.is_some() { COSTLY_READ_GAP } else { 3 };
            }
            instances.put(instance);
        }
        (stack.findings, stack.notes)
    }

    /// The frames that have probes, outermost first.
    fn probed(&mut self, frames: &[Frame]) -> Vec<Probed> {
        if self.by_function.len() > MOST_FUNCTIONS {
            self.by_function.clear();
        }
        let of_frame = |(index, frame): (usize, &Frame)| {
            let code = frame.call.as_ref()?.code.as_ref()?;
            let probes = self.by_function.entry(code.id).or_insert_with(|| {
                Some(self.probes.for_function(&code.file, &code.qualname)).filter(|all| !all.is_empty()).map(Arc::from)
            });
            Some((index, probes.clone()?))
        };
        frames.iter().enumerate().rev().filter_map(of_frame).collect()
    }
}
