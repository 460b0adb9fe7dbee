//! Each rank's calls by iteration, entry point and function.

use std::collections::BTreeMap;

use anyhow::Result;
use sampler::mpi::Counts;

use super::analysis::add;
use super::site::{Site, Sites};
use crate::profile::{Input, View};
use crate::recording::mpi::Marker;

/// The calls of one function from one entry point in one iteration.
#[derive(Clone, Copy)]
pub struct Row {
    /// 0 outside the loop; none where it is not known.
    pub iteration: Option<u64>,
    /// An index into [`Iterations::sites`]. Only the entry point and the function hold for the whole row.
    pub site: usize,
    /// Calls, bytes and nanoseconds.
    pub amounts: [u64; 3],
}

/// One rank's calls.
#[derive(Default)]
pub struct RankCalls {
    /// In order of iteration, entry point and function.
    pub rows: Vec<Row>,
    /// Its last iteration.
    pub last: u64,
    marked: bool,
}

/// The calls of a job.
pub struct Iterations {
    /// What rows refer to.
    pub sites: Vec<Site>,
    /// By rank.
    pub ranks: BTreeMap<u32, RankCalls>,
}

impl Iterations {
    /// Reads the calls in `inputs` that `view` leaves in.
    pub fn read(inputs: &[Input], view: &View) -> Result<Self> {
        let (mut sites, mut ranks) = (Sites::default(), BTreeMap::<u32, RankCalls>::new());
        super::replay(inputs, view, |source, message| {
            let (numbers, rank) = (sites.counted(source, &message), ranks.entry(message.rank).or_default());
            rank.marked |= message.marker() != Marker::None;
            rank.last = rank.last.max(message.iteration);
            rank.rows.extend(Counts::unpack(&message.counts).filter_map(|count| {
                Some(Row { iteration: count.iteration, site: *numbers.get(&count.site)?, amounts: count.amounts })
            }));
        })?;
        let sites = Vec::from_iter(sites.all);
        let order = order_of(&sites);
        // An entry point that a framework runs after its time loop is no part of the last iteration.
        let has_time_loop = sites.iter().any(|site| site.in_time_loop && site.named);
        let outside = |site: &Site| has_time_loop && site.named && !site.in_time_loop;
        for rank in ranks.values_mut() {
            for row in &mut rank.rows {
                if !rank.marked {
                    row.iteration = Some(1);
                } else if outside(&sites[row.site]) {
                    row.iteration = Some(0);
                }
            }
            rank.rows.retain(|row| view.filter.has_step(row.iteration));
            let key = |row: &Row| (row.iteration.is_none(), row.iteration, order[row.site]);
            rank.rows.sort_by_key(key);
            rank.rows
                .dedup_by(|row, kept| (key(row) == key(kept)).then(|| add(&mut kept.amounts, row.amounts)).is_some());
        }
        Ok(Self { sites, ranks })
    }
}

/// For each site, the place of its entry point and function in alphabetical order.
fn order_of(sites: &[Site]) -> Vec<usize> {
    let mut names: Vec<_> = sites.iter().map(|site| (&site.entry_point, &site.function)).collect();
    names.sort_unstable();
    sites.iter().map(|site| names.partition_point(|&name| name < (&site.entry_point, &site.function))).collect()
}
