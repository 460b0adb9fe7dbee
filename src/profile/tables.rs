//! A run's definitions, as recorded.

use anyhow::{Result, ensure};

use crate::recording::schema::{Batch, Frame, Function, Process, Run, Stack, Thread};

/// The deepest stack that a recording or a folded file may hold.
pub const MAX_DEPTH: u32 = 250_000;

/// What a run has defined so far, indexed by id. Entry 0 of each table is empty, and every id in them is valid.
pub struct Tables {
    /// Counts the runs of a profile from 0. Ids mean nothing across runs.
    pub index: usize,
    /// When and where it was sampled.
    pub run: Run,
    /// Strings.
    pub strings: Vec<String>,
    /// Functions.
    pub functions: Vec<Function>,
    /// Frames.
    pub frames: Vec<Frame>,
    /// Stacks.
    pub stacks: Vec<Stack>,
    /// Processes.
    pub processes: Vec<Process>,
    /// Threads.
    pub threads: Vec<Thread>,
    depths: Vec<u32>,
}

impl Tables {
    /// Empty tables for `run`.
    pub fn new(index: usize, run: Run) -> Result<Self> {
        ensure!((1e-3..=1e7).contains(&run.rate_hz), "a run has a rate of {} Hz", run.rate_hz);
        Ok(Self {
            index,
            run,
            strings: vec![String::new()],
            functions: vec![Function::default()],
            frames: vec![Frame::default()],
            stacks: vec![Stack::default()],
            processes: vec![Process::default()],
            threads: vec![Thread::default()],
            depths: vec![0],
        })
    }

    /// Adds the definitions of `batch`, and checks that it uses no others.
    pub fn extend(&mut self, batch: &Batch) -> Result<()> {
        fn check(what: &str, mut ids: impl Iterator<Item = u32>, defined: usize) -> Result<()> {
            ensure!(ids.all(|id| (id as usize) < defined), "it uses a {what} that it does not define");
            Ok(())
        }
        self.strings.extend_from_slice(&batch.strings);
        let in_functions = batch.functions.iter().flat_map(|it| [it.name, it.path, it.short_path]);
        let in_frames = batch.frames.iter().flat_map(|it| [it.file, it.class]);
        let in_notes = batch.frames.iter().flat_map(|it| &it.notes).flat_map(|it| [it.key, it.value]);
        check("string", in_functions.chain(in_frames).chain(in_notes), self.strings.len())?;
        self.functions.extend_from_slice(&batch.functions);
        check("function", batch.frames.iter().map(|it| it.function), self.functions.len())?;
        self.frames.extend_from_slice(&batch.frames);
        check("frame", batch.stacks.iter().map(|it| it.frame), self.frames.len())?;
        for &stack in &batch.stacks {
            check("stack", [stack.parent].into_iter(), self.stacks.len())?;
            let depth = self.depths[stack.parent as usize] + 1;
            ensure!(depth <= MAX_DEPTH, "it has a stack deeper than the limit of {MAX_DEPTH} frames");
            self.depths.push(depth);
            self.stacks.push(stack);
        }
        self.processes.extend_from_slice(&batch.processes);
        let in_memory = batch.memory.iter().map(|it| it.process);
        check("process", batch.threads.iter().map(|it| it.process).chain(in_memory), self.processes.len())?;
        self.threads.extend_from_slice(&batch.threads);
        check("thread", batch.samples.iter().map(|it| it.thread), self.threads.len())?;
        check("stack", batch.samples.iter().map(|it| it.stack), self.stacks.len())
    }

    /// A string; the empty one for an id that is not defined.
    pub fn string(&self, id: u32) -> &str {
        self.strings.get(id as usize).map_or("", String::as_str)
    }

    /// The function of a frame.
    pub fn function_of(&self, frame: &Frame) -> &Function {
        &self.functions[frame.function as usize]
    }

    /// The frames of a stack, innermost first.
    pub fn walk(&self, stack: u32) -> impl Iterator<Item = &Frame> {
        let ids = std::iter::successors(Some(stack), |&id| Some(self.stacks[id as usize].parent));
        ids.take_while(|&id| id != 0).map(|id| &self.frames[self.stacks[id as usize].frame as usize])
    }

    /// A time of this run, in microseconds since the Unix epoch.
    pub fn unix_us(&self, time_us: u64) -> u64 {
        self.run.start_unix_us.saturating_add(time_us)
    }
}
