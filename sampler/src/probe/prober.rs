//! Applies probes to a stack.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::evaluate::Evaluator;
use super::instances::{Identity, Instance, Instances};
use super::objects::{Classes, Objects, Recent};
use super::offsets::Offsets;
use super::watches::Watches;
use super::{Findings, Note, Part, Probe, Probes, Sighting, StatePaths};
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
/// With more agent classes than this, only the total is read.
const MOST_CLASSES: usize = 64;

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

/// The outermost frame that names a model.
struct Anchor {
    frame: usize,
    probe: Arc<Probe>,
    identity: Identity,
    /// The innermost run of a sweep around it.
    run: Option<(usize, Arc<Probe>)>,
}

/// What a walk over the probed frames found, beside notes.
#[derive(Default)]
struct Walk {
    /// The outermost step of the anchor's model.
    step: Option<(usize, Arc<Probe>)>,
    /// The outermost loop, if its rule could not say whose agents it visits.
    unnamed_set: Option<(usize, Arc<Probe>)>,
}

/// One stack while it is being probed.
struct Stack<'a> {
    evaluator: Evaluator<'a>,
    probed: &'a [Probed],
    findings: Findings,
    /// By the index of the frame.
    notes: Vec<(usize, Note)>,
    passed: &'a Arc<str>,
    has_ended: bool,
    period_ns: f64,
}

impl Stack<'_> {
    fn applies(&mut self, frame: usize, probe: &Probe) -> bool {
        self.evaluator.at = frame;
        probe.only_if.as_ref().is_none_or(|(_, test)| self.evaluator.holds(test))
    }

    fn with_memory_of<T>(&mut self, instance: &mut Instance, read: impl FnOnce(&mut Self) -> T) -> T {
        mem::swap(&mut self.evaluator.objects.recent, &mut instance.recent);
        let result = read(self);
        mem::swap(&mut self.evaluator.objects.recent, &mut instance.recent);
        result
    }

    fn thread_name(&mut self) -> Option<Arc<str>> {
        let named =
            |(frame, probes): &Probed| Some((*frame, probes.iter().find(|probe| probe.thread.is_some())?.clone()));
        let (frame, probe) = self.probed.iter().find_map(named)?;
        self.evaluator.at = frame;
        self.evaluator.text(probe.thread.as_ref()?)
    }

    fn find_anchor(&mut self) -> Option<Anchor> {
        let mut run: Option<(usize, Arc<Probe>)> = None;
        for (frame, probes) in self.probed {
            for probe in probes.iter().filter(|probe| probe.part == Part::Run || probe.model.is_some()) {
                if !self.applies(*frame, probe) {
                    continue;
                }
                let Some(model) = &probe.model else {
                    run = Some((*frame, probe.clone()));
                    break;
                };
                let Some(address) = self.evaluator.object(model) else { continue };
                let (tick, frames) = (self.evaluator.tick, self.evaluator.frames);
                let call = |frame: usize| frames[frame].call.as_ref();
                // A run's parameters are in the first variable of its frame, or of the one that it calls.
                let first_variables = |at: usize| (0..=at).rev().filter_map(call).take(2).map(|it| tick.u64(it.locals));
                let mix = |sum: u64, word: Option<u64>| sum.rotate_left(32) ^ word.unwrap_or(0);
                let token = run.as_ref().map_or(0, |run| first_variables(run.0).fold(0, mix) | 1);
                let identity = Identity { address, class: call(*frame)?.class_address, run: token };
                return Some(Anchor { frame: *frame, probe: probe.clone(), identity, run });
            }
        }
        None
    }

    /// Leaves notes on the frames.
    fn walk(&mut self, anchor: Option<&Anchor>) -> Walk {
        let mut walk = Walk::default();
        let (mut in_step, mut in_operation, mut seen_operation) = (false, false, false);
        self.findings = Findings::default();
        self.notes.clear();
        self.evaluator.model = None;
        for (frame, probes) in self.probed {
            if let Some(anchor) = anchor.filter(|anchor| anchor.frame == *frame) {
                self.evaluator.model = Some(anchor.identity.address);
            }
            let wanted = |probe: &&Arc<Probe>| probe.part != Part::Agent || (in_step && !in_operation);
            let Some(probe) = probes.iter().filter(wanted).find(|probe| self.applies(*frame, probe)) else { continue };
            if let Some(model) = &probe.model
                && self.evaluator.model.is_some()
                && self.evaluator.object(model) != self.evaluator.model
            {
                // A model inside another may be gone before it can be read.
                self.evaluator.model = None;
            }
            self.notes.extend(probe.only_if.as_ref().map(|(key, _)| (*frame, (*key, self.passed.clone()))));
            let mut has_members = false;
            for (key, expression) in probe.notes.iter().filter(|_| probe.part != Part::Run) {
                let Some(text) = self.evaluator.text(expression) else { continue };
                has_members |= *key == super::MEMBERS;
                self.notes.push((*frame, (key, text)));
            }
            match probe.part {
                Part::Step => {
                    (in_step, in_operation) = (true, false);
                    if walk.step.is_none() && self.evaluator.model.is_some() {
                        walk.step = Some((*frame, probe.clone()));
                    }
                }
                Part::Loop | Part::Agent => {
                    in_operation = true;
                    if !mem::replace(&mut seen_operation, true) && !has_members {
                        // Objects are aligned to 16 bytes.
                        self.findings.agent_set =
                            self.evaluator.first_argument(*frame).map_or(0, |at| (at >> 4) as u32);
                        walk.unnamed_set = probe.agents.is_some().then(|| (*frame, probe.clone()));
                    }
                }
                Part::Operation => in_operation = true,
                Part::Driver | Part::Run | Part::Other => {}
            }
        }
        walk
    }

    /// Leaves notes on the frames, and finds the state of `instance`.
    fn read_model(&mut self, anchor: &Anchor, instance: &mut Instance) -> Walk {
        let (renewed, number) = (instance.renew(self.has_ended, self.period_ns), instance.number);
        self.with_memory_of(instance, |stack| {
            let walk = stack.walk(Some(anchor));
            let (frame, counter) = walk.step.as_ref().map_or((anchor.frame, &anchor.probe), |step| (step.0, &step.1));
            (stack.evaluator.at, stack.evaluator.model) = (frame, Some(anchor.identity.address));
            stack.findings.model = Some(stack.state(number, counter, &anchor.probe.state, renewed));
            walk
        })
    }

    /// The state of a model that the thread was running at its last sample, which may be its final state.
    fn parting_state(&mut self, instance: &mut Instance) -> Option<Sighting> {
        let (anchor, Identity { address, class, .. }) = (instance.anchor.clone(), instance.identity);
        let objects = &self.evaluator.objects;
        let is_there = objects.is_alive(address) && objects.field(address, objects.layout.object_type) == Some(class);
        (is_there && anchor.part == Part::Driver).then_some(())?;
        (self.evaluator.at, self.evaluator.model) = (self.evaluator.frames.len(), Some(address));
        let sighting = self.state(instance.number, &anchor, &anchor.state, true);
        (!self.evaluator.late && instance.can_reach(&sighting)).then_some(sighting)
    }

    fn state(&mut self, instance: u32, counter: &Probe, paths: &StatePaths, with_classes: bool) -> Sighting {
        let evaluator = &mut self.evaluator;
        evaluator.late = false;
        let count = counter.count.as_ref().and_then(|path| evaluator.count(path));
        let (step, later_step) = if evaluator.late { (None, count) } else { (count, None) };
        let time = paths.time.as_ref().and_then(|path| evaluator.real(path));
        let agents = paths.agents.as_ref().and_then(|path| evaluator.count(path));
        let created = paths.created.as_ref().and_then(|path| evaluator.count(path));
        // Deaths follow from these two, so they must be of one moment.
        let is_torn = evaluator.late && paths.agents.as_ref().and_then(|path| evaluator.count(path)) != agents;
        let (agents, created) = if is_torn { (None, None) } else { (agents, created) };
        let classes = if with_classes { self.unwatched(|stack| stack.populations(paths)) } else { None };
        Sighting { instance, step, later_step, time, agents, created, classes: classes.unwrap_or_default() }
    }

    /// Reads numbers that are not worth a watch.
    fn unwatched<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let (watches, late) = (self.evaluator.watches.take(), self.evaluator.late);
        let result = read(self);
        (self.evaluator.watches, self.evaluator.late) = (watches, late);
        result
    }

    fn populations(&mut self, paths: &StatePaths) -> Option<Vec<(Arc<str>, u64)>> {
        let evaluator = &mut self.evaluator;
        let (classes, size) = (evaluator.object(paths.classes.as_ref()?)?, paths.class_size.as_ref()?);
        let entries = evaluator.objects.entries(classes).filter(|entries| entries.len() <= MOST_CLASSES)?;
        let populations = entries.iter().map(|entry| {
            evaluator.group = Some(entry.value);
            Some((evaluator.objects.describe(entry.key, &[])?, evaluator.count(size)?))
        });
        let populations = populations.collect();
        evaluator.group = None;
        populations
    }

    /// A set may be made for one loop and freed after it, so it is read afresh, and only while that loop runs.
    fn set_size(&mut self, frame: usize, probe: &Probe) -> Option<u32> {
        self.evaluator.is_still_in(frame).then_some(())?;
        self.evaluator.at = frame;
        let size = self.unwatched(|stack| stack.evaluator.count(probe.agents.as_ref()?))?;
        size.try_into().ok().filter(|_| self.evaluator.is_still_in(frame))
    }

    fn note_run(&mut self, anchor: &Anchor, instance: &mut Instance) {
        /// After this many samples, parameters that could not be read are tried only now and then.
        const EAGER_SAMPLES: u64 = 8;
        let Some((frame, probe)) = &anchor.run else { return };
        let is_due = instance.samples <= EAGER_SAMPLES || instance.samples.is_multiple_of(COSTLY_READ_GAP);
        if instance.run_notes.is_none() && is_due {
            self.evaluator.at = *frame;
            let read = |stack: &mut Self| {
                probe.notes.iter().map(|(key, it)| Some((*key, stack.evaluator.text(it)?))).collect()
            };
            let notes: Option<Vec<_>> = self.unwatched(read);
            // The next run's parameters may be where this one's were.
            let frames = self.evaluator.frames;
            let callee = (0..*frame).rfind(|&frame| frames[frame].call.is_some());
            let is_current =
                self.evaluator.is_still_in(*frame) && callee.is_some_and(|it| self.evaluator.is_still_in(it));
            instance.run_notes = notes.filter(|_| probe.lasting || is_current);
        }
        self.notes.extend(instance.run_notes.iter().flatten().map(|(key, text)| (*frame, (*key, text.clone()))));
    }
}
