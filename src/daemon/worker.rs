//! One user's sampler, and the thread that records what it yields.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Sender, bounded};
use sampler::discover::{Found, Owner};
use sampler::{Activity, Batch, Config, Event, Loss, ProcessInfo, Sampler};

use super::metrics::Series;
use super::run::{Run, Scene};
use super::store::Folder;
use super::{Shared, lock, log};
use crate::profile::names::program;
use crate::record::names::Names;
use crate::recording::name::RunName;

/// What a kill or a power cut can cost. Each write also costs some hundred bytes, which adds up over a day.
const FLUSH_EVERY: Duration = Duration::from_secs(5);
/// How often batches are taken. Waking for each would cost more than recording it.
const GATHER_EVERY: Duration = Duration::from_millis(500);
const SLEEP_INTERVAL: Duration = Duration::from_secs(2);
/// For how long after a process was let go its last samples may still come.
const LINGER_NS: u64 = 300_000_000;

/// What a worker can be told.
pub enum Order {
    Follow(Box<Found>, Arc<Folder>),
    Leave(i32),
    /// End every recording, so that it can be deleted.
    Rotate,
    /// Write out what has been sampled.
    Flush(Sender<()>),
    /// The same, and give the figures of each run.
    Measure(Sender<Vec<Series>>),
}

/// The other threads' end of a worker.
pub struct Worker {
    /// Waiting on crossbeam's kind begins with a spin, which would be a third of the worker's time.
    orders: mpsc::Sender<Order>,
    thread: JoinHandle<()>,
    folder: Arc<Folder>,
    pids: BTreeSet<i32>,
    last_left: Instant,
}

impl Worker {
    /// Starts one that has the access to files of `owner`.
    pub fn start(owner: Owner, shared: Arc<Shared>) -> Result<Self> {
        let folder = Arc::new(shared.store.folder_for(&owner)?);
        let ((orders, inbox), (reply, started)) = (mpsc::channel(), bounded(1));
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || {
            match Recording::start(&owner, &shared) {
                Ok(recording) => {
                    let _ = reply.send(Ok(()));
                    recording.serve(&inbox);
                }
                Err(error) => drop(reply.send(Err(error))),
            }
        })?;
        started.recv().map_err(|_| anyhow!("the recorder failed to start"))??;
        Ok(Self { orders, thread, folder, pids: BTreeSet::new(), last_left: Instant::now() })
    }

    pub fn send(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    pub fn follow(&mut self, found: Found) {
        self.pids.insert(found.pid);
        self.send(Order::Follow(Box::new(found), self.folder.clone()));
    }

    /// Ends the run of `pid`, if it is this worker's.
    pub fn leave(&mut self, pid: i32) {
        if self.pids.remove(&pid) {
            self.last_left = Instant::now();
            self.send(Order::Leave(pid));
        }
    }

    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.pids.iter().copied()
    }

    /// For how long it has had nothing to sample.
    pub fn idle(&self) -> Duration {
        if self.pids.is_empty() { self.last_left.elapsed() } else { Duration::ZERO }
    }

    /// Whether it must make way for a new one.
    pub fn has_failed(&self) -> bool {
        self.thread.is_finished() || self.folder.is_removed()
    }

    /// Has it finish its recordings, which is done when its thread ends.
    pub fn stop(self) -> JoinHandle<()> {
        self.thread
    }
}

/// The worker's own state.
struct Recording<'a> {
    sampler: Sampler,
    scene: Scene<'a>,
    runs: BTreeMap<i32, Run>,
    /// The runs whose process has exited, and the sampler's time at which their last samples will have come.
    ending: BTreeMap<i32, u64>,
}

impl<'a> Recording<'a> {
    fn start(owner: &Owner, shared: &'a Shared) -> Result<Self> {
        owner.assume().context("cannot sample another user's processes")?;
        let options = &shared.settings.options;
        let config = Config { open_ended: true, sleep_interval: SLEEP_INTERVAL, ..options.sampling.clone() };
        let (sampler, names) = (Sampler::start(config, &[])?, Names::new(options.symbols.clone()));
        let scene = Scene::new(shared, names, sampler.started_ns);
        Ok(Self { sampler, scene, runs: BTreeMap::new(), ending: BTreeMap::new() })
    }

    fn serve(mut self, inbox: &Receiver<Order>) {
        let mut flushed = Instant::now();
        loop {
            let order = inbox.recv_timeout(GATHER_EVERY);
            if !self.gather() {
                log("the sampler has failed, and is started again");
                break;
            }
            match order {
                Ok(order) => self.obey(order),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let elapsed_ns = self.scene.elapsed_ns;
            for (pid, _) in self.ending.extract_if(.., |_, due_ns| *due_ns <= elapsed_ns) {
                self.runs.remove(&pid).into_iter().for_each(|run| run.end(&mut self.scene));
            }
            if flushed.elapsed() >= FLUSH_EVERY.min(self.scene.shared.settings.rotate) {
                flushed = Instant::now();
                self.flush(false);
            }
        }
        self.sampler.control.stop();
        while let Ok(batch) = self.sampler.batches.recv() {
            self.deal(&batch);
        }
        self.flush(true);
    }

    /// Records the batches that have come. `false` if no more will.
    fn gather(&mut self) -> bool {
        loop {
            match self.sampler.batches.try_recv() {
                Ok(batch) => self.deal(&batch),
                Err(error) => return error.is_empty(),
            }
        }
    }

    fn flush(&mut self, finish: bool) {
        self.runs.values_mut().for_each(|run| run.flush(&mut self.scene, finish));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Follow(found, folder) => {
                let pid = found.pid;
                self.ending.remove(&pid);
                self.runs.remove(&pid).into_iter().for_each(|run| run.end(&mut self.scene));
                let name = RunName::new(found.started, pid as u32, program(&found.name, &found.command));
                match self.sampler.control.add(pid) {
                    Ok(()) => drop(self.runs.insert(pid, Run::start(name, folder, &self.scene))),
                    Err(sampler::Error::NoSuchProcess(_)) => {}
                    Err(error) => log(&error.to_string()),
                }
            }
            Order::Leave(pid) => {
                self.sampler.control.remove(pid);
                self.ending.insert(pid, sampler::now() - self.sampler.started_ns + LINGER_NS);
            }
            Order::Rotate => self.flush(true),
            Order::Flush(reply) => {
                self.flush(false);
                let _ = reply.send(());
            }
            Order::Measure(reply) => {
                self.flush(false);
                let _ = reply.send(self.runs.values_mut().flat_map(Run::measure).collect());
            }
        }
    }

    /// Gives each event to the run that it is about.
    fn deal(&mut self, batch: &Batch) {
        let mut samples = 0;
        for event in &batch.events {
            match event {
                Event::Sample(sample) => {
                    samples += if sample.activity == Activity::Asleep { 0 } else { u64::from(sample.ticks) };
                    self.give(&sample.thread.process, event, batch);
                }
                Event::Resident(process, _) => self.give(process, event, batch),
                Event::Ended(process) => {
                    self.give(process, event, batch);
                    self.scene.names.forget(process);
                }
                Event::Lost(loss, ticks, root) => self.lose(*loss, *ticks, *root, batch),
                Event::Engine(engine) => {
                    self.scene.engines.push(*engine);
                    self.runs.values_mut().for_each(|run| run.add(event, batch.elapsed_ns, &mut self.scene));
                }
                Event::Fallback(message) | Event::Notice(message) => log(message),
            }
        }
        self.scene.elapsed_ns = batch.elapsed_ns;
        lock(&self.scene.shared.totals).samples += samples;
    }

    fn give(&mut self, process: &ProcessInfo, event: &Event, batch: &Batch) {
        let root = if self.runs.contains_key(&process.pid) { process.pid } else { process.root };
        if let Some(run) = self.runs.get_mut(&root) {
            run.add(event, batch.elapsed_ns, &mut self.scene);
        }
    }

    /// A loss that is no one run's is shared among them all.
    fn lose(&mut self, loss: Loss, ticks: u64, root: Option<i32>, batch: &Batch) {
        lock(&self.scene.shared.totals).lose(loss.cause(), ticks);
        let mut runs = Vec::from_iter(self.runs.iter_mut().filter(|(pid, _)| root.is_none_or(|root| root == **pid)));
        let count = runs.len() as u64;
        // The remainder must not always fall to the same runs.
        runs.rotate_left(batch.elapsed_ns.checked_rem(count).unwrap_or(0) as usize);
        for ((_, run), place) in runs.into_iter().zip(0..) {
            let share = ticks / count + u64::from(place < ticks % count);
            if share > 0 {
                run.add(&Event::Lost(loss, share, root), batch.elapsed_ns, &mut self.scene);
            }
        }
    }
}
