//! Turns the sampler's events into the batches of one run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use sampler::{Activity, Code, Event, ProcessInfo, Stack, ThreadInfo};

use super::intern::{Cache, Interner};
use super::names::Names;
use super::state::States;
use crate::profile::names::package_path;
use crate::recording::schema::{self, Batch, Frame, Function, FunctionKind, Note, Run, flag};

/// The description of a run that began at `started`.
pub fn describe_run(started: SystemTime, rate_hz: f64, rules: Vec<String>) -> Run {
    Run {
        start_unix_us: started.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64,
        rate_hz,
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        rules,
        writer: env!("CARGO_PKG_VERSION").into(),
    }
}

/// The ids of a process, and of its threads and Python functions by the sampler's.
struct Known {
    process: u32,
    threads: Cache<u64, u32>,
    python: Cache<u64, u32>,
}

/// The state of one run's recording.
pub struct Recorder {
    /// The tables, and the batch being filled.
    pub tables: Interner,
    /// The sampler's time at which the run began.
    from_ns: u64,
    known: FxHashMap<u64, Known>,
    processes: u32,
    threads: u32,
    short_paths: Cache<u32, u32>,
    /// The frames at each address that has been named.
    native: Cache<(u64, u64, bool), Arc<[u32]>>,
    states: States,
    /// The last sample's stack, and the id of each of its beginnings. The next one mostly starts in the same way.
    last: (Arc<Stack>, Vec<u32>),
}

impl Recorder {
    /// Starts `run`, which began `from_ns` after sampling did.
    pub fn new(run: Run, from_ns: u64) -> Self {
        let (mut tables, known, short_paths, native): (Interner, _, _, _) = Default::default();
        tables.batch.run = Some(run);
        Self {
            tables,
            from_ns,
            known,
            processes: 0,
            threads: 0,
            short_paths,
            native,
            states: States::default(),
            last: Default::default(),
        }
    }

    /// Adds an event of a batch that was sent at `elapsed_ns`.
    pub fn add(&mut self, event: &Event, elapsed_ns: u64, names: &mut Names) {
        match event {
            Event::Sample(sample) => self.sample(sample, names),
            Event::Lost(loss, ticks, _) => {
                let losses = &mut self.tables.batch.losses;
                match losses.iter_mut().find(|counted| counted.cause == loss.cause()) {
                    Some(counted) => counted.ticks += ticks,
                    None => losses.push(schema::Loss { cause: loss.cause().into(), ticks: *ticks }),
                }
            }
            Event::Resident(process, kib) => {
                let (process, time_us) = (self.process(process), self.time_us(elapsed_ns));
                self.tables.batch.memory.push(schema::Resident { process, time_us, kib: *kib });
            }
            Event::Ended(process) => {
                self.known.remove(&process.id);
                names.forget(process);
            }
            Event::Engine(engine) => self.tables.batch.engines.push(engine.name().into()),
            Event::Notice(text) => self.tables.batch.notices.push(text.clone()),
            Event::Fallback(_) => {}
        }
        self.tables.batch.notices.append(&mut names.warnings);
    }

    /// Takes what has been added, as of `elapsed_ns`.
    pub fn take(&mut self, elapsed_ns: u64, finished: bool) -> Batch {
        self.states.finish(&mut self.tables.batch.samples);
        Batch { elapsed_us: self.time_us(elapsed_ns), finished, ..std::mem::take(&mut self.tables.batch) }
    }

    fn time_us(&self, elapsed_ns: u64) -> u64 {
        elapsed_ns.saturating_sub(self.from_ns) / 1000
    }

    fn sample(&mut self, sample: &sampler::Sample, names: &mut Names) {
        let (frames, mut ids) = (&sample.stack.frames, std::mem::take(&mut self.last.1));
        ids.truncate(frames.iter().zip(&self.last.0.frames).take_while(|(frame, last)| frame.is_same(last)).count());
        let mut stack = ids.last().copied().unwrap_or(0);
        for frame in &frames[ids.len()..] {
            stack = self.push(stack, frame, &sample.thread.process, names);
            ids.push(stack);
        }
        self.last = (sample.stack.clone(), ids);
        let flags = [
            (flag::RUNNING, sample.activity == Activity::Running),
            (flag::RAN_LAST, sample.activity == Activity::RanLast),
            (flag::GIL, sample.stack.gil),
            (flag::GC, sample.stack.gc),
        ];
        let mut recorded = schema::Sample {
            thread: self.thread(&sample.thread),
            time_us: self.time_us(sample.time_ns),
            stack,
            ticks: sample.ticks,
            flags: flags.iter().filter(|(_, set)| *set).map(|(bit, _)| bit).sum(),
            agent_set: sample.stack.found.agent_set,
            set_size: sample.stack.found.set_size,
            ..Default::default()
        };
        if let Some(model) = &sample.stack.found.model {
            self.states.describe(&mut recorded, model, &mut self.tables);
        }
        self.tables.batch.samples.push(recorded);
    }

    /// The stack `parent` with `frame` called from it.
    fn push(&mut self, parent: u32, frame: &sampler::Frame, process: &ProcessInfo, names: &mut Names) -> u32 {
        let frame = match frame {
            sampler::Frame::Python { code, line, class, notes } => {
                let class = self.tables.string(class.as_deref().unwrap_or_default());
                let tables = &mut self.tables;
                let notes =
                    notes.iter().map(|it| Note { key: tables.string(it.0), value: tables.string(&it.1) }).collect();
                Frame { function: self.python_function(code, process), line: *line, class, notes, ..Default::default() }
            }
            sampler::Frame::Native { binary, address, function, interpreter } => {
                let key = (binary.id, *address, *interpreter);
                let frames = self.native.get(&key).unwrap_or_else(|| {
                    // The interpreter's lines and inlined calls would multiply the stacks, and are not shown.
                    let named = names.native(binary, *address, *function, binary.is_interpreter());
                    let kind = if *interpreter { FunctionKind::Interpreter } else { FunctionKind::Native };
                    let path = binary.path.to_string_lossy();
                    let frames = named.iter().map(|frame| self.native_frame(kind, frame, &path)).collect();
                    self.native.set(key, frames)
                });
                return frames.iter().fold(parent, |parent, frame| self.tables.stack(parent, *frame));
            }
            sampler::Frame::Jit(address) => match names.jit(process, *address) {
                Some(name) => self.plain(FunctionKind::Native, &name, "jit"),
                None => self.plain(FunctionKind::Native, "[unknown]", "jit"),
            },
            sampler::Frame::Freed => self.plain(FunctionKind::Python, "[freed]", "unknown"),
            sampler::Frame::Gap => self.plain(FunctionKind::Marker, "[gap]", ""),
            sampler::Frame::Truncated => self.plain(FunctionKind::Marker, "[truncated]", ""),
        };
        let frame = self.tables.frame(frame);
        self.tables.stack(parent, frame)
    }

    /// A frame that has nothing but its function.
    fn plain(&mut self, kind: FunctionKind, name: &str, path: &str) -> Frame {
        let (name, path) = (self.tables.string(name), self.tables.string(path));
        let function = self.tables.function(Function { kind: kind.into(), name, path, ..Default::default() });
        Frame { function, ..Default::default() }
    }

    /// The id of a frame in the binary at `path`.
    pub fn native_frame(&mut self, kind: FunctionKind, named: &symbolizer::Frame, path: &str) -> u32 {
        let file = self.tables.string(named.file.as_deref().unwrap_or_default());
        let frame = Frame { file, line: named.line.unwrap_or(0), ..self.plain(kind, &named.name, path) };
        self.tables.frame(frame)
    }

    fn python_function(&mut self, code: &Code, process: &ProcessInfo) -> u32 {
        self.known(process).python.get(&code.id).unwrap_or_else(|| {
            let (name, path) = (self.tables.string(&code.qualname), self.tables.string(&code.file));
            let short_path = self.short_paths.get(&path).unwrap_or_else(|| {
                let root = PathBuf::from(format!("/proc/{}/root", process.pid));
                let short = package_path(if root.exists() { &root } else { "/".as_ref() }, &code.file);
                self.short_paths.set(path, self.tables.string(short))
            });
            let function =
                Function { kind: FunctionKind::Python.into(), name, path, first_line: code.first_line, short_path };
            let id = self.tables.function(function);
            self.known(process).python.set(code.id, id)
        })
    }

    /// The id of a process.
    pub fn process(&mut self, process: &ProcessInfo) -> u32 {
        self.known(process).process
    }

    fn known(&mut self, process: &ProcessInfo) -> &mut Known {
        let define = || {
            self.tables.batch.processes.push(schema::Process {
                pid: process.pid as u32,
                parent_pid: process.parent as u32,
                name: process.name.clone(),
                command: process.command.clone(),
                rank: process.rank.map(|rank| rank.rank),
                ranks: process.rank.and_then(|rank| rank.of),
            });
            self.processes += 1;
            Known { process: self.processes, threads: Cache::default(), python: Cache::default() }
        };
        self.known.entry(process.id).or_insert_with(define)
    }

    fn thread(&mut self, thread: &ThreadInfo) -> u32 {
        self.known(&thread.process).threads.get(&thread.id).unwrap_or_else(|| {
            let process = self.process(&thread.process);
            self.tables.batch.threads.push(schema::Thread {
                process,
                tid: thread.tid as u32,
                name: thread.name.clone(),
            });
            self.threads += 1;
            let id = self.threads;
            self.known(&thread.process).threads.set(thread.id, id)
        })
    }
}
