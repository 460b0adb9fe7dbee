//! `modelly-spy profile`, and the command behind the Python package's `Profiler`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Serialize;

use super::sampling::SamplingArgs;
use super::view::{OutputArgs, Prepared, Recorder, ViewArgs, usage};
use crate::counting::channel::Channel;
use crate::counting::driver::{Driver, default_python};
use crate::counting::{RATE_HZ, serve};
use crate::record::signals::Signals;
use crate::record::{Options, launch};
use crate::report::formats::{FORMATS, Format};
use crate::report::outputs::say;

/// What `modelly.profile` calls the tables.
const TEXT: &str = "text";

/// Arguments.
#[derive(clap::Args)]
#[command(
    mut_arg("format", |it| it.value_parser(formats()).help("The format of the report on standard output [default: text]")),
    mut_arg("output", |it| it.help("A file to write as well, in the format that its name implies; repeatable")),
    mut_arg("limit", |it| it.visible_alias("top").help("The most rows of a table")),
    mut_arg("rate", |it| it.help(format!("Ticks a second [default: {RATE_HZ}]"))),
    mut_arg("duration", |it| it.hide(true)),
    after_help = "\
Examples:
  modelly-spy profile model.py:MyModel --steps 200 --param n=5000 --seed 1
  modelly-spy profile modelly.examples.advanced.wolf_sheep.model:WolfSheep -o run.html
  modelly-spy profile model.py:MyModel --format csv > steps.csv
  modelly-spy profile model.py:MyModel --sizes 1000,4000 --steps 20

Exit status: 0; 1 when the model raises; 2 for a bad command line or target."
)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// The Python to run the model in [default: the active environment's]
    #[arg(long, value_name = "PATH", env = "MODELLY_SPY_PYTHON", help_heading = "Model")]
    python: Option<PathBuf>,
    /// The notebook's kernel, which is on standard input and runs the job itself.
    #[arg(long, hide = true)]
    caller: Option<i32>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    view: ViewArgs,
}

/// What Python is asked to do.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Model")]
struct Job {
    /// path/to/model.py:Class or package.module:Class
    target: String,
    /// How many steps to run
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = positive())]
    steps: u64,
    /// A parameter of the model or its scenario, as a Python literal or else a string; repeatable
    #[arg(long = "param", value_name = "KEY=VALUE", value_parser = parameter)]
    params: Vec<(String, String)>,
    /// The seed of the model's generators
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<i128>,
    /// Count and time one step in N
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = positive())]
    sample_every: u64,
    /// Build the model at each of these sizes, and compare what an agent costs
    #[arg(long, value_name = "N1,N2,...", value_parser = sizes)]
    sizes: Option<BTreeSet<u64>>,
    /// The parameter that --sizes sets [default: the first of n, N, num_agents and population that it takes]
    #[arg(long, value_name = "NAME")]
    size_param: Option<String>,
}

fn formats() -> PossibleValuesParser {
    PossibleValuesParser::new(std::iter::once(TEXT).chain(FORMATS.iter().map(|format| format.names[0])))
}

fn positive() -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..)
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

fn sizes(text: &str) -> Result<BTreeSet<u64>, &'static str> {
    let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
    let sizes: Option<BTreeSet<_>> =
        parts.map(|part| part.replace('_', "").parse().ok().filter(|it| *it > 0)).collect();
    sizes.filter(|sizes| sizes.len() >= 2).ok_or("expected at least 2 different positive sizes, such as 1000,4000")
}

/// Adds the report on standard output, unless the format is meant for a file. Says whether a program is to read it.
fn add_report(output: &mut OutputArgs) -> bool {
    let is_stdout = |path: &PathBuf| path == "-";
    output.format.take_if(|name| name == TEXT);
    let format = output.format.as_deref().and_then(Format::named);
    let takes_it = |path: &PathBuf| match Format::of_path(path) {
        Some((implied, _)) => format.is_some_and(|format| format.names == implied.names),
        None => format.is_some() || is_stdout(path),
    };
    if !output.output.iter().any(takes_it) {
        output.output.push(format.and_then(|format| format.default_file).unwrap_or("-").into());
    }
    format.is_some() && output.output.iter().any(is_stdout)
}

fn prepare(output: &OutputArgs, sampling: &SamplingArgs, view: &ViewArgs, name: &str) -> Result<(Prepared, Options)> {
    let outputs = output.prepare(view, Recorder { program: name, ..Recorder::default() })?;
    let mut options = sampling.options(&outputs.view().rules)?;
    options.sampling.rate_hz = sampling.rate.unwrap_or(RATE_HZ);
    Ok((outputs, options))
}

/// Runs the command.
pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.sampling.duration.is_some() {
        return Err(usage("`profile` runs a number of steps: use --steps"));
    }
    let owns_stdout = add_report(&mut args.output);
    let class = args.job.target.rsplit(':').next().unwrap_or_default();
    let (outputs, options) = prepare(&args.output, &args.sampling, &args.view, class)?;
    let Some(caller) = args.caller else {
        return launch_job(&args.job, &args.python.unwrap_or_else(default_python), owns_stdout, &options, outputs);
    };
    let channel = Channel::to_caller()?;
    channel.send(&args.job)?;
    if serve(&channel, caller, &options, &outputs)? {
        outputs.render()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn launch_job(job: &Job, python: &Path, owns_stdout: bool, options: &Options, outputs: Prepared) -> Result<ExitCode> {
    let signals = Signals::take()?;
    let Driver { mut child, channel, folder: _folder } =
        Driver::start(python, owns_stdout).map_err(|error| usage(format!("{error:#}")))?;
    let pid = child.id() as i32;
    // The model is ours, so it ends with us, and what has run is reported. The terminal's signals reach it anyway.
    std::thread::spawn(move || {
        for _ in signals.endings.iter().filter(|ending| !ending.from_terminal) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
        }
    });
    // If this fails, Python has ended, and its status says more.
    let _ = channel.send(job);
    let served = serve(&channel, pid, options, &outputs);
    drop(channel);
    let status = child.wait()?;
    if served? {
        outputs.render()?;
        if !status.success() {
            say(&format!("the model did not finish ({status}): the report is of the steps that it ran"));
        }
    } else {
        ensure!(!status.success(), "{} ended without running the model", python.display());
    }
    Ok(launch::exit_code(status))
}

/// Arguments of the hidden command that the Python package starts.
#[derive(clap::Args)]
pub struct ServeArgs {
    /// The process to record, which is on standard input
    #[arg(long)]
    caller: i32,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

/// Records the runs that the caller announces.
pub fn serve_caller(args: ServeArgs) -> Result<ExitCode> {
    let (outputs, options) = prepare(&args.output, &args.sampling, &ViewArgs::default(), "python")?;
    serve(&Channel::to_caller()?, args.caller, &options, &outputs)?;
    Ok(ExitCode::SUCCESS)
}
