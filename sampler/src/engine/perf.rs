//! The `perf` engine: at a perf_event tick the kernel copies the thread's registers and the top of its stack.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use linux_perf_event_reader::{
    BranchSampleFormat, Endianness, EventRecord, RawData, RawEventRecord, ReadFormat, RecordIdParseInfo,
    RecordParseInfo, RecordType, SampleFormat, SampleRecord,
};
use memmap2::{MmapOptions, MmapRaw};
use nix::sys::resource::{Resource, getrlimit};

use super::ticker::Ticker;
use crate::arch::{PAGE, PERF_REGISTERS, Registers};
use crate::snapshot::Snapshot;

/// The most stack that fits a record, whose size is 16 bits.
pub const MOST_STACK_BYTES: u64 = 63 << 10;
const SMALLEST_RING: usize = 32 << 10;
const FORMAT: SampleFormat = SampleFormat::TIME.union(SampleFormat::REGS_USER).union(SampleFormat::STACK_USER);

nix::ioctl_write_int_bad!(set_output, nix::request_code_none!(b'$', 5));

/// How many bytes of rings to use in all: what the kernel lets any user lock, and no more than is needed.
pub fn ring_budget() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft);
    (cores << 19) + limit.min(8 << 20) as usize
}

/// One thread's ring of samples.
pub struct Ring {
    mapping: MmapRaw,
    /// How much stack each sample holds.
    pub stack_bytes: u64,
}

impl Ring {
    /// Opens a stopped ticker with a ring of at most `size` bytes: less, if no more can be locked.
    pub fn open(tid: i32, period_ns: f64, in_kernel: bool, size: usize, stack: u64) -> io::Result<(Ticker, Self)> {
        let mut size = 1 << size.max(SMALLEST_RING).ilog2();
        loop {
            let stack_bytes = stack.min(size as u64 / 3).min(MOST_STACK_BYTES) & !7;
            let ticker = Ticker::open(tid, period_ns, in_kernel, |builder| {
                builder.sample_regs_user(PERF_REGISTERS).sample_stack_user(stack_bytes as u32);
                // Nothing waits on the ring, and a wake-up would cost the thread another interrupt.
                builder.wakeup_watermark(size).attrs_mut().sample_type = FORMAT.bits();
            })?;
            match MmapOptions::new().len(PAGE as usize + size).map_raw(ticker.steady.as_raw_fd()) {
                Ok(mapping) => {
                    // SAFETY: this request takes a descriptor, and both are open events.
                    unsafe { set_output(ticker.first.as_raw_fd(), ticker.steady.as_raw_fd()) }?;
                    return Ok((ticker, Self { mapping, stack_bytes }));
                }
                Err(_) if size > SMALLEST_RING => size /= 2,
                Err(error) => {
                    let cause = format!("no more memory can be locked for its rings ({error}); raise `ulimit -l`");
                    return Err(io::Error::new(io::ErrorKind::OutOfMemory, cause));
                }
            }
        }
    }

    /// The size of its data.
    pub fn size(&self) -> usize {
        self.mapping.len() - PAGE as usize
    }

    /// Hands over each sample, and counts those that did not fit.
    pub fn drain(&mut self, mut take: impl FnMut(Snapshot)) -> u64 {
        const HEAD_AND_TAIL: usize = 1024;
        // SAFETY: `data_head` and `data_tail` are aligned words at this offset of the first page, used atomically.
        let [head, tail] = unsafe { &*self.mapping.as_ptr().add(HEAD_AND_TAIL).cast::<[AtomicU64; 2]>() };
        let (start, end, size) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire), self.size());
        let (offset, length) = (start as usize % size, (end.wrapping_sub(start) as usize).min(size));
        let before_wrap = length.min(size - offset);
        // SAFETY: both parts are inside the data, and the kernel leaves them alone until `tail` passes them.
        let mut unread = unsafe {
            let data = self.mapping.as_ptr().add(PAGE as usize);
            let part = |offset, length| std::slice::from_raw_parts(data.add(offset), length);
            RawData::Split(part(offset, before_wrap), part(0, length - before_wrap))
        };
        let mut lost = 0;
        while let Ok(record) = next_record(&mut unread) {
            match record.parse() {
                Ok(EventRecord::Sample(sample)) => snapshot(&sample).map_or_else(|| lost += 1, &mut take),
                Ok(EventRecord::Lost(record)) => lost += record.count,
                _ => {}
            }
        }
        tail.store(end, Ordering::Release);
        lost
    }
}

fn next_record<'a>(unread: &mut RawData<'a>) -> io::Result<RawEventRecord<'a>> {
    let mut header = [0; 8];
    unread.read_exact(&mut header)?;
    let [a, b, c, d, e, f, g, h] = header;
    let body = unread.split_off_prefix(usize::from(u16::from_ne_bytes([g, h])).saturating_sub(header.len()))?;
    let layout = RecordParseInfo {
        endian: Endianness::NATIVE,
        sample_format: FORMAT,
        branch_sample_format: BranchSampleFormat::empty(),
        read_format: ReadFormat::empty(),
        common_data_offset_from_end: None,
        sample_regs_user: PERF_REGISTERS,
        user_regs_count: PERF_REGISTERS.count_ones() as u8,
        sample_regs_intr: 0,
        intr_regs_count: 0,
        id_parse_info: RecordIdParseInfo {
            nonsample_record_id_offset_from_end: None,
            sample_record_id_offset_from_start: None,
        },
        nonsample_record_time_offset_from_end: None,
        sample_record_time_offset_from_start: Some(0),
    };
    Ok(RawEventRecord::new(RecordType(u32::from_ne_bytes([a, b, c, d])), u16::from_ne_bytes([e, f]), body, layout))
}

fn snapshot(sample: &SampleRecord<'_>) -> Option<Snapshot> {
    let registers = sample.user_regs.as_ref()?;
    let mut snapshot = Snapshot::new(sample.timestamp?, Registers::from_perf(|number| registers.get(number)));
    let (stack, copied) = sample.user_stack?;
    snapshot.add(snapshot.registers.sp(), &stack.get(0..copied as usize)?.as_slice());
    Some(snapshot)
}
