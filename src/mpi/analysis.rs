//! Adding up a job's calls and samples as they arrive. What is kept does not grow with the length of the run.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use sampler::mpi::Counts;

use super::site::Sites;
use crate::profile::names::inert;
use crate::profile::{self, Seen, Source, View};
use crate::recording::mpi::{Marker, Rank};
use crate::recording::schema::{Batch, flag};

/// Calls, bytes and nanoseconds.
pub(super) type Amounts = [u64; 3];

/// Adds without overflowing, whatever a recording says.
pub(super) fn add<const N: usize>(sums: &mut [u64; N], amounts: [u64; N]) {
    sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum = sum.saturating_add(amount));
}

/// What the shim counted on one rank.
#[derive(Default)]
pub(super) struct Counted {
    /// Nanoseconds in all, and in MPI.
    pub times: [u64; 2],
    pub amounts: Amounts,
    /// Messages and bytes, by receiver.
    pub sent: FxHashMap<u32, [u64; 2]>,
}

#[derive(Default)]
pub(super) struct RankTotals {
    pub host: String,
    pub counted: Option<Counted>,
}

/// The seconds sampled in one thread.
#[derive(Clone, Copy, Default)]
pub(super) struct Sampled {
    pub rank: u32,
    pub mpi_s: f64,
    pub other_s: f64,
    pub running_s: f64,
}

/// The MPI figures of a profile. [`Self::summary`] gives them at any time.
#[derive(Default)]
pub struct Analysis {
    pub(super) sites: Sites,
    /// By site.
    pub(super) counted: FxHashMap<usize, Amounts>,
    /// Seconds by site.
    pub(super) sampled: FxHashMap<usize, f64>,
    pub(super) ranks: BTreeMap<u32, RankTotals>,
    /// By run and thread.
    pub(super) threads: FxHashMap<(usize, u32), Sampled>,
    /// The size of the largest job.
    pub(super) size: u32,
    /// Whether a recorder was started as a rank, and so was never meant to see the others.
    pub(super) recorder_is_rank: bool,
    pub(super) marker: Marker,
    pub(super) iterations: u64,
    /// Calls whose iteration is not known.
    pub(super) unplaced: u64,
    /// The filters in force.
    pub(super) filters: Vec<&'static str>,
}

impl Analysis {
    fn rank(&mut self, source: &Source, rank: u32) -> &mut RankTotals {
        let new = || RankTotals { host: inert(&source.tables.run.host).into(), counted: None };
        self.ranks.entry(rank).or_insert_with(new)
    }

    fn count(&mut self, source: &Source, message: &Rank, view: &View) {
        let sites = self.sites.counted(source, message);
        let mut amounts = Amounts::default();
        for count in Counts::unpack(&message.counts).filter(|count| view.filter.has_step(count.iteration)) {
            if let Some(&site) = sites.get(&count.site) {
                add(self.counted.entry(site).or_default(), count.amounts);
                add(&mut amounts, count.amounts);
            }
            if count.iteration.is_none() {
                self.unplaced = self.unplaced.saturating_add(count.amounts[0]);
            }
        }
        self.size = self.size.max(message.ranks);
        self.marker = self.marker.max(message.marker());
        self.iterations = self.iterations.max(message.iteration);
        let counted = self.rank(source, message.rank).counted.get_or_insert_default();
        add(&mut counted.amounts, amounts);
        add(&mut counted.times, [message.wall_ns, message.mpi_ns]);
        for &[peer, messages, bytes] in message.sent.as_chunks().0 {
            add(counted.sent.entry(peer as u32).or_default(), [messages, bytes]);
        }
    }
}

impl profile::Analysis for Analysis {
    fn batch(&mut self, source: &Source, batch: &Batch, view: &View) {
        self.filters = view.filter.names();
        self.recorder_is_rank |= source.tables.processes.get(1).is_some_and(|first| first.rank.is_some());
        for message in batch.mpi.iter().filter(|message| super::is_wanted(message, source, batch, view)) {
            self.count(source, message, view);
        }
    }

    /// Every sample counts, whether or not it gets a point: a rank that sleeps in MPI waits as one that spins does.
    fn sample(&mut self, source: &Source, seen: Seen) {
        let (tables, sample) = (&source.tables, seen.sample);
        let process = &tables.processes[tables.threads[sample.thread as usize].process as usize];
        let Some(rank) = process.rank else { return };
        let site = source.scope(sample.stack).in_mpi().then(|| self.sites.sampled(source, sample.stack));
        let key = (tables.index, sample.thread);
        if !self.threads.contains_key(&key) {
            self.rank(source, rank);
            self.size = self.size.max(process.ranks.unwrap_or(0));
        }
        let thread = self.threads.entry(key).or_insert(Sampled { rank, ..Sampled::default() });
        if sample.flags & flag::RUNNING != 0 {
            thread.running_s += seen.seconds;
        }
        match site.map(|site| (site, self.sites.all[site].function.as_str())) {
            None | Some((_, "MPI_Wtime")) => thread.other_s += seen.seconds,
            // These start and end the job, and are neither compute nor communication.
            Some((_, "MPI_Init" | "MPI_Init_thread" | "MPI_Finalize")) => {}
            // A thread of the library's own, asleep.
            Some((_, "MPI_(unnamed)")) if sample.flags & flag::RUNNING == 0 => {}
            Some((site, _)) => {
                thread.mpi_s += seen.seconds;
                *self.sampled.entry(site).or_default() += seen.seconds;
            }
        }
    }

    fn end_run(&mut self, source: &Source) {
        self.sites.end_run(source);
    }
}
