//! The tabs, and the content of those that show no stacks.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::sheet::{Item, Line, Opens, Sheet};
use super::stacks::{percent, seconds};
use crate::model::results::Model;
use crate::profile::names::inert;
use crate::profile::{Profile, ThreadInfo};
use crate::report::model;
use crate::report::mpi::Overview;
use crate::report::table::{Figure, Row};

/// The most rows of a model's or an MPI job's table.
pub const ROWS: usize = 2000;
/// How much of a launched command's output is shown, from its end.
const OUTPUT_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tab {
    Operations,
    Mpi,
    Functions,
    Tree,
    Threads,
    Output,
    Notes,
}

impl Tab {
    pub fn name(self) -> &'static str {
        match self {
            Self::Operations => "Operations",
            Self::Mpi => "MPI",
            Self::Functions => "Functions",
            Self::Tree => "Tree",
            Self::Threads => "Threads",
            Self::Output => "Output",
            Self::Notes => "Notes",
        }
    }
}

/// Each model's tables and hints.
pub fn operations(models: &[Model], sheet: &mut Sheet) {
    for it in models {
        let header = model::header(it);
        if models.len() > 1 {
            sheet.title(&header[0]);
        }
        sheet.table(model::operations(it, ROWS, ROWS), Opens::Label);
        if !it.hints.is_empty() {
            sheet.title("hints");
            it.hints.iter().for_each(|hint| sheet.text("- ", hint));
        }
        sheet.gap();
        header.iter().skip(usize::from(models.len() > 1)).for_each(|line| sheet.text("", line));
        it.notices.iter().for_each(|notice| sheet.text("note: ", notice));
        let sparklines = model::sparklines(it);
        if !sparklines.is_empty() {
            sheet.title("over time");
            sheet.lines.extend(sparklines.into_iter().map(Line::Text));
        }
        for table in [model::points(it, ROWS), model::split(it)].into_iter().filter(|table| !table.rows.is_empty()) {
            sheet.gap();
            sheet.table(table, Opens::Nothing);
        }
    }
    if models.is_empty() {
        sheet.text("", "No model's step or event is among these samples.");
    }
}

/// The ranks' tables.
pub fn mpi(overview: Option<&Overview>, sheet: &mut Sheet) {
    let Some(overview) = overview else { return sheet.text("", "No MPI rank is among these samples.") };
    // The header has the first.
    overview.sentences.iter().skip(1).for_each(|sentence| sheet.text("", sentence));
    for (_, table) in &overview.tables {
        sheet.gap();
        sheet.table(table.clone(), Opens::Label);
    }
    sheet.gap();
    overview.notes.iter().for_each(|note| sheet.text("note: ", note));
}

/// The processes, each with its threads.
pub fn threads(profile: &Profile, sheet: &mut Sheet) {
    let all = profile.ticks().max(1) as f64;
    let possible = profile.rate_hz().zip(profile.duration_s()).map(|(rate, time)| rate * time).filter(|it| *it > 0.0);
    let row = |name: String, depth: usize, ticks: f64| {
        let busy = Figure::new(possible.map(|possible| 100.0 * ticks / possible), |value| format!("{value:.0}"));
        let figures = vec![percent(100.0 * ticks / all), busy, seconds(ticks, profile.rate_hz())];
        Row { figures, name, depth, share: Some(ticks / all) }
    };
    let mut by_process = FxHashMap::<u32, Vec<&ThreadInfo>>::default();
    for thread in profile.threads().iter().filter(|thread| thread.ticks > 0.0) {
        by_process.entry(thread.process).or_default().push(thread);
    }
    let sum = |threads: &[&ThreadInfo]| threads.iter().map(|thread| thread.ticks).sum::<f64>();
    let mut processes: Vec<_> = by_process.into_iter().map(|(index, its)| (sum(&its), index, its)).collect();
    processes.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
    let several_hosts = profile.processes().iter().filter(|it| !it.host.is_empty()).map(|it| &it.host);
    let several_hosts = several_hosts.clone().min() != several_hosts.max();

    let mut items = Vec::new();
    for (ticks, index, mut threads) in processes {
        let process = &profile.processes()[index as usize];
        if process.pid == 0 {
            items.push(Item::new(0, row(process.program.clone(), 0, ticks), Opens::Nothing));
            continue;
        }
        let host = if several_hosts { format!(" on {}", process.host) } else { String::new() };
        let item = Item::new(0, row(process.title() + &host, 0, ticks), Opens::Process(index));
        let key = item.key;
        items.push(item);
        threads.sort_by(|one, other| other.ticks.total_cmp(&one.ticks));
        items.extend(threads.iter().map(|it| Item::new(key, row(it.title(), 1, it.ticks), Opens::Thread(it.tid))));
    }
    sheet.items(&["% samples", "% of the time", "time s"], "process and thread", sheet.found(items), 2);
}

/// The end of what a launched command has printed.
pub fn output(file: &File, sheet: &mut Sheet) {
    let start = file.metadata().map_or(0, |found| found.len()).saturating_sub(OUTPUT_BYTES);
    let mut bytes = vec![0; OUTPUT_BYTES as usize];
    let length = file.read_at(&mut bytes, start).unwrap_or(0);
    for line in String::from_utf8_lossy(&bytes[..length]).lines().skip(usize::from(start > 0)) {
        // A progress bar redraws its line.
        let line = line.rsplit('\r').next().unwrap_or(line).replace('\t', "    ");
        if sheet.finds(&line) {
            sheet.text("", &inert(&line));
        }
    }
    if length == 0 {
        sheet.text("", "The command has printed nothing yet. What it prints is passed on when you quit.");
    }
}

/// The keys, and what each does.
pub const HELP: &[(&str, &str)] = &[
    ("Tab, 1-9", "another tab"),
    ("↑ ↓ j k", "move; also PgUp, PgDn, Home and End"),
    ("← →", "scroll names sideways"),
    ("Enter", "a function's callers and callees; only this thread"),
    ("Space", "open or close a branch of the tree"),
    ("Esc", "go back; end a search; show all threads again"),
    ("/", "search"),
    ("s, S", "sort by the next column; reverse the order"),
    ("l", "split functions by line"),
    ("u", "only your own code, with the rest charged to it"),
    ("c", "collapse recursion"),
    ("i", "count sleeping threads too"),
    ("t", "a recent window of time, or everything"),
    ("p", "pause the view; sampling goes on"),
    ("r", "reset: count from now on"),
    ("w", "write a flame graph, a page or the recording"),
    ("q", "quit; the target runs on"),
];
