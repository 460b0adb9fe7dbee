//! `modelly-spy diff`.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::view::{
    FilterArgs, Moment, ViewArgs, check_outputs, named_outputs, numbers, percent, period, usage, why_empty,
};
use crate::profile::names::inert;
use crate::profile::{Filter, Input, Profile, View};
use crate::report::destination::Destination;
use crate::report::diff::{self, Basis, Diff};
use crate::report::formats::Format;
use crate::report::outputs::{Output, say};

type Render = fn(&Diff, &mut dyn Write) -> Result<()>;
type Period = (Option<Moment>, Option<Moment>);

const FORMATS: [(&str, Render); 4] = [
    ("summary", diff::table::write),
    ("flamegraph", diff::flamegraph::write),
    ("json", diff::json::write),
    ("folded", diff::folded::write),
];

/// Arguments.
#[derive(clap::Args)]
pub struct Args {
    /// A recording, a folder of them, or folded text
    before: PathBuf,
    /// The same, later. Leave it out to compare two parts of BEFORE
    #[arg(required_unless_present_any = ["before_period", "after_period", "before_steps", "after_steps"])]
    after: Option<PathBuf>,
    /// Exit with status 1 if a step got this much slower; without steps, if any share grew by this many points
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    /// Compare shares of all samples, even where steps are known
    #[arg(long)]
    shares: bool,
    /// Only this part of BEFORE, in the times that --since takes: 26h..24h
    #[arg(long, value_name = "SINCE..UNTIL", value_parser = two_moments, allow_hyphen_values = true)]
    before_period: Option<Period>,
    /// Only this part of AFTER
    #[arg(long, value_name = "SINCE..UNTIL", value_parser = two_moments, allow_hyphen_values = true)]
    after_period: Option<Period>,
    /// Only these steps of BEFORE
    #[arg(long, value_name = "A..B", value_parser = numbers)]
    before_steps: Option<RangeInclusive<u64>>,
    /// Only these steps of AFTER
    #[arg(long, value_name = "A..B", value_parser = numbers)]
    after_steps: Option<RangeInclusive<u64>>,
    /// Where to write: .txt, .svg, .json or .folded; repeatable. - is standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Vec<PathBuf>,
    /// The format, whatever the name
    #[arg(short, long, value_parser = FORMATS.map(|format| format.0), help_heading = "Output")]
    format: Option<String>,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    filter: FilterArgs,
    /// Only this process and its descendants; repeatable
    #[arg(short, long, value_delimiter = ',', help_heading = "Filters")]
    pid: Vec<u32>,
}

fn two_moments(text: &str) -> Result<Period, &'static str> {
    let (since, until) = text.split_once("..").ok_or("expected two times with .. between them, such as 26h..24h")?;
    let moment = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
    Ok((moment(since)?, moment(until)?))
}

/// What one of the two profiles is read from.
struct Part<'a> {
    name: String,
    inputs: &'a [Input],
    view: View,
    /// The options that stand in for the filters of `report`, by the names of those.
    options: Vec<(&'static str, String)>,
}

impl Part<'_> {
    fn read(&self) -> Result<Profile> {
        let profile = Profile::read(self.inputs, self.view.clone())?;
        profile.notices().iter().for_each(|notice| crate::report::outputs::note(notice));
        if profile.ticks() == 0 {
            let renamed = |why: String, (general, own): &(&str, String)| why.replacen(general, own, 1);
            bail!("{}: {}", self.name, self.options.iter().fold(why_empty(&profile, self.inputs), renamed));
        }
        Ok(profile)
    }

    /// The samples that are in steps, so that start-up is no part of a step's cost.
    fn read_steps(&self) -> Result<Option<Profile>> {
        if !self.inputs.iter().all(Input::is_recording) {
            return Ok(None);
        }
        let mut view = self.view.clone();
        view.filter.in_steps = true;
        view.filter.steps.get_or_insert(0..=u64::MAX);
        let has_steps = |profile: &Profile| profile.ticks() > 0 && profile.analyses().model.step_count().steps > 0.0;
        Ok(Some(Profile::read(self.inputs, view)?).filter(has_steps))
    }
}

impl Args {
    fn part<'a>(&self, path: &Path, inputs: &'a [Input], is_before: bool) -> Result<Part<'a>> {
        let (moments, steps) =
            if is_before { (&self.before_period, &self.before_steps) } else { (&self.after_period, &self.after_steps) };
        let mut filter = Filter { pids: self.pid.clone(), ..self.filter.filter(inputs)? };
        filter.steps = steps.clone().or(filter.steps);
        if let Some((since, until)) = moments {
            filter.period = period(since.as_ref(), until.as_ref(), inputs)?;
        }
        let side = if is_before { "before" } else { "after" };
        let options = [
            moments.is_some().then(|| ("--since/--until", format!("--{side}-period"))),
            steps.is_some().then(|| ("--steps", format!("--{side}-steps"))),
        ];
        Ok(Part {
            options: options.into_iter().flatten().collect(),
            name: inert(&path.to_string_lossy()).into_owned(),
            inputs,
            view: View { filter, ..self.view.view()? },
        })
    }

    fn outputs(&self) -> Result<Vec<(Output, Render)>> {
        let outputs = named_outputs(&self.output, self.format.as_deref(), |_| None)?;
        let summary = || Output { format: Format::of("summary"), to: Destination::Stdout };
        let with_render = |output: Output| {
            let name = if output.format.names == ["tables"] { "summary" } else { output.format.names[0] };
            let found = FORMATS.iter().find(|format| format.0 == name).map(|format| (output, format.1));
            found.ok_or_else(|| usage(format!("diff cannot write {name}: use .txt, .svg, .json or .folded")))
        };
        outputs.is_empty().then(summary).into_iter().chain(outputs).map(with_render).collect()
    }
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let outputs = args.outputs()?;
    let find = |path: &PathBuf| Input::find(std::slice::from_ref(path));
    let (earlier, later) = (find(&args.before)?, args.after.as_ref().map(find).transpose()?);
    let before = args.part(&args.before, &earlier, true)?;
    let after = args.part(args.after.as_ref().unwrap_or(&args.before), later.as_ref().unwrap_or(&earlier), false)?;
    let planned: Vec<_> = outputs.iter().map(|output| output.0.clone()).collect();
    [&before, &after].iter().try_for_each(|part| check_outputs(&planned, part.inputs, false))?;

    let (basis, profiles) = if !args.shares
        && let Some(one) = before.read_steps()?
        && let Some(other) = after.read_steps()?
    {
        one.notices().iter().chain(other.notices()).for_each(|notice| crate::report::outputs::note(notice));
        (Basis::SecondsPerStep, [one, other])
    } else {
        (Basis::Share, [before.read()?, after.read()?])
    };
    let diff = Diff::new((before.name, &profiles[0]), (after.name, &profiles[1]), basis, args.view.style());
    for (output, render) in &outputs {
        output.to.write(|out| render(&diff, out))?;
        output.file().inspect(|file| say(&format!("wrote {}", file.display())));
    }
    let Some((limit, what)) = args.fail_above.and_then(|limit| Some((limit, diff.regression(limit)?))) else {
        return Ok(ExitCode::SUCCESS);
    };
    say(&format!("failed: {what}, which is more than --fail-above {limit} allows"));
    Ok(ExitCode::FAILURE)
}
