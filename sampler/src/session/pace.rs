//! How often to look and to decode. Each wake-up takes a core from a job that uses them all, and each round checks
//! every function and library that its samples name, so both are as rare as what the threads do allows.

use super::Session;

/// The time between rounds while things change.
pub(super) const ROUND_NS: u64 = 5_000_000;
/// The same while threads only go on running.
const CALM_ROUND_NS: u64 = 40_000_000;
/// The same for Python, whose objects are to be read before they change.
const CALM_PYTHON_ROUND_NS: u64 = 30_000_000;
/// At a low rate, a calm round is for this many ticks, within the longest time.
const CALM_TICKS: f64 = 6.0;
const LONGEST_CALM_NS: u64 = 320_000_000;
/// For how long something that has happened is expected to happen again.
const RECENT_NS: u64 = 1_000_000_000;

/// The times between looks, where the kernel does the ticking, and between rounds.
pub(super) struct Pace {
    look_ns: u64,
    pub round_ns: u64,
}

impl Session {
    pub(super) fn pace(&mut self) -> Pace {
        let has_python = self.tree.processes().any(|process| process.program.python.is_some());
        let few_ticks_ns = ((CALM_TICKS * self.period_ns) as u64).min(LONGEST_CALM_NS);
        let calm_ns = few_ticks_ns.max(if has_python { CALM_PYTHON_ROUND_NS } else { CALM_ROUND_NS });
        let lately = |time: u64| self.moment.time < time + RECENT_NS / 2;
        let (look_ns, round_ns) = if lately(self.last.surprise.max(self.tree.grew_at)) {
            (ROUND_NS, ROUND_NS)
        } else if lately(self.last.rest) {
            (ROUND_NS, if calm_ns > CALM_ROUND_NS { calm_ns } else { ROUND_NS })
        } else {
            (calm_ns, calm_ns)
        };
        Pace { look_ns: if self.is_recent(self.tree.grew_at) { ROUND_NS / 5 } else { look_ns }, round_ns }
    }

    /// How many ticks the next look stands for. Only `ptrace`, and threads that come and go, need a look a tick.
    /// A look falls at a random moment of its ticks, so a long stride makes shares coarser but no less right.
    pub(super) fn stride(&mut self) -> u32 {
        if self.is_recent(self.last.ptrace) {
            return 1;
        }
        // Two looks can be two strides apart, and we may be late as well.
        let room = self.assigner.engines.room(self.tree.threads().filter_map(|thread| thread.ticking.as_ref())) / 8;
        ((self.pace().look_ns as f64 / self.period_ns).round() as u32).min(room).max(1)
    }

    pub(super) fn is_recent(&self, time: u64) -> bool {
        self.moment.time < time + RECENT_NS
    }
}
