//! The options that every command that samples shares.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use sampler::{Config, Engine};

use crate::model::rules::Rules;
use crate::record::Options;

/// The kernel's clock ticks no faster than 100 kHz, and each tick takes over 10 µs of the target's time.
const HIGHEST_RATE: f64 = 20_000.0;
const LOWEST_RATE: f64 = 0.1;

/// What to sample: processes that run already, or a command.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// A process to sample; repeatable
    #[arg(short, long = "pid", value_name = "PID", num_args = 1.., value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pids: Vec<i32>,
    /// A command to run and sample
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "pids")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum EngineName {
    /// The cheapest that is permitted
    #[default]
    Auto,
    /// Python and native stacks, without stopping the target; takes root
    Bpf,
    /// Python and native stacks, by stopping a thread for some microseconds
    Ptrace,
    /// Native stacks only, without stopping the target
    Perf,
}

/// How to sample.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Stop after this long: 10, 0.5, 90s, 5m, 2h
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
    /// Ticks a second [default: 199]
    #[arg(short, long, value_name = "HZ", value_parser = rate)]
    pub rate: Option<f64>,
    #[command(flatten)]
    engine: EngineArgs,
}

/// How to take stacks, and of what.
#[derive(Clone, Default, clap::Args)]
pub struct EngineArgs {
    /// How to take stacks
    #[arg(long, value_enum, default_value_t)]
    engine: EngineName,
    /// Leave out the target's descendants
    #[arg(long)]
    no_subprocesses: bool,
    /// A folder with debug files, searched before the usual places; repeatable
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// What py-spy needs to be told, and is the default here.
    #[arg(short, long, hide = true, conflicts_with = "no_subprocesses")]
    subprocesses: bool,
    /// Likewise.
    #[arg(short, long, hide = true)]
    native: bool,
}

impl SamplingArgs {
    /// The options for a recorder with these rule texts. An engine that was named and cannot run is an error.
    pub fn options(&self, rules: &[String]) -> Result<Options> {
        let mut options = self.engine.options(rules)?;
        options.sampling.rate_hz = self.rate.unwrap_or(options.sampling.rate_hz);
        options.sampling.duration = self.duration;
        Ok(options)
    }
}

impl EngineArgs {
    /// As [`SamplingArgs::options`], at the default rate and with no end.
    pub fn options(&self, rules: &[String]) -> Result<Options> {
        let engine = match self.engine {
            EngineName::Auto => None,
            EngineName::Bpf => Some(Engine::Bpf),
            EngineName::Ptrace => Some(Engine::Ptrace),
            EngineName::Perf => Some(Engine::Perf),
        };
        engine.map(Engine::check).transpose().map_err(anyhow::Error::msg)?;
        for folder in &self.debug_dir {
            ensure!(folder.is_dir(), "--debug-dir {} is not a folder", folder.display());
        }
        let sampling = Config {
            engine,
            follow_children: !self.no_subprocesses,
            probes: Some(Arc::new(Rules::new(rules)?)),
            ..Config::default()
        };
        Ok(Options { sampling, symbols: symbolizer::Options::from_env(self.debug_dir.clone()), rules: rules.to_vec() })
    }
}

/// A time that is more than none: seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let plausible = |duration: &Duration| !duration.is_zero() && duration.as_secs() < 1 << 32;
    parsed.filter(plausible).ok_or_else(|| "expected a time such as 10, 0.5, 90s, 5m or 2h".into())
}

/// A number of ticks a second.
pub fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok().filter(|rate| (LOWEST_RATE..=HIGHEST_RATE).contains(rate));
    rate.ok_or_else(|| format!("expected a number from {LOWEST_RATE} to {HIGHEST_RATE}"))
}
