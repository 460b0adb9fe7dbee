//! Finding simulations, without stopping any process.
//!
//! A [`Finder`] lists the processes again and again. One that has not run since the last time costs one system call.

mod glance;
mod owner;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::DirEntryExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use glance::Glancer;
use glance::Interpreter;
use nix::time::ClockId;
use nix::unistd::Pid;
pub use owner::Owner;
use procfs::process::{Stat, Status};
use rustc_hash::FxHashMap;

use crate::access::{self, Error};
use crate::probe::Probes;
use crate::space::Registry;
use crate::tree::files;

/// A process that maps a file with one of these in its path is a simulation.
const RUNTIMES: [&str; 7] =
    ["/modelly/_native/", "/libmpi.", "/libmpi_", "/libmpich", "/libmpifort", "/libmpi-", "/libarcane"];
/// How many ancestors are looked at. It bounds a walk that pid reuse has bent into a loop.
const MOST_ANCESTORS: usize = 256;

/// Which processes to find.
pub enum Wanted {
    /// Those that have loaded Modelly, Arcane or MPI, and those seen in a Python function that is a model's step.
    Simulations(Arc<dyn Probes>),
    /// Those whose command line passes this test.
    Commands(Box<dyn Fn(&str) -> bool>),
    /// Only those that are named.
    Named,
}

/// A process that was found.
#[derive(Clone, Debug)]
pub struct Found {
    /// Its pid.
    pub pid: i32,
    /// When it started.
    pub started: SystemTime,
    /// The kernel's name for it.
    pub name: String,
    /// Its arguments.
    pub command: Vec<String>,
    /// Whose it is.
    pub owner: Owner,
}

/// What a scan has seen since the one before.
#[derive(Default)]
pub struct Changes {
    /// Processes that were found earlier and have exited.
    pub ended: Vec<i32>,
    /// New ones, oldest first.
    pub found: Vec<Found>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Watched,
    /// Given to the caller. It is this user's.
    Reported(u32),
    /// A descendant of this reported process.
    Covered(i32),
    /// Part of the kernel, or one of our own ancestors.
    Ignored,
}

#[derive(Default)]
struct Known {
    standing: Standing,
    /// Of its folder in `/proc`. A new process gets a new one, and so at times does an old one.
    inode: u64,
    cpu_ns: Option<u64>,
    /// In clock ticks since boot.
    started: u64,
    /// Changes with an exec, and when a library is loaded.
    code: Option<(u64, u64)>,
    interpreter: Option<Interpreter>,
}

/// Finds processes as they start, and tells when they end.
pub struct Finder {
    wanted: Wanted,
    named: BTreeSet<i32>,
    by_family: bool,
    known: FxHashMap<i32, Known>,
    /// By user, since one may not read another's binaries.
    registries: BTreeMap<u32, Registry>,
    booted: SystemTime,
}

fn living(pid: i32) -> Option<Stat> {
    files::stat(pid, pid).filter(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
}

fn ancestors(pid: i32) -> impl Iterator<Item = i32> {
    let parent = |pid: &i32| Some(files::stat(*pid, *pid)?.ppid).filter(|parent| *parent > 0);
    std::iter::successors(parent(&pid), parent).take(MOST_ANCESTORS)
}

/// The time that a process has spent on a core.
pub fn cpu_ns(pid: i32) -> Option<u64> {
    crate::clock::read(ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).ok()?)
}

impl Finder {
    /// Finds the `named` processes and the `wanted` ones. With `by_family`, a process stands for its descendants.
    pub fn new(wanted: Wanted, named: &[i32], by_family: bool) -> Result<Self, Error> {
        let own = std::process::id() as i32;
        if std::fs::read_link("/proc/self").ok() != Some(own.to_string().into()) {
            return Err(Error::ForeignProc);
        }
        let mut known = FxHashMap::default();
        // The command that started us holds our patterns, and so matches them.
        for pid in ancestors(own).filter(|_| matches!(wanted, Wanted::Commands(_))).chain([own]) {
            let started = living(pid).map_or(0, |stat| stat.starttime);
            known.insert(pid, Known { standing: Standing::Ignored, started, ..Known::default() });
        }
        for &pid in named {
            let (stat, status) = living(pid).zip(access::status(pid)).ok_or(Error::NoSuchProcess(pid))?;
            let owner =
                Owner::of(&status).ok_or_else(|| Error::Refused { pid, reason: access::explain_refusal(pid) })?;
            owner.act(|| crate::tree::Tree::new(false, 0.0).add(pid))??;
            known.insert(pid, Known { started: stat.starttime, ..Known::default() });
        }
        let booted = UNIX_EPOCH + Duration::from_secs(procfs::boot_time_secs().map_err(std::io::Error::other)?);
        let (named, registries) = (named.iter().copied().collect(), BTreeMap::new());
        Ok(Self { wanted, named, by_family, known, registries, booted })
    }

    /// Whether nothing more can be found, and all that was has ended.
    pub fn is_done(&self) -> bool {
        matches!(self.wanted, Wanted::Named) && self.named.is_empty()
    }

    /// Has the next scan look afresh at a process that was found.
    pub fn take_back(&mut self, pid: i32) {
        let is_of_family =
            |(other, known): &(&i32, &mut Known)| **other == pid || known.standing == Standing::Covered(pid);
        for (_, known) in self.known.iter_mut().filter(is_of_family) {
            *known = Known { started: known.started, ..Known::default() };
        }
    }

    /// Each pid to look at, with the inode of its folder.
    fn list(&self) -> FxHashMap<i32, u64> {
        if matches!(self.wanted, Wanted::Named) {
            return self.named.iter().map(|pid| (*pid, fastrand::u64(..))).collect();
        }
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino()))).collect()
    }

    /// Looks at every process.
    pub fn scan(&mut self) -> Changes {
        let (listed, mut changes, mut stirred) = (self.list(), Changes::default(), Vec::new());
        if listed.is_empty() {
            // We are in it ourselves, so it could not be read.
            return changes;
        }
        let mut gone = Vec::from_iter(self.known.keys().copied().filter(|pid| !listed.contains_key(pid)));
        for (pid, inode) in listed {
            let known = self.known.entry(pid).or_default();
            let is_same = std::mem::replace(&mut known.inode, inode) == inode;
            if is_same && matches!(known.standing, Standing::Ignored | Standing::Covered(_)) {
                continue;
            }
            let cpu_ns = cpu_ns(pid);
            let has_run = std::mem::replace(&mut known.cpu_ns, cpu_ns) != cpu_ns;
            // What runs has not exited, and what does not run has not become a simulation.
            if is_same && has_run != (known.standing == Standing::Watched) {
                continue;
            }
            match living(pid).filter(|stat| known.started == 0 || known.started == stat.starttime) {
                None => gone.push(pid),
                Some(stat) if stat.flags & libc::PF_KTHREAD as u32 != 0 => known.standing = Standing::Ignored,
                Some(stat) => {
                    known.started = stat.starttime;
                    stirred.extend((known.standing == Standing::Watched).then_some(stat));
                }
            }
        }
        for pid in gone {
            self.named.remove(&pid);
            if self.known.remove(&pid).is_some_and(|known| matches!(known.standing, Standing::Reported(_))) {
                changes.ended.push(pid);
                self.take_back(pid);
            }
        }
        stirred.sort_by_key(|stat| (stat.starttime, stat.pid));
        changes.found.extend(stirred.into_iter().filter_map(|stat| self.consider(stat)));
        let users = BTreeSet::from_iter(self.known.values().filter_map(|it| Some(it.interpreter.as_ref()?.user)));
        self.registries.retain(|user, _| users.contains(user));
        changes
    }

    fn consider(&mut self, stat: Stat) -> Option<Found> {
        let (pid, status) = (stat.pid, access::status(stat.pid)?);
        let owner = Owner::of(&status)?;
        let is_named = self.named.contains(&pid);
        let is_wanted = match &self.wanted {
            _ if is_named => true,
            Wanted::Simulations(probes) => {
                let (known, registry) = (self.known.get_mut(&pid)?, self.registries.entry(owner.uid).or_default());
                is_simulation(&stat, &status, known, &owner, registry, &**probes)
            }
            Wanted::Commands(matches) => matches(&files::strings(pid, "cmdline").join(" ")),
            Wanted::Named => false,
        };
        is_wanted.then_some(())?;
        let reported = Standing::Reported(owner.uid);
        let is_root = |pid: &i32| self.known.get(pid).is_some_and(|known| known.standing == reported);
        let root = (self.by_family && !is_named).then(|| ancestors(pid).find(is_root)).flatten();
        let known = self.known.get_mut(&pid)?;
        (known.standing, known.interpreter) = (root.map_or(reported, Standing::Covered), None);
        let started = self.booted + Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second());
        root.is_none().then(|| Found { pid, started, name: stat.comm, command: files::strings(pid, "cmdline"), owner })
    }
}

fn is_simulation(
    stat: &Stat,
    status: &Status,
    known: &mut Known,
    owner: &Owner,
    registry: &mut Registry,
    probes: &dyn Probes,
) -> bool {
    let code = Some((stat.startstack, status.vmlib.unwrap_or(0) + status.vmexe.unwrap_or(0)));
    if std::mem::replace(&mut known.code, code) != code {
        let look = || {
            let maps = std::fs::read(format!("/proc/{}/maps", stat.pid)).unwrap_or_default();
            let has = |text: &str| memchr::memmem::find(&maps, text.as_bytes()).is_some();
            let has_runtime = RUNTIMES.into_iter().any(has);
            let may_be_python = !has_runtime && has("python");
            known.interpreter = may_be_python.then(|| Interpreter::find(stat.pid, owner.uid, registry)).flatten();
            has_runtime
        };
        if owner.act(look).unwrap_or(false) {
            return true;
        }
    }
    known.interpreter.as_mut().is_some_and(|interpreter| interpreter.is_in_a_model(probes))
}
