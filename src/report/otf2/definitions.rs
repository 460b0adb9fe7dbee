//! The global definitions of an archive.

use super::encoding::Field::{Byte, List, Number, Text};
use super::encoding::{DEFINITION_CHUNK, Field, Records, UNDEFINED, id};
use crate::Numbered;
use crate::mpi::trace::Trace;

const CLOCK_PROPERTIES: u8 = 5;
const PARADIGM: u8 = 6;
const STRING: u8 = 10;
const SYSTEM_TREE_NODE: u8 = 12;
const LOCATION_GROUP: u8 = 13;
const LOCATION: u8 = 14;
const REGION: u8 = 15;
const GROUP: u8 = 18;
const COMM: u8 = 22;

/// Paradigms.
const USER: u8 = 1;
const MPI: u8 = 4;

/// Roles of regions.
const FUNCTION: u8 = 1;
const BARRIER: u8 = 15;
const ONE_TO_ALL: u8 = 23;
const ALL_TO_ONE: u8 = 24;
const ALL_TO_ALL: u8 = 25;
const OTHER_COLLECTIVE: u8 = 26;
const POINT_TO_POINT: u8 = 28;

/// The collective operations in the order that OTF2 numbers them, and their roles.
const COLLECTIVES: [(&str, u8); 17] = [
    ("barrier", BARRIER),
    ("bcast", ONE_TO_ALL),
    ("gather", ALL_TO_ONE),
    ("gatherv", ALL_TO_ONE),
    ("scatter", ONE_TO_ALL),
    ("scatterv", ONE_TO_ALL),
    ("allgather", ALL_TO_ALL),
    ("allgatherv", ALL_TO_ALL),
    ("alltoall", ALL_TO_ALL),
    ("alltoallv", ALL_TO_ALL),
    ("alltoallw", ALL_TO_ALL),
    ("allreduce", ALL_TO_ALL),
    ("reduce", ALL_TO_ONE),
    ("reduce_scatter", ALL_TO_ALL),
    ("scan", OTHER_COLLECTIVE),
    ("exscan", OTHER_COLLECTIVE),
    ("reduce_scatter_block", ALL_TO_ALL),
];

/// A name, a paradigm and a role.
type Region = (String, u8, u8);

/// The MPI functions and entry points of a trace.
#[derive(Default)]
pub struct Regions {
    /// For each site: the regions of its entry point and its function, and the function's collective operation.
    pub of_site: Vec<([usize; 2], Option<u8>)>,
    all: Numbered<Region>,
}

impl Regions {
    pub fn of(trace: &Trace) -> Self {
        let mut regions = Self::default();
        for site in &trace.sites {
            let name = site.function.trim_start_matches("MPI_").to_lowercase();
            let operation = COLLECTIVES.iter().position(|&(it, _)| it == name.strip_prefix('i').unwrap_or(&name));
            let role = match operation {
                Some(operation) => COLLECTIVES[operation].1,
                None if name.contains("send") || name.contains("recv") => POINT_TO_POINT,
                None => FUNCTION,
            };
            let nested = [(site.entry_point.clone(), USER, FUNCTION), (site.function.clone(), MPI, role)];
            regions
                .of_site
                .push((nested.map(|region| regions.all.insert_full(region).0), operation.map(|it| it as u8)));
        }
        regions
    }
}

/// A thread that has events.
pub struct Location {
    pub process: usize,
    pub thread: u64,
    pub events: u64,
}

struct Definitions {
    out: Records,
    strings: Numbered<String>,
}

impl Definitions {
    fn string(&mut self, text: &str) -> Field<'static> {
        let (number, is_new) = self.strings.insert_full(text.into());
        if is_new {
            self.out.definition(STRING, &[id(number), Text(text)]);
        }
        id(number)
    }

    fn machines(&mut self, trace: &Trace, locations: &[Location]) {
        let (machine, node) = (self.string("machine"), self.string("node"));
        self.out.definition(SYSTEM_TREE_NODE, &[id(0), machine, machine, UNDEFINED]);
        let mut hosts = Numbered::default();
        let nodes: Vec<_> = trace.processes.iter().map(|process| 1 + hosts.insert_full(&process.host).0).collect();
        for (number, host) in (1..).zip(hosts) {
            let name = self.string(host);
            self.out.definition(SYSTEM_TREE_NODE, &[id(number), name, node, id(0)]);
        }
        let (process, cpu_thread) = (Byte(1), Byte(1));
        for (number, node) in nodes.into_iter().enumerate() {
            let name = self.string(&format!("MPI Rank {}", trace.processes[number].rank));
            self.out.definition(LOCATION_GROUP, &[id(number), name, process, id(node), UNDEFINED]);
        }
        for (number, location) in locations.iter().enumerate() {
            let name = self.string(&format!("thread {}", location.thread));
            let fields = [id(number), name, cpu_thread, Number(location.events), id(location.process)];
            self.out.definition(LOCATION, &fields);
        }
    }

    fn regions(&mut self, regions: &Regions) {
        let (empty, none) = (self.string(""), Number(0));
        for (number, (name, paradigm, role)) in regions.all.iter().enumerate() {
            let name = self.string(name);
            // The fourth field is the type that roles replaced, here unknown.
            let fields =
                [id(number), name, empty, Byte(0), empty, none, none, name, Byte(*role), Byte(*paradigm), none];
            self.out.definition(REGION, &fields);
        }
    }

    /// Each process's first location has the process's own number, so groups can list either.
    fn communicators(&mut self, trace: &Trace) {
        let (empty, none) = (self.string(""), Number(0));
        let all = Vec::from_iter(0..trace.processes.len());
        // The types of each group, as they were and as they are numbered: MPI's locations, then sets of them.
        let groups = trace.groups.iter().map(|group| (&group.members, 4, 5));
        for (number, (members, legacy, kind)) in [(&all, 6, 4)].into_iter().chain(groups).enumerate() {
            self.out.definition(GROUP, &[id(number), empty, Byte(legacy), List(members), Byte(kind), Byte(MPI), none]);
        }
        let mut worlds: Vec<_> = trace.processes.iter().filter_map(|process| process.comms.first()).collect();
        worlds.dedup();
        for (number, comm) in trace.comms.iter().enumerate() {
            let is_world = worlds.contains(&&number);
            let name = if is_world { self.string("MPI_COMM_WORLD") } else { self.string(&format!("comm {number}")) };
            self.out.definition(COMM, &[id(number), name, id(comm.group + 1), UNDEFINED, none]);
        }
    }
}

/// The definitions of a trace that starts at `origin_ns` after the Unix epoch and lasts `length_ns`.
pub fn global(trace: &Trace, regions: &Regions, locations: &[Location], origin_ns: u64, length_ns: u64) -> Records {
    let mut all = Definitions { out: Records::new(DEFINITION_CHUNK), strings: Numbered::default() };
    all.out.definition(CLOCK_PROPERTIES, &[1_000_000_000, 0, length_ns, origin_ns].map(Number));
    let (name, process_based) = (all.string("MPI"), Byte(0));
    all.out.definition(PARADIGM, &[Byte(MPI), name, process_based]);
    all.machines(trace, locations);
    all.regions(regions);
    all.communicators(trace);
    all.out
}
