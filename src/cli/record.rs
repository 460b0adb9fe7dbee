//! `modelly-spy record`.

use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};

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
use crate::report::outputs::say;

const FLUSH_EVERY: Duration = Duration::from_millis(900);
const PROGRESS_EVERY: Duration = Duration::from_millis(300);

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
    wait(child, &signals)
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
    let mut live = match Live::start(options.clone(), pids) {
        // A command can be over before we have looked at it. Its outputs are then empty.
        Err(sampler::Error::NoSuchProcess(_)) if !attached => Live::start(options, &[]),
        other => other,
    }?;
    live.mpi = mpi;
    signals.steer(live.control());
    let mut writer = outputs.open()?;
    // A line that is redrawn would garble what a launched command prints.
    let bar = if attached { ProgressBar::no_length() } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{wide_msg}")?);
    if attached {
        let pids = Vec::from_iter(pids.iter().map(i32::to_string)).join(", ");
        say(&format!("sampling {pids} at {} Hz; Ctrl-C ends it", live.progress.rate_hz));
    }

    let mut written = writer.write(&live.take());
    let mut flushed = Instant::now();
    while written.is_ok() {
        let going = live.gather(Instant::now() + if live.has_more() { Duration::ZERO } else { PROGRESS_EVERY });
        live.messages.drain(..).for_each(|message| bar.suspend(|| say(&inert(&message))));
        bar.set_message(describe(&live.progress));
        if !going || live.has_more() || flushed.elapsed() >= FLUSH_EVERY {
            (written, flushed) = (writer.write(&live.take()), Instant::now());
        }
        if !going && !live.has_more() {
            break;
        }
    }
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

/// Waits for a launched command and gives its status. A signal that was meant for us alone leaves it running.
fn wait(mut child: Child, signals: &Signals) -> Result<ExitCode> {
    let (pid, (sender, exited)) = (child.id(), crossbeam_channel::bounded(1));
    std::thread::spawn(move || sender.send(child.wait()));
    let (mut give_up, mut signalled) = (crossbeam_channel::never(), None);
    loop {
        crossbeam_channel::select_biased! {
            recv(exited) -> status => return Ok(launch::exit_code(status??)),
            recv(signals.endings) -> ending => {
                let ending = ending?;
                let patience = if signalled.is_some() { Some(Duration::from_secs(1)) } else { ending.patience(pid) };
                give_up = patience.map_or(give_up, |patience| crossbeam_channel::at(ending.at + patience));
                signalled = Some(ending.signal);
            }
            recv(give_up) -> _ => {
                say(&format!("the command runs on as process {pid}"));
                return Ok(ExitCode::from(signalled.map_or(0, |signal| 128 + signal as u8)));
            }
        }
    }
}
