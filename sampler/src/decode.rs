//! Turns the snapshots of one process into samples, after the threads have gone on.

use std::sync::Arc;

use crate::engine::{Engine, Ticking};
use crate::event::{Activity, Frame, Loss, Stack};
use crate::join;
use crate::memory::{Layered, Live, Memory};
use crate::outbox::Outbox;
use crate::probe::{Findings, Prober, Probes};
use crate::python::{self, Ending};
use crate::snapshot::Snapshot;
use crate::space::{Lookup, Registry};
use crate::tree::{Fate, Moment, Process, Program, Taken, Thread};
use crate::unwind::{self, End, unwind};

/// How much stack to go on copying above a frame whose caller cannot be found.
const BEYOND_A_GAP: u64 = 32 << 10;

/// One round of decoding. Every snapshot in it was taken before it began.
pub struct Round<'a> {
    /// The last tick. Its time also tells this round from others.
    pub moment: Moment,
    /// The time between ticks.
    pub period_ns: f64,
    /// The binaries of all processes.
    pub registry: &'a mut Registry,
    /// Where samples go.
    pub outbox: &'a mut Outbox,
    /// Room for the native frames of one stack, and of the one before.
    pub native: &'a mut [Vec<unwind::Frame>; 2],
    /// What to read from the variables of Python frames.
    pub probes: Option<&'a Arc<dyn Probes>>,
}

impl Round<'_> {
    /// Decodes all that has been taken from `process`. `false` if some function was freed before it could be read.
    pub fn process(&mut self, process: &mut Process, fate: Fate) -> bool {
        let (mut has_jit, mut in_time) = (false, true);
        for thread in process.threads.values_mut().filter(|thread| !thread.taken.is_empty()) {
            self.native[0].clear();
            for entry in thread.take_all() {
                let (time, ticks) = (entry.time(), entry.ticks());
                let mut decode = |snapshot, asleep| match fate {
                    // It cannot be told which program a snapshot is of.
                    Fate::Replaced => Err(Loss::Exec),
                    _ => self.snapshot(&mut process.program, thread, &snapshot, fate, asleep).map(Arc::new),
                };
                let (stack, activity) = match entry {
                    Taken::Running(snapshot, _) => (decode(snapshot, false), Activity::Running),
                    Taken::FellAsleep(snapshot) => {
                        thread.sleeping_stack = decode(snapshot, true);
                        if matches!(thread.sleeping_stack, Err(Loss::UnknownThread)) {
                            thread.forget_sleep(self.moment);
                        }
                        (thread.sleeping_stack.clone(), Activity::Asleep)
                    }
                    Taken::Slept(.., activity) => (thread.sleeping_stack.clone(), activity),
                };
                match stack {
                    Ok(stack) => {
                        has_jit |= stack.frames.iter().any(|frame| matches!(frame, Frame::Jit(_)));
                        in_time &= !stack.frames.iter().any(|frame| matches!(frame, Frame::Freed));
                        self.outbox.sample(&thread.info, time, ticks, activity, &stack);
                    }
                    Err(loss) => {
                        process.wants_thread_states |= loss == Loss::UnknownThread;
                        self.outbox.lose(Some(&thread.info), loss, ticks.into());
                    }
                }
            }
        }
        if has_jit {
            process.find_jit_names();
        }
        in_time
    }

    fn snapshot(
        &mut self,
        program: &mut Program,
        thread: &mut Thread,
        snapshot: &Snapshot,
        fate: Fate,
        asleep: bool,
    ) -> Result<Stack, Loss> {
        let (live, round) = ((fate == Fate::Same).then_some(program.live), self.moment.time);
        let mut modules =
            Lookup { space: &mut program.space, registry: self.registry, live, time: snapshot.time, round };
        let [native, earlier] = &mut *self.native;
        std::mem::swap(native, earlier);
        let end = unwind(&snapshot.registers, snapshot, &program.live, &mut modules, earlier, native);
        let native = &self.native[0];
        program.find_python(self.outbox);

        let mut reading = program.python.as_mut().zip(thread.plan.python.as_ref()).and_then(|(python, state)| {
            python.read(state, snapshot, live.as_ref().map(|live| live as &dyn Memory), round)
        });
        let depth = learn_depth(thread, snapshot, native, end);
        let usual = if thread.plan.python.is_some() { Engine::Bpf } else { Engine::Perf };
        let cheapest = thread.ticking.as_ref().map_or(usual, Ticking::engine);
        if !cheapest.reaches(depth, reading.as_ref().map_or(0, |reading| reading.frames.len())) {
            thread.demotion.renew(snapshot.time);
        }

        let whole = reading.as_mut().filter(|reading| reading.ending != Ending::Torn);
        let found = whole.and_then(|reading| self.probe(program, thread, &mut reading.frames, snapshot, live, asleep));
        let found = found.unwrap_or_default();
        match (&program.python, reading) {
            (_, Some(reading)) if reading.ending == Ending::Torn => Err(Loss::Torn),
            (Some(python), Some(reading)) if reading.frames.iter().any(|frame| frame.call.is_some()) => {
                let frames = join::join(native, reading.frames, reading.ending, python);
                Ok(Stack { frames, gil: reading.gil, gc: reading.gc, found })
            }
            // An eval loop that is the innermost frame may be just starting or ending, with no frame linked.
            (Some(python), reading)
                if native.iter().skip(reading.is_some().into()).any(|frame| join::runs_python(frame, python))
                    && reading.as_ref().is_none_or(|reading| reading.frames.is_empty()) =>
            {
                Err(Loss::UnknownThread)
            }
            (_, reading) => {
                let (gil, gc) = reading.map_or((false, false), |reading| (reading.gil, reading.gc));
                Ok(Stack { frames: join::native_only(native), gil, gc, found })
            }
        }
    }

    /// Leaves notes on `frames`, reads the state of their model, and has the next ticks copy what that needs.
    fn probe(
        &self,
        program: &mut Program,
        thread: &mut Thread,
        frames: &mut [python::Frame],
        snapshot: &Snapshot,
        live: Option<Live>,
        asleep: bool,
    ) -> Option<Findings> {
        let (python, probes) = (program.python.as_ref()?, self.probes?);
        let prober = program.prober.get_or_insert_with(|| Prober::new(probes.clone(), &python.layout, self.period_ns));
        let live = live.as_ref().map(|live| live as &dyn Memory);
        let mut found = prober.probe(&mut thread.probed, frames, snapshot, live);
        // A sleeper is not copied again, but while it holds still its memory is as it was at the tick.
        if let Some(live) = live.filter(|_| asleep && thread.probed.missed_a_watch() && thread.has_held_still()) {
            found = prober.probe(&mut thread.probed, frames, &Layered(snapshot, live), Some(live));
        }
        thread.plan.watches.clear();
        thread.plan.watches.extend(python.watches(thread.plan.python.as_ref()?).chain(thread.probed.watches()));
        if let Some(name) = thread.probed.name().filter(|name| *name != thread.info.name) {
            thread.rename(name.to_owned());
        }
        Some(found)
    }
}

/// Notes how much of the thread's stack is worth copying, and gives how much that was this time.
fn learn_depth(thread: &mut Thread, snapshot: &Snapshot, native: &[unwind::Frame], end: End) -> u64 {
    let sp = snapshot.registers.sp();
    let reached = native.last().map_or(sp, |frame| frame.top);
    let known = thread.plan.stack_end.filter(|end| *end > reached);
    let (stack_end, depth) = match end {
        End::Root => (Some(reached.saturating_add(16)), reached.abs_diff(sp)),
        End::Lost => (known.or(Some(reached.saturating_add(BEYOND_A_GAP))), reached.saturating_sub(sp)),
        // A signal handler's own stack has led to the thread's, and only `ptrace` follows that.
        End::OutOfMemory if reached.wrapping_sub(sp) > snapshot.extent(sp) + (64 << 10) => (None, 1 << 40),
        End::OutOfMemory => (None, snapshot.extent(sp) + 4096),
    };
    thread.plan.stack_end = stack_end;
    thread.deepest = thread.deepest.max(Some(depth));
    depth
}
