//! Reading one rank's log. The rank can write anything there, so all of it is checked, and damage ends the reading.

#[cfg(any(test, feature = "hostile"))]
pub mod hostile;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};

use super::{Count, Counts, Numbers};
use crate::mpi::layout::{Log, MAGIC, MAX_FRAMES, MAX_RANKS, MAX_SITES, MAX_TEXT, MIXED, Ring, definition};

/// Pages that have been read are given back to the kernel in blocks of this size, so a ring costs only its backlog.
const BLOCK: u64 = 1 << 18;
/// A part of [`Update::counts`] ends soon after this size.
const PART_BYTES: usize = 1_000_000;
/// The shim defines at most this many texts: those of frames, and the names of functions.
const MAX_TEXTS: usize = 2 * MAX_SITES;

/// A frame of a call site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// Machine code.
    Native {
        /// The path of its binary, as the rank sees it.
        file: Arc<[u8]>,
        /// An address in the call instruction, as the binary counts addresses.
        address: u64,
    },
    /// A Python function.
    Python {
        /// Its qualified name.
        name: Arc<[u8]>,
        /// Its source file.
        file: Arc<[u8]>,
        /// The class of its first argument, or nothing.
        class: Arc<[u8]>,
        /// Its argument `method`, where that is a string.
        method: Arc<[u8]>,
        /// The line of its definition.
        first_line: u32,
        /// The line being run.
        line: u32,
    },
}

/// An MPI function called from one stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Such as `MPI_Send`.
    pub function: String,
    /// The callers, outermost first; none if the log had no room for them.
    pub stack: Arc<[Frame]>,
}

/// Which rank a log belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The log's number, from 0 in the order of arrival.
    pub log: u32,
    /// The process.
    pub pid: u32,
    /// Its world rank.
    pub rank: u32,
    /// The size of its world.
    pub ranks: u32,
}

/// What a rank has done since its last update. Times are nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, Default)]
pub struct Update {
    /// The rank.
    pub identity: Identity,
    /// When `MPI_Init` returned.
    pub began: u64,
    /// The time from then to `MPI_Finalize`, to the rank's death, or to now.
    pub wall_ns: u64,
    /// How much of that it spent in MPI, a call still under way included.
    pub mpi_ns: u64,
    /// What counts its iterations: 0, or one of [`crate::mpi::layout::marker`].
    pub marker: u64,
    /// Its latest iteration.
    pub iteration: u64,
    /// New sites.
    pub sites: Vec<Site>,
    /// The world ranks of new communicators.
    pub comms: Vec<Vec<u32>>,
    /// New calls, in parts of about a megabyte.
    pub counts: Vec<Counts>,
    /// New messages: the receiver's world rank, how many, and their bytes.
    pub sent: Vec<[u64; 3]>,
    /// Whole records of [`crate::mpi::layout::event`], not checked.
    pub trace: Vec<u8>,
    /// Whether the trace has ended early.
    pub trace_cut: bool,
}

/// The log holds something that the shim never writes.
#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

/// A mapped log, and what has been read of it.
pub struct Reader {
    memory: Memory,
    texts: Vec<Arc<[u8]>>,
    stacks: Vec<Arc<[Frame]>>,
    /// The totals already reported for each site and each peer.
    totals: Vec<[u64; 3]>,
    sent: Vec<[u64; 2]>,
    /// How much of each ring's stream has been read.
    read: [u64; 3],
    /// What has been read and not yet taken.
    update: Update,
}

struct Memory(MmapRaw);

impl Memory {
    fn log(&self) -> &Log {
        // SAFETY: the mapping is as large as a log, cannot shrink, and is aligned to a page. Any bytes are a valid log,
        // and all that the rank changes is atomic or in an `UnsafeCell`.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Moves what is in `ring` to the end of `out`. `read` is how much of its stream came before.
    fn drain<const SIZE: usize>(&self, ring: &Ring<SIZE>, read: &mut u64, out: &mut Vec<u8>) -> Result<(), Damaged> {
        let head = ring.head.load(Acquire);
        let length = head.checked_sub(*read).filter(|&length| length <= SIZE as u64).ok_or(Damaged)? as usize;
        let (bytes, at) = (ring.bytes.get().cast::<u8>(), *read as usize % SIZE);
        let first = length.min(SIZE - at);
        out.reserve(length);
        // SAFETY: both parts lie inside the ring and `out` has room. They are copied without a reference to them.
        unsafe {
            let end = out.as_mut_ptr().add(out.len());
            end.copy_from_nonoverlapping(bytes.add(at), first);
            end.add(first).copy_from_nonoverlapping(bytes, length - first);
            out.set_len(out.len() + length);
        }
        for block in *read / BLOCK..head / BLOCK {
            // SAFETY: the block lies inside the ring and has been read. The rank keeps off it until the tail passes it.
            unsafe {
                libc::madvise(bytes.add((block * BLOCK) as usize % SIZE).cast(), BLOCK as usize, libc::MADV_REMOVE)
            };
        }
        *read = head;
        ring.tail.store(head / BLOCK * BLOCK, Release);
        Ok(())
    }
}

/// Raises `known` to `totals`, and gives the rise.
fn advance<const N: usize>(known: &mut [u64; N], totals: [u64; N]) -> Option<[u64; N]> {
    let rise: [u64; N] = std::array::from_fn(|index| totals[index].saturating_sub(known[index]));
    *known = std::array::from_fn(|index| known[index] + rise[index]);
    (rise != [0; N]).then_some(rise)
}

fn load<const N: usize>(totals: &[AtomicU64; N]) -> [u64; N] {
    totals.each_ref().map(|total| total.load(Acquire))
}

impl Reader {
    /// Maps the log that process `pid` sent, as number `number`.
    pub fn open(file: &File, number: u32, pid: u32) -> Result<Self, Damaged> {
        // Were it to shrink, reading would raise SIGBUS.
        let seals = SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS).map_err(|_| Damaged)?);
        let size = file.metadata().map_err(|_| Damaged)?.len();
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || size != size_of::<Log>() as u64 {
            return Err(Damaged);
        }
        let memory = Memory(MmapRaw::map_raw(file).map_err(|_| Damaged)?);
        let [magic, rank, ranks] =
            [&memory.log().magic, &memory.log().rank, &memory.log().ranks].map(|n| n.load(Acquire));
        if magic != MAGIC || rank >= ranks || ranks > MAX_RANKS as u64 {
            return Err(Damaged);
        }
        let identity = Identity { log: number, pid, rank: rank as u32, ranks: ranks as u32 };
        let (texts, stacks, totals, sent, read) = Default::default();
        Ok(Self { memory, texts, stacks, totals, sent, read, update: Update { identity, ..Update::default() } })
    }

    /// The rank.
    pub fn identity(&self) -> Identity {
        self.update.identity
    }

    /// Empties the rings, which must be done often.
    pub fn drain(&mut self) -> Result<(), Damaged> {
        // Definitions come last, so that they cover all that the other two refer to.
        let (log, mut iterations, mut definitions) = (self.memory.log(), Vec::new(), Vec::new());
        self.memory.drain(&log.trace, &mut self.read[0], &mut self.update.trace)?;
        self.memory.drain(&log.iterations, &mut self.read[1], &mut iterations)?;
        self.memory.drain(&log.definitions, &mut self.read[2], &mut definitions)?;
        let mut numbers = Numbers::new(&definitions);
        while !numbers.is_empty() {
            self.define(&mut numbers).ok_or(Damaged)?;
        }
        let mut numbers = Numbers::new(&iterations);
        while !numbers.is_empty() {
            let [site, iteration, totals @ ..] = numbers.take::<5>().ok_or(Damaged)?;
            self.count(site as usize, iteration, totals).ok_or(Damaged)?;
        }
        Ok(())
    }

    /// Reads everything, as of the time `now`.
    pub fn read(&mut self, now: u64) -> Result<(), Damaged> {
        // The first pass finds the sites. The second takes what was logged before their counters were looked at, which
        // has to be counted before them. A counter that moves on to another iteration meanwhile is logged.
        self.drain()?;
        let counters = self.memory.log().counters.iter().take(self.totals.len()).enumerate();
        let counters: Vec<_> = counters
            .map(|(site, counter)| (site, counter.iteration.load(Acquire), load(&counter.totals), counter))
            .filter(|(_, iteration, _, counter)| counter.iteration.load(Acquire) == *iteration)
            .map(|(site, iteration, totals, _)| (site, iteration, totals))
            .collect();
        self.drain()?;
        for (site, iteration, totals) in counters {
            self.count(site, iteration, totals);
        }

        let (log, update) = (self.memory.log(), &mut self.update);
        self.sent.resize(update.identity.ranks as usize, [0; 2]);
        for (peer, (known, totals)) in self.sent.iter_mut().zip(&log.sent).enumerate() {
            update.sent.extend(advance(known, load(totals)).map(|[messages, bytes]| [peer as u64, messages, bytes]));
        }
        let [began, ended, mpi_ns, calling_since, marker, iteration, trace_cut] =
            [&log.began, &log.ended, &log.mpi_ns, &log.calling_since, &log.marker, &log.iteration, &log.trace_cut]
                .map(|word| word.load(Acquire));
        let end = if ended == 0 { now } else { ended };
        let under_way = if calling_since == 0 { 0 } else { end.saturating_sub(calling_since) };
        update.wall_ns = end.saturating_sub(began);
        update.mpi_ns = mpi_ns.saturating_add(under_way).min(update.wall_ns);
        (update.began, update.marker, update.iteration) = (began, marker, iteration);
        update.trace_cut = trace_cut != 0;
        Ok(())
    }

    /// Whether the rank has called `MPI_Finalize`, after which it logs nothing.
    pub fn has_ended(&self) -> bool {
        self.memory.log().ended.load(Acquire) != 0
    }

    /// What has been read since the last time, once the rank has begun.
    pub fn take(&mut self) -> Option<Update> {
        let next = Update { identity: self.update.identity, ..Update::default() };
        (self.update.began != 0).then(|| std::mem::replace(&mut self.update, next))
    }

    fn count(&mut self, site: usize, iteration: u64, totals: [u64; 3]) -> Option<()> {
        if let Some(amounts) = advance(self.totals.get_mut(site)?, totals) {
            let iteration = (iteration & MIXED == 0).then_some(iteration);
            if self.update.counts.last().is_none_or(|part| part.packed.len() >= PART_BYTES) {
                self.update.counts.push(Counts::default());
            }
            self.update.counts.last_mut()?.push(Count { site: site as u32, iteration, amounts });
        }
        Some(())
    }

    fn text(&self, numbers: &mut Numbers) -> Option<Arc<[u8]>> {
        self.texts.get(numbers.up_to(MAX_TEXTS)?).cloned()
    }

    fn frame(&self, numbers: &mut Numbers) -> Option<Frame> {
        match numbers.one()? {
            definition::NATIVE => Some(Frame::Native { file: self.text(numbers)?, address: numbers.one()? }),
            definition::PYTHON => {
                let [name, file, class, method] = [(); 4].map(|()| self.text(numbers));
                let [first_line, line] = numbers.take()?.map(|line| line as u32);
                Some(Frame::Python { name: name?, file: file?, class: class?, method: method?, first_line, line })
            }
            _ => None,
        }
    }

    fn define(&mut self, numbers: &mut Numbers) -> Option<()> {
        match numbers.one()? {
            definition::TEXT if self.texts.len() < MAX_TEXTS => self.texts.push(numbers.text(MAX_TEXT)?.into()),
            definition::STACK if self.stacks.len() < MAX_SITES => {
                let stack = (0..numbers.up_to(MAX_FRAMES)?).map(|_| self.frame(numbers)).collect::<Option<_>>()?;
                self.stacks.push(stack);
            }
            definition::SITE if self.totals.len() < MAX_SITES => {
                let function = String::from_utf8_lossy(&self.text(numbers)?).into_owned();
                let stack = self.stacks.get(numbers.up_to(MAX_SITES)?)?.clone();
                self.update.sites.push(Site { function, stack });
                self.totals.push([0; 3]);
            }
            definition::COMM => {
                let ranks = self.update.identity.ranks as usize;
                let members = (0..numbers.up_to(ranks)?).map(|_| Some(numbers.up_to(ranks - 1)? as u32));
                self.update.comms.push(members.collect::<Option<_>>()?);
            }
            _ => return None,
        }
        Some(())
    }
}
