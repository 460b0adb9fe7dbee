//! `-o` and `-f`: from what the user typed to the files that are written.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::{PossibleValue, PossibleValuesParser};

use super::usage;
use crate::profile::{Input, Profile, View, Who};
use crate::report::destination::Destination;
use crate::report::formats::{FORMATS, Format, TABLES};
use crate::report::outputs::{self, Output, same_file, say};
use crate::report::{Report, Style};

/// What to write, and where.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Where to write, in the format that the name implies; repeatable. - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub(in crate::cli) output: Vec<PathBuf>,
    /// The format, whatever the name. Without -o, text goes to standard output
    #[arg(short, long, value_parser = format_names())]
    pub(in crate::cli) format: Option<String>,
    /// Replace a recording that exists
    #[arg(long)]
    pub(super) force: bool,
}

fn format_names() -> PossibleValuesParser {
    PossibleValuesParser::new(FORMATS.iter().map(|it| PossibleValue::new(it.names[0]).aliases(&it.names[1..])))
}

impl OutputArgs {
    /// Renders `inputs` under `view`, as `report` does.
    pub fn report(&self, inputs: &[Input], view: View, style: Style) -> Result<()> {
        let mut outputs = named_outputs(&self.output, self.format.as_deref(), |_| None)?;
        if outputs.is_empty() {
            outputs.push(Output { format: &TABLES, to: Destination::Stdout });
        }
        if let Some(filter) = view.filter.names().first().filter(|_| outputs.iter().any(|it| it.format.is_recording()))
        {
            return Err(usage(format!("a recording is written whole, so {filter} cannot apply to it")));
        }
        check_outputs(&outputs, inputs, self.force)?;
        let profile = Profile::read(inputs, outputs::view_for(&outputs, view))?;
        let shows_calls = |format: &Format| {
            ["tables", "json"].contains(&format.names[0]) && profile.analyses().mpi.summary().is_some()
        };
        let is_empty = profile.ticks() == 0 && !profile.analyses().model.has_counts();
        if is_empty && !outputs.iter().all(|it| it.format.without_samples || shows_calls(it.format)) {
            profile.notices().iter().for_each(|notice| outputs::note(notice));
            bail!(why_empty(&profile, inputs));
        }
        write(&outputs, &Report::new(&profile, style, inputs))
    }
}

/// The outputs that `-o` and `-f` name. `special` may claim a path first.
pub fn named_outputs(
    paths: &[PathBuf],
    format: Option<&str>,
    special: impl Fn(&Path) -> Option<Output>,
) -> Result<Vec<Output>> {
    let given = format.and_then(Format::named);
    if paths.is_empty() {
        let to = |format: &Format| format.default_file.map_or(Destination::Stdout, |it| Destination::File(it.into()));
        return Ok(Vec::from_iter(given.map(|format| Output { format, to: to(format) })));
    }
    // Among several outputs, `-f` is for those whose names say nothing.
    let implied = |path: &Path| Format::of_path(path).map(|(format, _)| format);
    let outright = given.filter(|_| paths.len() == 1);
    if let Some(given) = given.filter(|_| outright.is_none())
        && paths.iter().all(|path| implied(path).is_some_and(|it| it.names != given.names))
    {
        return Err(usage(format!("every -o names a format other than {}: add one for it, or -o -", given.names[0])));
    }
    let output = |path: &PathBuf| {
        let to = Destination::of(path);
        let tables = (!matches!(to, Destination::File(_))).then_some(&TABLES);
        let format = outright.or_else(|| implied(path)).or(given).or(tables);
        special(path).or(format.map(|format| Output { format, to })).ok_or_else(|| unknown_name(path))
    };
    paths.iter().map(output).collect()
}

fn unknown_name(path: &Path) -> anyhow::Error {
    let patterns: Vec<_> = FORMATS.iter().flat_map(|format| format.patterns).copied().collect();
    usage(format!("the name {} implies no format: give -f, or use one of {}", path.display(), patterns.join(" ")))
}

/// Fails unless all of `outputs` can be written without harm.
pub fn check_outputs(outputs: &[Output], inputs: &[Input], force: bool) -> Result<()> {
    outputs.iter().try_for_each(|output| output.check(inputs, force))?;
    check_distinct(outputs)
}

pub(super) fn check_distinct(outputs: &[Output]) -> Result<()> {
    let files: Vec<_> = outputs.iter().filter_map(Output::file).collect();
    match files.iter().enumerate().find(|&(index, file)| files[..index].iter().any(|other| same_file(file, other))) {
        Some((_, file)) => Err(usage(format!("{} is named twice as an output", file.display()))),
        None => Ok(()),
    }
}

pub(super) fn write(outputs: &[Output], report: &Report) -> Result<()> {
    // Tables carry the notices, and a terminal need not show them twice.
    let on_terminal = |output: &Output| {
        ["tables", "summary"].contains(&output.format.names[0])
            && (output.to == Destination::Stderr || (output.to == Destination::Stdout && io::stdout().is_terminal()))
    };
    if !outputs.iter().any(on_terminal) {
        report.profile.notices().iter().for_each(|notice| outputs::note(notice));
    }
    for file in outputs::write_all(outputs, report)? {
        say(&format!("wrote {}", file.display()));
    }
    Ok(())
}

/// Why a profile has no ticks, and what to try.
pub fn why_empty(profile: &Profile, inputs: &[Input]) -> String {
    let (view, filters) = (profile.view(), profile.view().filter.names().join(" and "));
    if view.filter.period.is_some()
        && !profile.was_offered_samples()
        && let Ok(Some(extent)) = Input::extent(inputs)
    {
        let [start, end] = [extent.start, extent.end].map(|unix_us| {
            let time = jiff::Timestamp::from_microsecond(unix_us as i64).unwrap_or_default();
            time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S").to_string()
        });
        return format!(
            "no samples match {filters}: what was recorded runs from {start} to {end} \
             (10s means ten seconds ago, and +10s ten seconds into the recording)"
        );
    }
    match view.who {
        _ if !profile.was_offered_samples() => "the profile is empty: it has no samples".into(),
        _ if !filters.is_empty() => format!("no samples match {filters}"),
        Who::Gil => "no samples match --gil: no thread held the GIL".into(),
        _ => "no samples count, since no thread ran: --idle counts those that sleep".into(),
    }
}
