//! Reading Python frames while their thread runs on.
//!
//! The inner frames change as they are read, so these stacks are no profile. The outer ones, which say what model is
//! running, hold still.

use std::sync::Arc;

use crate::access::{self, Error};
use crate::arch::Registers;
use crate::clock::now;
use crate::event::{Activity, ProcessInfo, Sample, Stack};
use crate::forecast::Forecast;
use crate::join::join;
use crate::memory::{Layered, Live};
use crate::outbox::Outbox;
use crate::probe::{Part, Prober, Probes};
use crate::python::{Ending, Reading, Runtime, ThreadState};
use crate::snapshot::{Snapshot, span};
use crate::space::{AddressSpace, Registry};
use crate::tree::{Process, Program};

/// How often a stack is read in the hope that it is not torn. Among tiny generators, most readings are.
const TRIES: usize = 32;
/// How many threads of a process are looked at for a model, oldest first.
const MOST_THREADS: usize = 64;

fn read(python: &mut Runtime, state: &ThreadState, live: Live) -> Option<(Snapshot, Reading)> {
    (0..TRIES).find_map(|_| {
        let (time, mut ranges) = (now(), vec![span(state.address, state.layout.thread_size())]);
        let mut snapshot = Snapshot::new(time, Registers::default());
        snapshot.fetch(live.tid, &mut ranges);
        python.copy(state, live.tid, &mut snapshot, &mut Forecast::default());
        let reading = python.read(state, &snapshot, Some(&live), time)?;
        (reading.ending != Ending::Torn).then_some((snapshot, reading))
    })
}

/// The Python of a process that may come to run a model.
pub struct Interpreter {
    /// Whose it is.
    pub user: u32,
    python: Runtime,
    live: Live,
    /// The last function that was found to be no part of a model, at each depth. Outer frames seldom change.
    cleared: Vec<u64>,
}

impl Interpreter {
    /// That of process `pid`.
    pub fn find(pid: i32, user: u32, registry: &mut Registry) -> Option<Self> {
        let live = Live { tid: pid };
        let python = Runtime::find(&AddressSpace::new(live, registry), &live).ok()??;
        Some(Self { user, python, live, cleared: Vec::new() })
    }

    /// Whether some thread is now in a function that can only be a model's.
    pub fn is_in_a_model(&mut self, probes: &dyn Probes) -> bool {
        for state in self.python.thread_states(&self.live).iter().rev().take(MOST_THREADS) {
            let Some((_, reading)) = read(&mut self.python, state, self.live) else { continue };
            let codes = reading.frames.iter().rev().filter_map(|frame| frame.call.as_ref()?.code.as_ref());
            for (depth, code) in codes.enumerate() {
                self.cleared.resize(self.cleared.len().max(depth + 1), 0);
                if std::mem::replace(&mut self.cleared[depth], code.id) == code.id {
                    continue;
                }
                let found = probes.for_function(&code.file, &code.qualname);
                if found
                    .iter()
                    .any(|it| it.only_if.is_none() && matches!(it.part, Part::Driver | Part::Step | Part::Loop))
                {
                    return true;
                }
            }
        }
        false
    }
}

/// Takes samples that show a process's model and its state, and stops nothing.
pub struct Glancer {
    process: Process,
    probes: Arc<dyn Probes>,
    began: u64,
}

impl Glancer {
    /// For each of `pids`, unless it cannot be read.
    pub fn open_all(pids: &[i32], probes: &Arc<dyn Probes>) -> Vec<Result<Self, Error>> {
        let (mut registry, (mut outbox, _)) = (Registry::default(), Outbox::new());
        let open = |&pid: &i32| {
            let mut process = Process::open(pid, pid, &mut registry).map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound => Error::NoSuchProcess(pid),
                _ => Error::Refused { pid, reason: access::explain_refusal(pid) },
            })?;
            process.program.find_python(&mut outbox);
            process.find_thread_states(now());
            Ok(Self { process, probes: probes.clone(), began: now() })
        };
        pids.iter().map(open).collect()
    }

    /// The process.
    pub fn process(&self) -> &ProcessInfo {
        &self.process.info
    }

    /// One sample of each thread that is running Python. It takes a few before a model's state is among them.
    pub fn glance(&mut self) -> Vec<Sample> {
        let Program { live, python: Some(python), prober, .. } = &mut self.process.program else { return Vec::new() };
        let prober = prober.get_or_insert_with(|| Prober::new(self.probes.clone(), &python.layout, f64::INFINITY));
        let mut samples = Vec::new();
        for thread in self.process.threads.values_mut() {
            let reading = thread.plan.python.as_ref().and_then(|state| read(python, state, *live));
            let Some((snapshot, mut reading)) = reading else { continue };
            let found = prober.probe(&mut thread.probed, &mut reading.frames, &Layered(&snapshot, live), Some(live));
            let frames = join(&[], reading.frames, reading.ending, python);
            samples.push(Sample {
                thread: thread.info.clone(),
                time_ns: snapshot.time - self.began,
                ticks: 1,
                activity: Activity::Running,
                stack: Arc::new(Stack { frames, found, ..Stack::default() }),
            });
        }
        samples
    }
}
