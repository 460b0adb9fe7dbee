//! Takes raw stacks from live processes: copy at the tick, think later.
//!
//! [`Sampler::start`] runs the loop in `session` on a thread of its own. An `engine` fills a `snapshot` of each thread
//! in the `tree`; `decode` has `unwind` and `python` read it and `join` their frames; and [`Batch`]es come out.

pub mod access;
mod arch;
mod assign;
mod capture;
mod clock;
mod control;
mod decode;
pub mod discover;
mod engine;
mod event;
mod forecast;
#[cfg(any(test, feature = "hostile"))]
pub mod hostile;
pub mod inspect;
mod join;
pub mod memory;
pub mod mpi;
mod outbox;
pub mod probe;
mod python;
mod session;
mod snapshot;
mod space;
mod tree;
mod unwind;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use access::Error;
pub use clock::now;
pub use control::Control;
use crossbeam_channel::Receiver;
pub use engine::Engine;
pub use event::{Activity, Batch, Event, Frame, Loss, ProcessInfo, Rank, Sample, Stack, ThreadInfo};
use nix::sys::signal::{SigSet, Signal};
pub use python::Code;
pub use space::{Binary, Image};

const THREAD_NAME: &str = "sampler";

/// How to sample.
#[derive(Clone)]
pub struct Config {
    /// Ticks a second.
    pub rate_hz: f64,
    /// `None` for the cheapest that is permitted, thread by thread.
    pub engine: Option<Engine>,
    /// Whether to sample descendants too, present and future.
    pub follow_children: bool,
    /// When to stop, by the clock.
    pub duration: Option<Duration>,
    /// Whether to go on when no named process is left, for [`Control::add`].
    pub open_ended: bool,
    /// How often the ticks of a sleep that is still going on are delivered.
    pub sleep_interval: Duration,
    /// What to read from the variables of Python frames.
    pub probes: Option<Arc<dyn probe::Probes>>,
}

impl Default for Config {
    fn default() -> Self {
        let sleep_interval = Duration::from_millis(500);
        Self {
            rate_hz: 199.0,
            engine: None,
            follow_children: true,
            duration: None,
            open_ended: false,
            sleep_interval,
            probes: None,
        }
    }
}

/// Sampling that is under way. Dropping it stops it.
pub struct Sampler {
    /// What it yields. The channel closes when sampling has ended and every target is free.
    pub batches: Receiver<Batch>,
    /// Steers it.
    pub control: Control,
    /// When it began.
    pub started: SystemTime,
    /// The same moment by [`now`].
    pub started_ns: u64,
}

/// Blocks `SIGCHLD`, by which the sampler learns of a stop. To be called before the process has any other thread.
pub fn prepare_process() {
    // SAFETY: no handler is installed. If the signal were ignored, as a parent may leave it, it would not be sent.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let _ = SigSet::from(Signal::SIGCHLD).thread_block();
}

impl Sampler {
    /// Starts to sample `pids`.
    pub fn start(config: Config, pids: &[i32]) -> Result<Self, Error> {
        if std::fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into()) {
            return Err(Error::ForeignProc);
        }
        let (outbox, batches) = outbox::Outbox::new();
        let session = session::Session::new(config, pids, outbox)?;
        let ((orders, inbox), (begun, start)) = (crossbeam_channel::unbounded(), crossbeam_channel::bounded(1));
        let thread = std::thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
            be_punctual();
            session.run(&control::Inbox(inbox), |time| begun.send((SystemTime::now(), time)).unwrap_or(()));
        })?;
        let (started, started_ns) = start.recv().map_err(std::io::Error::other)?;
        Ok(Self { batches, control: Control { orders, thread: thread.thread().clone() }, started, started_ns })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.control.stop();
        self.batches.iter().for_each(drop);
    }
}

/// Asks the scheduler to wake this thread on time. Neither request needs privilege, or gives it more time in all.
fn be_punctual() {
    // With slack, our wake-up would be merged with the target's own timers, and see it only just after they expire.
    let _ = nix::sys::prctl::set_timerslack(1);
    // SAFETY: all zeroes is a valid `sched_attr`, and both calls get one with its true size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0 {
            // From Linux 6.12, a thread that asks for short turns may take a busy core as soon as it wakes.
            attributes.sched_runtime = 200_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
