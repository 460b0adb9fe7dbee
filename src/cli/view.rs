//! The options that every command with a view shares.

mod outputs;
mod recorder;
mod time;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use regex::Regex;

pub use outputs::{OutputArgs, check_outputs, named_outputs, why_empty};
pub use recorder::{Prepared, Recorder};
pub use time::{Moment, period};

use crate::model::rules::Rules;
use crate::profile::{Filter, Input, View, Who};
use crate::report::Style;

/// Which threads count, and how their stacks are shown.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "View")]
pub struct ViewArgs {
    /// Count every thread, also those that sleep
    #[arg(short, long, conflicts_with_all = ["cpu", "gil"])]
    idle: bool,
    /// Count only threads that run
    #[arg(long, conflicts_with = "gil")]
    cpu: bool,
    /// Count only the thread that holds the GIL
    #[arg(short, long)]
    gil: bool,
    /// Split frames by line
    #[arg(long)]
    lines: bool,
    /// Show Python frames only
    #[arg(long, conflicts_with = "all_frames")]
    no_native: bool,
    /// Show the interpreter's own C frames as well
    #[arg(long, conflicts_with = "user_code")]
    all_frames: bool,
    /// Keep only your own functions, and charge the rest to them
    #[arg(long)]
    user_code: bool,
    /// Show a function once in a stack, however often it recurs
    #[arg(long)]
    collapse_recursion: bool,
    /// Root stacks by thread
    #[arg(short, long)]
    threads: bool,
    /// Root stacks by process and rank
    #[arg(long)]
    processes: bool,
    /// Turn stacks round, so that a flame graph, a tree or folded text starts from the innermost frames
    #[arg(long, alias = "reversed")]
    reverse: bool,
    /// Draw the flame graph with its roots at the top
    #[arg(long, alias = "icicle")]
    inverted: bool,
    /// The most functions that a table lists
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// The smallest share that tree and dot draw [default: 0.1 and 0.5]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    min_percent: Option<f64>,
    /// Leave source code out of the HTML page
    #[arg(long)]
    no_source: bool,
    /// Labels for another runtime; repeatable
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Label the functions that match as entry points, to which MPI calls are charged; repeatable
    #[arg(long, value_name = "REGEX")]
    entry_point: Vec<Regex>,
}

impl ViewArgs {
    /// The view, without filters. This reads and checks the rule files, whose texts are in [`View::rules`].
    pub fn view(&self) -> Result<View> {
        let choices = [(self.idle, Who::All), (self.cpu, Who::Running), (self.gil, Who::Gil)];
        let entry_points = self.entry_point.iter().map(|pattern| Ok(crate::mpi::entry_point_rule(pattern.as_str())));
        Ok(View {
            who: choices.into_iter().find_map(|(given, who)| given.then_some(who)).unwrap_or_default(),
            lines: self.lines,
            no_native: self.no_native,
            all_frames: self.all_frames,
            user_code: self.user_code,
            collapse_recursion: self.collapse_recursion,
            threads: self.threads,
            processes: self.processes,
            rules: self.rules.iter().map(|path| Rules::read_file(path)).chain(entry_points).collect::<Result<_>>()?,
            ..View::default()
        })
    }

    /// How to draw it.
    pub fn style(&self) -> Style {
        Style {
            reverse: self.reverse,
            inverted: self.inverted,
            limit: self.limit,
            min_percent: self.min_percent,
            no_source: self.no_source,
        }
    }
}

/// Which samples count. A command that reads recordings adds a `--pid` of its own to [`Filter::pids`].
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only these model steps, both ends included: 100..200, 100.., ..200 or 150
    #[arg(long, value_name = "A..B", value_parser = numbers)]
    steps: Option<RangeInclusive<u64>>,
    /// Only from this time on: +90s (into the recording), 2h (ago), 14:30, or 2026-03-01T14:30
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Only before this time, written as for --since
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<Moment>,
    /// Only these MPI ranks: 3, 0..7 or 0,2
    #[arg(long, value_name = "RANKS", value_parser = numbers, value_delimiter = ',')]
    rank: Vec<RangeInclusive<u64>>,
    /// Only the thread with this id or name; repeatable
    #[arg(long, value_name = "ID|NAME")]
    thread: Vec<String>,
    /// Only stacks with a frame that matches; repeatable
    #[arg(long, value_name = "REGEX")]
    focus: Vec<Regex>,
    /// Only stacks with no frame that matches; repeatable
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Regex>,
}

impl FilterArgs {
    /// The filter. Times into the recording count from the start of `inputs`, or from now if there are none.
    pub fn filter(&self, inputs: &[Input]) -> Result<Filter> {
        Ok(Filter {
            steps: self.steps.clone(),
            period: period(self.since.as_ref(), self.until.as_ref(), inputs)?,
            ranks: self.rank.clone(),
            threads: self.thread.clone(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            ..Filter::default()
        })
    }
}

/// A number, or a range of them with either end left open.
pub fn numbers(text: &str) -> Result<RangeInclusive<u64>, String> {
    let number = |text: &str, open| match text.trim() {
        "" => Ok(open),
        text => text.parse().map_err(|_| "expected a whole number, or a range such as 100..200"),
    };
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let range = number(first, 0)?..=number(last.trim_start_matches('='), u64::MAX)?;
    if range.is_empty() { Err("the range ends before it starts".into()) } else { Ok(range) }
}

/// A percentage, with or without its sign.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("expected a percentage, such as 5")
}

/// An error for a bad command line, which ends the program with status 2.
pub fn usage(message: impl Display) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{message}\n")).into()
}
