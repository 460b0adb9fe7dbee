//! What the sampler yields. Each sample carries all that it refers to, so a consumer can start anywhere.

use std::fs::File;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crate::engine::Engine;
use crate::probe::{Findings, Note};
use crate::python::Code;
use crate::space::Binary;

/// A number that no earlier call gave.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// One program in one process. An exec starts a new one.
#[derive(Debug)]
pub struct ProcessInfo {
    /// No other has the same.
    pub id: u64,
    /// Its pid, as we see it.
    pub pid: i32,
    /// Its parent's.
    pub parent: i32,
    /// The followed process that it descends from, or is.
    pub root: i32,
    /// The kernel's name for it.
    pub name: String,
    /// Its arguments.
    pub command: Vec<String>,
    /// Its place in an MPI job.
    pub rank: Option<Rank>,
    /// Its `perf-PID.map`, once it has been seen in code made at run time.
    pub jit_map: OnceLock<Arc<File>>,
}

/// A place in an MPI job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    /// The rank.
    pub rank: u32,
    /// How many there are.
    pub of: Option<u32>,
}

impl Rank {
    /// What a launcher's environment variables say. Slurm's come last, as `mpirun`'s ranks inherit the batch step's.
    pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let names = [
            ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            ("PMI_RANK", "PMI_SIZE"),
            ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ];
        let number = |name| variable(name)?.parse().ok();
        let found = |(rank, size)| {
            let of = number(size);
            // A batch script is task 0 of no step.
            Some(Self { rank: number(rank).filter(|_| rank != "SLURM_PROCID" || of.is_some())?, of })
        };
        names.into_iter().find_map(found)
    }
}

/// A thread under one name.
#[derive(Debug)]
pub struct ThreadInfo {
    /// No other has the same.
    pub id: u64,
    /// Its id, as we see it.
    pub tid: i32,
    /// Its name.
    pub name: String,
    /// Its process.
    pub process: Arc<ProcessInfo>,
}

/// One entry of a stack, not yet named if it is native.
#[derive(Clone, Debug)]
pub enum Frame {
    /// A Python function.
    Python {
        /// Which.
        code: Arc<Code>,
        /// The line being run; 0 if it has none.
        line: u32,
        /// The real class of its first argument.
        class: Option<Arc<str>>,
        /// What probes read from its variables.
        notes: Vec<Note>,
    },
    /// Machine code from a file.
    Native {
        /// Which.
        binary: Arc<Binary>,
        /// The file's address of a byte of the instruction being run.
        address: u64,
        /// The file's address of the function, if its unwind rules say.
        function: Option<u64>,
        /// Whether it is the interpreter's own, or leads into it, in a stack that has Python frames.
        interpreter: bool,
    },
    /// Machine code made at run time, at this address of the process.
    Jit(u64),
    /// A Python function that was freed before its name could be read.
    Freed,
    /// Native frames that could not be found.
    Gap,
    /// The root was not reached. Only ever first.
    Truncated,
}

impl Frame {
    /// Whether `other` is sure to be shown as this is.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Python { code, line, class, notes }, Self::Python { code: a, line: b, class: c, notes: d }) => {
                Arc::ptr_eq(code, a) && (line, class, notes) == (b, c, d)
            }
            (
                Self::Native { binary, address, interpreter, .. },
                Self::Native { binary: a, address: b, interpreter: c, .. },
            ) => Arc::ptr_eq(binary, a) && (address, interpreter) == (b, c),
            _ => false,
        }
    }
}

/// What a thread was doing.
#[derive(Debug, Default)]
pub struct Stack {
    /// Root first.
    pub frames: Vec<Frame>,
    /// Whether it held the GIL.
    pub gil: bool,
    /// Whether it was collecting garbage.
    pub gc: bool,
    /// What probes found of its model.
    pub found: Findings,
}

/// Whether a thread ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// On a core, or ready for one.
    Running,
    /// Waiting.
    Asleep,
    /// Waiting while nothing else ran either, having run last.
    RanLast,
}

/// One thread's stack, for one or more ticks in a row.
#[derive(Clone, Debug)]
pub struct Sample {
    /// Whose.
    pub thread: Arc<ThreadInfo>,
    /// The time of the last of the ticks, in nanoseconds from the start.
    pub time_ns: u64,
    /// How many ticks.
    pub ticks: u32,
    /// Whether it ran.
    pub activity: Activity,
    /// Its stack.
    pub stack: Arc<Stack>,
}

/// Why ticks gave no sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// We were not running when the tick was due.
    Late,
    /// A new thread, or one that had slept for long, ran before it was noticed.
    Unnoticed,
    /// The kernel had no room for the sample.
    RingFull,
    /// Samples came faster than they could be named and written.
    Backlog,
    /// The interpreter was linking or unlinking a frame.
    Torn,
    /// The thread ran Python before its state had been found.
    UnknownThread,
    /// The process replaced its program.
    Exec,
    /// A sleeping thread woke while it was being read.
    Woke,
    /// Without privilege, perf_event does not tick inside system calls and page faults.
    InKernel,
    /// Another process was tracing the thread.
    Traced,
    /// The chosen engine could not be started for the thread.
    NoEngine,
}

impl Loss {
    /// A few words for a report.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Late => "profiler late",
            Self::Unnoticed => "thread noticed late",
            Self::RingFull => "ring full",
            Self::Backlog => "recorder behind",
            Self::Torn => "frame half linked",
            Self::UnknownThread => "new Python thread",
            Self::Exec => "exec",
            Self::Woke => "woke while read",
            Self::InKernel => "in the kernel",
            Self::Traced => "traced by another",
            Self::NoEngine => "no engine",
        }
    }
}

/// Something that the sampler saw.
#[derive(Debug)]
pub enum Event {
    /// A sample. Each thread's come in time order.
    Sample(Sample),
    /// Ticks without one, and the named process in whose tree they were, if that is known.
    Lost(Loss, u64, Option<i32>),
    /// A process's resident memory, in KiB.
    Resident(Arc<ProcessInfo>, u64),
    /// A process has exited or replaced its program. No more of its samples follow.
    Ended(Arc<ProcessInfo>),
    /// An engine is used for the first time.
    Engine(Engine),
    /// Why a cheaper engine is not used: for the user now, but of no interest to a report's reader.
    Fallback(String),
    /// Something that a report's reader should know.
    Notice(String),
}

/// The events of a few hundredths of a second.
#[derive(Debug)]
pub struct Batch {
    /// In order.
    pub events: Vec<Event>,
    /// How long sampling has lasted, in nanoseconds.
    pub elapsed_ns: u64,
    /// How many threads were being followed then.
    pub threads: usize,
    pub(crate) frames: usize,
    pub(crate) frames_in_flight: Arc<AtomicUsize>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.frames_in_flight.fetch_sub(self.frames, Ordering::Relaxed);
    }
}
