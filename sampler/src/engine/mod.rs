//! The three ways to take a snapshot of a running thread, and the choice among them.

mod bpf;
mod perf;
mod ptrace;
mod ticker;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use bpf::Bpf;
pub use ptrace::{Stop, Tracer};
use ticker::Ticker;

use crate::access;
use crate::python::Layout;
use crate::snapshot::{Plan, Snapshot};

/// A way to sample running threads. Sleeping ones are read through `/proc` under all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Engine {
    /// A BPF program copies native and Python stacks.
    Bpf,
    /// The kernel copies the native stack.
    Perf,
    /// The thread is stopped and read.
    Ptrace,
}

impl Engine {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Perf => "perf",
            Self::Ptrace => "ptrace",
        }
    }

    /// Whether it works on this host for this user. The error says why not, and what would help.
    pub fn check(self) -> Result<(), String> {
        let mut engines = Engines::new(1e9);
        let own = nix::unistd::gettid().as_raw();
        let plan = &Plan::default();
        let need = Need { key: 0, tid: own, run_ns: 0, layout: None, plan, stack_bytes: 8192, is_new: true, among: 64 };
        let result = match self {
            Self::Ptrace => access::try_ptrace(),
            _ => engines.start(self, &need).map(drop),
        };
        result.map_err(|error| access::explain_engine(self, &error))
    }

    /// Whether it can copy a stack with so many bytes and Python frames.
    pub(crate) fn reaches(self, stack_bytes: u64, python_frames: usize) -> bool {
        match self {
            Self::Bpf => stack_bytes + 4096 < bpf::MOST_STACK_BYTES && python_frames < bpf::MOST_FRAMES,
            Self::Perf => stack_bytes < perf::MOST_STACK_BYTES,
            Self::Ptrace => true,
        }
    }
}

/// What it takes to have the kernel tick one thread.
pub struct Need<'a> {
    /// Comes back with each of its snapshots.
    pub key: u64,
    /// Its id.
    pub tid: i32,
    /// How long it has run.
    pub run_ns: u64,
    /// Its process's interpreter.
    pub layout: Option<&'a Layout>,
    /// What `bpf` is to copy.
    pub plan: &'a Plan,
    /// How much stack `perf` is to copy.
    pub stack_bytes: u64,
    /// Whether that is a guess, for a thread that has given no sample yet.
    pub is_new: bool,
    /// How many threads are running, and so share the memory for rings.
    pub among: usize,
}

/// A thread that the kernel is ticking. It is to be given back to [`Engines::stop`].
pub struct Ticking {
    /// Its tick.
    pub ticker: Ticker,
    /// Whether ticks that fall inside the kernel give samples.
    pub in_kernel: bool,
    output: Output,
}

enum Output {
    Bpf { key: u64, layout: Option<Box<Layout>>, plan: Plan, _links: [OwnedFd; 2] },
    Perf { ring: perf::Ring, is_first: bool },
}

impl Ticking {
    /// The engine behind it.
    pub fn engine(&self) -> Engine {
        match self.output {
            Output::Bpf { .. } => Engine::Bpf,
            Output::Perf { .. } => Engine::Perf,
        }
    }

    fn ring_bytes(&self) -> usize {
        if let Output::Perf { ring, .. } = &self.output { ring.size() } else { 0 }
    }

    /// Hands over the snapshots in a `perf` ring, and counts those that did not fit.
    pub fn drain(&mut self, take: impl FnMut(Snapshot)) -> u64 {
        if let Output::Perf { ring, .. } = &mut self.output { ring.drain(take) } else { 0 }
    }
}

/// The state that the engines share between threads.
pub struct Engines {
    /// The `ptrace` engine.
    pub tracer: Tracer,
    bpf: Option<Bpf>,
    period_ns: f64,
    in_kernel: bool,
    ring_budget: usize,
    /// How much of that is in use.
    ring_bytes: usize,
}

impl Engines {
    /// Nothing is opened until a thread needs it.
    pub fn new(period_ns: f64) -> Self {
        let ring_budget = perf::ring_budget();
        Self { tracer: Tracer::default(), bpf: None, period_ns, in_kernel: true, ring_budget, ring_bytes: 0 }
    }

    /// Does the slow part of starting `bpf` for the first time.
    pub fn prepare_bpf(&mut self, layout: Option<&Layout>) -> io::Result<()> {
        self.bpf()?.program(layout).map(drop)
    }

    fn bpf(&mut self) -> io::Result<&mut Bpf> {
        let bpf = self.bpf.take().map_or_else(Bpf::new, Ok)?;
        Ok(self.bpf.insert(bpf))
    }

    /// A ring for a tenth of a second, in case we are kept from a core, as far as this thread's share goes.
    /// A new thread's is for a few milliseconds: a large one takes longer to make than some threads live.
    fn ring_size(&self, need: &Need<'_>) -> usize {
        let span_ns = if need.is_new { 5e6 } else { 1e8 };
        let wanted = (need.stack_bytes as f64 * (3.0 + span_ns / self.period_ns)) as usize;
        wanted.next_power_of_two().min(4 << 20).min(self.ring_budget / need.among.max(1))
    }

    /// Has the kernel tick a thread, with `bpf` or `perf`.
    pub fn start(&mut self, engine: Engine, need: &Need<'_>) -> io::Result<Ticking> {
        let period_ns = self.period_ns;
        let (mut ticker, in_kernel, output) = if engine == Engine::Bpf {
            let bpf = self.bpf()?;
            let ticker = Ticker::open(need.tid, period_ns, true, |_| {})?;
            let mut attach = |event: i32| bpf.attach(event, need.key, need.layout);
            let _links = [attach(ticker.steady.as_raw_fd())?, attach(ticker.first.as_raw_fd())?];
            bpf.set_plan(need.key, need.plan)?;
            let layout = need.layout.map(|layout| Box::new(*layout));
            (ticker, true, Output::Bpf { key: need.key, layout, plan: need.plan.clone(), _links })
        } else {
            let size = self.ring_size(need);
            let open = |in_kernel| perf::Ring::open(need.tid, period_ns, in_kernel, size, need.stack_bytes);
            let (ticker, ring) = match open(self.in_kernel) {
                Err(error) if self.in_kernel && error.kind() == io::ErrorKind::PermissionDenied => {
                    self.in_kernel = false;
                    open(false)?
                }
                other => other?,
            };
            (ticker, self.in_kernel, Output::Perf { ring, is_first: need.is_new })
        };
        ticker.start(need.run_ns)?;
        let ticking = Ticking { ticker, in_kernel, output };
        self.ring_bytes += ticking.ring_bytes();
        Ok(ticking)
    }

    /// Whether rings that are not in use should be given up, so that threads that wake can have theirs.
    pub fn is_short_of_rings(&self) -> bool {
        self.ring_bytes > self.ring_budget / 2
    }

    /// Brings `ticking` up to date with `need`. `false` if it must be started again for that.
    pub fn update(&mut self, ticking: &mut Ticking, need: &Need<'_>) -> bool {
        ticking.ticker.dither(need.run_ns);
        match (&mut ticking.output, &self.bpf) {
            (Output::Bpf { layout, plan, .. }, Some(bpf)) => {
                if plan != need.plan && bpf.set_plan(need.key, need.plan).is_ok() {
                    plan.clone_from(need.plan);
                }
                layout.as_deref() == need.layout
            }
            (Output::Perf { ring, is_first }, _) => {
                let cramped = (ring.size() as u64 / ring.stack_bytes) as f64 * self.period_ns < 5e7;
                let holds_others_up = ring.size() > (2 * self.ring_budget / need.among.max(1)).max(128 << 10);
                let fitting = need.stack_bytes.min(ring.size() as u64 / 3).min(perf::MOST_STACK_BYTES) & !7;
                let would_hold_more = fitting <= ring.stack_bytes / 2 || (*is_first && !need.is_new);
                !(fitting > ring.stack_bytes || (cramped && would_hold_more) || holds_others_up)
            }
            (Output::Bpf { .. }, None) => false,
        }
    }

    /// How many ticks of these threads there is room for between two drains.
    pub fn room<'a>(&self, threads: impl Iterator<Item = &'a Ticking>) -> u32 {
        let (mut room, mut sharing) = (u64::MAX, 0);
        for ticking in threads {
            match &ticking.output {
                Output::Perf { ring, .. } => room = room.min(ring.size() as u64 / ring.stack_bytes),
                Output::Bpf { .. } => sharing += 1,
            }
        }
        let shared = self.bpf.as_ref().filter(|_| sharing > 0).map(|bpf| bpf.room() / sharing);
        room.min(shared.unwrap_or(u64::MAX)).min(u32::MAX.into()) as u32
    }

    /// Stops ticking a thread.
    pub fn stop(&mut self, ticking: Ticking) {
        self.ring_bytes -= ticking.ring_bytes();
        if let (Output::Bpf { key, .. }, Some(bpf)) = (&ticking.output, &mut self.bpf) {
            bpf.forget(*key);
        }
    }

    /// Hands over the snapshots that `bpf` has taken, each with its thread's key, and counts those that it lost.
    pub fn drain_bpf(&mut self, take: impl FnMut(u64, Snapshot)) -> u64 {
        self.bpf.as_mut().map_or(0, |bpf| bpf.drain(take))
    }
}
