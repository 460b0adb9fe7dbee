//! The messages inside a recording's chunks.
//!
//! Every table (strings, functions, frames, stacks, processes, threads) numbers its entries from 1 in the order they
//! are defined, within one run. Id 0 means "none": the empty string, the empty stack. An entry is defined no later
//! than the batch that first uses it.

/// What one flush adds to a recording.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Batch {
    /// Present in the first batch of a run. All ids start again from here.
    #[prost(message, optional, tag = "1")]
    pub run: Option<Run>,
    /// New strings.
    #[prost(string, repeated, tag = "2")]
    pub strings: Vec<String>,
    /// New functions.
    #[prost(message, repeated, tag = "3")]
    pub functions: Vec<Function>,
    /// New frames.
    #[prost(message, repeated, tag = "4")]
    pub frames: Vec<Frame>,
    /// New stacks.
    #[prost(message, repeated, tag = "5")]
    pub stacks: Vec<Stack>,
    /// New processes.
    #[prost(message, repeated, tag = "6")]
    pub processes: Vec<Process>,
    /// New threads.
    #[prost(message, repeated, tag = "7")]
    pub threads: Vec<Thread>,
    /// Samples, in time order for each thread.
    #[prost(message, repeated, tag = "8")]
    pub samples: Vec<Sample>,
    /// Ticks that gave no sample.
    #[prost(message, repeated, tag = "9")]
    pub losses: Vec<Loss>,
    /// Things the reader of a report should know, such as an unknown Python.
    #[prost(string, repeated, tag = "10")]
    pub notices: Vec<String>,
    /// How long the run had lasted when this batch was closed.
    #[prost(uint64, tag = "11")]
    pub elapsed_us: u64,
    /// Set in the last batch of a run that ended in good order.
    #[prost(bool, tag = "12")]
    pub finished: bool,
    /// Engines used for the first time, by the names that `--engine` takes.
    #[prost(string, repeated, tag = "13")]
    pub engines: Vec<String>,
    /// Resident memory of processes, a few times a second.
    #[prost(message, repeated, tag = "14")]
    pub memory: Vec<Resident>,
    /// Counted MPI calls.
    #[prost(message, repeated, tag = "20")]
    pub mpi: Vec<super::mpi::Rank>,
    /// A model's exact counts and times.
    #[prost(message, optional, tag = "21")]
    pub counts: Option<super::counts::Counts>,
}

/// One attachment of the profiler.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Run {
    /// When sampling began, in microseconds since the Unix epoch. All other times count from here.
    #[prost(uint64, tag = "1")]
    pub start_unix_us: u64,
    /// Ticks a second.
    #[prost(double, tag = "2")]
    pub rate_hz: f64,
    /// The host that was sampled.
    #[prost(string, tag = "3")]
    pub host: String,
    /// The text of each rule file given with `--rules`, so that the recording renders without them.
    #[prost(string, repeated, tag = "4")]
    pub rules: Vec<String>,
    /// The version of the program that wrote this run.
    #[prost(string, tag = "5")]
    pub writer: String,
}

/// What kind of code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum FunctionKind {
    /// Machine code outside the interpreter.
    Native = 0,
    /// A Python function.
    Python = 1,
    /// The interpreter's own C code, and the C start-up code that leads into it. Shown only by `--all-frames`.
    Interpreter = 2,
    /// Not a function: `[truncated]` as the first frame, or `[gap]` where native frames could not be unwound.
    Marker = 3,
}

/// A function, whatever line it is on.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Function {
    /// A [`FunctionKind`].
    #[prost(enumeration = "FunctionKind", tag = "1")]
    pub kind: i32,
    /// String: the qualified or demangled name; `0x1a2b0` where there is no symbol; a marker's text.
    #[prost(uint32, tag = "2")]
    pub name: u32,
    /// String: the full path of the Python source file, or of the binary.
    #[prost(uint32, tag = "3")]
    pub path: u32,
    /// The line of a Python function's definition.
    #[prost(uint32, tag = "4")]
    pub first_line: u32,
    /// String: a Python file's path from its outermost package on. Without it, views work from `path` alone.
    #[prost(uint32, tag = "5")]
    pub short_path: u32,
}

/// A function at one line, with what was read from its variables.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Frame {
    /// The function.
    #[prost(uint32, tag = "1")]
    pub function: u32,
    /// The line being run; 0 if unknown.
    #[prost(uint32, tag = "2")]
    pub line: u32,
    /// String: the source file of a native frame's line.
    #[prost(uint32, tag = "3")]
    pub file: u32,
    /// String: the real class of a Python frame's first argument.
    #[prost(uint32, tag = "4")]
    pub class: u32,
    /// Text that the rules asked for, such as the method that a loop calls.
    #[prost(message, repeated, tag = "5")]
    pub notes: Vec<Note>,
}

/// A named piece of text read from a frame.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Note {
    /// String: the name that the rule gave it.
    #[prost(uint32, tag = "1")]
    pub key: u32,
    /// String: the value.
    #[prost(uint32, tag = "2")]
    pub value: u32,
}

/// A stack: another stack with one more frame at its leaf end.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Stack {
    /// The callers.
    #[prost(uint32, tag = "1")]
    pub parent: u32,
    /// The innermost frame.
    #[prost(uint32, tag = "2")]
    pub frame: u32,
}

/// One program in one process. An exec starts a new one with the same pid.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Process {
    /// The pid, as the profiler saw it.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// The parent's pid.
    #[prost(uint32, tag = "2")]
    pub parent_pid: u32,
    /// The kernel's name for it.
    #[prost(string, tag = "3")]
    pub name: String,
    /// Its arguments.
    #[prost(string, repeated, tag = "4")]
    pub command: Vec<String>,
    /// Its MPI rank, by its launcher's variables.
    #[prost(uint32, optional, tag = "5")]
    pub rank: Option<u32>,
    /// How many ranks its job has, by the same.
    #[prost(uint32, optional, tag = "6")]
    pub ranks: Option<u32>,
}

/// A thread. One that changes its name is defined again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Thread {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// The thread id, as the profiler saw it.
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    /// Its name.
    #[prost(string, tag = "3")]
    pub name: String,
}

/// Bits of [`Sample::flags`].
pub mod flag {
    /// The thread was on a core, or ready for one.
    pub const RUNNING: u32 = 1;
    /// It held the GIL; on a free-threaded build, it was attached to the interpreter.
    pub const GIL: u32 = 2;
    /// It was asleep, nothing in the process tree ran, and it had run last.
    pub const RAN_LAST: u32 = 4;
    /// It was running the garbage collector.
    pub const GC: u32 = 8;
}

/// One thread's stack, for one or more ticks in a row.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Sample {
    /// The thread.
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// The time of the last of those ticks.
    #[prost(uint64, tag = "2")]
    pub time_us: u64,
    /// The stack.
    #[prost(uint32, tag = "3")]
    pub stack: u32,
    /// How many ticks it stands for.
    #[prost(uint32, tag = "4")]
    pub ticks: u32,
    /// Bits from [`flag`].
    #[prost(uint32, tag = "5")]
    pub flags: u32,
    /// The model step that the thread was in, counted from 1.
    #[prost(uint64, optional, tag = "6")]
    pub step: Option<u64>,
    /// Which of its process's model objects the thread was in; 0 for none.
    #[prost(uint32, tag = "7")]
    pub model: u32,
    /// The identity of the set or the agent that the outermost loop works on; 0 for none.
    #[prost(uint32, tag = "8")]
    pub agent_set: u32,
    /// How many agents that set holds.
    #[prost(uint32, optional, tag = "9")]
    pub set_size: Option<u32>,
    /// The model's state, in some samples.
    #[prost(message, optional, boxed, tag = "10")]
    pub state: Option<Box<ModelState>>,
}

/// What was read from a model object.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ModelState {
    /// Its clock.
    #[prost(double, optional, tag = "1")]
    pub time: Option<f64>,
    /// How many agents it has.
    #[prost(uint64, optional, tag = "2")]
    pub agents: Option<u64>,
    /// How many it has ever had.
    #[prost(uint64, optional, tag = "3")]
    pub created: Option<u64>,
    /// Its agents by class.
    #[prost(message, repeated, tag = "4")]
    pub classes: Vec<Population>,
    /// For a sample without a step: the step that the model had reached a moment later.
    #[prost(uint64, optional, tag = "5")]
    pub later_step: Option<u64>,
}

/// The agents of one class.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Population {
    /// String: the class.
    #[prost(uint32, tag = "1")]
    pub class: u32,
    /// How many.
    #[prost(uint64, tag = "2")]
    pub agents: u64,
}

/// Ticks that gave no sample, for one cause.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Loss {
    /// A few words, as reports print them.
    #[prost(string, tag = "1")]
    pub cause: String,
    /// How many since the batch before.
    #[prost(uint64, tag = "2")]
    pub ticks: u64,
}

/// A process's resident memory at one time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Resident {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// When it was read.
    #[prost(uint64, tag = "2")]
    pub time_us: u64,
    /// Resident set size in KiB.
    #[prost(uint64, tag = "3")]
    pub kib: u64,
}
