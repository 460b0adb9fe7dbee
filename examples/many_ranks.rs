//! Makes the recordings of a large job from that of one rank, for `benches/mpi.py`: `many_ranks RECORDING RANKS FOLDER`.

use std::path::Path;

use anyhow::{Context, Result};
use modelly_spy::recording::{Existing, Reader, Writer};

const RANKS_A_HOST: u32 = 64;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [recording, ranks, folder] = arguments.as_slice().first_chunk().context("give RECORDING RANKS FOLDER")?;
    let (mut reader, ranks) = (Reader::open(recording.as_ref())?, ranks.parse()?);
    let mut batches: Vec<_> = std::iter::from_fn(|| reader.next_batch().transpose()).collect::<Result<_>>()?;
    for rank in 0..ranks {
        let mut writer = Writer::open(&Path::new(folder).join(format!("rank{rank}.mspy")), Existing::Refuse)?;
        for batch in &mut batches {
            batch.run.iter_mut().for_each(|run| run.host = format!("node{}", rank / RANKS_A_HOST));
            batch.processes.iter_mut().for_each(|process| (process.rank, process.ranks) = (Some(rank), Some(ranks)));
            for message in &mut batch.mpi {
                (message.rank, message.ranks) = (rank, ranks);
                message.sent.iter_mut().step_by(3).for_each(|peer| *peer = ((rank + 1) % ranks).into());
            }
            writer.write(batch)?;
        }
    }
    Ok(())
}
