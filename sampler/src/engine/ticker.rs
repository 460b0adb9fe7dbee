//! A dithered perf_event tick on one thread's time on a core, for the `bpf` and `perf` engines.

use std::io;
use std::os::fd::AsRawFd;

use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter};

/// How many ticks pass before the period is drawn again. Each change interrupts the thread once more.
const TICKS_A_PERIOD: f64 = 32.0;
/// How soon a thread that has just been found running gives its first sample.
const FIRST_TICK_NS: u64 = 100_000;

nix::ioctl_write_int_bad!(refresh, nix::request_code_none!(b'$', 2));
nix::ioctl_write_ptr!(set_period, b'$', 4, u64);

/// The events that tick one thread. Dropping it stops them.
pub struct Ticker {
    /// The steady tick.
    pub steady: Counter,
    /// Fires once, at once. Without it a thread that lives for less than a period would never be seen.
    pub first: Counter,
    period_ns: f64,
    /// By what fraction the rate is now off its mean.
    deviation: f64,
    /// The thread's run time when the period was last drawn.
    drawn_at_ns: u64,
}

impl Ticker {
    /// Opens the events, stopped. `in_kernel` takes privilege, and makes them tick inside system calls too.
    pub fn open(tid: i32, period_ns: f64, in_kernel: bool, configure: impl Fn(&mut Builder)) -> io::Result<Self> {
        let open = |period| {
            // The software clock, since virtual machines often have no cycle counter.
            let mut builder = Builder::new().kind(Software::CPU_CLOCK).observe_pid(tid);
            builder.sample_period(period).exclude_kernel(!in_kernel).clockid(Clock::MONOTONIC);
            configure(&mut builder);
            builder.build()
        };
        Ok(Self {
            steady: open(period_ns as u64)?,
            first: open(FIRST_TICK_NS)?,
            period_ns,
            deviation: 0.0,
            drawn_at_ns: 0,
        })
    }

    /// Starts ticking a thread that has run for `run_ns`.
    pub fn start(&mut self, run_ns: u64) -> io::Result<()> {
        self.draw(run_ns);
        // SAFETY: this request takes a number, and the descriptor is an open event.
        unsafe { refresh(self.first.as_raw_fd(), 1) }?;
        self.steady.enable()
    }

    /// Changes the period now and then, so that the tick cannot stay in step with a loop in the target.
    pub fn dither(&mut self, run_ns: u64) {
        if run_ns.saturating_sub(self.drawn_at_ns) as f64 >= self.ticks_a_period() * self.period_ns {
            self.draw(run_ns);
        }
    }

    fn ticks_a_period(&self) -> f64 {
        TICKS_A_PERIOD.max(30e6 / self.period_ns)
    }

    fn draw(&mut self, run_ns: u64) {
        // Each faster stretch is followed by one that is as much slower.
        self.deviation = if self.deviation > 0.0 { -self.deviation } else { 0.02 + 0.08 * fastrand::f64() };
        // A change restarts the period, which loses half a tick on average.
        let period = (self.period_ns / (1.0 + self.deviation + 0.5 / self.ticks_a_period())) as u64;
        // SAFETY: this request reads one word, and the descriptor is an open event. It fails once the thread is gone.
        let _ = unsafe { set_period(self.steady.as_raw_fd(), &period) };
        self.drawn_at_ns = run_ns;
    }
}
