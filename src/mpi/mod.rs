//! Where an MPI job's time goes, from counted calls or, failing those, from samples.

mod analysis;
pub mod iterations;
mod site;
mod summary;
pub mod trace;

use anyhow::Result;

pub use analysis::Analysis;
pub use site::{Site, entry_point_rule};
pub use summary::{Cost, Pair, RankRow, SiteRow, Summary};

use crate::profile::{Feed, Input, Profile, Source, View};
use crate::recording::mpi::Rank;
use crate::recording::schema::Batch;

/// Whether the filters of rank, process and time leave in a message of `batch`.
fn is_wanted(message: &Rank, source: &Source, batch: &Batch, view: &View) -> bool {
    let filter = &view.filter;
    let mut processes = source.tables.processes.iter().zip(&source.wanted_processes);
    (filter.ranks.is_empty() || filter.ranks.iter().any(|ranks| ranks.contains(&message.rank.into())))
        && (filter.pids.is_empty() || processes.any(|(process, &wanted)| wanted && process.pid == message.pid))
        && filter.has_time(source.tables.unix_us(batch.elapsed_us))
}

/// Reads `inputs` again for the detail that a profile does not keep, and gives `visit` each message that counts.
fn replay(inputs: &[Input], view: &View, mut visit: impl FnMut(&Source, Rank)) -> Result<()> {
    let mut profile = Profile::new(view.clone());
    for input in inputs {
        let Some(mut reader) = input.reader()? else { continue };
        let mut feed = Feed::default();
        while let Some(mut batch) = reader.next_batch()? {
            let messages = std::mem::take(&mut batch.mpi);
            batch.samples.clear();
            profile.add(&mut feed, &batch)?;
            let Some(source) = feed.source() else { continue };
            let wanted = messages.into_iter().filter(|message| is_wanted(message, source, &batch, view));
            wanted.for_each(|message| visit(source, message));
        }
    }
    Ok(())
}
