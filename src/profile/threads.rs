//! The threads and processes of all runs, and which of them the view counts.

use rustc_hash::FxHashSet;

use super::names::{inert, program};
use super::stacks::Stacks;
use super::tables::Tables;
use super::view::View;

/// One program in one process. Its texts are safe to print.
#[derive(Clone, Debug, Default)]
pub struct ProcessInfo {
    /// The pid; 0 for folded text.
    pub pid: u32,
    /// What it runs: a Python process's script or module, else the executable's name.
    pub program: String,
    /// Its MPI rank.
    pub rank: Option<u32>,
    /// Where it ran.
    pub host: String,
}

impl ProcessInfo {
    /// The root of its stacks under `--processes`. A rank is the same rank in every run.
    pub fn title(&self) -> String {
        match self.rank {
            Some(rank) => format!("rank {rank} ({})", self.program),
            None => format!("process {} ({})", self.pid, self.program),
        }
    }
}

/// A thread under one name, which is safe to print.
#[derive(Clone, Debug, Default)]
pub struct ThreadInfo {
    /// An index into [`super::Profile::processes`].
    pub process: u32,
    /// The thread id; 0 for folded text.
    pub tid: u32,
    /// Its name.
    pub name: String,
    /// Its ticks that count.
    pub ticks: f64,
}

impl ThreadInfo {
    /// The root of its stacks under `--threads`.
    pub fn title(&self) -> String {
        if self.name.is_empty() {
            format!("thread ({})", self.tid)
        } else {
            format!("thread {} ({})", self.tid, self.name)
        }
    }
}

/// A thread that the view counts.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub index: u32,
    /// The stack that its stacks go below.
    pub root: u32,
}

/// One run's processes and threads, by id.
#[derive(Default)]
pub(super) struct Members {
    /// Each one's index in the profile, and whether the view counts it.
    pub processes: Vec<(u32, bool)>,
    threads: Vec<Option<Member>>,
    /// The pids that `--pid` names, directly or as descendants.
    chosen: FxHashSet<u32>,
    any_counts: bool,
}

impl Members {
    pub fn thread(&self, id: u32) -> Option<Member> {
        self.threads.get(id as usize).copied().flatten()
    }

    /// Whether the filters leave anything of this run.
    pub fn any_counts(&self) -> bool {
        self.any_counts
    }
}

#[derive(Default)]
pub(super) struct Threads {
    pub processes: Vec<ProcessInfo>,
    pub threads: Vec<ThreadInfo>,
}

impl Threads {
    /// Takes in the processes and threads of `tables` that are new to `members`.
    pub fn define(&mut self, members: &mut Members, tables: &Tables, view: &View, stacks: &mut Stacks) {
        let filter = &view.filter;
        for process in &tables.processes[members.processes.len()..] {
            let chosen = [process.pid, process.parent_pid]
                .iter()
                .any(|pid| filter.pids.contains(pid) || members.chosen.contains(pid));
            members.chosen.extend(chosen.then_some(process.pid));
            let counts = (chosen || filter.pids.is_empty()) && filter.has_rank(process);
            members.processes.push((self.processes.len() as u32, counts));
            self.processes.push(ProcessInfo {
                pid: process.pid,
                program: inert(program(&process.name, &process.command)).into_owned(),
                rank: process.rank,
                host: inert(&tables.run.host).into_owned(),
            });
        }
        for thread in &tables.threads[members.threads.len()..] {
            let (process, counts) = members.processes[thread.process as usize];
            let member = (counts && filter.has_thread(thread)).then(|| {
                let info = ThreadInfo { process, tid: thread.tid, name: inert(&thread.name).into_owned(), ticks: 0.0 };
                let titles = [
                    view.processes.then(|| self.processes[process as usize].title()),
                    view.threads.then(|| info.title()),
                ];
                let root = titles.iter().flatten().fold(0, |root, title| stacks.marker(root, title));
                self.threads.push(info);
                Member { index: self.threads.len() as u32 - 1, root }
            });
            members.any_counts |= member.is_some();
            members.threads.push(member);
        }
    }
}
