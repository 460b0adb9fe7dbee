//! `mpi`: a job's ranks, calls, call sites and traffic.

use std::io::Write;

use anyhow::{Context, Result};
use indicatif::DecimalBytes;

use super::outputs::say;
use super::table::{Figure, Row, Table};
use super::{Report, summary};
use crate::mpi::{Cost, RankRow, Summary};
use crate::profile::Profile;

/// How many rows each table has in text, unless `--limit` says otherwise.
const ROWS: usize = 10;

/// What there is to show of a job. Its texts are safe to print.
pub struct Overview {
    /// The job in a sentence or two.
    pub sentences: Vec<String>,
    /// Each table that has rows, with its title.
    pub tables: Vec<(&'static str, Table)>,
    /// What is missing, and how to get it.
    pub notes: Vec<String>,
}

impl Overview {
    /// The job in `profile`, if there is one, with at most `rows` in each table and one more for the rest.
    pub fn of(profile: &Profile, rows: usize) -> Option<Self> {
        let job = profile.analyses().mpi.summary()?;
        let named = |cost: &Cost| cost_row(cost, cost.name.clone());
        let sites = job.sites.iter().map(|site| cost_row(&site.cost, format!("{} in {}", site.cost.name, site.caller)));
        let pairs = job.messages.iter().map(|pair| Row {
            figures: vec![count(Some(pair.messages)), size(Some(pair.bytes))],
            name: format!("{} -> {}", pair.from, pair.to),
            ..Row::default()
        });
        let (ranks, by_rank) = (chosen_ranks(&job, rows), ["compute s", "MPI s", "in MPI", "calls", "bytes"]);
        let by_cost = ["share", "total s", "calls", "bytes", "us/call"];
        let mut tables = vec![
            ("Ranks", table(&by_rank, "rank", ranks.into_iter().map(rank_row), rows)),
            ("MPI functions", table(&by_cost, "MPI function", job.functions.iter().map(named), rows)),
            ("Entry points", table(&by_cost, "entry point", job.entry_points.iter().map(named), rows)),
            ("Call sites", table(&by_cost, "call site", sites, rows)),
            ("Messages", table(&["messages", "bytes"], "from -> to", pairs, rows)),
        ];
        tables.retain(|(_, table)| !table.rows.is_empty());
        Some(Self { sentences: sentences(&job), tables, notes: job.notes })
    }
}

pub(super) fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let text = text(report).context("no MPI call was counted or sampled")?;
    write!(out, "{}\n\n{text}", report.profile.headline())?;
    summary::notices(report, out)
}

/// The job as text, if there is one.
pub(super) fn text(report: &Report) -> Option<String> {
    let Overview { sentences, tables, notes } = Overview::of(report.profile, report.style.limit.unwrap_or(ROWS))?;
    let mut paragraphs = vec![sentences.join("\n") + "\n"];
    paragraphs.extend(tables.iter().map(|(_, table)| table.to_string()));
    paragraphs.extend(notes.iter().map(|note| format!("note: {note}\n")));
    Some(paragraphs.join("\n"))
}

/// Fails unless calls were counted, and says what is missing from them. For the formats that have no room for that.
pub(super) fn require_counts(report: &Report) -> Result<()> {
    let job = report.profile.analyses().mpi.summary().filter(|job| job.exact);
    let job = job.context("no MPI calls were counted; launch the job as: modelly-spy record --mpi -- mpirun ...")?;
    job.notes.iter().for_each(|note| say(&format!("note: {note}")));
    Ok(())
}

fn percent(share: Option<f64>) -> Figure {
    Figure::new(share, |share| format!("{:.1}%", 100.0 * share))
}

fn seconds(time_s: Option<f64>) -> Figure {
    Figure::new(time_s, |time_s| format!("{time_s:.3}"))
}

fn count(count: Option<u64>) -> Figure {
    Figure::new(count.map(|count| count as f64), |count| count.to_string())
}

fn size(bytes: Option<u64>) -> Figure {
    Figure::new(bytes.map(|bytes| bytes as f64), |bytes| DecimalBytes(bytes as u64).to_string())
}

fn sentences(job: &Summary) -> Vec<String> {
    let (plural, how) = (if job.size == 1 { "" } else { "s" }, if job.exact { "counted" } else { "sampled" });
    let iterations = job.iterations.zip(job.marker).map(|(count, marker)| format!(", {count} iterations by {marker}"));
    let figures = [("time in MPI", job.mpi_share), ("imbalance", job.imbalance)];
    let figures = figures.map(|(name, share)| format!("{name} {}", percent(share))).join(", ");
    let mut sentences =
        vec![format!("MPI: {} rank{plural}, {how}{}; {figures}", job.size, iterations.unwrap_or_default())];
    if let Some(slowest) = job.ranks.iter().find(|rank| Some(rank.rank) == job.waited_for) {
        let others = job.ranks.iter().filter(|rank| rank.rank != slowest.rank).filter_map(|rank| rank.compute_s);
        let (own, mean) =
            (seconds(slowest.compute_s), seconds(Some(others.sum::<f64>() / (job.ranks.len() - 1) as f64)));
        sentences
            .push(format!("the others wait for rank {}: it computes for {own} s, and they for {mean} s", slowest.rank));
    }
    sentences
}

/// The ranks in order; of too many, those that compute most and least come first.
fn chosen_ranks(job: &Summary, rows: usize) -> Vec<&RankRow> {
    let mut ranks = Vec::from_iter(&job.ranks);
    if ranks.len() > rows {
        let compute = |rank: &RankRow| rank.compute_s.unwrap_or(-rank.mpi_s);
        ranks.sort_by(|one, other| compute(other).total_cmp(&compute(one)));
        ranks[rows.div_ceil(2)..].rotate_right(rows / 2);
    }
    ranks
}

fn rank_row(rank: &RankRow) -> Row {
    let share = rank.mpi_share();
    Row {
        figures: vec![
            seconds(rank.compute_s),
            seconds(Some(rank.mpi_s)),
            percent(share),
            count(rank.calls),
            size(rank.bytes),
        ],
        name: format!("rank {} on {}", rank.rank, rank.host),
        share,
        ..Row::default()
    }
}

fn cost_row(cost: &Cost, name: String) -> Row {
    let each = cost.calls.filter(|&calls| calls > 0).map(|calls| 1e6 * cost.time_s / calls as f64);
    let (share, each) = (Some(cost.share), Figure::new(each, |us| format!("{us:.2}")));
    let figures = vec![percent(share), seconds(Some(cost.time_s)), count(cost.calls), size(cost.bytes), each];
    Row { figures, name, share, ..Row::default() }
}

fn table(
    columns: &[&'static str],
    subject: &'static str,
    all: impl ExactSizeIterator<Item = Row>,
    most: usize,
) -> Table {
    let rest = all.len().checked_sub(most).filter(|&rest| rest > 0).map(|rest| Row {
        figures: vec![count(None); columns.len()],
        name: format!("({rest} more; see --limit)"),
        ..Row::default()
    });
    Table { columns: columns.into(), subject, rows: all.take(most).chain(rest).collect() }
}
