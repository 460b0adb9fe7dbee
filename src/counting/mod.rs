//! Records a Python process that takes part: it says when a run begins and ends, and sends exact counts.
//!
//! The other side is the package in `python/`. [`driver`] starts a Python with it, or the package starts us.

pub mod channel;
pub mod driver;
mod steps;
mod trim;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crossbeam_channel::{never, select};

use crate::cli::view::Prepared;
use crate::record::{Live, Options};
use crate::recording::Writer;
use crate::recording::counts::Counts;
use channel::{Caller, Channel, Message};
use steps::Steps;
use trim::Trim;

/// Ticks a second. These runs are short, and a prime keeps out of step with timers.
pub const RATE_HZ: f64 = 997.0;
/// With fewer samples than this, a share may be out by ten points.
const FEW_SAMPLES: u64 = 100;
const FLUSH_EVERY: Duration = Duration::from_millis(900);
/// A batch is written early once it has this many steps and calls.
const MOST_ROWS: usize = 100_000;

/// Records each run that process `pid` announces, until it hangs up. Says whether there was any.
pub fn serve(channel: &Channel, pid: i32, options: &Options, outputs: &Prepared) -> Result<bool> {
    let mut writer = None;
    while let Ok(message) = channel.messages.recv() {
        let Message::Begin { counts, caller } = message? else { bail!("Python sent counts outside a run") };
        let live = attach(pid, options, counts.is_some())?;
        let writer = match &mut writer {
            Some(writer) => writer,
            none => none.insert(outputs.open()?),
        };
        channel.send(&true)?;
        Run::new(live, counts, caller).record(channel, writer)?;
        // Python may have hung up instead of ending the run.
        let _ = channel.send(&true);
    }
    Ok(writer.is_some())
}

/// Where no engine is permitted and none was named, the counts are still worth having.
fn attach(pid: i32, options: &Options, has_counts: bool) -> Result<Live> {
    match Live::start(options.clone(), &[pid]) {
        Err(error) if has_counts && options.sampling.engine.is_none() => {
            let mut live = Live::start(options.clone(), &[])?;
            live.recorder.tables.batch.notices.push(format!("there are counts but no stacks: {error}"));
            Ok(live)
        }
        live => Ok(live?),
    }
}

struct Run {
    live: Live,
    trim: Trim,
    steps: Option<Steps>,
}

impl Run {
    fn new(live: Live, counts: Option<Counts>, caller: Caller) -> Self {
        Self { live, trim: Trim::new(caller), steps: counts.map(Steps::new) }
    }

    fn record(mut self, channel: &Channel, writer: &mut Writer) -> Result<()> {
        let (mut batches, mut flushed) = (self.live.sampler.batches.clone(), Instant::now());
        loop {
            select! {
                recv(batches) -> batch => match batch {
                    Ok(batch) => self.add(batch),
                    Err(_) => batches = never(),
                },
                recv(channel.messages) -> message => match (message.ok().transpose()?, &mut self.steps) {
                    (Some(Message::Counts { operations, numbers }), Some(steps)) => steps.add(operations, &numbers)?,
                    (None | Some(Message::End), _) => break,
                    _ => bail!("Python sent a message that has no place in this run"),
                },
            }
            if flushed.elapsed() >= FLUSH_EVERY || self.steps.as_ref().is_some_and(|steps| steps.rows() >= MOST_ROWS) {
                self.write(writer, false)?;
                flushed = Instant::now();
            }
        }
        self.live.control().stop();
        self.live.sampler.batches.clone().iter().for_each(|batch| self.add(batch));
        let notice = self.too_short();
        self.live.recorder.tables.batch.notices.extend(notice);
        self.write(writer, true)
    }

    fn add(&mut self, mut batch: sampler::Batch) {
        self.trim.samples(&mut batch.events);
        self.live.add(&batch);
    }

    fn write(&mut self, writer: &mut Writer, finished: bool) -> Result<()> {
        let mut batch = self.live.recorder.take(self.live.progress.elapsed_ns, finished);
        batch.counts = self.steps.as_mut().map(Steps::take);
        self.trim.name_cells(&mut batch.strings);
        writer.write(&batch)
    }

    fn too_short(&self) -> Option<String> {
        let samples = Some(self.live.progress.samples).filter(|samples| *samples < FEW_SAMPLES)?;
        let size = self.steps.as_ref().and_then(Steps::size).map_or(String::new(), |size| format!(" at N={size}"));
        let advice = match self.steps {
            Some(_) => "its counts are exact, but its classes and stacks are rough. Run more steps",
            None => "its shares are rough. Run it for longer",
        };
        Some(format!(
            "the run{size} is too short to say much, with {samples} of the {FEW_SAMPLES} samples needed: {advice}"
        ))
    }
}
