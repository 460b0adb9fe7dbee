//! The sums behind one model's report.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use super::places::Name;
use super::timeline::Timeline;

/// Beyond this many steps, every second one is dropped from the list, unless the view asks for all.
const MOST_ROWS: usize = 20_000;

/// Time that samples stand for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub wall_s: f64,
    /// The part in which the thread was running.
    pub cpu_s: f64,
    /// The part in the garbage collector.
    pub gc_s: f64,
    pub ticks: u64,
    /// The ticks at which the thread was seen. One that waited for a core has one look for all the ticks that it missed.
    pub looks: u64,
}

impl Cost {
    /// The time that a trend is looked for in. Known waits for a core are the machine's doing, and the collector's
    /// pauses come in lumps that grow with the heap, so both are left out.
    pub fn steady_s(self) -> f64 {
        (self.wall_s - self.gc_s) * self.looks as f64 / self.ticks.max(1) as f64
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.wall_s += other.wall_s;
        self.cpu_s += other.cpu_s;
        self.gc_s += other.gc_s;
        self.ticks += other.ticks;
        self.looks += other.looks;
    }
}

/// A group of agents whose size is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    All,
    Class(Name),
    /// Stands, with size 1, for the classes having been read: one that is then not among them has no agents.
    Classes,
    /// The set that the loop at this site visits.
    Set(u32),
}

/// One step that was sampled, with the events up to the next.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub step: u64,
    pub time: Option<f64>,
    pub agents: Option<u64>,
    pub created: Option<u64>,
    /// Births and deaths up to the same point of the next step.
    pub turnover: Option<(u64, u64)>,
    /// The step itself.
    pub cost: Cost,
    /// The looks among those that gave no number, and so may be of other steps.
    pub doubtful_looks: u64,
    /// By chain of operations, events included.
    pub chains: Vec<(u32, Cost)>,
    /// Whether its samples say how long it took: it was watched from start to end, and outlasted a tick.
    pub resolved: bool,
}

/// Whether a loop visits one set a step, and whether direct calls go to many agents.
#[derive(Clone, Debug, Default)]
pub struct Visits {
    /// The first few different sets or agents.
    pub different: Vec<u32>,
    /// How often two samples in one step found the same one, and how often not.
    pub agreed: u64,
    pub differed: u64,
}

impl Visits {
    /// How many different sets or agents count as many.
    pub const MANY: usize = 12;
}

/// The runs at one parameter point.
#[derive(Clone, Copy, Debug, Default)]
pub struct PointTally {
    pub runs: u64,
    pub counted_steps: u64,
    pub counted_s: f64,
}

/// A sum over the runs that gave a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    pub sum: f64,
    pub count: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64, weight: f64) {
        self.sum += value * weight;
        self.count += weight;
    }

    pub fn value(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }
}

/// Everything added up for one model, or for several of one class.
#[derive(Default)]
pub struct Tally {
    pub model: Name,
    pub thread: Option<String>,
    pub runs: u64,
    /// The longest tick of any recording.
    pub tick_s: f64,
    /// By place.
    pub costs: FxHashMap<u32, Cost>,
    /// The time of all its samples, also those that the view does not count.
    pub seen_s: f64,
    pub startup_s: f64,
    pub import_s: f64,

    pub steps_run: u64,
    /// The time by the clock over which those were counted.
    pub watched_s: f64,
    /// The first and the last step seen.
    pub steps: Option<(u64, u64)>,
    /// For a model that was built in the recording: the steps before its counter was first read, and their time.
    pub unseen_start: Option<(u64, f64)>,
    /// How many of the steps whose time is known took each number of microseconds.
    pub durations: BTreeMap<u64, u64>,
    /// Its number, its cost, and whether only a part of it was sampled.
    pub slowest: Option<(u64, Cost, bool)>,
    pub longest_gc: Cost,

    pub times: Option<(f64, f64)>,
    /// Whether the model's rules say where its agents are.
    pub expects_agents: bool,
    pub agents_first: Mean,
    pub agents_last: Mean,
    /// Births, and the change in the population over the same time.
    pub turnover: Option<(u64, i64)>,
    /// The latest size of each group.
    pub sizes: FxHashMap<Group, u64>,
    /// By site.
    pub visits: FxHashMap<u32, Visits>,
    pub points: FxHashMap<Name, PointTally>,
    pub timeline: Timeline,

    pub rows: Vec<Row>,
    /// One row in this many is kept.
    pub row_stride: u64,
    rows_offered: u64,
    keeps_every_step: bool,
}

impl Tally {
    pub fn new(model: Name, thread: Option<String>, keeps_every_step: bool) -> Self {
        Self { model, thread, keeps_every_step, row_stride: 1, ..Self::default() }
    }

    pub fn is_sweep(&self) -> bool {
        self.points.keys().any(|point| *point != 0)
    }

    pub fn keep_row(&mut self, row: &Row) {
        if self.rows.len() >= MOST_ROWS && !self.keeps_every_step {
            self.rows = std::mem::take(&mut self.rows).into_iter().step_by(2).collect();
            self.row_stride *= 2;
        }
        if self.rows_offered.is_multiple_of(self.row_stride) {
            self.rows.push(row.clone());
        }
        self.rows_offered += 1;
    }
}
