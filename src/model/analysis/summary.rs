//! Turns a tally into results. What the samples cannot resolve is left out.

use std::collections::BTreeMap;

use super::hints;
use super::operations::Table;
use super::places::{Name, Phase, Place, Places};
use super::tally::{Cost, Group, Row, Tally};
use super::timeline::Period;
use crate::model::results::{Model, Moment, Point, Share, Slowest, Step, StepOperation};
use crate::model::rules::Category;

/// A step's length is known to within a tick. The median and the slowest are given from this many ticks up.
const MEDIAN_TICKS: f64 = 1.5;
const SLOWEST_TICKS: u64 = 3;
const LONG_STEP_TICKS: u64 = 10;
/// A share of the steps that calls for an explanation.
const NOTABLE: f64 = 0.2;

/// The results for `tally`, if it has any time in a step or an event.
pub fn of(tally: &Tally, places: &Places, with_steps: bool) -> Option<Model> {
    let table = Table::new(tally, places);
    let (total, whole) = (table.total, &table.whole);
    (total.ticks > 0).then_some(())?;
    let in_phase = |phase| in_phase(&table, phase);
    let (in_steps, is_one) = (in_phase(Phase::Step), tally.runs == 1);
    let mean_step_s = mean_step_s(&table);

    // A model that was built under our eyes started from step 1, unless it was loaded: then the time would not fit.
    let fits = |&(steps, seconds): &(u64, f64)| {
        mean_step_s.is_some_and(|mean| steps as f64 * mean <= 4.0 * (seconds + 2.0 * tally.tick_s))
    };
    let unseen = tally.unseen_start.filter(|_| is_one).filter(fits).map_or(0, |start| start.0);
    let steps = tally.steps.filter(|_| is_one);
    let births = tally.turnover.map(|turnover| turnover.0);
    Some(Model {
        model: places.names[tally.model].clone(),
        thread: tally.thread.clone(),
        size: None,
        sample_every: None,
        runs: tally.runs,
        steps_run: tally.steps.map(|_| tally.steps_run.saturating_add(unseen)),
        first_step: steps.map(|steps| steps.0.saturating_sub(unseen)),
        last_step: steps.map(|steps| steps.1),
        steps_per_s: (is_one && whole.steps > 0 && tally.watched_s > 0.0)
            .then(|| tally.steps_run.saturating_sub(1) as f64 / tally.watched_s),
        time_first: tally.times.map(|times| times.0),
        time_last: tally.times.map(|times| times.1),
        samples: total.ticks,
        profiled_wall_s: total.wall_s,
        step_wall_s: in_steps.wall_s,
        step_cpu_s: in_steps.cpu_s,
        mean_step_s,
        mean_step_cpu_s: mean_step_s.and(whole.per_step(whole.in_steps.cpu_s)),
        median_step_s: median(tally),
        slowest_step: tally
            .slowest
            .filter(|slowest| is_worth_naming(slowest.1, mean_step_s, tally.tick_s))
            .map(|(step, cost, partial)| Slowest { partial, step, wall_s: cost.wall_s, gc_s: cost.gc_s }),
        gc_s: total.gc_s,
        longest_gc_s: longest_pause(&table),
        agents_first: tally.agents_first.value().map(|agents| agents.round() as u64),
        agents_last: tally.agents_last.value().map(|agents| agents.round() as u64),
        births,
        deaths: tally.turnover.and_then(|(births, growth)| births.checked_add_signed(growth.checked_neg()?)),
        startup_s: tally.startup_s,
        import_s: tally.import_s,
        between_s: in_phase(Phase::Between).wall_s,
        setup_s: in_phase(Phase::Setup).wall_s,
        outside_s: in_phase(Phase::Outside).wall_s,
        operations: table.operations(),
        split: split(&table),
        points: points(&table),
        timeline: timeline(&table),
        steps_kept_one_in: tally.row_stride,
        steps: tally.rows.iter().filter(|_| with_steps).map(|row| step(&table, row)).collect(),
        hints: hints::of(&table),
        notices: notices(&table, in_steps),
    })
}

/// The time in steps over that of the mean step. Where no step's time is known, each one seen counts as whole.
pub fn steps_sampled(tally: &Tally, places: &Places) -> f64 {
    let table = Table::new(tally, places);
    mean_step_s(&table).map_or(tally.steps_run as f64, |mean| in_phase(&table, Phase::Step).wall_s / mean)
}

/// Ticks fall at random moments, so an ordinary step can hold two more than its length would. The slowest is named
/// only if it is slower than that explains, or so long that two ticks matter little.
fn is_worth_naming(slowest: Cost, mean_step_s: Option<f64>, tick_s: f64) -> bool {
    let stands_out = mean_step_s.is_none_or(|mean| slowest.wall_s - 2.0 * tick_s > 1.25 * mean);
    slowest.looks >= SLOWEST_TICKS && (stands_out || slowest.looks >= LONG_STEP_TICKS)
}

fn mean_step_s(Table { whole, .. }: &Table) -> Option<f64> {
    whole.per_step(whole.in_steps.wall_s).filter(|_| whole.in_steps.ticks > 0)
}

fn in_phase(table: &Table, phase: Phase) -> Cost {
    cost_where(table, |place| place.phase == phase && place.spinning.is_none())
}

pub fn cost_where(table: &Table, wanted: impl Fn(&Place) -> bool) -> Cost {
    let mut sum = Cost::default();
    table
        .tally
        .costs
        .iter()
        .filter(|(place, _)| wanted(&table.places.places[**place]))
        .for_each(|(_, cost)| sum += *cost);
    sum
}

/// Steps of one length get one of the two nearest numbers of ticks, so the median is found inside its tick.
fn median(tally: &Tally) -> Option<f64> {
    let mut wanted = tally.durations.values().map(|count| *count as f64).sum::<f64>() / 2.0;
    for (&micros, &count) in tally.durations.iter().filter(|duration| *duration.1 > 0) {
        if wanted <= count as f64 {
            let median = micros as f64 / 1e6 + (wanted / count as f64 - 0.5) * tally.tick_s;
            return Some(median).filter(|median| *median >= MEDIAN_TICKS * tally.tick_s);
        }
        wanted -= count as f64;
    }
    None
}

/// Short pauses also give samples in a row, by chance. A row that chance explains says nothing.
pub fn longest_pause(table: &Table) -> Option<f64> {
    let (pause, share) = (table.tally.longest_gc, table.total.gc_s / table.total.wall_s);
    let by_chance = table.total.looks as f64 * share.powf(pause.looks as f64);
    (pause.looks >= 2 && by_chance < 0.02).then_some(pause.wall_s)
}

fn split(table: &Table) -> Vec<Share> {
    let mut seconds: BTreeMap<Category, f64> = BTreeMap::new();
    for (place, cost) in &table.tally.costs {
        let place = &table.places.places[*place];
        if place.phase.is_profiled() {
            *seconds.entry(place.category.unwrap_or(Category::Framework)).or_default() += cost.wall_s - cost.gc_s;
            *seconds.entry(Category::Gc).or_default() += cost.gc_s;
        }
    }
    let shares = seconds.into_iter().filter(|(_, wall_s)| *wall_s > 1e-9);
    let mut shares: Vec<_> =
        shares.map(|(category, wall_s)| Share { category, wall_s, share: wall_s / table.total.wall_s }).collect();
    shares.sort_by(|one, other| other.wall_s.total_cmp(&one.wall_s));
    shares
}

fn points(table: &Table) -> Vec<Point> {
    let (tally, places) = (table.tally, table.places);
    let mut chains: BTreeMap<Name, Vec<(u32, Cost)>> = BTreeMap::new();
    for (place, cost) in tally.costs.iter().filter(|_| tally.is_sweep()) {
        let place = &places.places[*place];
        if place.phase.is_profiled() {
            chains.entry(place.point).or_default().push((place.chain, *cost));
        }
    }
    let point = |(name, chains): (Name, Vec<(u32, Cost)>)| {
        let (counts, wall_s) =
            (tally.points.get(&name).copied().unwrap_or_default(), chains.iter().map(|it| it.1.wall_s).sum());
        let costs = table.costs_in(chains.iter().map(|(chain, cost)| (chain, cost)));
        let costliest =
            costs.iter().filter(|it| it.0.1.is_none()).max_by(|one, other| one.1.wall_s.total_cmp(&other.1.wall_s));
        Point {
            point: (name != 0).then(|| places.names[name].clone()),
            runs: counts.runs,
            wall_s,
            share: wall_s / table.total.wall_s,
            mean_step_s: (counts.counted_steps > 0 && name != 0)
                .then(|| counts.counted_s / counts.counted_steps as f64),
            costliest_operation: costliest.map(|((row, _), _)| table.rows[*row].label()).unwrap_or_default(),
        }
    };
    let mut points: Vec<_> = chains.into_iter().map(point).collect();
    points.sort_by(|one, other| other.wall_s.total_cmp(&one.wall_s));
    points
}

fn timeline(table: &Table) -> Vec<Moment> {
    let (timeline, classes) = (&table.tally.timeline, table.classes().collect::<Vec<_>>());
    let moment = |(index, period): (&u64, &Period)| Moment {
        start_unix_us: index * timeline.width_us(),
        duration_s: timeline.width_us() as f64 / 1e6,
        wall_s: period.sampled.values().map(|cost| cost.wall_s).sum(),
        gc_s: period.sampled.values().map(|cost| cost.gc_s).sum(),
        steps: period.steps,
        first_step: period.span.map(|span| span.0),
        last_step: period.span.map(|span| span.1),
        mean_step_s: period.per_step(period.in_steps.wall_s),
        agents: period.size(Group::All),
        classes: (classes.iter())
            .filter_map(|&class| Some((table.places.names[class].clone(), period.size(Group::Class(class))?)))
            .collect(),
        operations: (table.costs_in(period.sampled.iter()).into_iter())
            .filter(|((_, part), _)| part.is_none())
            .map(|((row, _), cost)| (table.rows[row].label(), cost.wall_s))
            .collect(),
        resident_bytes: (period.resident_kib > 0).then(|| period.resident_kib.saturating_mul(1024)),
    };
    timeline.periods.iter().map(moment).collect()
}

fn step(table: &Table, row: &Row) -> Step {
    let known = |seconds: f64| row.resolved.then_some(seconds);
    let costs = table.costs_in(row.chains.iter().map(|(chain, cost)| (chain, cost)));
    let operations = costs.into_iter().filter(|((_, part), _)| part.is_none()).map(|((index, _), cost)| {
        let operation = &table.rows[index];
        StepOperation {
            kind: operation.kind.clone(),
            owner: operation.owner.clone(),
            name: operation.name.clone(),
            calls: None,
            agents: row.agents.filter(|_| operation.group == Some(Group::All)),
            wall_s: known(cost.wall_s),
            cpu_s: known(cost.cpu_s),
        }
    });
    Step {
        step: row.step,
        time: row.time,
        agents: row.agents,
        wall_s: known(row.cost.wall_s),
        cpu_s: known(row.cost.cpu_s),
        births: row.turnover.map(|turnover| turnover.0),
        deaths: row.turnover.map(|turnover| turnover.1),
        operations: operations.collect(),
    }
}

/// Says why figures are missing, where it is for want of something that the rules should have found.
fn notices(table: &Table, in_steps: Cost) -> Vec<String> {
    /// With fewer samples than this, there was no time to read anything.
    const ENOUGH: u64 = 20;
    let (tally, mut notices) = (table.tally, Vec::new());
    if in_steps.ticks >= ENOUGH && tally.steps.is_none() {
        notices.push(if tally.runs > 1 && tally.runs * 8 > in_steps.ticks {
            "the runs are too short for their steps to be counted; a higher --rate would help".into()
        } else {
            "steps are not counted: they do not go through a step counter that the rules know".into()
        });
    }
    if table.total.ticks >= ENOUGH && tally.agents_first.value().is_none() && tally.expects_agents {
        notices.push(
            "the population could not be read: this version of the framework keeps it elsewhere (see --rules)".into(),
        );
    }
    let unexplained = cost_where(table, |place| place.unexplained);
    if unexplained.ticks >= ENOUGH && unexplained.wall_s >= NOTABLE * table.total.wall_s {
        notices.push(format!(
            "{:.0}% of the time is in agents that the framework calls from a function without a rule, and counts as the \
             rest of the step (see --rules)",
            100.0 * unexplained.wall_s / table.total.wall_s
        ));
    }
    notices
}
