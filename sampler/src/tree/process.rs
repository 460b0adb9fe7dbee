//! One program in one process: its threads, and what their snapshots are decoded with.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use nix::time::ClockId;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::files::{self, Position};
use super::jit::Jit;
use super::thread::Thread;
use crate::clock;
use crate::event::{Event, ProcessInfo, Rank, next_id};
use crate::memory::{Live, Memory};
use crate::outbox::Outbox;
use crate::probe::Prober;
use crate::python::{Layout, Runtime};
use crate::space::{AddressSpace, Registry};

/// The most threads that are followed in one process.
pub const MOST_THREADS: usize = 20_000;

/// What has become of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It runs the same program.
    Same,
    /// It has called exec, or its pid is now another's.
    Replaced,
    /// It has exited.
    Ended,
}

/// What is known of a process's memory.
pub struct Program {
    /// Its memory, through a thread that was alive when last checked.
    pub live: Live,
    /// Its code.
    pub space: AddressSpace,
    /// Its interpreter.
    pub python: Option<Runtime>,
    /// Reads the variables of its frames.
    pub prober: Option<Prober>,
    /// Whether the interpreter has been seen to have a thread. A native program may link one and not use it.
    is_python_running: bool,
    /// The version of `space` in which an interpreter was last looked for.
    searched: u64,
}

impl Program {
    /// Looks for an interpreter, if new code has been mapped.
    pub fn find_python(&mut self, outbox: &mut Outbox) {
        if self.python.is_some() || self.searched >= self.space.version {
            return;
        }
        let mut binaries = self.space.modules().iter().filter_map(|module| module.binary.as_ref());
        match Runtime::find(&self.space, &self.live) {
            // The loader is still mapping it.
            Ok(None) if binaries.any(|binary| binary.is_interpreter()) => return,
            Ok(found) => self.python = found,
            Err(what) => {
                let text = format!("{what} gets native stacks only; Python frames need CPython 3.11 to 3.15");
                outbox.say(Event::Notice, text);
            }
        }
        self.searched = self.space.version;
    }

    /// The offsets of its interpreter, if there are Python frames to be copied.
    pub fn layout(&self) -> Option<&Layout> {
        self.python.as_ref().filter(|_| self.is_python_running).map(|python| &*python.layout)
    }

    /// Leaves any interpreter unread.
    pub fn ignore_python(&mut self) {
        (self.python, self.searched) = (None, u64::MAX);
    }
}

/// A process that is being sampled.
pub struct Process {
    /// How its samples name it.
    pub info: Arc<ProcessInfo>,
    /// When we began to follow this program. Snapshots from before are another's.
    pub since: u64,
    /// Its threads, by id, but for those that are shelved.
    pub threads: BTreeMap<i32, Thread>,
    /// Dormant threads with nothing to be done for them, set aside so that looks and rounds need not go through them.
    shelved: BTreeMap<i32, Thread>,
    shelved_cpu_ns: u64,
    /// Its memory.
    pub program: Program,
    /// Whether a thread may have a Python state that is not known yet.
    pub wants_thread_states: bool,
    /// Threads that have exited but are still listed.
    dead: FxHashSet<i32>,
    /// The address and value of the random bytes that the kernel gives each new program.
    fingerprint: (u64, [u8; 16]),
    inner_pid: i32,
    nested: bool,
    jit: Jit,
    cpu_clock: Option<ClockId>,
    /// The CPU time of threads that are gone.
    past_cpu_ns: u64,
    states_rest_until: u64,
}

fn fingerprint_address(tid: i32) -> io::Result<u64> {
    let bytes = std::fs::read(format!("/proc/{tid}/auxv"))?;
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    let entry = words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_RANDOM);
    entry.map(|[_, address]| *address).ok_or(io::ErrorKind::NotFound.into())
}

impl Process {
    /// Starts to follow `pid`. `NotFound` if it has no program just now: it is between two, or has exited.
    pub fn open(pid: i32, root: i32, registry: &mut Registry) -> io::Result<Self> {
        let since = clock::now();
        let mut failure = io::ErrorKind::NotFound.into();
        // The main thread may have exited, and then shows no memory.
        let mut with_memory = |tid: i32| {
            let is_alive = || files::stat(pid, tid).is_some_and(|stat| stat.vsize > 0);
            let address = fingerprint_address(tid).map_err(|error| is_alive().then(|| failure = error)).ok()?;
            Some((Live { tid }, address))
        };
        let Some((live, address)) = files::tids(pid).into_iter().find_map(&mut with_memory) else {
            return Err(failure);
        };
        let status = crate::access::status(pid).ok_or(io::ErrorKind::NotFound)?;
        let environment = files::strings(live.tid, "environ");
        let variable =
            |name: &str| Some(environment.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?.into());
        let mut random = [0; 16];
        live.try_read(address, &mut random)?;
        let pids = status.nspid.unwrap_or_default();
        let info = ProcessInfo {
            id: next_id(),
            pid,
            parent: status.ppid,
            root,
            name: status.name,
            command: files::strings(live.tid, "cmdline"),
            rank: Rank::from_environment(variable),
            jit_map: OnceLock::new(),
        };
        let mut process = Self {
            info: Arc::new(info),
            since,
            threads: BTreeMap::new(),
            shelved: BTreeMap::new(),
            shelved_cpu_ns: 0,
            program: Program {
                live,
                space: AddressSpace::new(live, registry),
                python: None,
                prober: None,
                is_python_running: false,
                searched: 0,
            },
            wants_thread_states: true,
            dead: FxHashSet::default(),
            fingerprint: (address, random),
            inner_pid: pids.last().copied().unwrap_or(pid),
            nested: pids.len() > 1,
            cpu_clock: ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).ok(),
            jit: Jit::default(),
            past_cpu_ns: 0,
            states_rest_until: 0,
        };
        process.threads.insert(live.tid, Thread::open(&process.info, live.tid, process.nested, since)?);
        process.find_threads(since);
        Ok(process)
    }

    /// Adds the threads that are new, and says whether there were any.
    pub fn find_threads(&mut self, time: u64) -> bool {
        let (listed, before) = (files::tids(self.info.pid), self.threads.len());
        self.dead.retain(|tid| listed.contains(tid));
        for tid in listed.into_iter().filter(|tid| !self.dead.contains(tid)).take(MOST_THREADS) {
            if !(self.threads.contains_key(&tid) || self.shelved.contains_key(&tid))
                && let Ok(thread) = Thread::open(&self.info, tid, self.nested, time)
            {
                self.threads.insert(tid, thread);
            }
        }
        self.wants_thread_states |= self.threads.len() > before;
        self.threads.len() > before
    }

    /// Sets its dormant threads aside. The one that ran last stays, since its sleep may come to count.
    pub fn shelve(&mut self, time: u64) {
        let last = self.threads.iter().max_by_key(|(tid, thread)| (thread.last_ran, **tid)).map(|(tid, _)| *tid);
        let is_idle = |thread: &Thread| thread.taken.is_empty() && thread.ticking.is_none() && !thread.may_have_forked;
        let can_wait =
            |tid: &i32, thread: &mut Thread| thread.is_dormant(time) && is_idle(thread) && Some(*tid) != last;
        for (tid, thread) in self.threads.extract_if(.., can_wait) {
            self.shelved_cpu_ns += thread.counters.run_ns;
            self.shelved.insert(tid, thread);
        }
    }

    /// Brings them back.
    pub fn unshelve(&mut self) {
        self.threads.append(&mut self.shelved);
        self.shelved_cpu_ns = 0;
    }

    /// How many threads are shelved.
    pub fn shelved(&self) -> usize {
        self.shelved.len()
    }

    /// How many are followed, shelved or not.
    pub fn followed(&self) -> usize {
        self.threads.len() + self.shelved.len()
    }

    /// Drops the threads that have exited.
    pub fn bury_threads(&mut self, mut last_rites: impl FnMut(Thread)) {
        for (tid, thread) in self.threads.extract_if(.., |_, thread| thread.position == Position::Gone) {
            self.past_cpu_ns += thread.counters.run_ns;
            self.dead.insert(tid);
            last_rites(thread);
        }
    }

    /// The CPU time of all its threads, past ones included.
    pub fn cpu_ns(&self) -> Option<u64> {
        clock::read(self.cpu_clock?)
    }

    /// How much of `cpu_ns` the threads' own counters, read after it, do not account for.
    pub fn unexplained(&self, cpu_ns: u64) -> u64 {
        let known: u64 = self.threads.values().map(|thread| thread.counters.run_ns).sum();
        cpu_ns.saturating_sub(known + self.shelved_cpu_ns + self.past_cpu_ns)
    }

    /// Puts down to past threads what is unexplained although every thread has just been looked at.
    pub fn explain(&mut self, cpu_ns: u64) {
        self.past_cpu_ns += self.unexplained(cpu_ns);
    }

    /// Checks that it still runs the program that we know.
    pub fn fate(&mut self) -> Fate {
        let (address, random) = self.fingerprint;
        let is_same = |tid: &i32| Live { tid: *tid }.array(address) == Some(random);
        let mut tids = std::iter::once(self.program.live.tid).chain(self.threads.keys().copied());
        if let Some(tid) = tids.find(is_same).or_else(|| files::tids(self.info.pid).into_iter().find(is_same)) {
            self.program.live.tid = tid;
            return Fate::Same;
        }
        let has_memory = files::stat(self.info.pid, self.info.pid).is_some_and(|stat| stat.vsize > 0);
        if has_memory { Fate::Replaced } else { Fate::Ended }
    }

    /// Gives each thread its Python state, if some may be missing.
    pub fn find_thread_states(&mut self, time: u64) {
        if !self.wants_thread_states || time < self.states_rest_until || self.program.python.is_none() {
            return;
        }
        self.unshelve();
        let Some(python) = &self.program.python else { return };
        let (started, live) = (clock::own_cpu(), &self.program.live);
        let states = python.thread_states(live);
        self.program.is_python_running |= !states.is_empty();
        let mut by_thread = FxHashMap::default();
        for state in &states {
            // A thread has one in each interpreter that it has entered. The newest that has frames is the innermost.
            let chosen = by_thread.entry(state.native_id).or_insert(state);
            if *chosen != state && !chosen.has_frames(live) {
                *chosen = state;
            }
        }
        // After a fork, older versions leave the parent's id in the one remaining state.
        let is_known = |id: u64| self.threads.values().any(|thread| thread.inner_tid as u64 == id);
        let inherited = states.last().filter(|state| python.layout.minor < 13 && !is_known(state.native_id));
        self.wants_thread_states = false;
        for (tid, thread) in &mut self.threads {
            let own = by_thread.get(&(thread.inner_tid as u64)).copied();
            let state = own.or(inherited.filter(|_| *tid == self.info.pid)).cloned();
            // A new thread gets its state only after it has started.
            self.wants_thread_states |= state.is_none() && time < thread.found_at + 100_000_000;
            if state != thread.plan.python {
                thread.plan.watches = state.iter().flat_map(|state| python.watches(state)).collect();
                thread.plan.python = state;
            }
        }
        self.states_rest_until = time + 20 * (clock::own_cpu() - started);
    }

    /// Finds the names of its run-time code.
    pub fn find_jit_names(&mut self) {
        self.jit.update(&self.info.jit_map, self.program.live, self.inner_pid, &mut self.program.space);
    }

    /// Its resident memory in KiB.
    pub fn resident_kib(&self) -> Option<u64> {
        let statm: procfs::process::StatM =
            procfs::FromRead::from_file(format!("/proc/{}/statm", self.program.live.tid)).ok()?;
        Some(statm.resident * crate::arch::PAGE / 1024).filter(|kib| *kib > 0)
    }
}
