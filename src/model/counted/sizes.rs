//! What an agent costs at each size of a model: the same, unless each one looks at the others.

use serde::Serialize;

use super::merge::SAMPLES_TO_PRICE;
use super::tally::{Tally, is_loop};
use crate::model::analysis::hints::{GROWTH_SLOPE, LINT, WORTHWHILE, slope};
use crate::model::label::DIRECT;
use crate::model::results::{Model, Operation};

/// One model at several sizes.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// Its class.
    pub model: String,
    /// The smallest first.
    pub sizes: Vec<u64>,
    /// How many steps were counted at the smallest.
    pub steps_run: u64,
    /// The whole step, then the operations that are costliest at the largest size.
    pub operations: Vec<Growth>,
    /// What is worth looking into.
    pub hints: Vec<String>,
}

/// The step, an operation or a class of a loop.
#[derive(Clone, Debug, Serialize)]
pub struct Growth {
    /// Its label, or the class.
    pub operation: String,
    /// At each size: for each agent that a loop visits, and otherwise for each agent of the model in a step.
    pub us_per_agent: Vec<Option<f64>>,
    /// The last of those over the first.
    pub growth: Option<f64>,
    /// The slope of their logarithm on that of the size: 0 for a fixed cost, and 1 for a scan of all agents.
    pub exponent: Option<f64>,
    /// Its share of the time at the largest size.
    pub share: f64,
    /// The classes of a loop over several, the costliest first. Their time is sampled.
    pub parts: Vec<Growth>,
    /// The line that most of a class's time is at or under.
    pub line: Option<String>,
}

type AtSize<'a> = (&'a Tally, Model);

impl Growth {
    fn new(operation: &str, share: f64, runs: &[AtSize], cost: impl Fn(&AtSize) -> Option<f64>) -> Self {
        let costs: Vec<_> = runs.iter().map(|run| cost(run).filter(|cost| cost.is_finite() && *cost > 0.0)).collect();
        let point = |(run, cost): (&AtSize, &Option<f64>)| Some(((run.0.size? as f64).ln(), (*cost)?.ln()));
        let points: Vec<_> = runs.iter().zip(&costs).filter_map(point).collect();
        Self {
            operation: operation.into(),
            growth: costs[0].zip(costs[costs.len() - 1]).map(|(first, last)| last / first),
            exponent: (points.len() >= 2).then(|| slope(&points).0),
            us_per_agent: costs,
            share,
            parts: Vec::new(),
            line: None,
        }
    }

    fn of_operation(largest: &Operation, runs: &[AtSize]) -> Self {
        let find = |model: &Model| model.operations.iter().position(|it| it.label == largest.label);
        let mut growth = Self::new(&largest.label, largest.share, runs, |(tally, model)| {
            let it = &model.operations[find(model)?];
            let is_measured = it.calls.is_some() || it.samples as f64 >= SAMPLES_TO_PRICE;
            it.us_per_agent.or((is_measured && !is_loop(&it.kind)).then(|| it.wall_s / tally.agent_steps * 1e6))
        });
        for class in largest.owner.split('|').filter(|class| *class != largest.owner) {
            let part = largest.parts.iter().find(|part| part.name == class);
            let own = Self::new(class, part.map_or(0.0, |part| part.share), runs, |(_, model)| {
                model.operations[find(model)?].parts.iter().find(|part| part.name == class)?.us_per_agent
            });
            growth.parts.push(Self { line: part.and_then(|part| part.line.clone()), ..own });
        }
        growth.parts.sort_by(|one, other| other.share.total_cmp(&one.share));
        growth
    }

    fn grows(&self) -> bool {
        self.share >= WORTHWHILE && self.growth.is_some() && self.exponent > Some(GROWTH_SLOPE)
    }

    /// `owner` is the operation, unless this is the whole step.
    fn hint(&self, owner: Option<&Operation>, sizes: &[u64]) -> String {
        // A class too cheap to be seen at the small sizes, and most of the loop at the largest, has grown as well.
        let has_grown = |class: &&Self| class.grows() || (class.growth.is_none() && class.share > self.share / 2.0);
        let alone = owner.filter(|owner| !owner.owner.contains('|'));
        let (who, line) = match (self.parts.iter().find(has_grown), alone) {
            (Some(class), _) => (class.operation.as_str(), class.line.clone()),
            (None, Some(it)) => (it.owner.as_str(), it.parts.iter().find_map(|part| part.line.clone())),
            (None, None) => ("agent", None),
        };
        // The other classes' fixed costs can hide its growth in the loop's.
        let class = self.parts.iter().find(|class| !self.grows() && class.grows());
        let subject =
            class.map_or(self.operation.clone(), |class| format!("{} in {}", class.operation, self.operation));
        let Self { growth, exponent, .. } = class.unwrap_or(self);
        format!(
            "{subject}: us per agent grows {:.1}x from N={} to N={} (about N^{:.1}): each {who} probably scans the \
             population{}. Run {LINT} and look for MDL101 / MDL102",
            growth.unwrap_or_default(),
            sizes[0],
            sizes[sizes.len() - 1],
            exponent.unwrap_or_default(),
            line.map_or(String::new(), |line| format!(" ({line})")),
        )
    }
}

impl Comparison {
    /// Compares `runs`, if there are several and each is larger than the one before.
    pub(super) fn of(runs: &[AtSize]) -> Option<Self> {
        let sizes: Vec<_> = runs.iter().filter_map(|run| run.0.size).collect();
        let (_, largest) = runs.last().filter(|_| sizes.len() >= 2 && sizes.is_sorted_by(|one, other| one < other))?;
        let whole = Growth::new("whole step", 1.0, runs, |(tally, _)| Some(tally.wall_s / tally.agent_steps * 1e6));
        let rows = largest.operations.iter().map(|it| (it, Growth::of_operation(it, runs)));
        let rows: Vec<_> = rows.filter(|(_, row)| row.us_per_agent.iter().any(Option::is_some)).collect();
        let loops = rows.iter().filter(|(it, _)| is_loop(&it.kind) || it.kind == DIRECT);
        let growing = loops.filter(|(_, row)| row.grows() || row.parts.iter().any(Growth::grows));
        let mut hints: Vec<_> = growing.map(|(it, row)| row.hint(Some(it), &sizes)).collect();
        hints.extend((hints.is_empty() && whole.grows()).then(|| whole.hint(None, &sizes)));
        Some(Self {
            model: largest.model.clone(),
            sizes,
            steps_run: runs[0].0.walls_ns.len() as u64,
            operations: std::iter::once(whole).chain(rows.into_iter().map(|row| row.1)).collect(),
            hints,
        })
    }
}
