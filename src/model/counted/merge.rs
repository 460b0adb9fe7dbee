//! Puts a model's exact figures in the place of its sampled ones. The samples go on dividing each operation's time
//! among its classes or reporters, and give the operations that are not counted.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::hints;
use super::tally::{Row, Tally, deaths, is_loop, seconds};
use crate::model::results::{Model, Operation, Part, Slowest, Step, StepOperation};
use crate::recording::counts;

/// An operation with fewer samples than this is not divided into parts.
const SAMPLES_TO_DIVIDE: f64 = 8.0;
/// What has fewer samples than this gets no cost an agent from them.
pub const SAMPLES_TO_PRICE: f64 = 5.0;

/// The samples that belong to a counted operation.
#[derive(Default)]
struct Sampled {
    samples: f64,
    /// The samples of each part, and its line.
    parts: BTreeMap<String, (f64, Option<String>)>,
}

pub fn model(tally: &Tally, sampled: Model, with_steps: bool) -> Model {
    // The samples cover the steps that were not counted as well, so only their shares carry over.
    let (total_s, steps) = (tally.total_s(), tally.walls_ns.len());
    let scale = if sampled.profiled_wall_s > 0.0 { total_s / sampled.profiled_wall_s } else { 0.0 };
    let mut walls = tally.walls_ns.clone();
    walls.sort_unstable();
    let slowest_gc_s = sampled.slowest_step.filter(|it| it.step == tally.slowest.step).map_or(0.0, |it| it.gc_s);
    let mut model = Model {
        model: tally.model.clone(),
        size: tally.size,
        sample_every: Some(tally.sample_every),
        steps_run: Some(steps as u64),
        first_step: Some(tally.steps[0].step),
        last_step: Some(tally.last.step),
        time_first: tally.steps[0].time,
        time_last: tally.last.time,
        profiled_wall_s: total_s,
        step_wall_s: tally.wall_s,
        step_cpu_s: tally.cpu_s,
        mean_step_s: Some(tally.per_step(tally.wall_s)),
        mean_step_cpu_s: Some(tally.per_step(tally.cpu_s)),
        median_step_s: Some((seconds(walls[(steps - 1) / 2]) + seconds(walls[steps / 2])) / 2.0),
        slowest_step: Some(Slowest {
            step: tally.slowest.step,
            wall_s: seconds(tally.slowest.wall_ns),
            gc_s: slowest_gc_s.min(seconds(tally.slowest.wall_ns)),
            partial: false,
        }),
        gc_s: sampled.gc_s * scale,
        between_s: sampled.between_s * scale,
        outside_s: sampled.outside_s * scale,
        agents_first: tally.steps[0].agents,
        agents_last: tally.last.agents_after,
        births: tally.births,
        deaths: tally.deaths,
        operations: operations(tally, &sampled.operations, scale),
        steps_kept_one_in: tally.stride as u64,
        steps: tally.steps.iter().filter(|_| with_steps).map(|it| step(tally, it)).collect(),
        // They explain why the samples did not give what has now been counted.
        notices: Vec::new(),
        ..sampled
    };
    model.split.iter_mut().for_each(|share| share.wall_s *= scale);
    hints::add(tally, &mut model);
    model
}

fn step(tally: &Tally, step: &counts::Step) -> Step {
    let operation = |calls: &counts::Calls| {
        let row = &tally.rows[calls.operation as usize];
        StepOperation {
            kind: row.kind.clone(),
            owner: row.owner.clone(),
            name: row.name.clone(),
            calls: Some(calls.calls),
            agents: Some(calls.agents),
            wall_s: Some(seconds(calls.wall_ns)),
            cpu_s: calls.cpu_ns.map(seconds),
        }
    };
    Step {
        step: step.step,
        time: step.time,
        agents: step.agents,
        wall_s: Some(seconds(step.wall_ns)),
        cpu_s: Some(seconds(step.cpu_ns)),
        births: step.births,
        deaths: deaths(step),
        operations: step.calls.iter().map(operation).collect(),
    }
}

fn operations(tally: &Tally, sampled: &[Operation], scale: f64) -> Vec<Operation> {
    let mut alike: FxHashMap<(&str, &str), Vec<usize>> = FxHashMap::default();
    for (place, row) in tally.rows.iter().enumerate() {
        alike.entry((&row.kind, &row.name)).or_default().push(place);
    }
    let labels: FxHashSet<_> = sampled.iter().map(|it| it.label.as_str()).collect();
    let mut shares = Vec::from_iter(tally.rows.iter().map(|_| Sampled::default()));
    let mut operations = Vec::new();
    for operation in sampled {
        // The samples name a loop after all the classes that it ever had, and the counts after those of each call.
        let may_be = |row: &Row| row.owner == operation.owner || (row.is_loop() && !labels.contains(&*row.label()));
        let places = alike.get(&(&*operation.kind, &*operation.name)).into_iter().flatten().copied();
        let places: Vec<_> = places.filter(|&place| may_be(&tally.rows[place])).collect();
        // A nested model's step is counted as an event.
        let nested = format!("{}.{}", operation.owner, operation.name);
        let as_event = alike.get(&("event", &nested)).filter(|_| operation.kind == "model");
        if !places.is_empty() || as_event.is_some() {
            share_out(operation, &tally.rows, as_event.unwrap_or(&places), &mut shares);
        } else if !is_loop(&operation.kind) && operation.kind != "event" {
            operations.push(uncounted(tally, operation, scale));
        }
    }
    settle_rest(tally, &mut operations);
    let rows = tally.rows.iter().zip(&shares).filter(|(row, _)| row.calls > 0);
    operations.extend(rows.map(|(row, sampled)| counted(tally, row, sampled)));
    operations.sort_by(|one, other| other.wall_s.total_cmp(&one.wall_s).then_with(|| one.label.cmp(&other.label)));
    operations
}

/// Divides a sampled operation among the rows at `places`, by the agents that each visited.
fn share_out(operation: &Operation, rows: &[Row], places: &[usize], shares: &mut [Sampled]) {
    let classes: Vec<_> = operation.owner.split('|').collect();
    let portions = |classes: &[&str]| {
        let visits = |place: usize| classes.iter().map(|class| rows[place].visits(class) as f64).sum::<f64>();
        let all: f64 = places.iter().map(|&place| visits(place)).sum();
        let evenly = 1.0 / places.len() as f64;
        Vec::from_iter(places.iter().map(|&place| (place, if all > 0.0 { visits(place) / all } else { evenly })))
    };
    if operation.parts.is_empty() {
        portions(&classes)
            .iter()
            .for_each(|(place, portion)| shares[*place].samples += portion * operation.samples as f64);
    }
    for part in &operation.parts {
        let samples = operation.samples as f64 * part.wall_s / operation.wall_s;
        let own = [part.name.as_str()];
        for (place, portion) in portions(if classes.contains(&own[0]) { &own } else { &classes }) {
            if portion > 0.0 {
                shares[place].samples += portion * samples;
                shares[place].parts.entry(part.name.clone()).or_insert((0.0, part.line.clone())).0 += portion * samples;
            }
        }
    }
}

fn per_agent(wall_s: f64, agents: u64) -> Option<f64> {
    (agents > 0).then(|| wall_s / agents as f64 * 1e6)
}

fn counted(tally: &Tally, row: &Row, sampled: &Sampled) -> Operation {
    let part = |(name, (samples, line)): (&String, &(f64, Option<String>))| {
        let (wall_s, visits) = (row.wall_s * samples / sampled.samples, Some(row.visits(name)).filter(|it| *it > 0));
        let us_per_agent = visits.filter(|_| *samples >= SAMPLES_TO_PRICE).and_then(|it| per_agent(wall_s, it));
        Part {
            name: name.clone(),
            wall_s,
            share: wall_s / tally.total_s(),
            mean_step_s: Some(tally.per_step(wall_s)),
            agents: visits.map(|visits| tally.per_step(visits as f64)),
            us_per_agent_step: us_per_agent,
            visits,
            us_per_agent,
            line: line.clone(),
        }
    };
    let mut parts: Vec<_> = sampled.parts.iter().filter(|_| sampled.samples >= SAMPLES_TO_DIVIDE).map(part).collect();
    parts.sort_by(|one, other| other.wall_s.total_cmp(&one.wall_s));
    // Calls too short for the CPU clock ran for the same part of their time as the steps did.
    let untimed_cpu_s = (row.wall_s - row.timed_s) * tally.cpu_s / tally.wall_s.max(1e-9);
    Operation {
        label: row.label(),
        kind: row.kind.clone(),
        owner: row.owner.clone(),
        name: row.name.clone(),
        wall_s: row.wall_s,
        cpu_s: row.cpu_s + untimed_cpu_s,
        share: row.wall_s / tally.total_s(),
        samples: sampled.samples.round() as u64,
        calls: Some(row.calls),
        agents: Some(row.agents),
        us_per_agent: per_agent(row.wall_s, row.agents),
        mean_step_s: Some(tally.per_step(row.wall_s)),
        mean_agents: (row.agents > 0).then(|| tally.per_step(row.agents as f64)),
        us_per_agent_step: per_agent(row.wall_s, row.agents),
        parts,
    }
}

/// A sampled operation, with its times multiplied by `scale`.
fn uncounted(tally: &Tally, sampled: &Operation, scale: f64) -> Operation {
    let part = |part: &Part| {
        let wall_s = part.wall_s * scale;
        Part { wall_s, share: wall_s / tally.total_s(), mean_step_s: Some(tally.per_step(wall_s)), ..part.clone() }
    };
    let wall_s = sampled.wall_s * scale;
    Operation {
        wall_s,
        cpu_s: sampled.cpu_s * scale,
        share: wall_s / tally.total_s(),
        mean_step_s: Some(tally.per_step(wall_s)),
        parts: sampled.parts.iter().map(part).collect(),
        ..sampled.clone()
    }
}

/// The time of the steps outside counted operations is known. Unless another row has some of it, it is the rest.
fn settle_rest(tally: &Tally, uncounted_rows: &mut [Operation]) {
    let (outside_s, is_alone) = ((tally.wall_s - tally.inside_s).max(0.0), uncounted_rows.len() == 1);
    for rest in uncounted_rows.iter_mut().filter(|it| it.kind == "rest" && it.wall_s > 0.0) {
        let wall_s = if is_alone { outside_s } else { outside_s.min(rest.wall_s) };
        *rest = uncounted(tally, rest, wall_s / rest.wall_s);
    }
}
