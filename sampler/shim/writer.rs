//! Writing the log. A full ring costs detail, never time and never a total.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::export::Function;
use crate::hash::Map;
use crate::layout::{Log, MAX_SITES, MAX_TEXT, MIXED, Ring, definition, event, put, zigzag};

/// Sites kept back so that every function can still be counted once the rest are taken.
const SPARE_SITES: usize = 1024;
/// The stack with no frames, which stands for any that could not be logged.
pub const UNKNOWN_STACK: u32 = 0;

/// Which function was called, from where and when.
#[derive(Clone, Copy)]
pub struct Origin {
    pub function: &'static Function,
    pub stack: u32,
    pub iteration: u64,
}

/// Who made a call, and how long it took.
pub struct Outcome {
    pub thread: u64,
    /// The thread's time in all its calls so far.
    pub thread_ns: u64,
    pub start: u64,
    pub ns: u64,
}

/// A point-to-point message.
#[derive(Clone, Copy)]
pub struct Message {
    pub comm: u64,
    /// The other end's world rank.
    pub peer: u32,
    pub tag: u32,
    pub bytes: u64,
}

/// Something that a call did. A request is 0 in a blocking call.
#[derive(Clone, Copy)]
pub enum Event {
    Send(Message, u64),
    Receive(Message, u64),
    Collective {
        comm: u64,
        root: Option<u32>,
        sent: u64,
        received: u64,
        request: u64,
    },
    /// One of the kinds in [`event`] that has a request alone.
    Request(u64, u64),
    /// Bytes arrived for the call that posted a receive.
    Credit(Origin, u64),
}

/// A frame of a call site. Names and files are numbers from [`Writer::text`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Frame {
    Native { file: u32, address: usize },
    Python { name: u32, file: u32, class: u32, method: u32, first_line: u32, line: u32 },
}

pub struct Writer {
    log: &'static Log,
    tracing: bool,
    last_start: u64,
    texts: Map<Vec<u8>, u32>,
    stacks: Map<Vec<Frame>, u32>,
    sites: Map<(usize, u32), usize>,
    comms: u64,
    record: Record,
}

#[derive(Default)]
struct Record(Vec<u8>);

impl Record {
    #[inline]
    fn put<const N: usize>(&mut self, numbers: [u64; N]) -> &mut Self {
        put(&mut self.0, numbers);
        self
    }

    /// Moves the record to `ring`, or drops it if there is no room.
    #[inline]
    fn send<const SIZE: usize>(&mut self, ring: &Ring<SIZE>) -> bool {
        let head = ring.head.load(Relaxed);
        let used = head.wrapping_sub(ring.tail.load(Acquire)) as usize;
        let fits = self.0.len() <= SIZE.saturating_sub(used);
        if fits {
            let at = head as usize % SIZE;
            let (first, wrapped) = self.0.split_at(self.0.len().min(SIZE - at));
            let bytes = ring.bytes.get().cast::<u8>();
            // SAFETY: both parts lie inside the ring, in the part that the reader has given back.
            unsafe {
                bytes.add(at).copy_from_nonoverlapping(first.as_ptr(), first.len());
                if !wrapped.is_empty() {
                    bytes.copy_from_nonoverlapping(wrapped.as_ptr(), wrapped.len());
                }
            }
            ring.head.store(head + self.0.len() as u64, Release);
        }
        self.0.clear();
        fits
    }
}

/// There is one writer, so this needs no locked instruction.
#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Release);
}

impl Writer {
    pub fn new(log: &'static Log, tracing: bool, began: u64) -> Self {
        let (texts, stacks, sites, record) = Default::default();
        let mut writer = Self { log, tracing, last_start: began, texts, stacks, sites, comms: 0, record };
        writer.text(b"");
        writer.stack(&[]);
        writer
    }

    /// Whether there is room for more than the names and sites of functions, which must always fit.
    fn has_room(&self) -> bool {
        let ring = &self.log.definitions;
        let used = ring.head.load(Relaxed).wrapping_sub(ring.tail.load(Relaxed));
        used < size_of_val(&ring.bytes) as u64 / 2
    }

    /// The number of a text; that of the empty one if it cannot be logged.
    pub fn text(&mut self, text: &[u8]) -> u32 {
        let text = &text[..text.len().min(MAX_TEXT)];
        match self.texts.get(text) {
            Some(&known) => known,
            None if self.has_room() && self.texts.len() < MAX_SITES => self.define_text(text),
            None => 0,
        }
    }

    fn define_text(&mut self, text: &[u8]) -> u32 {
        let id = self.texts.len() as u32;
        self.record.put([definition::TEXT, text.len() as u64]).0.extend(text);
        self.record.send(&self.log.definitions);
        self.texts.insert(text.into(), id);
        id
    }

    /// The number of the stack with these frames, innermost first.
    pub fn stack(&mut self, frames: &[Frame]) -> u32 {
        if let Some(&known) = self.stacks.get(frames) {
            return known;
        }
        if !self.has_room() || self.stacks.len() >= MAX_SITES {
            return UNKNOWN_STACK;
        }
        self.record.put([definition::STACK, frames.len() as u64]);
        for &frame in frames.iter().rev() {
            match frame {
                Frame::Native { file, address } => self.record.put([definition::NATIVE, file.into(), address as u64]),
                Frame::Python { name, file, class, method, first_line, line } => self
                    .record
                    .put([definition::PYTHON])
                    .put([name, file, class, method, first_line, line].map(u64::from)),
            };
        }
        self.record.send(&self.log.definitions);
        let id = self.stacks.len() as u32;
        self.stacks.insert(frames.into(), id);
        id
    }

    /// The number of a new communicator. Only a trace refers to it, so one that cannot be logged ends the trace.
    pub fn comm(&mut self, members: impl ExactSizeIterator<Item = u32>) -> u64 {
        if self.tracing && self.has_room() {
            self.record.put([definition::COMM, members.len() as u64]);
            for member in members {
                self.record.put([member.into()]);
            }
            self.record.send(&self.log.definitions);
        } else {
            self.cut_trace();
        }
        self.comms += 1;
        self.comms - 1
    }

    fn cut_trace(&mut self) {
        self.tracing = false;
        self.log.trace_cut.store(1, Relaxed);
    }

    #[inline]
    fn site(&mut self, function: &'static Function, stack: u32) -> usize {
        match self.sites.get(&(function as *const _ as usize, stack)) {
            Some(&known) => known,
            None => self.define_site(function, stack),
        }
    }

    #[cold]
    fn define_site(&mut self, function: &'static Function, stack: u32) -> usize {
        let id = self.sites.len();
        if stack != UNKNOWN_STACK && id >= MAX_SITES - SPARE_SITES {
            return self.site(function, UNKNOWN_STACK);
        }
        let name = function.name.as_bytes();
        let name = self.texts.get(name).copied().unwrap_or_else(|| self.define_text(name));
        self.record.put([definition::SITE, name.into(), stack.into()]).send(&self.log.definitions);
        self.sites.insert((function as *const _ as usize, stack), id);
        id
    }

    /// Adds calls, bytes and time to a site. What it had for another iteration is logged first.
    #[inline]
    fn count(&mut self, origin: Origin, amounts: [u64; 3]) -> usize {
        let site = self.site(origin.function, origin.stack);
        let counter = &self.log.counters[site % MAX_SITES];
        let before = counter.iteration.load(Relaxed);
        if before & !MIXED != origin.iteration {
            let totals = counter.totals.each_ref().map(|total| total.load(Relaxed));
            let logged = self.record.put([site as u64, before]).put(totals).send(&self.log.iterations);
            counter.iteration.store(if logged { origin.iteration } else { origin.iteration | MIXED }, Release);
        }
        counter.totals.iter().zip(amounts).for_each(|(total, amount)| add(total, amount));
        site
    }

    /// Logs a finished call.
    #[inline]
    pub fn call(&mut self, origin: Origin, bytes: u64, outcome: Outcome, events: &[Event]) {
        let site = self.count(origin, [1, bytes, outcome.ns]);
        self.log.mpi_ns.store(self.log.mpi_ns.load(Relaxed).max(outcome.thread_ns), Release);
        for event in events {
            match *event {
                Event::Send(Message { peer, bytes, .. }, _) => {
                    if let Some([messages, total]) = self.log.sent.get(peer as usize) {
                        add(messages, 1);
                        add(total, bytes);
                    }
                }
                Event::Credit(poster, bytes) => _ = self.count(poster, [0, bytes, 0]),
                _ => {}
            }
        }
        if self.tracing {
            self.trace(site, outcome, events);
        }
    }

    fn trace(&mut self, site: usize, outcome: Outcome, events: &[Event]) {
        let step = outcome.start.wrapping_sub(self.last_start) as i64;
        self.last_start = outcome.start;
        let record = self.record.put([event::CALL, outcome.thread, site as u64, zigzag(step), outcome.ns]);
        let fields = |message: Message| [message.comm, message.peer.into(), message.tag.into(), message.bytes];
        for &event in events {
            match event {
                Event::Send(message, request) => record.put([event::SEND]).put(fields(message)).put([request]),
                Event::Receive(message, request) => record.put([event::RECEIVE]).put(fields(message)).put([request]),
                Event::Collective { comm, root, sent, received, request } => {
                    let root = root.map_or(0, |root| u64::from(root) + 1);
                    record.put([event::COLLECTIVE, comm, root, sent, received, request])
                }
                Event::Request(kind, request) => record.put([kind, request]),
                Event::Credit(..) => continue,
            };
        }
        if !record.send(&self.log.trace) {
            self.cut_trace();
        }
    }
}
