//! The `bpf` engine: at a perf_event tick a small program copies the thread's stacks into a ring. It never stops or
//! traces the target.

mod asm;
mod program;
mod sys;

use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
pub use program::{MOST_FRAMES, MOST_STACK_BYTES};
use program::{Maps, PLAN_WORDS};
use rustc_hash::FxHashMap;
use sys::{Map, MapType};

use crate::arch::{PAGE, Registers};
use crate::python::Layout;
use crate::snapshot::{Plan, Snapshot};

/// The most threads that can be ticking at once.
const MOST_THREADS: u32 = 4096;

/// The maps and programs that all threads share.
pub struct Bpf {
    ring: Ring,
    plans: Map,
    lost: Map,
    cursor: Map,
    lost_so_far: u64,
    /// The size of a tick, as last seen.
    tick_bytes: usize,
    /// For each layout, its program and the array through which that calls the next.
    programs: FxHashMap<Option<Layout>, (OwnedFd, Map)>,
    /// Ticks whose `END` has not come yet, by key.
    open: FxHashMap<u64, Snapshot>,
}

impl Bpf {
    /// Makes the maps.
    pub fn new() -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            lost: Map::new(MapType::Array, 4, 8, 1)?,
            cursor: Map::new(MapType::PerCpuArray, 4, program::CURSOR_BYTES, 1)?,
            plans: Map::new(MapType::Hash, 8, 8 * PLAN_WORDS as u32, MOST_THREADS)?,
            ring: Ring::new((cores << 19).next_power_of_two().clamp(8 << 20, 64 << 20))?,
            lost_so_far: 0,
            tick_bytes: 32 << 10,
            programs: FxHashMap::default(),
            open: FxHashMap::default(),
        })
    }

    /// The program for targets with `layout`, loaded on first use.
    pub fn program(&mut self, layout: Option<&Layout>) -> io::Result<&OwnedFd> {
        let maps = Maps {
            ring: self.ring.map.raw(),
            plans: self.plans.raw(),
            lost: self.lost.raw(),
            cursor: self.cursor.raw(),
        };
        let entry = match self.programs.entry(layout.copied()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let next = Map::new(MapType::ProgArray, 4, 4, 1)?;
                if let Some(layout) = layout {
                    let frames = sys::load(&program::frames(maps, layout, next.raw()))?;
                    next.set(0, &[frames.as_raw_fd() as u64])?;
                }
                entry.insert((sys::load(&program::tick(maps, layout.map(|layout| (layout, next.raw()))))?, next))
            }
        };
        Ok(&entry.0)
    }

    /// Runs the program at each tick of `event`, for the thread with `key`, for as long as the result is open.
    pub fn attach(&mut self, event: i32, key: u64, layout: Option<&Layout>) -> io::Result<OwnedFd> {
        sys::link(self.program(layout)?, event, key)
    }

    /// Says what to copy from the thread with `key`.
    pub fn set_plan(&self, key: u64, plan: &Plan) -> io::Result<()> {
        let (state, cell_type) = plan.python.as_ref().map_or((0, 0), |python| (python.address, python.cell_type));
        let mut words = vec![plan.stack_end.unwrap_or(0), state, cell_type];
        words.extend(plan.watches.iter().flat_map(|watch| [watch.address, sys::pair(watch.length, watch.follow)]));
        words.resize(PLAN_WORDS, 0);
        self.plans.set(key, &words)
    }

    /// Forgets the thread with `key`.
    pub fn forget(&mut self, key: u64) {
        self.plans.remove(key);
        self.open.remove(&key);
    }

    /// How many more such ticks as the last ones fit the ring.
    pub fn room(&self) -> u64 {
        (self.ring.size / self.tick_bytes.max(1)) as u64
    }

    /// Hands over each complete tick with its thread's key, and counts those that did not fit the ring.
    pub fn drain(&mut self, mut take: impl FnMut(u64, Snapshot)) -> u64 {
        let (open, mut ticks) = (&mut self.open, 0);
        let drained = self.ring.drain(|record| {
            let Some((key, rest)) = word(record) else { return };
            match word(rest).map(|(kind, body)| (kind as i32, body)) {
                Some((program::HEAD, body)) => open.extend(head(body).map(|snapshot| (key, snapshot))),
                Some((program::BLOCKS, body)) => drop(open.get_mut(&key).and_then(|open| add_blocks(body, open))),
                _ => {
                    if let Some(mut snapshot) = open.remove(&key) {
                        snapshot.seal();
                        take(key, snapshot);
                        ticks += 1;
                    }
                }
            }
        });
        self.tick_bytes = drained.checked_div(ticks).unwrap_or(self.tick_bytes);
        if drained < self.ring.size / 2 {
            return 0;
        }
        let lost = self.lost.get(0).unwrap_or(self.lost_so_far);
        lost - std::mem::replace(&mut self.lost_so_far, lost)
    }
}

fn word(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(word, rest)| (u64::from_ne_bytes(*word), rest))
}

fn head(body: &[u8]) -> Option<Snapshot> {
    let (time, rest) = word(body)?;
    let (thread_state, registers) = word(rest)?;
    let mut snapshot = Snapshot::new(time, Registers::from_pt_regs(registers.first_chunk()?));
    snapshot.thread_state = Some(thread_state);
    Some(snapshot)
}

fn add_blocks(mut body: &[u8], snapshot: &mut Snapshot) -> Option<()> {
    while let Some((address, rest)) = word(body) {
        let (sizes, rest) = word(rest)?;
        let (length, room, result) = (sizes as u16, (sizes >> 16) as u16, sizes >> 32);
        let (bytes, rest) = rest.split_at_checked(room.into())?;
        if result == 0 {
            snapshot.add(address, bytes.get(..length.into())?);
        }
        body = rest;
    }
    Some(())
}

/// Our end of a `BPF_MAP_TYPE_RINGBUF`.
struct Ring {
    map: Map,
    size: usize,
    /// One page, which starts with how far we have read.
    consumer: MmapRaw,
    /// A page that starts with how far the kernel has written, the data, and the data's first page again, so that a
    /// record that wraps around is still in one piece.
    producer: MmapRaw,
}

impl Ring {
    fn new(size: usize) -> io::Result<Self> {
        let (map, page) = (Map::new(MapType::Ringbuf, 0, 0, size as u32)?, PAGE as usize);
        let consumer = MmapOptions::new().len(page).map_raw(&map.descriptor)?;
        let producer = MmapOptions::new().offset(PAGE).len(size + 2 * page).map_raw_read_only(&map.descriptor)?;
        Ok(Self { map, size, consumer, producer })
    }

    /// Reads the finished records, and says how many bytes they took.
    fn drain(&mut self, mut read: impl FnMut(&[u8])) -> usize {
        const BUSY: u32 = 1 << 31;
        // SAFETY: both mappings start with an aligned word that the kernel also uses only atomically.
        let (consumed, produced) =
            unsafe { (&*self.consumer.as_ptr().cast::<AtomicU64>(), &*self.producer.as_ptr().cast::<AtomicU64>()) };
        let (start, end) = (consumed.load(Ordering::Relaxed), produced.load(Ordering::Acquire));
        let mut position = start;
        while position < end {
            // SAFETY: a position modulo the size is inside the data, and records start on multiples of 8.
            let header = unsafe { self.producer.as_ptr().add(PAGE as usize + position as usize % self.size) };
            // SAFETY: as above; the kernel changes this word atomically when the record is done.
            let length = unsafe { &*header.cast::<AtomicU32>() }.load(Ordering::Acquire);
            if length & BUSY != 0 {
                break;
            }
            assert!(u64::from(length) + 8 <= PAGE, "the program writes no record this long");
            // SAFETY: the record fits the mapping by that check, and is left alone until `consumed` passes it.
            read(unsafe { std::slice::from_raw_parts(header.add(8), length as usize) });
            position += 8 + u64::from(length).next_multiple_of(8);
        }
        consumed.store(position, Ordering::Release);
        (position - start) as usize
    }
}
