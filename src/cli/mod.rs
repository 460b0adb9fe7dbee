//! The command line: one file a command.

mod completions;
mod daemon;
mod diff;
mod doctor;
mod dump;
mod mpi;
mod profile;
mod ps;
mod record;
#[cfg(test)]
mod reference;
mod report;
pub mod sampling;
mod top;
pub mod view;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A sampling profiler for simulations that are already running
#[derive(Parser)]
#[command(
    name = "modelly-spy",
    version,
    after_help = "\
Examples:
  modelly-spy top --pid 1234                 watch a running simulation
  modelly-spy record --pid 1234 -d 30s       a flame graph, tables and a recording
  modelly-spy profile model.py:MyModel       build a model, run it and report
  modelly-spy report run.mspy -o run.html    a page to explore or to send
  modelly-spy doctor                         what works here"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Sample a running process, or a command, and write a flame graph and a recording
    Record(record::Args),
    /// Watch a process live, or browse a recording
    Top(top::Args),
    /// Print every thread's stack once, with the model's state
    Dump(dump::Args),
    /// Render recordings as tables, flame graphs and other formats
    Report(report::Args),
    /// Show what changed between two recordings
    Diff(diff::Args),
    /// Build a Modelly or Mesa model, run it, and report with exact counts
    Profile(profile::Args),
    /// List the simulations that you may profile, or the runs in a daemon's folder
    Ps(ps::Args),
    /// Profile simulations continuously, into a folder
    Daemon(daemon::Args),
    /// Say what works on this host, and the command that fixes what does not
    Doctor(doctor::Args),
    /// Print a shell's completions
    Completions(completions::Args),
    /// Print or write the manual
    Man(completions::ManArgs),
    /// Record the Python process that started this
    #[command(hide = true)]
    Serve(profile::ServeArgs),
}

/// Runs the command that the arguments name. A [`clap::Error`] from a command is a bad command line.
pub fn main() -> ExitCode {
    sampler::prepare_process();
    let result = match Cli::parse().command {
        Command::Record(args) => record::run(args),
        Command::Top(args) => top::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Report(args) => report::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Ps(args) => ps::run(args),
        Command::Daemon(args) => daemon::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => completions::man(args),
        Command::Serve(args) => profile::serve_caller(args),
    };
    result.unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(usage) => usage.exit(),
        Err(error) => {
            crate::report::outputs::say(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    })
}
