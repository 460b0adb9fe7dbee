//! Adds up the exact counts of one model.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::profile::names::inert;
use crate::recording::counts::{Calls, Counts, Operation, Step};

/// Beyond this many steps, every second one is dropped from the list, unless the view asks for all.
const MOST_STEPS: usize = 20_000;

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// One operation, over all steps.
#[derive(Default)]
pub struct Row {
    pub kind: String,
    pub owner: String,
    pub name: String,
    pub calls: u64,
    pub agents: u64,
    pub wall_s: f64,
    /// The part of that whose CPU time was read, and that CPU time.
    pub timed_s: f64,
    pub cpu_s: f64,
    /// The agents of each class, for a loop over several.
    classes: BTreeMap<String, u64>,
}

impl Row {
    pub fn is_loop(&self) -> bool {
        is_loop(&self.kind)
    }

    /// As `modelly.profile` spells it.
    pub fn label(&self) -> String {
        let Self { kind, owner, name, .. } = self;
        match kind.as_str() {
            "event" => format!("event {name}"),
            "collect" => format!("{owner}.{name}"),
            _ => format!("{owner}.{name} ({kind})"),
        }
    }

    /// How many times an agent of `class` was in its set.
    pub fn visits(&self, class: &str) -> u64 {
        if class == self.owner { self.agents } else { self.classes.get(class).copied().unwrap_or(0) }
    }
}

pub fn is_loop(kind: &str) -> bool {
    ["do", "shuffle_do", "map"].contains(&kind)
}

#[derive(Default)]
pub struct Tally {
    pub model: String,
    pub size: Option<u64>,
    pub sample_every: u64,
    pub rows: Vec<Row>,
    places: FxHashMap<[String; 3], u32>,
    /// The time of every step.
    pub walls_ns: Vec<u64>,
    pub wall_s: f64,
    pub cpu_s: f64,
    pub inside_s: f64,
    pub beside_s: f64,
    /// The populations of all steps, added up.
    pub agent_steps: f64,
    pub births: Option<u64>,
    pub deaths: Option<u64>,
    /// These have no calls.
    pub last: Step,
    pub slowest: Step,
    /// One step in `stride`, from the first. Their calls refer to `rows`.
    pub steps: Vec<Step>,
    pub stride: usize,
    keeps_every_step: bool,
}

pub fn deaths(step: &Step) -> Option<u64> {
    step.births?.checked_add(step.agents?)?.checked_sub(step.agents_after?)
}

impl Tally {
    pub fn new(model: String, counts: &Counts, keeps_every_step: bool) -> Self {
        let Counts { size, sample_every, .. } = *counts;
        Self {
            model,
            size,
            sample_every,
            births: Some(0),
            deaths: Some(0),
            stride: 1,
            keeps_every_step,
            ..Self::default()
        }
    }

    pub fn has_steps(&self) -> bool {
        !self.walls_ns.is_empty()
    }

    /// The time in steps, and in the operations between them.
    pub fn total_s(&self) -> f64 {
        (self.wall_s + self.beside_s).max(1e-9)
    }

    pub fn per_step(&self, total: f64) -> f64 {
        total / self.walls_ns.len() as f64
    }

    fn place(&mut self, operation: &Operation) -> u32 {
        let key = [&operation.kind, &operation.owner, &operation.name].map(|text| inert(text).into_owned());
        *self.places.entry(key).or_insert_with_key(|key| {
            let [kind, owner, name] = key.clone();
            self.rows.push(Row { kind, owner, name, ..Row::default() });
            self.rows.len() as u32 - 1
        })
    }

    pub fn add(&mut self, counts: &Counts) {
        let places: Vec<_> = counts.operations.iter().map(|it| (self.place(it), inert(&it.class))).collect();
        for step in &counts.steps {
            let mut kept = Vec::new();
            for calls in &step.calls {
                let Some((place, class)) = places.get(calls.operation as usize) else { continue };
                let row = &mut self.rows[*place as usize];
                if !class.is_empty() {
                    let agents = row.classes.entry(class.to_string()).or_default();
                    *agents = agents.saturating_add(calls.agents);
                    continue;
                }
                row.calls = row.calls.saturating_add(calls.calls);
                row.agents = row.agents.saturating_add(calls.agents);
                row.wall_s += seconds(calls.wall_ns);
                row.timed_s += calls.cpu_ns.map_or(0.0, |_| seconds(calls.wall_ns));
                row.cpu_s += calls.cpu_ns.map_or(0.0, seconds);
                kept.push(Calls { operation: *place, ..*calls });
            }
            self.add_step(Step { calls: Vec::new(), ..*step }, kept);
        }
    }

    fn add_step(&mut self, step: Step, calls: Vec<Calls>) {
        self.wall_s += seconds(step.wall_ns);
        self.cpu_s += seconds(step.cpu_ns);
        self.inside_s += seconds(step.inside_ns);
        self.beside_s += seconds(step.beside_ns);
        self.agent_steps += step.agents.unwrap_or(0) as f64;
        let sum = |total: Option<u64>, more: Option<u64>| total?.checked_add(more?);
        (self.births, self.deaths) = (sum(self.births, step.births), sum(self.deaths, deaths(&step)));
        if self.steps.len() >= MOST_STEPS && !self.keeps_every_step {
            self.steps = std::mem::take(&mut self.steps).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        if self.walls_ns.len().is_multiple_of(self.stride) {
            self.steps.push(Step { calls, ..step });
        }
        self.walls_ns.push(step.wall_ns);
        if step.wall_ns >= self.slowest.wall_ns {
            self.slowest = step.clone();
        }
        self.last = step;
    }
}
