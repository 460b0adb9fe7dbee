//! The ranks' traces as one: communicators unified, messages matched, and all on one clock.

mod clock;
mod events;

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use events::{Call, Collective, Event, Message, each_call};

use super::site::{Site, Sites};
use crate::Numbered;
use crate::profile::names::inert;
use crate::profile::{Input, View};
use crate::recording::mpi::Comm;

/// One traced rank.
#[derive(Default)]
pub struct Process {
    /// Its world rank.
    pub rank: u32,
    /// Where it ran.
    pub host: String,
    /// When its `MPI_Init` returned, in nanoseconds since the Unix epoch on the common clock.
    pub began_ns: u64,
    /// What [`each_call`] takes.
    pub events: Vec<u8>,
    /// An index into [`Trace::sites`] for each of its own ids.
    pub sites: FxHashMap<u32, usize>,
    /// An index into [`Trace::comms`] for each of its own numbers.
    pub comms: Vec<usize>,
    ranks: u32,
    clock_offset_ns: i64,
    parts: u64,
    own_comms: Vec<Comm>,
}

/// The traced members of one or more communicators.
#[derive(Default)]
pub struct Group {
    /// Indices into [`Trace::processes`], in the communicators' order.
    pub members: Vec<usize>,
    places: FxHashMap<u32, usize>,
}

/// A communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Communicator {
    /// An index into [`Trace::groups`].
    pub group: usize,
    /// How many with the same members each of them had created before.
    nth: usize,
}

/// The messages that MPI keeps in order: a communicator, the sending and the receiving process, and a tag.
pub type Channel = (usize, usize, usize, u32);

/// Every call of one or more jobs.
pub struct Trace {
    /// By job, then rank.
    pub processes: Vec<Process>,
    /// Call sites.
    pub sites: Vec<Site>,
    /// Sets of members.
    pub groups: Vec<Group>,
    /// Communicators.
    pub comms: Vec<Communicator>,
}

/// How much of a trace is whole. A rank that was killed, not recorded or traced only in part leaves loose ends.
#[derive(Default)]
pub struct Matches {
    /// For each channel, the number of messages whose sending and whose receipt were traced.
    pub messages: FxHashMap<Channel, [u64; 2]>,
    /// For each communicator, the number of collectives that all its traced members took part in.
    pub collectives: Vec<u64>,
}

impl Trace {
    /// Reads the traces in `inputs` of the ranks that `view` leaves in.
    pub fn read(inputs: &[Input], view: &View) -> Result<Self> {
        let (mut sites, mut logs) = (Sites::default(), BTreeMap::<(usize, u32), Process>::new());
        super::replay(inputs, view, |source, mut message| {
            let Some(trace) = message.trace.take() else { return };
            let process = logs.entry((source.tables.index, message.log)).or_insert_with(|| Process {
                rank: message.rank,
                ranks: message.ranks,
                host: inert(&source.tables.run.host).into(),
                began_ns: trace.began_ns.saturating_add_signed(trace.clock_offset_ns),
                clock_offset_ns: trace.clock_offset_ns,
                ..Process::default()
            });
            if trace.part == process.parts {
                process.parts += 1;
                process.sites.extend(sites.counted(source, &message));
                process.own_comms.extend(trace.comms);
                process.events.extend(trace.events);
            }
        })?;
        let mut trace =
            Self { processes: Vec::new(), sites: Vec::from_iter(sites.all), groups: Vec::new(), comms: Vec::new() };
        jobs(logs.into_values().collect()).into_iter().for_each(|job| trace.add_job(job));
        clock::align(&mut trace);
        Ok(trace)
    }

    fn add_job(&mut self, job: BTreeMap<u32, Process>) {
        let indices: FxHashMap<u32, usize> = job.keys().copied().zip(self.processes.len()..).collect();
        let (mut groups, mut comms) = (Numbered::default(), Numbered::default());
        for mut process in job.into_values() {
            let mut created = FxHashMap::<usize, usize>::default();
            for comm in std::mem::take(&mut process.own_comms) {
                let group = self.groups.len() + groups.insert_full(comm).0;
                let count = created.entry(group).or_default();
                process.comms.push(self.comms.len() + comms.insert_full(Communicator { group, nth: *count }).0);
                *count += 1;
            }
            self.processes.push(process);
        }
        self.comms.extend(comms);
        self.groups.extend(groups.into_iter().map(|Comm { members }| {
            let traced = || members.iter().copied().filter(|rank| indices.contains_key(rank));
            Group { members: traced().map(|rank| indices[&rank]).collect(), places: traced().zip(0..).collect() }
        }));
    }

    /// A process's communicator, and the place in it of a world rank.
    pub fn place(&self, process: usize, comm: usize, rank: u32) -> Option<(usize, usize)> {
        let comm = *self.processes[process].comms.get(comm)?;
        Some((comm, *self.groups[self.comms[comm].group].places.get(&rank)?))
    }

    /// The channel of a message that `process` sent or received, if the other end was traced.
    pub fn channel(&self, process: usize, message: &Message, sent: bool) -> Option<Channel> {
        let (comm, place) = self.place(process, message.comm, message.peer)?;
        let other = self.groups[self.comms[comm].group].members[place];
        Some(if sent { (comm, process, other, message.tag) } else { (comm, other, process, message.tag) })
    }

    /// Gives `visit` each end of each message between traced ranks: its channel, whether it is the sending, and when.
    fn each_message(&self, mut visit: impl FnMut(Channel, bool, u64)) {
        for (index, process) in self.processes.iter().enumerate() {
            each_call(&process.events, |call, events| {
                for event in events {
                    let (message, sent, time) = match event {
                        Event::Send(message) => (message, true, call.start),
                        Event::Receive(message) => (message, false, call.end),
                        _ => continue,
                    };
                    if let Some(channel) = self.channel(index, message, sent) {
                        visit(channel, sent, process.began_ns.saturating_add(time));
                    }
                }
            });
        }
    }

    /// Counts what can be matched.
    pub fn matches(&self) -> Matches {
        let mut matches = Matches::default();
        self.each_message(|channel, sent, _| matches.messages.entry(channel).or_default()[usize::from(!sent)] += 1);
        let mut joined = vec![Vec::new(); self.comms.len()];
        for process in &self.processes {
            let mut counts = vec![0; process.comms.len()];
            each_call(&process.events, |_, events| {
                for event in events {
                    if let Event::Collective(collective) = event
                        && let Some(count) = counts.get_mut(collective.comm)
                    {
                        *count += 1;
                    }
                }
            });
            process.comms.iter().zip(counts).for_each(|(&comm, count)| joined[comm].push(count));
        }
        let common = |(comm, counts): (&Communicator, Vec<u64>)| {
            let by_all = counts.len() == self.groups[comm.group].members.len();
            counts.into_iter().min().filter(|_| by_all).unwrap_or(0)
        };
        matches.collectives = self.comms.iter().zip(joined).map(common).collect();
        matches
    }
}

/// Sorts ranks into jobs: the n-th process to have a given rank of a given size is in the n-th job of that size.
fn jobs(mut processes: Vec<Process>) -> Vec<BTreeMap<u32, Process>> {
    processes.sort_by_key(|process| process.began_ns);
    let (mut seen, mut numbers, mut jobs) = (FxHashMap::default(), Numbered::default(), Vec::new());
    for process in processes {
        let nth: &mut usize = seen.entry((process.ranks, process.rank)).or_default();
        let job = numbers.insert_full((process.ranks, *nth)).0;
        *nth += 1;
        jobs.resize_with(numbers.len(), BTreeMap::new);
        jobs[job].insert(process.rank, process);
    }
    jobs
}
