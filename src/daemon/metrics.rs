//! Figures for Prometheus, in its text format.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::worker::Order;
use super::{Shared, lock};
use crate::profile::{Feed, Profile};
use crate::recording::name::RunName;
use crate::recording::schema::Batch;

/// What rates and shares are taken over.
const WINDOW: Duration = Duration::from_secs(60);
/// A target chooses its names, and could make up new ones for ever.
const MOST_SERIES: usize = 256;

/// A name, which ends in `_total` for a counter, and what it means.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Metric(&'static str, &'static str);

const STEPS: Metric = Metric("steps_total", "Steps that a model has run while sampled.");
const STEP_RATE: Metric = Metric("steps_per_second", "Steps a second, over about the last minute.");
const STEP: Metric = Metric("step", "The step that a model is in.");
const AGENTS: Metric = Metric("agents", "A model's population.");
const MODEL_TIME: Metric = Metric("model_seconds_total", "Time in a model's steps and events.");
const OPERATION: Metric = Metric("operation_seconds_total", "Time in one operation of a model.");
const GC: Metric = Metric("gc_seconds_total", "The part of a model's time in the garbage collector.");
const MPI: Metric = Metric("mpi_seconds_total", "A rank's time in MPI calls.");
const COMPUTE: Metric = Metric("mpi_compute_seconds_total", "A rank's time outside MPI calls.");
const MPI_SHARE: Metric = Metric("mpi_share", "A rank's share of time in MPI calls, over about the last minute.");
const RUN: Metric = Metric("run_info", "A run that is being sampled.");
const SAMPLES: Metric = Metric("samples_total", "Ticks that gave a sample of a working thread.");
const LOST: Metric = Metric("lost_total", "Ticks that gave no sample, or whose sample was dropped.");
const CPU: Metric = Metric("cpu_seconds_total", "The daemon's own time on a core.");
const RESIDENT: Metric = Metric("resident_bytes", "The daemon's own resident memory.");
const STORE: Metric = Metric("store_bytes", "The size of this host's recordings.");

type Labels = Vec<(&'static str, String)>;
type Values = BTreeMap<(Metric, Labels), f64>;

/// One line of the answer.
pub struct Series(Metric, Labels, f64);

/// What the daemon has counted since it started.
#[derive(Default)]
pub struct Totals {
    pub samples: u64,
    lost: BTreeMap<&'static str, u64>,
}

impl Totals {
    pub fn lose(&mut self, cause: &'static str, ticks: u64) {
        *self.lost.entry(cause).or_default() += ticks;
    }
}

/// The figures of one run. Its profile starts again with each recording, so that memory levels off.
pub struct Meter {
    labels: Labels,
    profile: Profile,
    feed: Feed,
    /// The counters as earlier recordings left them.
    carried: Values,
    /// The last step of each model in those.
    reached: BTreeMap<Labels, u64>,
    /// The counters as they were last given. The analysis revises its figures, and a counter must never fall.
    given: Values,
    /// The counters at a few recent readings.
    history: VecDeque<(Instant, Values)>,
}

impl Meter {
    pub fn new(run: &RunName, user: String) -> Self {
        let labels = vec![
            ("run", run.to_string()),
            ("pid", run.pid.to_string()),
            ("program", run.program.clone()),
            ("user", user),
        ];
        let (profile, feed, carried, reached, given) = Default::default();
        Self { labels, profile, feed, carried, reached, given, history: [(Instant::now(), Values::new())].into() }
    }

    pub fn add(&mut self, batch: &Batch) {
        if batch.run.is_some() {
            (self.carried, _, self.reached) = self.figures();
            (self.profile, self.feed) = Default::default();
        }
        // It fails only for a batch that is malformed, and these are our own.
        let _ = self.profile.add(&mut self.feed, batch);
    }

    /// The counters, the gauges, and the last step of each model.
    fn figures(&self) -> (Values, Values, BTreeMap<Labels, u64>) {
        let (mut counters, mut gauges, mut reached) = (self.carried.clone(), Values::new(), self.reached.clone());
        let mut count = |metric, labels: &Labels, value| {
            let key = (metric, labels.clone());
            if counters.len() < MOST_SERIES || counters.contains_key(&key) {
                *counters.entry(key).or_default() += value;
            }
        };
        let models = self.profile.analyses().model.models();
        for model in &models {
            let labels = vec![("model", model.model.clone())];
            let is_alone = model.runs == 1 && models.iter().filter(|other| other.model == model.model).count() == 1;
            if let Some(steps) = model.steps_run {
                // Counting on from the recording before takes in the steps between the two, and none twice.
                let before = self.reached.get(&labels).filter(|_| is_alone);
                let since = before.zip(model.last_step).and_then(|(before, last)| last.checked_sub(*before));
                count(STEPS, &labels, since.unwrap_or(steps) as f64);
            }
            count(MODEL_TIME, &labels, model.profiled_wall_s);
            count(GC, &labels, model.gc_s);
            for operation in &model.operations {
                count(
                    OPERATION,
                    &[labels.clone(), vec![("operation", operation.label.clone())]].concat(),
                    operation.wall_s,
                );
            }
            gauges.extend(model.agents_last.map(|agents| ((AGENTS, labels.clone()), agents as f64)));
            reached.remove(&labels);
            if let Some(step) = model.last_step.filter(|_| is_alone && reached.len() < MOST_SERIES) {
                gauges.insert((STEP, labels.clone()), step as f64);
                reached.insert(labels, step);
            }
        }
        for rank in self.profile.analyses().mpi.summary().iter().flat_map(|summary| &summary.ranks) {
            let labels = vec![("rank", rank.rank.to_string())];
            count(MPI, &labels, rank.mpi_s);
            rank.compute_s.into_iter().for_each(|seconds| count(COMPUTE, &labels, seconds));
        }
        (counters, gauges, reached)
    }

    pub fn read(&mut self) -> Vec<Series> {
        let (counters, mut gauges, _) = self.figures();
        for (key, value) in counters {
            self.given.entry(key).and_modify(|given| *given = given.max(value)).or_insert(value);
        }
        while self.history.get(1).is_some_and(|(at, _)| at.elapsed() >= WINDOW) {
            self.history.pop_front();
        }
        let (then, before) = &self.history[0];
        let growth = |metric, labels: &Labels| {
            let key = (metric, labels.clone());
            Some(self.given.get(&key)? - before.get(&key).unwrap_or(&0.0))
        };
        for (metric, labels) in self.given.keys() {
            let derived = match *metric {
                STEPS => growth(STEPS, labels).map(|steps| (STEP_RATE, steps / then.elapsed().as_secs_f64())),
                MPI => {
                    growth(MPI, labels).zip(growth(COMPUTE, labels)).map(|(mpi, rest)| (MPI_SHARE, mpi / (mpi + rest)))
                }
                _ => None,
            };
            gauges
                .extend(derived.filter(|it| it.1.is_finite()).map(|(metric, value)| ((metric, labels.clone()), value)));
        }
        if self.history.back().is_none_or(|(at, _)| at.elapsed() >= WINDOW / 6) {
            self.history.push_back((Instant::now(), self.given.clone()));
        }
        gauges.insert((RUN, Labels::new()), 1.0);
        let series = |((metric, labels), value): (&(Metric, Labels), &f64)| {
            Series(*metric, [&self.labels[..], labels].concat(), *value)
        };
        self.given.iter().chain(&gauges).map(series).collect()
    }
}

/// The answer to a scrape.
pub fn page(shared: &Shared) -> String {
    let mut all = Vec::from_iter(shared.ask(Order::Measure).into_iter().flatten());
    let totals = lock(&shared.totals);
    all.extend(totals.lost.iter().map(|(cause, ticks)| Series(LOST, vec![("cause", (*cause).into())], *ticks as f64)));
    let statm = procfs::process::Process::myself().and_then(|own| own.statm()).ok();
    let own = [
        (SAMPLES, Some(totals.samples as f64)),
        (CPU, clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).ok().map(|time| Duration::from(time).as_secs_f64())),
        (RESIDENT, statm.map(|statm| (statm.resident * procfs::page_size()) as f64)),
        (STORE, Some(shared.store.bytes.load(Ordering::Relaxed) as f64)),
    ];
    all.extend(own.into_iter().filter_map(|(metric, value)| Some(Series(metric, Labels::new(), value?))));
    text(all)
}

fn text(mut all: Vec<Series>) -> String {
    all.sort_by_key(|series| series.0);
    let mut text = String::new();
    for family in all.chunk_by(|one, other| one.0 == other.0) {
        let Metric(name, help) = family[0].0;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP modelly_spy_{name} {help}\n# TYPE modelly_spy_{name} {kind}");
        for Series(_, labels, value) in family {
            let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels = Vec::from_iter(labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escape(text))));
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let _ = writeln!(text, "modelly_spy_{name}{labels} {value}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_label() {
        let page = text(vec![Series(AGENTS, vec![("model", "a\"} 1\nb\\".into())], 2.0)]);
        assert_eq!(page.lines().nth(2), Some(r#"modelly_spy_agents{model="a\"} 1\nb\\"} 2"#));
    }
}
