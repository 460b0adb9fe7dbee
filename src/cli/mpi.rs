//! The options of `record` and `top` that count MPI calls.

use anyhow::Result;

use super::view::{Prepared, usage};
use crate::record::mpi::Wanted;

/// Asks for counting, and for its output, from a job script.
const VARIABLE: &str = "MODELLY_SPY_MPI";

/// Whether and how to count a launched job's MPI calls.
#[derive(clap::Args)]
#[command(next_help_heading = "MPI")]
pub struct MpiArgs {
    /// Count every MPI call of the command. For record, MODELLY_SPY_MPI=json does so too, and writes mpi-json
    #[arg(long)]
    mpi: bool,
    /// Also keep each call, for otf2. For record, MODELLY_SPY_MPI=otf2 does so too, and writes otf2
    #[arg(long)]
    mpi_trace: bool,
    /// A function that each rank calls once an iteration; implies --mpi
    #[arg(long, value_name = "SYMBOL")]
    iteration: Option<String>,
}

impl MpiArgs {
    /// What to count, if the options, the environment or the outputs call for anything. `one_of_many` is set where
    /// each rank has a recorder of its own.
    pub fn wanted(&self, outputs: &mut Prepared, launched: bool, one_of_many: bool) -> Result<Option<Wanted>> {
        let asked = std::env::var_os(VARIABLE).filter(|value| launched && !value.is_empty());
        let format = match asked.as_ref().map(|value| value.to_string_lossy().to_lowercase()).as_deref() {
            None => None,
            Some("json") => Some("mpi-json"),
            Some("otf2") => Some("otf2"),
            Some(other) => return Err(usage(format!("{VARIABLE} is json or otf2, not {other:?}"))),
        };
        // An archive needs all the ranks, so `report` writes it.
        if let Some(format) = format.filter(|&format| !(outputs.writes(format) || one_of_many && format == "otf2")) {
            outputs.also(format)?;
        }
        self.with(outputs.writes("mpi-json"), format == Some("otf2") || outputs.writes("otf2"), launched)
    }

    /// What to count, if the options alone call for anything.
    pub fn asked(&self, launched: bool) -> Result<Option<Wanted>> {
        self.with(false, false, launched)
    }

    fn with(&self, count: bool, trace: bool, launched: bool) -> Result<Option<Wanted>> {
        let trace = trace || self.mpi_trace;
        let count = count || trace || self.mpi || self.iteration.is_some();
        if count && !launched {
            return Err(usage(
                "MPI calls can be counted only in a job that is launched, as in: record --mpi -- mpirun ... \
                 With --pid alone, MPI time is sampled",
            ));
        }
        Ok(count.then(|| Wanted { trace, iteration: self.iteration.clone() }))
    }
}
