//! One thread: whether it runs, and what has been taken from it but not yet decoded.

use std::io;
use std::sync::Arc;

use super::files::{self, Counters, Polled, Position};
use crate::engine::Ticking;
use crate::event::{Activity, ProcessInfo, Stack, ThreadInfo, next_id};
use crate::forecast::Forecast;
use crate::probe::ThreadMemory;
use crate::snapshot::{Plan, Snapshot};

/// For how long after it ran a thread is looked at on every tick.
const ACTIVE_FOR_NS: u64 = 250_000_000;
/// How often the counters of a thread that only runs are read under `ptrace`, which has little use for them.
const COUNT_EVERY_NS: u64 = 20_000_000;

/// Something to decode or to count, in time order.
pub enum Taken {
    /// A running thread, for so many ticks.
    Running(Snapshot, u32),
    /// A thread that has fallen asleep. Its ticks are counted by the `Slept` entries that follow.
    FellAsleep(Snapshot),
    /// Ticks in the last sleep, up to this time.
    Slept(u64, u32, Activity),
}

/// A sleep that is going on.
#[derive(Clone, Copy)]
struct Sleep {
    /// The session's count of ticks when this sleep's were last counted.
    counted_to: u64,
    activity: Activity,
}

/// The session's count of ticks, and the time of the last.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// The count.
    pub tick: u64,
    /// The time.
    pub time: u64,
}

/// A period for which `auto` uses `ptrace` on a thread that a cheaper engine does not do justice.
#[derive(Default)]
pub struct Demotion {
    until: u64,
    times: u32,
}

impl Demotion {
    /// Starts or prolongs it. Each new one lasts twice as long, since each begins with samples that fell short.
    pub fn renew(&mut self, time: u64) {
        self.times += u32::from(!self.holds(time));
        self.until = time + (1_000_000_000 << self.times.min(12));
    }

    /// Whether it holds at `time`.
    pub fn holds(&self, time: u64) -> bool {
        time < self.until
    }
}

/// A thread of a followed process.
pub struct Thread {
    /// How its samples name it.
    pub info: Arc<ThreadInfo>,
    /// When it was first seen.
    pub found_at: u64,
    /// Its scheduling counters when it was last looked at.
    pub counters: Counters,
    /// What it was doing then.
    pub position: Position,
    /// When it was last seen to have run, and for how long it had.
    pub last_ran: (u64, u64),
    /// Time that it was ready but had no core, and so no tick from the kernel, in ticks not yet given to a sample.
    pub owed_ticks: f64,
    /// How long it had run, or been ready to, while it was new or dormant and nobody looked.
    pub unwatched_ns: u64,
    /// What to copy from it.
    pub plan: Plan,
    /// What the prober keeps about it.
    pub probed: ThreadMemory,
    /// What its next snapshot will need.
    pub forecast: Forecast,
    /// The most native stack that it has been seen to use.
    pub deepest: Option<u64>,
    /// The kernel's tick on it.
    pub ticking: Option<Ticking>,
    /// Whether it needs `ptrace` for now.
    pub demotion: Demotion,
    /// When to try again to start the kernel's tick, after a failure.
    pub retry_at: u64,
    /// Its time in the kernel when that was last read, in clock ticks.
    pub kernel_time: Option<u64>,
    /// What waits for the next round of decoding.
    pub taken: Vec<Taken>,
    /// The stack of its last sleep, or why there is none.
    pub sleeping_stack: Result<Arc<Stack>, crate::event::Loss>,
    /// Its id in its own pid namespace.
    pub inner_tid: i32,
    /// Whether it has run since its children were last listed.
    pub may_have_forked: bool,
    looked_at: u64,
    counted_at: u64,
    active_until: u64,
    sleep: Option<Sleep>,
    schedstat: Option<Polled>,
    syscall: Polled,
}

impl Thread {
    /// Starts to follow a thread. `nested` says that its process is in a pid namespace below ours.
    pub fn open(process: &Arc<ProcessInfo>, tid: i32, nested: bool, time: u64) -> io::Result<Self> {
        let path = |name| format!("/proc/{}/task/{tid}/{name}", process.pid);
        let syscall = Polled::open(path("syscall"))?;
        let position = Position::read(&syscall)?;
        let name = files::stat(process.pid, tid).ok_or(io::ErrorKind::NotFound)?.comm;
        let inner_tid = nested.then(|| crate::access::status(tid)?.nspid?.pop()).flatten();
        Ok(Self {
            info: Arc::new(ThreadInfo { id: next_id(), tid, name, process: process.clone() }),
            found_at: time,
            counters: Counters::default(),
            position,
            last_ran: (time, 0),
            owed_ticks: 0.0,
            plan: Plan::default(),
            probed: ThreadMemory::default(),
            forecast: Forecast::default(),
            deepest: None,
            ticking: None,
            demotion: Demotion::default(),
            retry_at: 0,
            kernel_time: None,
            taken: Vec::new(),
            sleeping_stack: Err(crate::event::Loss::Woke),
            inner_tid: inner_tid.unwrap_or(tid),
            may_have_forked: true,
            unwatched_ns: 0,
            looked_at: u64::MAX,
            counted_at: 0,
            active_until: 0,
            sleep: None,
            schedstat: Polled::open(path("schedstat")).ok(),
            syscall,
        })
    }

    /// Whether it has slept for so long that it is looked at only when its process shows that some thread has run.
    pub fn is_dormant(&self, time: u64) -> bool {
        self.sleep.is_some() && time > self.active_until && self.counters.turns > 0
    }

    /// Whether a tick at which nobody looked would have given it a point, and did not.
    pub fn would_miss_ticks(&self) -> bool {
        let runs_unticked = self.position == Position::Running && self.ticking.is_none();
        runs_unticked || self.sleep.is_some_and(|sleep| sleep.activity == Activity::RanLast)
    }

    fn read_counters(&self) -> Option<Counters> {
        self.schedstat.as_ref().map_or(Some(Counters::default()), Counters::read)
    }

    /// A look at a thread that `ptrace` samples, if all that there is to see is that it runs on. Its counters wait.
    pub fn still_runs(&mut self, time: u64) -> bool {
        let is_known =
            self.position == Position::Running && self.ticking.is_none() && time < self.counted_at + COUNT_EVERY_NS;
        let runs = is_known && Position::read(&self.syscall).is_ok_and(|position| position == Position::Running);
        if runs {
            (self.looked_at, self.last_ran.0, self.unwatched_ns, self.may_have_forked) = (time, time, 0, true);
        }
        runs
    }

    /// Looks at it. `false` if it is still in the sleep that is already known; else that sleep ends at `before`.
    pub fn observe(&mut self, before: Moment, time: u64, period_ns: f64) -> bool {
        let (counters, looked_at) = (self.read_counters(), std::mem::replace(&mut self.looked_at, time));
        if self.sleep.is_some() && counters == Some(self.counters) && self.counters.turns > 0 {
            return false;
        }
        let was_watched = self.ticking.is_some() || looked_at == before.time;
        self.count_sleep(before);
        self.sleep = None;
        self.position = counters.and(Position::read(&self.syscall).ok()).unwrap_or(Position::Gone);
        let last = std::mem::replace(&mut self.counters, counters.unwrap_or_default());
        if counters.is_none() {
            self.counters = last;
        }
        if self.ticking.is_some() {
            self.owed_ticks += self.counters.wait_ns.saturating_sub(last.wait_ns) as f64 / period_ns;
        }
        let ready_ns = |counters: Counters| counters.run_ns + counters.wait_ns;
        // The counters of one that is new to us may go back to before an exec, or before it was asked for.
        let most_ns = if looked_at == u64::MAX { 2 * (time - before.time) } else { u64::MAX };
        let unwatched_ns = ready_ns(self.counters).saturating_sub(ready_ns(last)).min(most_ns);
        self.unwatched_ns = if was_watched { 0 } else { unwatched_ns };
        if last.turns > 0 || self.position == Position::Running {
            self.active_until = time + ACTIVE_FOR_NS;
        }
        self.last_ran = (time, self.counters.run_ns.saturating_sub(last.run_ns));
        (self.counted_at, self.may_have_forked) = (time, true);
        true
    }

    /// Whether it has been off the cores ever since it was last looked at, so that what was read is one state.
    pub fn has_held_still(&self) -> bool {
        let same_turn = self.read_counters().is_some_and(|counters| counters.turns == self.counters.turns);
        same_turn && (self.counters.turns > 0 || Position::read(&self.syscall).ok() == Some(self.position))
    }

    /// Notes the sleep that `snapshot` shows, which counts from tick `from`.
    pub fn fall_asleep(&mut self, snapshot: Snapshot, from: u64) {
        self.taken.push(Taken::FellAsleep(snapshot));
        self.sleep = Some(Sleep { counted_to: from, activity: Activity::Asleep });
    }

    /// Has it read again at the next look, even if it has not moved.
    pub fn forget_sleep(&mut self, at: Moment) {
        self.count_sleep(at);
        self.sleep = None;
    }

    /// Counts the ticks of its sleep, if it is in one, up to `until`.
    pub fn count_sleep(&mut self, until: Moment) {
        if let Some(sleep) = self.sleep.as_mut().filter(|sleep| sleep.counted_to < until.tick) {
            let ticks = until.tick - std::mem::replace(&mut sleep.counted_to, until.tick);
            self.taken.push(Taken::Slept(until.time, ticks.min(u32::MAX.into()) as u32, sleep.activity));
        }
    }

    /// Sets how its sleep counts from `from` on.
    pub fn set_sleep(&mut self, activity: Activity, from: Moment) {
        if self.sleep.is_some_and(|sleep| sleep.activity != activity) {
            self.count_sleep(from);
            self.sleep.iter_mut().for_each(|sleep| sleep.activity = activity);
        }
    }

    /// Takes a snapshot from the kernel's tick.
    pub fn take_ticked(&mut self, snapshot: Snapshot) {
        self.taken.push(Taken::Running(snapshot, 1));
    }

    /// All that waits for decoding, in time order. The snapshots of it running share the ticks that it is owed.
    pub fn take_all(&mut self) -> Vec<Taken> {
        let mut taken = std::mem::take(&mut self.taken);
        taken.sort_by_key(Taken::time);
        let mut left = taken.iter().filter(|entry| matches!(entry, Taken::Running(..))).count();
        for entry in &mut taken {
            if let Taken::Running(_, ticks) = entry {
                let share = (self.owed_ticks / left as f64).floor();
                (*ticks, self.owed_ticks, left) =
                    (ticks.saturating_add(share as u32), self.owed_ticks - share, left - 1);
            }
        }
        taken
    }

    /// Gives later samples a new name, if `name` is one. The name that its program gave it comes before the kernel's.
    pub fn rename(&mut self, name: String) {
        let name = self.probed.name().map_or(name, str::to_owned);
        if name != self.info.name {
            self.info =
                Arc::new(ThreadInfo { id: next_id(), tid: self.info.tid, name, process: self.info.process.clone() });
        }
    }
}

impl Taken {
    /// When it was taken.
    pub fn time(&self) -> u64 {
        match self {
            Self::Running(snapshot, _) | Self::FellAsleep(snapshot) => snapshot.time,
            Self::Slept(time, ..) => *time,
        }
    }

    /// How many ticks it stands for.
    pub fn ticks(&self) -> u32 {
        match self {
            Self::Running(_, ticks) | Self::Slept(_, ticks, _) => *ticks,
            Self::FellAsleep(_) => 0,
        }
    }
}
