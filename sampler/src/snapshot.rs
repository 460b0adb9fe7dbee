//! What every engine fills at a tick, and what says which memory to put in it.

use std::cell::{Cell, RefCell};
use std::io::IoSliceMut;
use std::ops::Range;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::arch::{PAGE, Registers};
use crate::memory::Memory;
use crate::python::ThreadState;

/// Memory to copy at every tick, beside the stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    /// Where.
    pub address: u64,
    /// How many bytes, at most [`Watch::MOST_BYTES`].
    pub length: u32,
    /// How many bytes to copy from the pointer found there, at most [`Watch::MOST_BYTES`].
    pub follow: u32,
}

impl Watch {
    /// The most that one watch copies from one place.
    pub const MOST_BYTES: u32 = 64;
    /// The most watches on one thread.
    pub const MOST: usize = 16;
}

/// What to copy from one thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Where its outermost frame ends, once an unwind has got there.
    pub stack_end: Option<u64>,
    /// Its interpreter state, if it has one.
    pub python: Option<ThreadState>,
    /// Anything else.
    pub watches: Vec<Watch>,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    address: u64,
    offset: usize,
    length: usize,
}

impl Block {
    fn end(&self) -> u64 {
        self.address.saturating_add(self.length as u64)
    }
}

/// One thread at one instant: its registers and some of its memory.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// When, in nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
    /// Its user-mode registers.
    pub registers: Registers,
    /// The interpreter state whose frames were copied.
    pub thread_state: Option<u64>,
    blocks: Vec<Block>,
    bytes: Vec<u8>,
    /// The block of the last read, which most often has the next as well.
    last_read: Cell<usize>,
}

thread_local! {
    /// The buffers of snapshots that have been decoded. Allocating them anew costs as much as unwinding.
    static SPARE: RefCell<Vec<(Vec<Block>, Vec<u8>)>> = const { RefCell::new(Vec::new()) };
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let (mut blocks, mut bytes) = (std::mem::take(&mut self.blocks), std::mem::take(&mut self.bytes));
        blocks.clear();
        bytes.clear();
        if (1024..=64 << 10).contains(&bytes.capacity()) {
            SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < 64).then_some((blocks, bytes))));
        }
    }
}

impl Snapshot {
    /// A snapshot with no memory yet.
    pub fn new(time: u64, registers: Registers) -> Self {
        let (blocks, bytes) = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        Self { time, registers, thread_state: None, blocks, bytes, last_read: Cell::new(0) }
    }

    /// Adds a copy of the memory at `address`. It can be read after [`Self::seal`].
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        self.note(address, self.bytes.len(), bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    fn note(&mut self, address: u64, offset: usize, length: usize) {
        match self.blocks.last_mut() {
            Some(last) if last.end() == address && last.offset + last.length == offset => last.length += length,
            _ if length == 0 => {}
            _ => self.blocks.push(Block { address, offset, length }),
        }
    }

    /// Orders the blocks and drops those inside others, so that both their starts and their ends rise. The last block
    /// that starts at or before an address is then the one that reaches furthest.
    pub fn seal(&mut self) {
        self.blocks.sort_unstable_by_key(|block| block.address);
        self.blocks.dedup_by(|next, kept| {
            if next.address == kept.address && next.length > kept.length {
                std::mem::swap(next, kept);
            }
            next.end() <= kept.end()
        });
    }

    /// The copy of `length` bytes at `address`.
    pub fn get(&self, address: u64, length: usize) -> Option<&[u8]> {
        let within = |index: usize| {
            let block = self.blocks.get(index)?;
            let start = usize::try_from(address.checked_sub(block.address)?).ok()?;
            self.bytes[block.offset..][..block.length].get(start..start.checked_add(length)?)
        };
        within(self.last_read.get()).or_else(|| {
            self.last_read.set(self.blocks.partition_point(|block| block.address <= address).checked_sub(1)?);
            within(self.last_read.get())
        })
    }

    /// How far above `address` the copy reaches without a hole.
    pub fn extent(&self, address: u64) -> u64 {
        let before = &self.blocks[..self.blocks.partition_point(|block| block.address <= address)];
        before.last().map_or(0, |block| block.end().saturating_sub(address))
    }

    /// Copies `ranges` from the process of thread `tid` in as few system calls as can be, each as far as it is
    /// mapped, unless it has been copied already.
    pub fn fetch(&mut self, tid: i32, ranges: &mut Vec<Range<u64>>) {
        ranges.retain(|range| self.get(range.start, range.end.saturating_sub(range.start) as usize).is_none());
        join_neighbours(ranges);
        if ranges.is_empty() {
            return;
        }
        let remote: Vec<_> =
            ranges.drain(..).map(|r| RemoteIoVec { base: r.start as usize, len: (r.end - r.start) as usize }).collect();
        let mut rest = remote.as_slice();
        while !rest.is_empty() {
            let group = &rest[..rest.len().min(libc::UIO_MAXIOV as usize)];
            let mut offset = self.bytes.len();
            self.bytes.resize(offset + group.iter().map(|range| range.len).sum::<usize>(), 0);
            let local = IoSliceMut::new(&mut self.bytes[offset..]);
            let mut unclaimed = match process_vm_readv(Pid::from_raw(tid), &mut [local], group) {
                Ok(read) => read,
                Err(Errno::EFAULT) => 0,
                Err(_) => break,
            };
            self.bytes.truncate(offset + unclaimed);
            // The call ends at the first byte that it cannot read; go on with the range after that one.
            for range in group {
                let length = range.len.min(unclaimed);
                self.note(range.base as u64, offset, length);
                (offset, unclaimed, rest) = (offset + length, unclaimed - length, &rest[1..]);
                if length < range.len {
                    break;
                }
            }
        }
        self.seal();
    }
}

impl Memory for Snapshot {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.copy_from_slice(self.get(address, buffer.len())?);
        Some(())
    }

    fn u64(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(self.get(address, 8)?.try_into().ok()?))
    }
}

/// The memory of a thread that is holding still. Whatever is read through this ends up in the snapshot, so running a
/// reader over it copies just what that reader will want later.
pub struct ReadThrough<'a> {
    tid: i32,
    /// How many bytes to take beyond each miss.
    ahead: u64,
    snapshot: RefCell<&'a mut Snapshot>,
}

impl<'a> ReadThrough<'a> {
    /// The most memory that one snapshot takes in this way.
    const MOST_BYTES: usize = 32 << 20;

    /// Reads from `snapshot`, and on a miss adds the page and `ahead` more bytes to it.
    pub fn new(tid: i32, snapshot: &'a mut Snapshot, ahead: u64) -> Self {
        Self { tid, ahead, snapshot: RefCell::new(snapshot) }
    }
}

impl Memory for ReadThrough<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let mut snapshot = self.snapshot.borrow_mut();
        if snapshot.get(address, buffer.len()).is_none() && snapshot.bytes.len() < Self::MOST_BYTES {
            let wanted = address..address.checked_add(buffer.len() as u64 + self.ahead)?;
            snapshot.fetch(self.tid, &mut Vec::from([whole_pages(wanted)]));
        }
        snapshot.read(address, buffer)
    }
}

/// Orders `ranges` and drops those that no process can have. The kernel's cost of a read goes by the page, so ranges
/// that share one are joined.
pub fn join_neighbours(ranges: &mut Vec<Range<u64>>) {
    ranges.retain(|range| range.start >= PAGE && range.start < range.end && range.end < 1 << 63);
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let together = next.start <= kept.end || next.start / PAGE == (kept.end - 1) / PAGE;
        if together {
            kept.end = kept.end.max(next.end);
        }
        together
    });
}

/// The pages that hold `range`.
pub fn whole_pages(range: Range<u64>) -> Range<u64> {
    range.start & !(PAGE - 1)..range.end.saturating_add(PAGE - 1) & !(PAGE - 1)
}

/// `length` bytes from `address`.
pub fn span(address: u64, length: u64) -> Range<u64> {
    address..address.saturating_add(length)
}
