//! Patterns worth a modeller's attention. Each is given only when the samples leave little doubt of it.

use super::operations::{Row, RowOrPart, Table};
use super::places::{Name, Sort};
use super::summary::{cost_where, longest_pause};
use super::tally::{Cost, Group, Visits};
use super::timeline::Period;

/// No hint rests on fewer samples than this.
const LEAST_TICKS: u64 = 50;
/// The share of the time from which an operation is worth looking into.
pub const WORTHWHILE: f64 = 0.1;
/// The slope of log(cost an agent) on log(agents) from which cost grows with the population.
pub const GROWTH_SLOPE: f64 = 0.5;
/// How many times the population must have varied for that slope to be fitted.
pub const POPULATION_RANGE: f64 = 1.5;
/// A scan is a short loop, so one line has at least this much of its time.
const SCAN_LINE: f64 = 0.25;
const SMALL_CLASS: f64 = 0.2;
const MOST_OF_A_LOOP: f64 = 0.5;
const HAND_WRITTEN_SHARE: f64 = 0.3;
pub const COLLECTION_SHARE: f64 = 0.3;
const GC_SHARE: f64 = 0.15;
/// How many times as long a step must have come to take. A busy machine alone can double it.
const SLOWDOWN: f64 = 1.5;
const UNEXPLAINED_SLOWDOWN: f64 = 3.0;
pub const LINT: &str = "`python -m modelly.lint`";

pub(super) fn of(table: &Table) -> Vec<String> {
    let mut rows: Vec<_> =
        table.rows.iter().enumerate().filter(|(_, row)| exceeds(row.cost, table.total, WORTHWHILE)).collect();
    rows.sort_by(|one, other| other.1.cost.wall_s.total_cmp(&one.1.cost.wall_s));
    let loops = || rows.iter().filter(|(_, row)| row.sort == Sort::Loop);
    let mut hints: Vec<_> = loops().filter_map(|(index, row)| growth(table, *index, row)).collect();
    hints.extend(loops().filter_map(|(_, row)| small_class(table, row)));
    hints.extend([hand_written, collection, garbage, slowdown, spinning].iter().filter_map(|hint| hint(table)));
    hints
}

/// Whether `part` is more than `share` of `whole`, by two standard errors.
fn exceeds(part: Cost, whole: Cost, share: f64) -> bool {
    let error = (share * (1.0 - share) / whole.looks as f64).sqrt();
    whole.looks >= LEAST_TICKS && part.wall_s / whole.wall_s >= share + 2.0 * error
}

fn percent(part: f64, whole: f64) -> String {
    match 100.0 * part / whole {
        small if small < 0.5 => "under 1%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// Such as `; 96% of that is model.py:15 (Person.step)`.
fn whereabouts(table: &Table, row: &Row, part: Option<Name>) -> String {
    row.hottest_line(part).map_or(String::new(), |(line, share)| {
        let (place, function) = (table.places.show(line), &table.places.names[line.function]);
        format!("; {} of that is {place} ({function})", percent(share, 1.0))
    })
}

/// The class or the reporter that takes most of a row.
fn costliest_part(row: &Row) -> Option<(Name, Cost)> {
    let named = row.parts.iter().filter(|(part, _)| **part != 0).map(|(part, cost)| (*part, *cost));
    named.max_by(|one, other| one.1.wall_s.total_cmp(&other.1.wall_s).then(one.0.cmp(&other.0)))
}

/// `periods`, in their order, as `count` runs of about equal weight.
fn regroup(periods: &[&Period], count: usize, weight: impl Fn(&Period) -> f64) -> Vec<Period> {
    let (total, mut reached) = (periods.iter().map(|period| weight(period)).sum::<f64>(), 0.0);
    let mut groups = vec![Period::default(); count];
    for period in periods {
        groups[(((reached + weight(period) / 2.0) / total * count as f64) as usize).min(count - 1)].merge(period);
        reached += weight(period);
    }
    groups.retain(|group| group.steps > 0);
    groups
}

/// The periods with counted steps, if they are those of one model. Runs of a sweep differ for other reasons.
fn history<'a>(table: &Table<'a>) -> Option<Vec<&'a Period>> {
    (table.tally.runs == 1).then(|| table.tally.timeline.periods.values().filter(|period| period.steps > 0).collect())
}

/// The least-squares slope of some points, and its standard error.
pub fn slope(points: &[(f64, f64)]) -> (f64, f64) {
    let count = points.len() as f64;
    let (mean_x, mean_y) = points.iter().fold((0.0, 0.0), |(x, y), it| (x + it.0 / count, y + it.1 / count));
    let spread: f64 = points.iter().map(|(x, _)| (x - mean_x).powi(2)).sum();
    let slope = points.iter().map(|(x, y)| (x - mean_x) * (y - mean_y)).sum::<f64>() / spread;
    let misfit: f64 = points.iter().map(|(x, y)| (y - mean_y - slope * (x - mean_x)).powi(2)).sum();
    (slope, (misfit / (count - 2.0) / spread).sqrt())
}

fn growth(table: &Table, index: usize, row: &Row) -> Option<String> {
    const POINTS: usize = 10;
    const LEAST_POINTS: usize = 5;
    const LEAST_TICKS_A_POINT: u64 = 10;
    let (group, mut periods) = (row.group?, history(table)?);
    // Caches are still filling at first, which looks like a scan if the population is falling.
    periods.drain(..periods.len() / 10);
    periods.retain(|period| period.size(group) > Some(0.0));
    periods.sort_by(|one, other| one.size(group).partial_cmp(&other.size(group)).unwrap_or(std::cmp::Ordering::Equal));
    let point = |period: &Period| {
        let cost = *table.costs_in(period.chains.iter()).get(&(index, None))?;
        let (agents, step_s) = (period.size(group)?, period.per_step(cost.steady_s())?);
        (cost.looks >= LEAST_TICKS_A_POINT && step_s > 0.0).then(|| (agents.ln(), (step_s / agents).ln()))
    };
    let points: Vec<_> = regroup(&periods, POINTS, |period| period.in_steps.wall_s).iter().filter_map(point).collect();
    let (fewest, most) = (points.first()?.0.exp(), points.last()?.0.exp());
    let (slope, error) = slope(&points);
    let is_sure = points.len() >= LEAST_POINTS && slope > GROWTH_SLOPE && slope - 3.0 * error > GROWTH_SLOPE / 2.0;
    (is_sure && most >= POPULATION_RANGE * fewest).then_some(())?;
    let (class, _) = costliest_part(row)?;
    row.hottest_line(Some(class)).filter(|(_, share)| *share >= SCAN_LINE)?;
    Some(format!(
        "{} takes {} of the time, and its cost an agent grows with the population (about N^{slope:.1} from {fewest:.0} \
         to {most:.0} agents): each {} probably scans the others{}. Run {LINT} and look for MDL101 / MDL102",
        row.label(),
        percent(row.cost.wall_s, table.total.wall_s),
        table.places.names[class],
        whereabouts(table, row, Some(class)),
    ))
}

fn small_class(table: &Table, row: &Row) -> Option<String> {
    let (class, cost) = costliest_part(row)?;
    let (agents, all) = (table.part_agents(row, class)?, table.size(row.group?)?);
    (agents <= SMALL_CLASS * all && exceeds(cost, row.cost, MOST_OF_A_LOOP)).then(|| {
        let (of_agents, of_time) = (percent(agents, all), percent(cost.wall_s, row.cost.wall_s));
        let (name, lines) = (&table.places.names[class], whereabouts(table, row, Some(class)));
        format!("{name} is {of_agents} of the agents and {of_time} of {}.{}{lines}", row.owner, row.name)
    })
}

fn hand_written(table: &Table) -> Option<String> {
    let to_many = |site: &&u32| table.tally.visits.get(site).is_some_and(|it| it.different.len() >= Visits::MANY);
    let direct = table.rows.iter().filter(|row| row.sort == Sort::Direct);
    let loops: Vec<_> = direct.filter_map(|row| Some((row, *row.sites.iter().find(to_many)?))).collect();
    let mut cost = Cost::default();
    loops.iter().for_each(|(row, _)| cost += row.cost);
    let (row, site) = loops.into_iter().max_by(|one, other| one.0.cost.wall_s.total_cmp(&other.0.cost.wall_s))?;
    exceeds(cost, table.total, HAND_WRITTEN_SHARE).then(|| {
        format!(
            "{} of the time is in agents that the model calls one by one, such as {}.{} from {}: if that is a loop over \
             an AgentSet, do() or shuffle_do() runs it faster (MDL103 in {LINT})",
            percent(cost.wall_s, table.total.wall_s),
            row.owner,
            row.name,
            table.places.show(table.places.sites[site].caller),
        )
    })
}

fn collection(table: &Table) -> Option<String> {
    let collects = |chain: u32| table.rows_in(chain).iter().any(|(row, _)| table.rows[*row].sort == Sort::Collect);
    let cost = cost_where(table, |place| place.phase.is_profiled() && collects(place.chain));
    let rows = table.rows.iter().filter(|row| row.sort == Sort::Collect);
    let row = rows.max_by(|one, other| one.cost.wall_s.total_cmp(&other.cost.wall_s))?;
    exceeds(cost, table.total, COLLECTION_SHARE).then_some(())?;
    let reporter =
        costliest_part(row).filter(|(_, part)| part.wall_s >= WORTHWHILE * cost.wall_s).map(|(name, part)| {
            format!(", and reporter \"{}\" is {} of that", table.places.names[name], percent(part.wall_s, cost.wall_s))
        });
    let line = row
        .hottest_line(costliest_part(row).map(|part| part.0))
        .map(|line| format!(" ({})", table.places.show(line.0)));
    Some(format!(
        "{} takes {} of the time{}{}: collect less often, or record fewer and simpler values",
        if row.cost.ticks == cost.ticks { row.label() } else { "collecting data".into() },
        percent(cost.wall_s, table.total.wall_s),
        reporter.unwrap_or_default(),
        line.unwrap_or_default(),
    ))
}

fn garbage(table: &Table) -> Option<String> {
    let total = table.total;
    exceeds(Cost { wall_s: total.gc_s, ..total }, total, GC_SHARE).then_some(())?;
    let row = table.rows.iter().max_by(|one, other| one.cost.gc_s.total_cmp(&other.cost.gc_s))?;
    let pause = longest_pause(table).map(|seconds| format!(" (longest pause {:.0} ms)", seconds * 1e3));
    Some(format!(
        "garbage collection takes {} of the time{}, {} of it set off in {}: keep fewer small objects alive, or raise \
         gc.set_threshold()",
        percent(total.gc_s, total.wall_s),
        pause.unwrap_or_default(),
        percent(row.cost.gc_s, total.gc_s),
        row.label(),
    ))
}

fn slowdown(table: &Table) -> Option<String> {
    const STAGES: usize = 5;
    const LEAST_TICKS_A_STAGE: u64 = 20;
    let stages = regroup(&history(table)?, STAGES, |period| period.steps as f64);
    let is_measured = stages.len() == STAGES && stages.iter().all(|it| it.in_steps.looks >= LEAST_TICKS_A_STAGE);
    let times: Vec<f64> = stages.iter().filter_map(|stage| stage.per_step(stage.in_steps.steady_s())).collect();
    // A step that was slow for a while, or a machine that got busy at one moment, is no trend.
    let rises = times.windows(2).filter(|pair| pair[1] > 1.05 * pair[0]).count();
    let never_falls = times.windows(2).all(|pair| pair[1] > 0.7 * pair[0]);
    (is_measured && rises >= STAGES - 2 && never_falls).then_some(())?;

    let (first, last) = (stages.first()?, stages.last()?);
    let (before, after) = (table.costs_in(first.chains.iter()), table.costs_in(last.chains.iter()));
    let rise = |key: &RowOrPart| {
        let step_s =
            |stage: &Period, cost: Option<&Cost>| stage.per_step(cost.map_or(0.0, |cost| cost.wall_s)).unwrap_or(0.0);
        (step_s(first, before.get(key)), step_s(last, after.get(key)))
    };
    let most_risen = |wanted: &dyn Fn(&RowOrPart) -> bool| {
        let rises = after.keys().filter(|key| wanted(key)).map(|key| (*key, rise(key)));
        rises.max_by(|(_, one), (_, other)| (one.1 - one.0).total_cmp(&(other.1 - other.0)))
    };
    let ((index, _), (from, to)) = most_risen(&|key| key.1.is_none())?;
    let (early, late) = (first.per_step(first.in_steps.wall_s)?, last.per_step(last.in_steps.wall_s)?);
    let agents = first.size(Group::All).zip(last.size(Group::All)).filter(|(from, to)| *to >= 1.2 * from);
    let has_cause = agents.is_some() || to / late > from / early + 0.1;
    let least = if has_cause { SLOWDOWN } else { UNEXPLAINED_SLOWDOWN };
    (late >= least * early && times[STAGES - 1] >= least * times[0]).then_some(())?;

    let row = &table.rows[index];
    let part = most_risen(&|key| key.0 == index && key.1.is_some_and(|part| part != 0));
    let part = part.filter(|(_, part)| part.1 - part.0 > (to - from) / 2.0).and_then(|((_, part), _)| part);
    let culprit = match part.map(|part| &table.places.names[part]) {
        Some(name) if row.sort == Sort::Collect => format!(", mostly in reporter \"{name}\""),
        Some(name) if *name != row.owner => format!(", mostly in {name}"),
        _ => String::new(),
    };
    let ms = |seconds: f64| crate::model::results::figure(seconds * 1e3);
    Some(format!(
        "the step is getting slower, from {} ms to {} ms{}; {} grew most, from {} ms to {} ms{culprit}{}",
        ms(early),
        ms(late),
        agents.map_or(String::new(), |(from, to)| format!(" as the agents went from {from:.0} to {to:.0}")),
        row.label(),
        ms(from),
        ms(to),
        row.hottest_line(part).map_or(String::new(), |line| format!(" ({})", table.places.show(line.0))),
    ))
}

fn spinning(table: &Table) -> Option<String> {
    const MOSTLY: f64 = 0.7;
    const OF_THE_MODEL: f64 = 0.2;
    let running = |cost: Cost| Cost { wall_s: cost.cpu_s, ..cost };
    let spin = running(cost_where(table, |place| place.spinning == Some(true)));
    let pool = running(cost_where(table, |place| place.spinning.is_some()));
    (exceeds(spin, pool, MOSTLY) && spin.cpu_s >= OF_THE_MODEL * table.total.wall_s).then(|| {
        format!(
            "BLAS threads use {:.1} s of CPU beside the model's {:.1} s, and {} of it only spins, waiting for work: set \
             OPENBLAS_NUM_THREADS=1 to free those cores",
            pool.cpu_s,
            table.total.cpu_s,
            percent(spin.cpu_s, pool.cpu_s),
        )
    })
}
