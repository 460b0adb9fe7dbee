//! Continuous profiling into a folder.
//!
//! This thread finds processes and sweeps the [`store`]. For each user a [`worker`] thread, which can open only that
//! user's files, takes the samples of one sampler and deals them out to a `run` for each process that was found.
//! The `listener` answers from the workers' figures and from the store.

mod http;
mod listener;
mod metrics;
mod run;
pub mod store;
mod sweep;
mod token;
mod worker;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{SigHandler, Signal, signal};
use sampler::discover::{Finder, Found, Owner};

use crate::profile::names::inert;
use crate::record::signals::Signals;
use crate::record::{Options, raise_file_limit};
use crate::report::outputs::say;
use store::Store;
use sweep::Sweeper;
use worker::{Order, Worker};

const SCAN_EVERY: Duration = Duration::from_secs(1);
/// How long a user's sampler outlasts their last simulation. It holds the symbols that the next will want.
const KEPT_IDLE: Duration = Duration::from_secs(10);
const REMIND_EVERY: Duration = Duration::from_secs(3600);

/// What the daemon was told.
pub struct Settings {
    /// The store.
    pub dir: PathBuf,
    /// How to sample. The duration is the daemon's own.
    pub options: Options,
    /// How long a recording goes on.
    pub rotate: Duration,
    /// How long one is kept.
    pub retain: Duration,
    /// How many bytes this host's recordings may take.
    pub max_size: u64,
    /// Where to answer HTTP requests.
    pub listen: Option<SocketAddr>,
    /// The file with the token that they must carry, if not the store's own.
    pub token_file: Option<PathBuf>,
}

/// What all threads share.
struct Shared {
    settings: Settings,
    store: Store,
    workers: Mutex<BTreeMap<Owner, Worker>>,
    totals: Mutex<metrics::Totals>,
}

impl Shared {
    /// Gives every worker an order, and collects the answers.
    fn ask<T>(&self, order: fn(crossbeam_channel::Sender<T>) -> Order) -> Vec<T> {
        /// A worker may be waiting for a file system that does not answer.
        const PATIENCE: Duration = Duration::from_secs(5);
        let (reply, answers) = crossbeam_channel::unbounded();
        lock(&self.workers).values().for_each(|worker| worker.send(order(reply.clone())));
        drop(reply);
        let deadline = Instant::now() + PATIENCE;
        std::iter::from_fn(|| answers.recv_deadline(deadline).ok()).collect()
    }
}

/// A thread that panicked leaves nothing half done under these locks, and must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Writes a line of the log.
fn log(message: &str) {
    say(&format!("{} {}", jiff::ZonedDateTime::now().strftime("%F %T"), inert(message)));
}

/// Logs troubles that may last, each once in a while.
#[derive(Default)]
struct Trouble(BTreeMap<String, Instant>);

impl Trouble {
    fn note(&mut self, message: String) {
        self.0.retain(|_, said| said.elapsed() < REMIND_EVERY);
        if let Entry::Vacant(entry) = self.0.entry(message) {
            log(entry.key());
            entry.insert(Instant::now());
        }
    }
}

/// Samples what `finder` finds, until a signal comes, the duration is over or nothing more can be found.
pub fn run(mut settings: Settings, mut finder: Finder) -> Result<()> {
    // Suspended between stopping a thread and letting it go, we would hold it for as long.
    // SAFETY: no handler is installed.
    unsafe { signal(Signal::SIGTSTP, SigHandler::SigIgn) }?;
    let signals = Signals::take()?;
    raise_file_limit();
    let end = settings.options.sampling.duration.take().map(|duration| Instant::now() + duration);
    let store = Store::open(&settings.dir)?;
    let shared = Arc::new(Shared { settings, store, workers: Mutex::default(), totals: Mutex::default() });
    if let Some(address) = shared.settings.listen {
        listener::start(address, shared.clone())?;
    }
    let (rate_hz, folder) = (shared.settings.options.sampling.rate_hz, shared.store.path().display());
    log(&format!("sampling at {rate_hz} Hz into {folder}"));

    let (mut sweeper, mut trouble, mut leaving) = (Sweeper::default(), Trouble::default(), Vec::new());
    while !shared.store.host.is_removed() {
        let (began, changes) = (Instant::now(), finder.scan());
        for pid in changes.ended {
            lock(&shared.workers).values_mut().for_each(|worker| worker.leave(pid));
        }
        for found in changes.found {
            let pid = found.pid;
            if let Err(error) = follow(found, &shared) {
                trouble.note(format!("{error:#}; trying again each second"));
                finder.take_back(pid);
            }
        }
        for (_, worker) in lock(&shared.workers).extract_if(.., |_, it| it.has_failed() || it.idle() > KEPT_IDLE) {
            worker.pids().for_each(|pid| finder.take_back(pid));
            leaving.push(worker.stop());
        }
        leaving.retain(|thread| !thread.is_finished());
        sweeper.sweep_if_due(&shared);
        if finder.is_done() && shared.settings.listen.is_none() {
            log("every process that was named has ended");
            break;
        }
        let next = began + SCAN_EVERY;
        let is_signalled = signals.endings.recv_deadline(end.map_or(next, |end| end.min(next))).is_ok();
        if is_signalled || end.is_some_and(|end| end <= next) {
            break;
        }
    }
    leaving.extend(std::mem::take(&mut *lock(&shared.workers)).into_values().map(Worker::stop));
    leaving.into_iter().for_each(|thread| drop(thread.join()));
    ensure!(!shared.store.host.is_removed(), "{folder} has been removed");
    log("stopped");
    Ok(())
}

fn follow(found: Found, shared: &Arc<Shared>) -> Result<()> {
    let mut workers = lock(&shared.workers);
    let worker = match workers.entry(found.owner.clone()) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Worker::start(found.owner.clone(), shared.clone())?),
    };
    worker.follow(found);
    Ok(())
}
