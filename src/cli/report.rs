//! `modelly-spy report`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::view::{FilterArgs, OutputArgs, ViewArgs};
use crate::profile::{Filter, Input, View};

/// Arguments.
#[derive(clap::Args)]
pub struct Args {
    /// Recordings, folders of them, or folded text; they are added up. - is standard input
    #[arg(required = true, value_name = "RECORDING")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    filter: FilterArgs,
    /// Only this process and its descendants; repeatable
    #[arg(short, long, value_delimiter = ',', help_heading = "Filters")]
    pid: Vec<u32>,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let inputs = Input::find(&args.inputs)?;
    let filter = Filter { pids: args.pid, ..args.filter.filter(&inputs)? };
    args.output.report(&inputs, View { filter, ..args.view.view()? }, args.view.style())?;
    Ok(ExitCode::SUCCESS)
}
