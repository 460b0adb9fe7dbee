//! Gathers events into batches. It never blocks, since a stopped thread may be waiting for the sampler.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam_channel::{Receiver, Sender, TrySendError, bounded};

use crate::engine::Engine;
use crate::event::{Activity, Batch, Event, Loss, Sample, Stack, ThreadInfo};

/// How many frames may be on their way to the consumer before samples are dropped: about 100 MB.
const MOST_FRAMES_IN_FLIGHT: usize = 2_000_000;
const MOST_MESSAGES: usize = 100;

/// The sampler's end of the channel.
pub struct Outbox {
    /// When sampling began. Earlier samples only warm the caches.
    pub start: u64,
    /// How many threads are being followed.
    pub threads: usize,
    sender: Sender<Batch>,
    events: Vec<Event>,
    losses: BTreeMap<(Loss, Option<i32>), u64>,
    frames: usize,
    frames_in_flight: Arc<AtomicUsize>,
    said: HashSet<String>,
    engines: Vec<Engine>,
}

impl Outbox {
    /// Both ends.
    pub fn new() -> (Self, Receiver<Batch>) {
        let (sender, receiver) = bounded(256);
        let (events, losses, frames_in_flight, said, engines) = Default::default();
        (
            Self { start: u64::MAX, threads: 0, sender, events, losses, frames: 0, frames_in_flight, said, engines },
            receiver,
        )
    }

    /// Adds an event.
    pub fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Adds a sample taken at `time`.
    pub fn sample(&mut self, thread: &Arc<ThreadInfo>, time: u64, ticks: u32, activity: Activity, stack: &Arc<Stack>) {
        let Some(time_ns) = time.checked_sub(self.start).filter(|_| ticks > 0) else { return };
        if self.frames + self.frames_in_flight.load(Ordering::Relaxed) > MOST_FRAMES_IN_FLIGHT {
            return self.lose(Some(thread), Loss::Backlog, ticks.into());
        }
        self.frames += stack.frames.len() + 1;
        self.push(Event::Sample(Sample { thread: thread.clone(), time_ns, ticks, activity, stack: stack.clone() }));
    }

    /// Counts ticks that gave no sample, of a thread if it is known which.
    pub fn lose(&mut self, thread: Option<&Arc<ThreadInfo>>, cause: Loss, ticks: u64) {
        if ticks > 0 && self.start != u64::MAX {
            *self.losses.entry((cause, thread.map(|thread| thread.process.root))).or_default() += ticks;
        }
    }

    /// Adds a message of the given kind, unless it has been said before.
    pub fn say(&mut self, kind: fn(String) -> Event, text: String) {
        if self.said.len() < MOST_MESSAGES && self.said.insert(text.clone()) {
            self.push(kind(text));
        }
    }

    /// Notes that `engine` is in use.
    pub fn using(&mut self, engine: Engine) {
        if !self.engines.contains(&engine) {
            self.engines.push(engine);
            self.push(Event::Engine(engine));
        }
    }

    fn batch(&mut self, time: u64) -> Batch {
        let losses =
            std::mem::take(&mut self.losses).into_iter().map(|((cause, root), ticks)| Event::Lost(cause, ticks, root));
        self.events.extend(losses);
        let (events, frames) = (std::mem::take(&mut self.events), std::mem::take(&mut self.frames));
        self.frames_in_flight.fetch_add(frames, Ordering::Relaxed);
        Batch {
            events,
            elapsed_ns: time.saturating_sub(self.start),
            threads: self.threads,
            frames,
            frames_in_flight: self.frames_in_flight.clone(),
        }
    }

    /// Sends what has gathered, if there is room. `false` once nobody listens.
    pub fn send(&mut self, time: u64) -> bool {
        if self.sender.is_full() {
            return true;
        }
        let batch = self.batch(time);
        !matches!(self.sender.try_send(batch), Err(TrySendError::Disconnected(_)))
    }

    /// Sends the rest, waiting for room.
    pub fn close(mut self, time: u64) {
        let batch = self.batch(time);
        let _ = self.sender.send(batch);
    }
}
