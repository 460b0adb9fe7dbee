//! `modelly-spy record`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use sampler::Rank;

use super::mpi::MpiArgs;
use super::sampling::{SamplingArgs, TargetArgs};
use super::view::{OutputArgs, Prepared, Recorder, ViewArgs, usage};
use crate::profile::names::{base_name, inert, program};
use crate::record::mpi::Counting;
use crate::record::signals::Signals;
use crate::record::{Live, Options, Progress, launch};
use crate::report::outputs::{note, say};

/// Arguments.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  modelly-spy record --pid 1234                  until Ctrl-C; writes flamegraph.svg and a recording
  modelly-spy record -d 30s -o run.mspy -p 1234  30 seconds, kept for `report`
  modelly-spy record -o run.html -- python model.py
  modelly-spy record --mpi -- mpirun -n 4 ./sim  with exact MPI calls, sizes and times")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    output: OutputArgs,
    /// Add this run to the recording that -o names
    #[arg(long)]
    append: bool,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    mpi: MpiArgs,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let TargetArgs { pids, command } = &args.target;
    if pids.is_empty() && command.is_empty() {
        return Err(usage("say what to sample: --pid PID, or -- COMMAND"));
    }
    let (launched, subject) = (!command.is_empty(), subject(&args.target));
    let rank = Rank::from_environment(|name| std::env::var(name).ok()).filter(|rank| launched && rank.of != Some(1));
    let recorder = Recorder { program: &subject, rank: rank.map(|it| it.rank), append: args.append, launched };
    let mut outputs = args.output.prepare(&args.view, recorder)?;
    let mpi = args.mpi.wanted(&mut outputs, launched, rank.is_some())?;
    let options = args.sampling.options(&outputs.view().rules)?;
    let signals = Signals::take()?;
    if !launched {
        return record(options, pids, None, outputs, &signals, true).map(|()| ExitCode::SUCCESS);
    }
    let cannot_run = || format!("cannot run {}", command[0].display());
    let mut job = launch::command(command)?;
    let mpi = mpi.map(|wanted| Counting::start(wanted, &options, &mut job)).transpose()?;
    let child = job.spawn().with_context(cannot_run)?;
    // From here on the command runs to its end, whatever becomes of sampling.
    if let Err(error) = record(options, &[child.id() as i32], mpi, outputs, &signals, false) {
        say(&format!("error: {error:#}"));
    }
    signals.wait_for(child)
}

/// What the target runs, for the name of its recording.
fn subject(target: &TargetArgs) -> String {
    let (name, words) = match target.pids.first().and_then(|pid| procfs::process::Process::new(*pid).ok()) {
        Some(process) => {
            (process.stat().map(|stat| stat.comm).unwrap_or_default(), process.cmdline().unwrap_or_default())
        }
        None => {
            let words = Vec::from_iter(target.command.iter().map(|word| word.to_string_lossy().into_owned()));
            (words.first().map_or("", |word| base_name(word)).to_owned(), words)
        }
    };
    program(&name, &words).to_owned()
}

fn record(
    options: Options,
    pids: &[i32],
    mpi: Option<Counting>,
    outputs: Prepared,
    signals: &Signals,
    attached: bool,
) -> Result<()> {
    let mut live = if attached { Live::start(options, pids) } else { Live::start_launched(options, pids, mpi) }?;
    signals.steer(live.control());
    let mut writer = outputs.open()?;
    // A line that is redrawn would garble what a launched command prints.
    let bar = if attached { ProgressBar::no_length() } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{wide_msg}")?);
    if attached {
        let pids = Vec::from_iter(pids.iter().map(i32::to_string)).join(", ");
        say(&format!("sampling {pids} at {} Hz; Ctrl-C ends it", live.progress.rate_hz));
    }

    let written = live.write_to(&mut writer, |live| {
        live.messages.drain(..).for_each(|message| bar.suspend(|| say(&inert(&message))));
        live.recorder.tables.batch.notices.iter().for_each(|notice| bar.suspend(|| note(notice)));
        bar.set_message(describe(&live.progress));
    });
    bar.finish_and_clear();
    say(&describe(&live.progress));
    drop((live, writer));
    // What was written before a failure is still worth rendering.
    let rendered = outputs.render();
    written.and(rendered)
}

fn describe(progress: &Progress) -> String {
    let rate = progress.achieved_hz().map_or(String::new(), |achieved| {
        format!(", {achieved:.0} of {} Hz achieved, {} lost", progress.rate_hz, progress.lost)
    });
    format!("{:.1} s, {} samples{rate}", progress.elapsed_ns as f64 / 1e9, progress.samples)
}
