//! The processes that are followed: the named ones, and their descendants as they appear.

pub mod files;
mod jit;
mod process;
mod thread;

use std::collections::BTreeMap;
use std::io::ErrorKind;

pub use files::Position;
pub use process::{Fate, MOST_THREADS, Process, Program};
pub use thread::{Moment, Taken, Thread};

use crate::access::{self, Error};
use crate::clock::{now, own_cpu};
use crate::event::Event;
use crate::outbox::Outbox;
use crate::space::Registry;

/// How often threads and children are listed even when nothing hints at new ones.
const LIST_EVERY_NS: u64 = 500_000_000;
const FEW_DORMANT: usize = 8;

/// A process of the tree.
pub struct Member {
    /// `None` while it is between programs, or may not be read.
    pub process: Option<Process>,
    /// The named process that it descends from, or is.
    root: i32,
    /// When it started, which tells it from a later process with its pid.
    started: u64,
    retry_at: u64,
}

/// The followed processes.
pub struct Tree {
    /// By pid.
    pub members: BTreeMap<i32, Member>,
    /// The binaries that they map.
    pub registry: Registry,
    /// When a new thread or process was last found.
    pub grew_at: u64,
    follows_children: bool,
    list_every_ns: u64,
    /// Ends with the pid that was given out last, so it changes whenever a thread or process starts.
    loadavg: Option<files::Polled>,
    last_pid: Option<u32>,
    added_at: u64,
    listed_at: u64,
    rest_until: u64,
}

fn start_time(pid: i32) -> Option<u64> {
    files::stat(pid, pid)
        .filter(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
        .map(|stat| stat.starttime)
}

impl Tree {
    /// A tree with no processes yet.
    pub fn new(follows_children: bool, period_ns: f64) -> Self {
        let list_every_ns = LIST_EVERY_NS.max(50 * period_ns as u64);
        let (members, registry) = Default::default();
        let loadavg = files::Polled::open("/proc/loadavg".into()).ok();
        Self {
            members,
            registry,
            grew_at: 0,
            follows_children,
            list_every_ns,
            loadavg,
            last_pid: None,
            added_at: 0,
            listed_at: 0,
            rest_until: 0,
        }
    }

    /// Starts to follow a named process.
    pub fn add(&mut self, pid: i32) -> Result<(), Error> {
        let status = access::status(pid).ok_or(Error::NoSuchProcess(pid))?;
        let refuse = |reason| Err(Error::Refused { pid, reason });
        if status.tgid != pid {
            return refuse(format!("it is a thread of process {0}; use `--pid {0}`", status.tgid));
        } else if pid as u32 == std::process::id() {
            return refuse("it is this profiler".into());
        } else if files::stat(pid, pid).is_some_and(|stat| stat.flags & libc::PF_KTHREAD as u32 != 0) {
            return refuse("it is part of the kernel".into());
        }
        let started = start_time(pid).ok_or(Error::NoSuchProcess(pid))?;
        let process = match Process::open(pid, pid, &mut self.registry) {
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {
                return refuse(access::explain_refusal(pid));
            }
            other => other.ok(),
        };
        self.members.entry(pid).or_insert(Member { process, root: pid, started, retry_at: 0 }).root = pid;
        (self.last_pid, self.added_at) = (None, now());
        Ok(())
    }

    /// The pids that descend from the named process `root`, itself included.
    pub fn family(&self, root: i32) -> Vec<i32> {
        self.members.iter().filter(|(_, member)| member.root == root).map(|(pid, _)| *pid).collect()
    }

    /// Whether any named process is still there.
    pub fn has_roots(&self) -> bool {
        self.members.iter().any(|(pid, member)| member.root == *pid)
    }

    /// The processes that can be sampled now.
    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        self.members.values_mut().filter_map(|member| member.process.as_mut())
    }

    /// Every thread of those that is not shelved.
    pub fn threads(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.processes().flat_map(|process| process.threads.values_mut())
    }

    /// Whether there are so many dormant threads that they are not to be looked at on every tick.
    pub fn has_many_dormant(&mut self, time: u64) -> bool {
        let shelved: usize = self.processes().map(|process| process.shelved()).sum();
        shelved > FEW_DORMANT || shelved + self.threads().filter(|thread| thread.is_dormant(time)).count() > FEW_DORMANT
    }

    /// Finds new threads, children and programs, and drops processes that have exited.
    pub fn update(&mut self, time: u64, outbox: &mut Outbox) {
        let mut buffer = [0; 256];
        let text = self.loadavg.as_ref().and_then(|file| file.read(&mut buffer).ok());
        let last_pid = text.and_then(|text| text.split_ascii_whitespace().next_back()?.parse().ok());
        let is_due = time > self.listed_at + self.list_every_ns;
        if (last_pid != self.last_pid || last_pid.is_none() || is_due) && time >= self.rest_until {
            // A pid is given out a moment before its process is listed, so one change is worth two looks.
            let is_second_look = self.last_pid.is_none() && last_pid.is_some();
            (self.last_pid, self.listed_at) = (last_pid.filter(|_| is_second_look || is_due), time);
            let started = own_cpu();
            self.list(time);
            // On a busy host most new pids are others', so a tree that has stopped growing is listed less often.
            let patience = if time < self.grew_at.max(self.added_at) + LIST_EVERY_NS { 10 } else { 300 };
            self.rest_until = time + (patience * (own_cpu() - started)).min(LIST_EVERY_NS / 20);
        }
        let registry = &mut self.registry;
        self.members.retain(|pid, member| {
            if member.process.is_some() || time < member.retry_at {
                return true;
            } else if start_time(*pid) != Some(member.started) {
                return false;
            }
            match Process::open(*pid, member.root, registry) {
                Ok(process) => member.process = Some(process),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    member.retry_at = time + LIST_EVERY_NS / 5;
                    if let Some(stat) = files::stat(*pid, *pid).filter(|stat| stat.vsize > 0) {
                        outbox.say(
                            Event::Notice,
                            format!("{} is left out: {}", stat.comm, access::explain_refusal(*pid)),
                        );
                    }
                }
                Err(_) => {}
            }
            true
        });
    }

    fn list(&mut self, time: u64) {
        let mut parents: Vec<i32> = self.members.keys().copied().collect();
        while let Some(pid) = parents.pop() {
            let Some(member) = self.members.get_mut(&pid) else { continue };
            let (root, mut tids) = (member.root, Vec::new());
            if let Some(process) = &mut member.process {
                // Only a thread that has run can have started anything.
                let has_run = |thread: &Thread| thread.may_have_forked || !thread.is_dormant(time);
                if process.threads.values().any(has_run) && process.find_threads(time) {
                    self.grew_at = time;
                }
                for (tid, thread) in process.threads.iter_mut().filter(|(_, thread)| has_run(thread)) {
                    thread.may_have_forked = false;
                    tids.push(*tid);
                }
            } else {
                tids = files::tids(pid);
            }
            for child in tids.into_iter().filter(|_| self.follows_children).flat_map(|tid| files::children(pid, tid)) {
                if child as u32 != std::process::id()
                    && !self.members.contains_key(&child)
                    && let Some(started) = start_time(child)
                {
                    self.members.insert(child, Member { process: None, root, started, retry_at: 0 });
                    self.grew_at = time;
                    parents.push(child);
                }
            }
        }
    }
}
