//! Makes up runs from stacks written as text.

use std::path::Path;

use modelly_spy::recording::schema::{Batch, Frame, Function, FunctionKind, Process, Run, Sample, Stack, Thread, flag};
use modelly_spy::recording::{Existing, Writer};

/// 2026-02-02T02:40:00Z.
pub const START_US: u64 = 1_770_000_000_000_000;

pub struct MadeRun {
    pub batches: Vec<Batch>,
    /// Everything defined so far.
    all: Batch,
    tick_us: u64,
    now_us: u64,
    /// What the next samples have.
    pub thread: u32,
    pub flags: u32,
    pub step: Option<u64>,
}

/// The id of `entry`, which is defined in `new` if `all` lacks it.
fn define<T: PartialEq + Clone>(all: &mut Vec<T>, new: &mut Vec<T>, entry: T) -> u32 {
    let index = all.iter().rposition(|known| *known == entry).unwrap_or_else(|| {
        all.push(entry.clone());
        new.push(entry);
        all.len() - 1
    });
    index as u32 + 1
}

macro_rules! define {
    ($run:ident . $table:ident, $entry:expr) => {{
        let entry = $entry;
        define(&mut $run.all.$table, &mut $run.batches.last_mut().unwrap().$table, entry)
    }};
}

impl MadeRun {
    /// A run with one running thread, 100, of process 100.
    pub fn new(rate: u64) -> Self {
        let run = Run { start_unix_us: START_US, rate_hz: rate as f64, host: "node1".into(), ..Run::default() };
        let batches = vec![Batch { run: Some(run), engines: vec!["ptrace".into()], ..Batch::default() }];
        let (all, tick_us) = (Batch::default(), 1_000_000 / rate);
        let mut made = Self { batches, all, tick_us, now_us: 0, thread: 0, flags: flag::RUNNING, step: None };
        made.on_thread(100, 1, None, 100, "main");
        made
    }

    /// One at 100 Hz with the stacks of folded text.
    pub fn of(folded: &str) -> Self {
        let mut run = Self::new(100);
        for (stack, ticks) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
            run.ticks(stack, ticks.parse().unwrap());
        }
        run
    }

    pub fn header(&mut self) -> &mut Run {
        self.batches[0].run.as_mut().unwrap()
    }

    pub fn on_thread(&mut self, pid: u32, parent_pid: u32, rank: Option<u32>, tid: u32, name: &str) -> &mut Self {
        let command = vec!["/usr/bin/python3".into(), "-u".into(), "/work/model.py".into()];
        let process = Process { pid, parent_pid, name: "python3".into(), command, rank, ..Process::default() };
        let process = define!(self.processes, process);
        self.thread = define!(self.threads, Thread { process, tid, name: name.into() });
        self
    }

    pub fn frame(&mut self, kind: FunctionKind, name: &str, path: &str, line: u32, class: &str) -> u32 {
        let source = if kind == FunctionKind::Native && line != 0 { "/src/kernel.c" } else { "" };
        let [name, path, class, file] = [name, path, class, source].map(|text| match text {
            "" => 0,
            text => define!(self.strings, text.to_owned()),
        });
        let function = define!(self.functions, Function { kind: kind.into(), name, path, ..Function::default() });
        define!(self.frames, Frame { function, line, class, file, ..Frame::default() })
    }

    /// A frame is `name[<class>][@path][#line]`. A path that ends in `.py` is Python, and `/python` the interpreter.
    fn parse(&mut self, text: &str) -> u32 {
        let (text, line) = text.split_once('#').map_or((text, 0), |(text, line)| (text, line.parse().unwrap()));
        let (text, path) = text.split_once('@').unwrap_or((text, "/work/model.py"));
        let (name, class) = text.strip_suffix('>').and_then(|text| text.split_once('<')).unwrap_or((text, ""));
        let kind = match path {
            _ if name.starts_with('[') => FunctionKind::Marker,
            "/python" => FunctionKind::Interpreter,
            _ if path.ends_with(".py") => FunctionKind::Python,
            _ => FunctionKind::Native,
        };
        self.frame(kind, name, path, line, class)
    }

    /// Adds one sample a tick.
    pub fn ticks(&mut self, stack: &str, ticks: u32) -> &mut Self {
        let frames: Vec<u32> = stack.split(';').map(|frame| self.parse(frame)).collect();
        (0..ticks).for_each(|_| self.sample(&frames, 1));
        self
    }

    /// Adds one sample that stands for several ticks.
    pub fn long_sample(&mut self, stack: &str, ticks: u32) -> &mut Self {
        let frames: Vec<u32> = stack.split(';').map(|frame| self.parse(frame)).collect();
        self.sample(&frames, ticks);
        self
    }

    /// The first tick is half a period into the run, and a batch closes each second.
    pub fn sample(&mut self, frames: &[u32], ticks: u32) {
        let stack = frames.iter().fold(0, |parent, &frame| define!(self.stacks, Stack { parent, frame }));
        self.now_us += self.tick_us * u64::from(ticks);
        let Self { thread, flags, step, now_us, .. } = *self;
        let time_us = now_us - self.tick_us / 2;
        let batch = self.batches.last_mut().unwrap();
        batch.samples.push(Sample { thread, time_us, stack, ticks, flags, step, ..Sample::default() });
        batch.elapsed_us = now_us;
        if now_us % 1_000_000 == 0 {
            self.batches.push(Batch { elapsed_us: now_us, ..Batch::default() });
        }
    }

    /// Adds the run to the file, and gives the file's length after each batch.
    pub fn save(mut self, path: &Path) -> Vec<u64> {
        self.batches.last_mut().unwrap().finished = true;
        let mut writer = Writer::open(path, Existing::Append).unwrap();
        self.batches.iter().map(|batch| writer.write(batch).map(|()| writer.bytes()).unwrap()).collect()
    }
}
