//! What the analysis finds, as every view reads it and as JSON has it. A figure that was not measured is `None`.
//!
//! Names are inert: they hold no control characters. Shares are of [`Model::profiled_wall_s`], from 0 to 1.

use std::collections::BTreeMap;

use serde::Serialize;

use super::rules::Category;

/// One model, or all the runs of one class together.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Model {
    /// Its class.
    pub model: String,
    /// Its thread, where other threads run models of the same class.
    pub thread: Option<String>,
    /// The size that it was built at, in a comparison of sizes.
    pub size: Option<u64>,
    /// Where its calls and steps were counted and timed exactly: in one step of this many. The figures are of those.
    pub sample_every: Option<u64>,
    /// How many models were sampled for these figures.
    pub runs: u64,
    /// How many steps ran, whether sampled or not. For several runs, at least this many.
    pub steps_run: Option<u64>,
    /// The first of them, for one run.
    pub first_step: Option<u64>,
    /// The last of them, for one run.
    pub last_step: Option<u64>,
    /// Steps a second by the clock, for one run.
    pub steps_per_s: Option<f64>,
    /// The earliest reading of the model's clock.
    pub time_first: Option<f64>,
    /// The latest.
    pub time_last: Option<f64>,
    /// Ticks in steps and events.
    pub samples: u64,
    /// The time in steps and events, and in collections and checkpoints between them.
    pub profiled_wall_s: f64,
    /// The time in steps alone.
    pub step_wall_s: f64,
    /// The part of that in which the thread ran.
    pub step_cpu_s: f64,
    /// The mean time of a step.
    pub mean_step_s: Option<f64>,
    /// The part of that in which the thread ran.
    pub mean_step_cpu_s: Option<f64>,
    /// The median, where steps outlast a tick.
    pub median_step_s: Option<f64>,
    /// The slowest step, if it outlasted a few ticks.
    pub slowest_step: Option<Slowest>,
    /// The time in the garbage collector.
    pub gc_s: f64,
    /// Its longest pause, if that can be told from several short ones.
    pub longest_gc_s: Option<f64>,
    /// The population when it was first read; the mean, for several runs.
    pub agents_first: Option<u64>,
    /// And when it was last read.
    pub agents_last: Option<u64>,
    /// Agents created between those readings.
    pub births: Option<u64>,
    /// Agents removed between them.
    pub deaths: Option<u64>,
    /// The time before the first step.
    pub startup_s: f64,
    /// The part of that in imports.
    pub import_s: f64,
    /// The time in the event queue and the clock, between steps and events.
    pub between_s: f64,
    /// The time in building further models.
    pub setup_s: f64,
    /// The other time of its threads, after the first step.
    pub outside_s: f64,
    /// The costliest first. One inside another counts for both, so shares may add up to more than 1.
    pub operations: Vec<Operation>,
    /// The whole by kind of work, the costliest first. These add up to 1.
    pub split: Vec<Share>,
    /// For a sweep: the whole by parameter point, the costliest first.
    pub points: Vec<Point>,
    /// At most a few hundred periods of equal length, in order. Those without samples are left out.
    pub timeline: Vec<Moment>,
    /// 1, or more if `steps` was thinned to bound its size.
    pub steps_kept_one_in: u64,
    /// The steps that were sampled.
    pub steps: Vec<Step>,
    /// What is worth looking into.
    pub hints: Vec<String>,
    /// Why figures are missing.
    pub notices: Vec<String>,
}

/// The slowest step.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Slowest {
    /// Its number.
    pub step: u64,
    /// Its time.
    pub wall_s: f64,
    /// The part of that in the garbage collector.
    pub gc_s: f64,
    /// Whether it began before the samples or ended after them, and so took longer still.
    pub partial: bool,
}

/// A row of the table.
#[derive(Clone, Debug, Serialize)]
pub struct Operation {
    /// Such as `Sheep.step (shuffle_do)`, `DataCollector.collect` or `event Grass.regrow`.
    pub label: String,
    /// A loop's name, `direct`, `collect`, `event`, `model`, `rest`, or a rule's `kind`.
    pub kind: String,
    /// The agents' classes joined by `|`, or the class that does the work.
    pub owner: String,
    /// The method or the function.
    pub name: String,
    /// Its time.
    pub wall_s: f64,
    /// The part of that in which the thread ran.
    pub cpu_s: f64,
    /// Its share.
    pub share: f64,
    /// Its ticks.
    pub samples: u64,
    /// How often it was called. Sampling cannot tell.
    pub calls: Option<u64>,
    /// The agents of those calls, added up.
    pub agents: Option<u64>,
    /// Its microseconds for each of them.
    pub us_per_agent: Option<f64>,
    /// Its mean time in a step.
    pub mean_step_s: Option<f64>,
    /// How many agents it visits, on average over the steps.
    pub mean_agents: Option<f64>,
    /// Its microseconds for each of them in a step.
    pub us_per_agent_step: Option<f64>,
    /// The costliest first. For the rest of the step, these are its few costliest lines.
    pub parts: Vec<Part>,
}

/// A class, a reporter, an operation's own work or a line.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Part {
    /// Such as `Sheep`, `reporter "energy"` or `the loop itself`.
    pub name: String,
    /// Its time.
    pub wall_s: f64,
    /// Its share.
    pub share: f64,
    /// Its mean time in a step.
    pub mean_step_s: Option<f64>,
    /// The population of a class, on average over the steps.
    pub agents: Option<f64>,
    /// Its microseconds for each of them in a step.
    pub us_per_agent_step: Option<f64>,
    /// How often a loop visited an agent of the class, where calls were counted.
    pub visits: Option<u64>,
    /// Its microseconds for each visit.
    pub us_per_agent: Option<f64>,
    /// The line of the user's code that most of it is at or under, such as `model.py:15`.
    pub line: Option<String>,
}

/// The time in one kind of work.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share {
    /// The kind.
    pub category: Category,
    /// Its time.
    pub wall_s: f64,
    /// Its share.
    pub share: f64,
}

/// The runs of a sweep that have the same parameters.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    /// Such as `reach=200`; none for runs that ended before their parameters could be read.
    pub point: Option<String>,
    /// How many were sampled.
    pub runs: u64,
    /// Their time.
    pub wall_s: f64,
    /// Their share.
    pub share: f64,
    /// The mean time of a step.
    pub mean_step_s: Option<f64>,
    /// The label of the operation that takes most of their time.
    pub costliest_operation: String,
}

/// One period of the timeline.
#[derive(Clone, Debug, Serialize)]
pub struct Moment {
    /// When it begins, in microseconds since the Unix epoch.
    pub start_unix_us: u64,
    /// How long it is.
    pub duration_s: f64,
    /// Its time in steps and events.
    pub wall_s: f64,
    /// The part of that in the garbage collector.
    pub gc_s: f64,
    /// How many steps ended in it.
    pub steps: u64,
    /// The first of them that was sampled.
    pub first_step: Option<u64>,
    /// The last.
    pub last_step: Option<u64>,
    /// Their mean time.
    pub mean_step_s: Option<f64>,
    /// Their mean population.
    pub agents: Option<f64>,
    /// The same by class.
    pub classes: BTreeMap<String, f64>,
    /// The time in each operation, by its label.
    pub operations: BTreeMap<String, f64>,
    /// The most resident memory of a process that ran the model.
    pub resident_bytes: Option<u64>,
}

/// One step. Its times are known to within a tick, and absent if it was shorter than one or only partly sampled.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// Its number, from 1.
    pub step: u64,
    /// The model's clock.
    pub time: Option<f64>,
    /// The population at its first sample.
    pub agents: Option<u64>,
    /// Its time.
    pub wall_s: Option<f64>,
    /// The part of that in which the thread ran.
    pub cpu_s: Option<f64>,
    /// Agents created from its first sample to that of the next step.
    pub births: Option<u64>,
    /// Agents removed in the same time.
    pub deaths: Option<u64>,
    /// Those that were sampled in it, or in the events before the next. The `csv` format has them.
    #[serde(skip)]
    pub operations: Vec<StepOperation>,
}

/// An operation in one step.
#[derive(Clone, Debug)]
pub struct StepOperation {
    /// As [`Operation::kind`].
    pub kind: String,
    /// As [`Operation::owner`].
    pub owner: String,
    /// As [`Operation::name`].
    pub name: String,
    /// As [`Operation::calls`].
    pub calls: Option<u64>,
    /// The agents of those calls or, if they were not counted, the population for a loop over all agents.
    pub agents: Option<u64>,
    /// Its time.
    pub wall_s: Option<f64>,
    /// The part of that in which the thread ran.
    pub cpu_s: Option<f64>,
}

impl Category {
    /// Its name in a report.
    pub fn title(self) -> &'static str {
        match self {
            Self::User => "your code",
            Self::Space => "space",
            Self::Rng => "RNG",
            Self::Query => "set queries",
            Self::Signal => "signals",
            Self::Lifecycle => "births and deaths",
            Self::Collection => "collection",
            Self::Framework => "other framework",
            Self::Library => "libraries",
            Self::Import => "imports",
            Self::Gc => "GC",
        }
    }
}

/// `value` to three significant digits, or as a whole number from 100 up.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    format!("{value:.*}", decimals as usize)
}
