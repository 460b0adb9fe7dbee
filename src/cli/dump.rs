//! `modelly-spy dump`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::sampling::EngineArgs;
use crate::model::rules::Rules;
use crate::profile::{View, Who};
use crate::record::Live;
use crate::record::signals::Signals;
use crate::recording::schema::Batch;
use crate::report::destination::Destination;
use crate::report::dump::Dump;
use crate::report::outputs::note;

/// A few ticks are taken, since a model's step is known only from the second, and the last is shown.
const SHORTEST: Duration = Duration::from_millis(30);
/// How long to wait for a thread that gives no sample.
const LONGEST: Duration = Duration::from_secs(2);

/// Arguments.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  modelly-spy dump --pid 1234        every thread of the process and its descendants
  modelly-spy dump --pid 1234 --json")]
pub struct Args {
    /// A process to look at; repeatable
    #[arg(short, long = "pid", value_name = "PID", required = true, num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pids: Vec<i32>,
    /// The format
    #[arg(short, long, value_parser = ["text", "json"], default_value = "text")]
    format: String,
    /// The same as --format json
    #[arg(short, long, conflicts_with = "format")]
    json: bool,
    /// Show Python frames only
    #[arg(long, conflicts_with = "all_frames")]
    no_native: bool,
    /// Show the interpreter's own C frames as well
    #[arg(long)]
    all_frames: bool,
    /// Labels for another runtime; repeatable
    #[arg(long, value_name = "FILE")]
    rules: Vec<std::path::PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let rules = args.rules.iter().map(|path| Rules::read_file(path)).collect::<Result<Vec<_>>>()?;
    let mut options = args.engine.options(&rules)?;
    (options.sampling.duration, options.sampling.sleep_interval) = (Some(LONGEST), Duration::from_millis(5));
    let signals = Signals::take()?;
    let (mut live, started) = (Live::start(options, &args.pids)?, Instant::now());
    signals.steer(live.control());
    while live.gather(Instant::now() + SHORTEST / 3) {
        // Until the first batch comes, there seem to be no threads.
        let has_all = last_samples(&live.recorder.tables.batch).len() >= live.progress.threads.max(1);
        if has_all && started.elapsed() >= SHORTEST {
            break;
        }
    }
    let (mut batch, threads) = (live.take(), live.progress.threads);
    drop(live);
    if let Ok(ending) = signals.endings.try_recv() {
        return Ok(ExitCode::from(128 + ending.signal as u8));
    }
    let last = last_samples(&batch);
    batch.notices.iter().for_each(|notice| note(notice));
    ensure!(!last.is_empty(), "no thread could be read");
    if last.len() < threads {
        note(&format!("{} of {threads} threads could not be read", threads - last.len()));
    }
    let samples = std::mem::take(&mut batch.samples);
    let view =
        View { who: Who::All, lines: true, no_native: args.no_native, all_frames: args.all_frames, ..View::default() };
    let dump = Dump::new(&batch, &samples, last.into_values(), view, is_stopped)?;
    Destination::Stdout
        .write(|out| if args.json || args.format == "json" { dump.json(out) } else { dump.text(out) })?;
    Ok(ExitCode::SUCCESS)
}

/// The index of each thread's last sample, by thread id.
fn last_samples(batch: &Batch) -> BTreeMap<u32, usize> {
    let samples = batch.samples.iter().enumerate();
    samples.map(|(index, sample)| (batch.threads[sample.thread as usize - 1].tid, index)).collect()
}

fn is_stopped(tid: u32) -> bool {
    let stat = procfs::process::Process::new(tid as i32).and_then(|thread| thread.stat());
    stat.is_ok_and(|stat| matches!(stat.state, 'T' | 't'))
}
