//! Decides which engine samples each running thread, and keeps the kernel's ticks in step with that.

use std::io;

use crate::access;
use crate::engine::{Engine, Engines, Need};
use crate::event::{Event, Loss};
use crate::outbox::Outbox;
use crate::python::Layout;
use crate::tree::{Position, Thread};

/// For how long a sleeping thread keeps its tick, and with it a ring and some descriptors.
const KEPT_ASLEEP_NS: u64 = 2_000_000_000;
/// The same when other threads may need the ring's locked memory.
const KEPT_BRIEFLY_NS: u64 = 10_000_000;
const RETRY_AFTER_NS: u64 = 1_000_000_000;

/// The engines, and which of them may be used.
pub struct Assigner {
    /// The engines.
    pub engines: Engines,
    /// The one that the user named.
    pub named: Option<Engine>,
    /// How many threads were running at the last look.
    pub running: usize,
    rate_hz: f64,
    unusable: Vec<Engine>,
}

/// What comes back with a thread's snapshots from `bpf`.
fn key(thread: &Thread) -> u64 {
    (thread.info.process.pid as u64) << 32 | thread.info.tid as u64
}

/// The pid and thread id in a key.
pub fn ids(key: u64) -> (i32, i32) {
    ((key >> 32) as i32, key as i32)
}

impl Assigner {
    /// `named` is `None` for `auto`.
    pub fn new(named: Option<Engine>, period_ns: f64) -> Self {
        Self { engines: Engines::new(period_ns), named, running: 1, rate_hz: 1e9 / period_ns, unusable: Vec::new() }
    }

    /// The engine for a process with this interpreter, when no thread of it needs another.
    pub fn usual(&self, layout: Option<&Layout>) -> Engine {
        let cheapest = if layout.is_some() { Engine::Bpf } else { Engine::Perf };
        self.named.unwrap_or(if self.unusable.contains(&cheapest) { Engine::Ptrace } else { cheapest })
    }

    fn choose(&self, thread: &Thread, layout: Option<&Layout>, time: u64) -> Engine {
        // A library's own thread, such as one of BLAS or OpenMP, need not be stopped for Python frames that it lacks.
        let is_native = thread.plan.python.is_none() && thread.deepest.is_some();
        match self.usual(layout) {
            _ if self.named.is_none() && thread.demotion.holds(time) => Engine::Ptrace,
            Engine::Ptrace if is_native => self.usual(None),
            usual => usual,
        }
    }

    /// Gets the usual engine ready for a process, so that the first tick does not wait for that, and gives it.
    pub fn prepare(&mut self, layout: Option<&Layout>, outbox: &mut Outbox) -> Result<Engine, String> {
        let engine = self.usual(layout);
        let ready = match (engine, access::throttle(self.rate_hz)) {
            (Engine::Bpf | Engine::Perf, Some(reason)) => Err(reason),
            (Engine::Bpf, _) => {
                self.engines.prepare_bpf(layout).map_err(|error| access::explain_engine(engine, &error))
            }
            _ => engine.check(),
        };
        match ready {
            Err(reason) if self.named.is_none() && engine != Engine::Ptrace => {
                self.give_up(engine, &reason, outbox);
                self.prepare(layout, outbox).map_err(|also| format!("{reason}, and {also}"))
            }
            other => other.map(|()| engine),
        }
    }

    /// Leaves the kernel's tick, or says that it falls short, if the kernel has begun to throttle it.
    pub fn mind_throttle(&mut self, outbox: &mut Outbox) {
        let is_usable = |engine: &Engine| !self.unusable.contains(engine) && self.named.is_none_or(|it| it == *engine);
        let ticking = Vec::from_iter([Engine::Bpf, Engine::Perf].into_iter().filter(is_usable));
        let Some(reason) = ticking.first().and_then(|_| access::throttle(self.rate_hz)) else { return };
        match self.named {
            Some(_) => outbox.say(Event::Notice, format!("ticks may be missing, since {reason}")),
            None => ticking.into_iter().for_each(|engine| self.give_up(engine, &reason, outbox)),
        }
    }

    fn give_up(&mut self, engine: Engine, reason: &str, outbox: &mut Outbox) {
        self.unusable.push(engine);
        outbox.say(Event::Fallback, format!("using ptrace, since {reason}"));
    }

    fn need<'a>(&self, thread: &'a Thread, layout: Option<&'a Layout>) -> Need<'a> {
        Need {
            key: key(thread),
            tid: thread.info.tid,
            run_ns: thread.counters.run_ns,
            layout,
            plan: &thread.plan,
            stack_bytes: thread
                .deepest
                .map_or(u64::MAX, |deepest| deepest.saturating_mul(2).max(4096) + 4096)
                .min(1 << 16),
            is_new: thread.deepest.is_none(),
            among: self.running,
        }
    }

    /// Sees to a thread that was found running at a look that stands for `ticks`. `true` if it is to be stopped now.
    pub fn cover(
        &mut self,
        thread: &mut Thread,
        layout: Option<&Layout>,
        ticks: u32,
        time: u64,
        outbox: &mut Outbox,
    ) -> bool {
        if thread.ticking.is_some() {
            return false;
        }
        let engine = self.choose(thread, layout, time);
        if engine != Engine::Ptrace && time >= thread.retry_at {
            match self.engines.start(engine, &self.need(thread, layout)) {
                Ok(ticking) => {
                    // It has been running for some part of the time since the last look.
                    thread.owed_ticks = thread.owed_ticks.max(f64::from(ticks.saturating_sub(1)) / 2.0);
                    thread.ticking = Some(ticking);
                    outbox.using(engine);
                    return false;
                }
                Err(error) if is_exiting(thread, &error) => return false,
                Err(error) => self.failed(engine, &error, thread, time, outbox),
            }
        }
        let by_ptrace = self.named.is_none_or(|named| named == Engine::Ptrace);
        if by_ptrace {
            outbox.using(Engine::Ptrace);
        } else {
            outbox.lose(Some(&thread.info), Loss::NoEngine, ticks.into());
        }
        by_ptrace
    }

    fn failed(&mut self, engine: Engine, error: &io::Error, thread: &mut Thread, time: u64, outbox: &mut Outbox) {
        let reason = access::explain_engine(engine, error);
        thread.retry_at = time + RETRY_AFTER_NS;
        match self.named {
            Some(_) => outbox.say(Event::Notice, format!("some threads are not sampled: {reason}")),
            None if engine.check().is_err() && error.kind() != io::ErrorKind::OutOfMemory => {
                self.give_up(engine, &reason, outbox)
            }
            None => outbox.say(Event::Fallback, format!("using ptrace for some threads, since {reason}")),
        }
    }

    /// Brings a thread's tick up to date with what decoding has shown, or ends it.
    pub fn steer(&mut self, thread: &mut Thread, layout: Option<&Layout>, time: u64, outbox: &mut Outbox) {
        let Some(mut ticking) = thread.ticking.take() else { return };
        let is_in_the_way = ticking.engine() == Engine::Perf && self.engines.is_short_of_rings();
        let kept_until = thread.last_ran.0 + if is_in_the_way { KEPT_BRIEFLY_NS } else { KEPT_ASLEEP_NS };
        let is_wanted = ticking.engine() == self.choose(thread, layout, time) && time < kept_until;
        let keep = is_wanted && self.engines.update(&mut ticking, &self.need(thread, layout));
        thread.ticking = Some(ticking);
        if !keep {
            self.release(thread, outbox);
            if is_wanted && thread.position == Position::Running {
                self.cover(thread, layout, 0, time, outbox);
            }
        }
    }

    /// Ends a thread's tick, keeping what it has taken.
    pub fn release(&mut self, thread: &mut Thread, outbox: &mut Outbox) {
        drain(thread, outbox);
        if let Some(ticking) = thread.ticking.take() {
            self.engines.stop(ticking);
        }
    }
}

/// Whether that is why the kernel would not tick `thread`.
fn is_exiting(thread: &Thread, error: &io::Error) -> bool {
    let stat = || crate::tree::files::stat(thread.info.process.pid, thread.info.tid);
    error.raw_os_error() == Some(libc::ESRCH) || stat().is_none_or(|stat| stat.vsize == 0)
}

/// Moves the snapshots from a thread's own ring, if it has one, to what waits for decoding.
pub fn drain(thread: &mut Thread, outbox: &mut Outbox) {
    if let Some(mut ticking) = thread.ticking.take() {
        let lost = ticking.drain(|snapshot| thread.take_ticked(snapshot));
        outbox.lose(Some(&thread.info), Loss::RingFull, lost);
        thread.ticking = Some(ticking);
    }
}
