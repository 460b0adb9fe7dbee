//! Reads a model and its operations from the probed frames of one stack.

use std::mem;
use std::sync::Arc;

use super::{COSTLY_READ_GAP, Probed};
use crate::probe::evaluate::Evaluator;
use crate::probe::instances::{Identity, Instance};
use crate::probe::{Findings, MEMBERS, Note, Part, Probe, Sighting, StatePaths};

/// With more agent classes than this, only the total is read.
const MOST_CLASSES: usize = 64;

/// The outermost frame that names a model.
pub(super) struct Anchor {
    pub frame: usize,
    pub probe: Arc<Probe>,
    pub identity: Identity,
    /// The innermost run of a sweep around it.
    pub run: Option<(usize, Arc<Probe>)>,
}

/// What a walk over the probed frames found, beside notes.
#[derive(Default)]
pub(super) struct Walk {
    /// The outermost step of the anchor's model.
    pub step: Option<(usize, Arc<Probe>)>,
    /// The outermost loop, if its rule could not say whose agents it visits.
    pub unnamed_set: Option<(usize, Arc<Probe>)>,
}

/// One stack while it is being probed.
pub(super) struct Stack<'a> {
    pub evaluator: Evaluator<'a>,
    pub probed: &'a [Probed],
    pub findings: Findings,
    /// By the index of the frame.
    pub notes: Vec<(usize, Note)>,
    pub passed: &'a Arc<str>,
    pub has_ended: bool,
    pub period_ns: f64,
}

impl Stack<'_> {
    fn applies(&mut self, frame: usize, probe: &Probe) -> bool {
        self.evaluator.at = frame;
        probe.only_if.as_ref().is_none_or(|(_, test)| self.evaluator.holds(test))
    }

    pub(super) fn with_memory_of<T>(&mut self, instance: &mut Instance, read: impl FnOnce(&mut Self) -> T) -> T {
        mem::swap(&mut self.evaluator.objects.recent, &mut instance.recent);
        let result = read(self);
        mem::swap(&mut self.evaluator.objects.recent, &mut instance.recent);
        result
    }

    pub(super) fn thread_name(&mut self) -> Option<Arc<str>> {
        let named =
            |(frame, probes): &Probed| Some((*frame, probes.iter().find(|probe| probe.thread.is_some())?.clone()));
        let (frame, probe) = self.probed.iter().find_map(named)?;
        self.evaluator.at = frame;
        self.evaluator.text(probe.thread.as_ref()?)
    }

    pub(super) fn find_anchor(&mut self) -> Option<Anchor> {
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
    pub(super) fn walk(&mut self, anchor: Option<&Anchor>) -> Walk {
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
                has_members |= *key == MEMBERS;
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
    pub(super) fn read_model(&mut self, anchor: &Anchor, instance: &mut Instance) -> Walk {
        let (renewed, number) = (instance.renew(self.has_ended, self.period_ns), instance.number);
        let (walk, classes) = self.with_memory_of(instance, |stack| {
            let walk = stack.walk(Some(anchor));
            let (frame, counter) = walk.step.as_ref().map_or((anchor.frame, &anchor.probe), |step| (step.0, &step.1));
            (stack.evaluator.at, stack.evaluator.model) = (frame, Some(anchor.identity.address));
            stack.findings.model = Some(stack.state(number, counter, &anchor.probe.state, renewed));
            let classes = anchor.probe.state.classes.as_ref().filter(|_| renewed);
            (walk, classes.and_then(|path| stack.evaluator.object(path)))
        });
        classes.into_iter().for_each(|classes| instance.keeps(classes));
        walk
    }

    /// The state of a model that the thread was running at its last sample, which may be its final state.
    pub(super) fn parting_state(&mut self, instance: &mut Instance) -> Option<Sighting> {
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
    pub(super) fn set_size(&mut self, frame: usize, probe: &Probe) -> Option<u32> {
        self.evaluator.is_still_in(frame).then_some(())?;
        self.evaluator.at = frame;
        let size = self.unwatched(|stack| stack.evaluator.count(probe.agents.as_ref()?))?;
        size.try_into().ok().filter(|_| self.evaluator.is_still_in(frame))
    }

    pub(super) fn note_run(&mut self, anchor: &Anchor, instance: &mut Instance) {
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
