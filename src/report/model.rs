//! `model`: where each step goes. The other views build on the lines and tables here.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Result, ensure};

use super::table::{Figure, Row, Table};
use super::{Report, summary};
use crate::model::results::{Model, Moment, figure};

pub(super) const NO_MODEL: &str = "no model's step or event is among the samples: Modelly and Mesa are recognised, \
                                   and --rules FILE describes any other runtime";

/// How many operations, parts of each, parameter points and classes are printed without `--limit`.
const OPERATIONS: usize = 15;
const PARTS: usize = 8;
const POINTS: usize = 15;
const CLASSES: usize = 5;
/// How many models are printed above the other tables.
const MODELS: usize = 6;
/// The most characters of a sparkline, and the fewest worth drawing.
const SPARKS: usize = 40;
const LEAST_SPARKS: usize = 6;
/// A character of a sparkline stands for at least this many samples, or it would show only chance.
const SAMPLES_A_SPARK: u64 = 25;

pub(super) fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    ensure!(write_models(report, usize::MAX, out)?, NO_MODEL);
    summary::notices(report, out)
}

/// Writes the models' tables, and says whether there were any.
pub(super) fn tables(report: &Report, out: &mut dyn Write) -> Result<bool> {
    write_models(report, MODELS, out)
}

fn write_models(report: &Report, most: usize, out: &mut dyn Write) -> Result<bool> {
    let (models, limit) = (report.profile.analyses().model.models(), report.style.limit);
    if let Some(comparison) = report.profile.analyses().model.sizes() {
        return super::sizes::write(&comparison, limit.unwrap_or(OPERATIONS), &report.profile.headline(), out)
            .map(|()| true);
    }
    for (index, model) in models.iter().take(most).enumerate() {
        let mut lines = header(model);
        match index {
            0 => lines[0] += &format!("; {}", report.profile.headline()),
            _ => writeln!(out)?,
        }
        writeln!(out, "{}\n", lines.join("\n"))?;
        write!(out, "{}", operations(model, limit.unwrap_or(OPERATIONS), limit.unwrap_or(PARTS)))?;
        if !model.points.is_empty() {
            write!(out, "\n{}", points(model, limit.unwrap_or(POINTS)))?;
        }
        let shares = model.split.iter().filter(|it| it.share >= 0.005);
        let shares: Vec<_> = shares.map(|it| format!("{} {:.0}%", it.category.title(), 100.0 * it.share)).collect();
        if !shares.is_empty() {
            writeln!(out, "\nby kind of work: {}", shares.join(", "))?;
        }
        let sparklines = sparklines(model);
        if !sparklines.is_empty() {
            writeln!(out, "\nover time:\n{}", sparklines.join("\n"))?;
        }
        if !model.hints.is_empty() {
            writeln!(out, "\nhints:\n  - {}", model.hints.join("\n  - "))?;
        }
        if !model.notices.is_empty() {
            writeln!(out, "\nnote: {}", model.notices.join("\nnote: "))?;
        }
    }
    if models.len() > most {
        writeln!(out, "\n({} more models; see --format model)", models.len() - most)?;
    }
    Ok(!models.is_empty())
}

fn duration(seconds: f64) -> String {
    match seconds {
        0.0 => "0 ms".into(),
        ..1e-3 => format!("{} us", figure(seconds * 1e6)),
        ..1.0 => format!("{} ms", figure(seconds * 1e3)),
        _ => format!("{} s", figure(seconds)),
    }
}

pub(super) fn counted(count: u64, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> Option<String> {
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join(separator)).filter(|line| !line.is_empty())
}

/// The lines above a model's table. The first names it.
pub fn header(model: &Model) -> Vec<String> {
    [Some(extent(model)), step_times(model), population(model), apart(model)].into_iter().flatten().collect()
}

fn extent(model: &Model) -> String {
    let steps = model.steps_run.map(|steps| match (model.first_step, model.last_step) {
        (Some(first), Some(last)) if first == last => format!("in step {last}"),
        (Some(first), Some(last)) if first > 1 => format!("{} ({first} to {last})", counted(steps, "step")),
        _ if model.runs > 1 => format!("at least {}", counted(steps, "step")),
        _ => counted(steps, "step"),
    });
    // Enough digits for any clock, without those that adding tenths leaves behind.
    let time = |time: f64| (time * 1e6).round() / 1e6;
    let times =
        model.time_first.zip(model.time_last).map(|(from, to)| format!("model time {} to {}", time(from), time(to)));
    let runs = (model.runs > 1).then(|| format!("{} runs", model.runs));
    let one_in = model.sample_every.filter(|every| *every > 1).map(|every| format!("one in {every}"));
    let facts = joined([runs, steps, one_in, times], ", ").unwrap_or_else(|| "steps not counted".into());
    let thread = model.thread.as_ref().map_or(String::new(), |thread| format!(" on thread {thread}"));
    let size = model.size.map_or(String::new(), |size| format!(" at N={size}"));
    format!("{}{size}{thread}: {facts}", model.model)
}

fn step_times(model: &Model) -> Option<String> {
    let cpu = model.mean_step_cpu_s.map_or(String::new(), |cpu| format!(" (CPU {})", duration(cpu)));
    let total = || format!("steps {} in all (CPU {})", duration(model.step_wall_s), duration(model.step_cpu_s));
    let mean = model.mean_step_s.map_or_else(total, |mean| format!("step mean {}{cpu}", duration(mean)));
    let median = model.median_step_s.map(|median| format!("median {}", duration(median)));
    let slowest = model.slowest_step.map(|slowest| {
        let gc = if slowest.gc_s > 0.0 { format!(", {:.0} ms of it GC", slowest.gc_s * 1e3) } else { String::new() };
        let at_least = if slowest.partial { "at least " } else { "" };
        let time = if model.sample_every.is_some() {
            duration(slowest.wall_s)
        } else {
            format!("{:.0} ms", slowest.wall_s * 1e3)
        };
        format!("slowest {at_least}{time} (step {}{gc})", slowest.step)
    });
    let pause = model.longest_gc_s.map_or(String::new(), |pause| format!(", longest pause {:.0} ms", pause * 1e3));
    let gc = (model.gc_s > 0.0).then(|| match 100.0 * model.gc_s / model.profiled_wall_s {
        ..1.0 => format!("GC under 1% overall{pause}"),
        percent => format!("GC {percent:.0}% overall{pause}"),
    });
    joined([joined([Some(mean).filter(|_| model.step_wall_s > 0.0), median, slowest], ", "), gc], "; ")
}

fn population(model: &Model) -> Option<String> {
    let (first, last) = model.agents_first.zip(model.agents_last)?;
    let mean = if model.runs > 1 { " (mean of the runs)" } else { "" };
    let turnover =
        model.births.zip(model.deaths).map(|it| format!("{}, {}", counted(it.0, "birth"), counted(it.1, "death")));
    joined([Some(format!("agents {first} at first, {last} at last{mean}")), turnover], "; ")
}

/// The time that shares leave out, where it is worth a mention.
fn apart(model: &Model) -> Option<String> {
    let named = |what: &str, seconds: f64| {
        (seconds >= 0.01 * model.profiled_wall_s).then(|| format!("{what} {}", duration(seconds)))
    };
    let imports = if model.import_s > 0.0 { format!(" (imports {})", duration(model.import_s)) } else { String::new() };
    let parts = [
        named("start-up", model.startup_s).map(|startup| startup + &imports),
        named("building models", model.setup_s),
        named("event queue and clock", model.between_s),
        named("other code", model.outside_s),
    ];
    Some(format!("apart from the {} in steps and events: {}", duration(model.profiled_wall_s), joined(parts, ", ")?))
}

fn share(share: f64) -> Figure {
    Figure::new(share, |share| format!("{:.1}%", 100.0 * share))
}

fn total_ms(seconds: f64) -> Figure {
    Figure::new(seconds * 1e3, |ms| format!("{ms:.0}"))
}

fn step_ms(seconds: Option<f64>) -> Figure {
    Figure::new(seconds.map(|seconds| seconds * 1e3), figure)
}

/// A row that stands for those left out.
fn more(count: usize, columns: usize, depth: usize) -> Option<Row> {
    let (figures, name) = (vec![Figure::new(None, figure); columns], format!("({count} more; see --limit)"));
    (count > 0).then_some(Row { figures, name, depth, share: None })
}

fn by_step(agents: Option<f64>, us_each: Option<f64>) -> Vec<Figure> {
    let agents = Figure::new(agents, |agents| if agents < 0.95 { figure(agents) } else { format!("{agents:.0}") });
    vec![agents, Figure::new(us_each, figure)]
}

/// A class has no calls of its own, and its agents are spread over those of its loop.
fn by_call(own_calls: Option<u64>, agents: Option<u64>, calls: Option<u64>, us_each: Option<f64>) -> Vec<Figure> {
    let a_call = agents.filter(|agents| *agents > 0).zip(calls).map(|(agents, calls)| agents as f64 / calls as f64);
    let calls = Figure::new(own_calls.map(|calls| calls as f64), |calls| calls.to_string());
    vec![calls, Figure::new(a_call, |agents| format!("{agents:.1}")), Figure::new(us_each, figure)]
}

/// A model's `most` costliest operations, each with its `most_parts` costliest parts.
pub fn operations(model: &Model, most: usize, most_parts: usize) -> Table {
    let is_counted = model.sample_every.is_some();
    let last: &[_] = if is_counted { &["calls", "agents/call", "us/agent"] } else { &["agents", "us/agent/step"] };
    let columns = [&["share", "total ms", "ms/step"], last].concat();
    let row = |name: &str, depth, part: f64, wall_s: f64, step_s, last: Vec<Figure>| {
        let total = if is_counted { step_ms(Some(wall_s)) } else { total_ms(wall_s) };
        let figures = [vec![share(part), total, step_ms(step_s)], last].concat();
        Row { figures, name: name.to_owned(), depth, share: Some(part) }
    };
    let mut rows = Vec::new();
    for it in model.operations.iter().take(most) {
        let last = match is_counted {
            true => by_call(it.calls, it.agents, it.calls, it.us_per_agent),
            false => by_step(it.mean_agents, it.us_per_agent_step),
        };
        rows.push(row(&it.label, 0, it.share, it.wall_s, it.mean_step_s, last));
        for part in it.parts.iter().take(most_parts) {
            let last = match is_counted {
                true => by_call(None, part.visits, it.calls, part.us_per_agent),
                false => by_step(part.agents, part.us_per_agent_step),
            };
            rows.push(row(&part.name, 1, part.share, part.wall_s, part.mean_step_s, last));
        }
        rows.extend(more(it.parts.len().saturating_sub(most_parts), columns.len(), 1));
    }
    rows.extend(more(model.operations.len().saturating_sub(most), columns.len(), 0));
    Table { columns, subject: "operation", rows }
}

/// A model's time by kind of work.
pub fn split(model: &Model) -> Table {
    let rows = model.split.iter().map(|it| Row {
        figures: vec![share(it.share), total_ms(it.wall_s)],
        name: it.category.title().into(),
        depth: 0,
        share: Some(it.share),
    });
    Table { columns: vec!["share", "total ms"], subject: "kind of work", rows: rows.collect() }
}

/// The `most` costliest parameter points of a sweep.
pub fn points(model: &Model, most: usize) -> Table {
    let columns = vec!["share", "total ms", "ms/step", "runs"];
    let rows = model.points.iter().take(most).map(|it| Row {
        figures: vec![
            share(it.share),
            total_ms(it.wall_s),
            step_ms(it.mean_step_s),
            Figure::new(it.runs as f64, |n| n.to_string()),
        ],
        name: it.point.clone().unwrap_or_else(|| "(ended before its parameters were read)".into()),
        depth: 0,
        share: Some(it.share),
    });
    let rows = rows.chain(more(model.points.len().saturating_sub(most), columns.len(), 0)).collect();
    Table { columns, subject: "parameter point", rows }
}

/// A line for each of the step's time, the populations, the collector's share and memory, drawn from zero.
pub fn sparklines(model: &Model) -> Vec<String> {
    let count = SPARKS.min(model.timeline.len()).min((model.samples / SAMPLES_A_SPARK) as usize);
    if count < LEAST_SPARKS {
        return Vec::new();
    }
    let edge = |index: usize| index * model.timeline.len() / count;
    // `measure` gives a moment's value and its weight.
    let series = |measure: &dyn Fn(&Moment) -> Option<(f64, f64)>| -> Vec<Option<f64>> {
        let mean = |moments: &[Moment]| {
            let (sum, weight) =
                moments.iter().filter_map(measure).fold((0.0, 0.0), |sum, it| (sum.0 + it.0 * it.1, sum.1 + it.1));
            (weight > 0.0).then(|| sum / weight)
        };
        (0..count).map(|index| mean(&model.timeline[edge(index)..edge(index + 1)])).collect()
    };
    let whole: fn(f64) -> String = |agents| format!("{agents:.0}");
    let mut lines = vec![
        ("step".to_owned(), series(&|it| Some((it.mean_step_s?, it.steps as f64))), duration as fn(f64) -> String),
        ("agents".to_owned(), series(&|it| Some((it.agents?, it.steps as f64))), whole),
    ];
    let mut classes = BTreeMap::<&str, f64>::new();
    for (class, agents) in model.timeline.iter().flat_map(|it| &it.classes) {
        *classes.entry(class).or_default() += agents;
    }
    let mut classes: Vec<_> = classes.into_iter().collect();
    classes.sort_by(|one, other| other.1.total_cmp(&one.1));
    let by_class = classes.iter().filter(|_| classes.len() > 1).map(|(class, _)| {
        (format!("  {class}"), series(&|it| Some((*it.classes.get(*class)?, it.steps as f64))), whole)
    });
    let varies =
        |values: &[Option<f64>]| values.iter().flatten().map(|it| it.round() as u64).collect::<BTreeSet<_>>().len() > 1;
    lines.extend(by_class.filter(|line| varies(&line.1)).take(CLASSES));
    if model.gc_s >= 0.01 * model.profiled_wall_s {
        let gc = series(&|it| (it.wall_s > 0.0).then(|| (it.gc_s / it.wall_s, it.wall_s)));
        lines.push(("GC".to_owned(), gc, |share| format!("{:.0}%", 100.0 * share)));
    }
    let memory = series(&|it| Some((it.resident_bytes? as f64, 1.0)));
    lines.push(("memory".to_owned(), memory, |bytes| format!("{:.0} MB", bytes / 1e6)));

    let width = lines.iter().map(|line| line.0.chars().count()).max().unwrap_or(0);
    let drawn = lines.iter().filter_map(|(name, values, spell)| {
        let known: Vec<f64> = values.iter().flatten().copied().collect();
        let (most, end) = (known.iter().copied().reduce(f64::max)?, known.len().div_ceil(10));
        let mean = |values: &[f64]| values.iter().sum::<f64>() / end as f64;
        let (first, last) = (mean(&known[..end]), mean(&known[known.len() - end..]));
        let has_peak = most > 1.2 * first.max(last);
        let spark =
            |value: f64| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((value / most * 7.0).round() as usize).min(7)];
        let sparks: String = values.iter().map(|value| value.map_or(' ', spark)).collect();
        let (first, last) = (spell(first), spell(last));
        let range = if first == last { first } else { format!("{first} to {last}") };
        let peak = if has_peak { format!(", at most {}", spell(most)) } else { String::new() };
        Some(format!("  {name:width$}  {sparks}  {range}{peak}"))
    });
    drawn.collect()
}
