//! Which samples count, and how their stacks are shown.

use std::ops::{Range, RangeInclusive};

use regex::Regex;

use crate::recording::schema::{Process, Thread, flag};

/// Which threads get a point at a tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Who {
    /// Those that run or wait inside a model's step; when nothing runs, the one that ran last.
    #[default]
    Working,
    /// Every thread.
    All,
    /// Those that run.
    Running,
    /// The holder of the GIL.
    Gil,
}

impl Who {
    pub(super) fn counts(self, flags: u32, in_step: bool) -> bool {
        match self {
            Self::Working => in_step || flags & (flag::RUNNING | flag::RAN_LAST) != 0,
            Self::All => true,
            Self::Running => flags & flag::RUNNING != 0,
            Self::Gil => flags & flag::GIL != 0,
        }
    }
}

/// What leaves samples out. An empty list leaves out nothing.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Model steps.
    pub steps: Option<RangeInclusive<u64>>,
    /// Only stacks that are inside a step or an event.
    pub in_steps: bool,
    /// Microseconds since the Unix epoch.
    pub period: Option<Range<u64>>,
    /// MPI ranks.
    pub ranks: Vec<RangeInclusive<u64>>,
    /// Processes, with their descendants.
    pub pids: Vec<u32>,
    /// Thread ids or names.
    pub threads: Vec<String>,
    /// A stack counts only if one of its frames matches one of these.
    pub focus: Vec<Regex>,
    /// A stack counts only if none of its frames matches any of these.
    pub ignore: Vec<Regex>,
}

impl Filter {
    /// The options in force, as the user would type them.
    pub fn names(&self) -> Vec<&'static str> {
        let options = [
            ("--steps", self.steps.is_some()),
            ("--since/--until", self.period.is_some()),
            ("--rank", !self.ranks.is_empty()),
            ("--pid", !self.pids.is_empty()),
            ("--thread", !self.threads.is_empty()),
            ("--focus", !self.focus.is_empty()),
            ("--ignore", !self.ignore.is_empty()),
        ];
        options.into_iter().filter_map(|(name, given)| given.then_some(name)).collect()
    }

    /// Whether a sample in this step counts.
    pub fn has_step(&self, step: Option<u64>) -> bool {
        self.steps.as_ref().is_none_or(|steps| step.is_some_and(|step| steps.contains(&step)))
    }

    /// Whether this time, in microseconds since the Unix epoch, counts.
    pub fn has_time(&self, unix_us: u64) -> bool {
        self.period.as_ref().is_none_or(|period| period.contains(&unix_us))
    }

    pub(super) fn has_rank(&self, process: &Process) -> bool {
        let listed = |rank| self.ranks.iter().any(|ranks| ranks.contains(&u64::from(rank)));
        self.ranks.is_empty() || process.rank.is_some_and(listed)
    }

    pub(super) fn has_thread(&self, thread: &Thread) -> bool {
        self.threads.is_empty() || self.threads.iter().any(|it| *it == thread.name || it.parse() == Ok(thread.tid))
    }
}

/// Everything that decides what a [`super::Profile`] holds.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Which threads count.
    pub who: Who,
    /// Which of their samples count.
    pub filter: Filter,
    /// Split frames by line.
    pub lines: bool,
    /// Leave out native frames.
    pub no_native: bool,
    /// Show the interpreter's own C frames.
    pub all_frames: bool,
    /// Keep only the user's functions, and charge the rest to them.
    pub user_code: bool,
    /// Show a function once in a stack, however often it recurs.
    pub collapse_recursion: bool,
    /// Root stacks by thread.
    pub threads: bool,
    /// Root stacks by process and rank.
    pub processes: bool,
    /// The text of each rule file, on top of the built-in ones and the recording's.
    pub rules: Vec<String>,
    /// Leave the analyses empty, which saves time where no output shows them.
    pub stacks_only: bool,
    /// What to keep of the order of samples. Only this makes a profile grow with its length.
    pub timelines: Timelines,
}

/// Which of [`super::Timeline`]'s two kinds to keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timelines {
    /// Samples by thread and time.
    pub by_time: bool,
    /// Samples by thread and step.
    pub by_step: bool,
}
