//! The hints that exact counts can give where a run is too short for the samples to give them.

use super::tally::{Tally, is_loop};
use crate::model::analysis::hints::{COLLECTION_SHARE, GROWTH_SLOPE, LINT, POPULATION_RANGE, slope};
use crate::model::results::Model;

const DOMINANT_SHARE: f64 = 0.5;
const LEAST_POINTS: usize = 3;
/// With less of the step than this in loops, the agents are most likely run by hand.
const LOOP_SHARE: f64 = 0.1;

/// Adds those that `model` does not have yet.
pub fn add(tally: &Tally, model: &mut Model) {
    let hints =
        [("MDL101", growth(tally)), ("collect less often", collection(model)), ("MDL103", by_hand(tally, model))];
    for (mark, hint) in hints {
        if !model.hints.iter().any(|known| known.contains(mark)) {
            model.hints.extend(hint);
        }
    }
}

fn growth(tally: &Tally) -> Option<String> {
    let dominates = |wall_s: f64| wall_s >= DOMINANT_SHARE * tally.total_s();
    let (place, row) = tally.rows.iter().enumerate().find(|(_, row)| row.is_loop() && dominates(row.wall_s))?;
    let calls = tally.steps.iter().flat_map(|step| &step.calls).filter(|calls| calls.operation as usize == place);
    let points: Vec<_> = (calls.filter(|it| it.calls > 0 && it.agents > 0 && it.wall_ns > 0))
        .map(|it| ((it.agents as f64 / it.calls as f64).ln(), (it.wall_ns as f64 / it.agents as f64).ln()))
        .collect();
    let sizes = || points.iter().map(|point| point.0.exp());
    let (fewest, most, (slope, error)) = (sizes().reduce(f64::min)?, sizes().reduce(f64::max)?, slope(&points));
    let is_sure = points.len() >= LEAST_POINTS && slope > GROWTH_SLOPE && slope - 3.0 * error > GROWTH_SLOPE / 2.0;
    (is_sure && most >= POPULATION_RANGE * fewest).then(|| {
        format!(
            "{} takes {:.0}% of the time, and its cost an agent grows with the population (about N^{slope:.1} from \
             {fewest:.0} to {most:.0} agents): each agent probably scans the others. Run {LINT} and look for MDL101 / MDL102",
            row.label(),
            100.0 * row.wall_s / tally.total_s(),
        )
    })
}

fn collection(model: &Model) -> Option<String> {
    let collect = model.operations.iter().find(|it| it.kind == "collect" && it.calls.is_some())?;
    (collect.share >= COLLECTION_SHARE).then(|| {
        let (label, percent) = (&collect.label, 100.0 * collect.share);
        format!("{label} takes {percent:.0}% of the time: collect less often, or record fewer and simpler values")
    })
}

fn by_hand(tally: &Tally, model: &Model) -> Option<String> {
    let share: f64 = model.operations.iter().filter(|it| is_loop(&it.kind)).map(|it| it.share).sum();
    // A step that is all in operations, such as a collection, has no room for a loop of its own.
    let has_room = tally.wall_s - tally.inside_s >= DOMINANT_SHARE * tally.total_s();
    (tally.agent_steps > 0.0 && share < LOOP_SHARE && has_room).then(|| {
        format!(
            "only {:.0}% of the time is in do(), shuffle_do() and map(): if the step goes through the agents in a loop \
             of its own, see MDL103 in {LINT}",
            100.0 * share.abs(),
        )
    })
}
