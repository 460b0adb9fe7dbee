//! `modelly-spy top`.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::mpi::MpiArgs;
use super::sampling::{SamplingArgs, TargetArgs, duration};
use super::view::{FilterArgs, ViewArgs, usage, why_empty};
use crate::profile::{Filter, Input, View};
use crate::record::mpi::Counting;
use crate::record::signals::Signals;
use crate::record::{Live, launch, raise_file_limit};
use crate::report::outputs::say;
use crate::top::live::{Held, Spool};
use crate::top::{self, Choice, Tally, Top};

/// Arguments.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  modelly-spy top --pid 1234             watch a running model; ? lists the keys
  modelly-spy top -- python model.py
  modelly-spy top --mpi -- mpirun ./sim  with exact MPI calls, sizes and times
  modelly-spy top run.mspy               browse a recording, or follow one that is being written
  modelly-spy top --pid 1234 > top.log   plain tables, every 2 seconds")]
pub struct Args {
    /// Recordings, folders of them, or folded text, in place of a live target. --pid then picks a process in them
    #[arg(value_name = "RECORDING", conflicts_with_all = ["command", "duration", "rate", "engine", "MpiArgs"])]
    inputs: Vec<PathBuf>,
    /// The time between updates [default: 1s; 2s for plain tables]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    interval: Option<Duration>,
    /// Count only the most recent samples; the key t switches [default there: 10s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    window: Option<Duration>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    mpi: MpiArgs,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let TargetArgs { pids, command } = &args.target;
    match (args.inputs.is_empty(), pids.is_empty() && command.is_empty()) {
        (false, _) => args.browse().map(|()| ExitCode::SUCCESS),
        (true, false) => args.watch(),
        (true, true) => Err(usage("say what to show: --pid PID, -- COMMAND, or a recording")),
    }
}

impl Args {
    fn choice(&self, filter: Filter) -> Result<Choice> {
        let window = self.window.unwrap_or(Duration::from_secs(10));
        Ok(Choice { view: View { filter, ..self.view.view()? }, window, recent: self.window.is_some() })
    }

    fn show(&self, tally: Tally, signals: &Signals, keyboard: Option<OwnedFd>, output: Option<File>) -> Result<()> {
        let top = Top { tally, style: self.view.style(), interval: self.interval, signals };
        match keyboard {
            Some(keyboard) => top.browse(keyboard, output),
            None if self.target.command.is_empty() => top.print(&mut io::stdout()),
            None => top.print(&mut io::stderr()),
        }
    }

    fn browse(&self) -> Result<()> {
        // Each rank of a job that is still running has a file to keep open.
        raise_file_limit();
        let inputs = Input::find(&self.inputs)?;
        let pids = self.target.pids.iter().map(|&pid| pid as u32).collect();
        let choice = self.choice(Filter { pids, ..self.filter.filter(&inputs)? })?;
        let tally = Tally::new(&self.inputs, inputs, choice, None)?;
        ensure!(tally.profile.ticks() > 0 || tally.is_live(), why_empty(&tally.profile, &tally.inputs));
        self.show(tally, &Signals::take()?, top::keyboard(), None)
    }

    fn watch(&self) -> Result<ExitCode> {
        let TargetArgs { pids, command } = &self.target;
        let choice = self.choice(self.filter.filter(&[])?)?;
        let (options, mpi) = (self.sampling.options(&choice.view.rules)?, self.mpi.asked(!command.is_empty())?);
        let (spool, keyboard, signals) = (Spool::new()?, top::keyboard(), Signals::take()?);
        let watch = |live: Live, keyboard, output| {
            signals.steer(live.control());
            let (sampling, paths) = (spool.fill(live)?, [spool.path()]);
            let tally = Input::find(&paths)
                .and_then(|inputs| Tally::new(&paths, inputs, choice, Some(sampling.running.clone())));
            let shown = tally.and_then(|tally| self.show(tally, &signals, keyboard, output));
            sampling.stop().and(shown)
        };
        if command.is_empty() {
            return watch(Live::start(options, pids)?, keyboard, None).map(|()| ExitCode::SUCCESS);
        }

        let mut launched = launch::command(command)?;
        let held = keyboard.as_ref().map(|_| Held::divert(&mut launched)).transpose()?;
        let output = held.as_ref().map(Held::open).transpose()?;
        let mpi = mpi.map(|wanted| Counting::start(wanted, &options, &mut launched)).transpose()?;
        let mut child = launched.spawn().with_context(|| format!("cannot run {}", command[0].display()))?;
        // From here on the command runs to its end, whatever becomes of the view.
        let live = Live::start_launched(options, &[child.id() as i32], mpi).map_err(anyhow::Error::from);
        if let Err(error) = live.and_then(|live| watch(live, keyboard, output)) {
            say(&format!("error: {error:#}"));
        }
        let Some(held) = held else { return signals.wait_for(child) };
        if signals.endings.is_empty() && child.try_wait()?.is_none() {
            say("the command runs on; Ctrl-C interrupts it");
        }
        held.pass_on(child.id(), || signals.wait_for(child))
    }
}
