//! From a live target to batches of a recording: the one pipeline behind every command that samples.

pub mod intern;
pub mod launch;
pub mod mpi;
pub mod names;
pub mod recorder;
pub mod signals;
mod state;

use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use names::Names;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use recorder::{Recorder, describe_run};
use sampler::{Activity, Config, Control, Event, Sampler};

use crate::recording::Writer;
use crate::recording::schema::Batch;

const FLUSH_EVERY: Duration = Duration::from_millis(900);
const PROGRESS_EVERY: Duration = Duration::from_millis(300);

/// How to sample, and how to name what is sampled.
#[derive(Clone)]
pub struct Options {
    /// How to sample.
    pub sampling: Config,
    /// Where debug files are looked for.
    pub symbols: symbolizer::Options,
    /// The texts of the user's rule files.
    pub rules: Vec<String>,
}

/// How sampling has gone so far.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// For how long.
    pub elapsed_ns: u64,
    /// Ticks of threads that ran, or had run last.
    pub samples: u64,
    /// Ticks that gave no sample.
    pub lost: u64,
    /// How many threads are being followed.
    pub threads: usize,
    /// The rate that was asked for.
    pub rate_hz: f64,
}

impl Progress {
    /// The rate at which ticks gave samples, once there have been any.
    pub fn achieved_hz(&self) -> Option<f64> {
        (self.samples + self.lost > 0).then(|| self.rate_hz * self.samples as f64 / (self.samples + self.lost) as f64)
    }
}

/// A run that is being recorded. Dropping it stops sampling.
pub struct Live {
    /// The sampler.
    pub sampler: Sampler,
    /// The run's tables.
    pub recorder: Recorder,
    /// The symbolizers.
    pub names: Names,
    /// How it has gone.
    pub progress: Progress,
    /// Messages for the user that are no part of the recording, for the caller to take.
    pub messages: Vec<String>,
    /// The counting of MPI calls, in a job that was launched for it.
    mpi: Option<mpi::Counting>,
    ended: bool,
}

/// Lets us open as many files as we may: each thread that is followed takes a few. A command that is launched
/// afterwards would inherit this.
pub fn raise_file_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

impl Live {
    /// Starts to sample `pids`.
    pub fn start(options: Options, pids: &[i32]) -> Result<Self, sampler::Error> {
        raise_file_limit();
        let rate_hz = options.sampling.rate_hz;
        let sampler = Sampler::start(options.sampling, pids)?;
        Ok(Self {
            recorder: Recorder::new(describe_run(sampler.started, rate_hz, options.rules), 0),
            sampler,
            names: Names::new(options.symbols),
            progress: Progress { rate_hz, ..Progress::default() },
            messages: Vec::new(),
            mpi: None,
            ended: false,
        })
    }

    /// The same for a command that we launched, which can be over before we have looked at it. Its run is then empty.
    pub fn start_launched(options: Options, pids: &[i32], mpi: Option<mpi::Counting>) -> Result<Self, sampler::Error> {
        let live = match Self::start(options.clone(), pids) {
            Err(sampler::Error::NoSuchProcess(_)) => Self::start(options, &[]),
            other => other,
        };
        Ok(Self { mpi, ..live? })
    }

    /// Writes batches until sampling ends or a write fails. `on_progress` is called a few times a second.
    pub fn write_to(&mut self, writer: &mut Writer, mut on_progress: impl FnMut(&mut Self)) -> anyhow::Result<()> {
        writer.write(&self.take())?;
        // The first samples are written early, since `top` has nothing to show until then.
        let mut due = Instant::now();
        loop {
            let going = self.gather(Instant::now() + if self.has_more() { Duration::ZERO } else { PROGRESS_EVERY });
            on_progress(self);
            if !going || self.has_more() || Instant::now() >= due {
                writer.write(&self.take())?;
                due = Instant::now() + FLUSH_EVERY;
            }
            if !going && !self.has_more() {
                return Ok(());
            }
        }
    }

    /// Stops or pauses sampling, from any thread.
    pub fn control(&self) -> &Control {
        &self.sampler.control
    }

    /// Names and interns samples as they come, until `deadline`. `false` once sampling has ended.
    pub fn gather(&mut self, deadline: Instant) -> bool {
        while !self.ended {
            match self.sampler.batches.recv_deadline(deadline) {
                Ok(batch) => self.add(&batch),
                Err(error) => self.ended = error == RecvTimeoutError::Disconnected,
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        !self.ended
    }

    /// Names and interns one of the sampler's batches.
    pub fn add(&mut self, batch: &sampler::Batch) {
        (self.progress.elapsed_ns, self.progress.threads) = (batch.elapsed_ns, batch.threads);
        for event in &batch.events {
            match event {
                Event::Sample(sample) if sample.activity != Activity::Asleep => {
                    self.progress.samples += u64::from(sample.ticks);
                }
                Event::Lost(_, ticks, _) => self.progress.lost += ticks,
                Event::Fallback(message) => self.messages.push(message.clone()),
                _ => {}
            }
            self.recorder.add(event, batch.elapsed_ns, &mut self.names);
        }
    }

    /// What has been gathered since the last call. It is marked as the last once sampling has ended.
    pub fn take(&mut self) -> Batch {
        if let Some(mpi) = &mut self.mpi {
            mpi.fill(&mut self.recorder, &mut self.names, self.ended);
        }
        self.recorder.take(self.progress.elapsed_ns, self.ended && !self.has_more())
    }

    /// Whether the last batch had no room for all that has been gathered, so that another should be taken at once.
    pub fn has_more(&self) -> bool {
        self.mpi.as_ref().is_some_and(mpi::Counting::has_more)
    }
}
