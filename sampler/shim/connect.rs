//! Making the log and handing it to the profiler. No file and no descriptor is left behind.

use std::ffi::c_int;
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::layout::{BYTES_A_HIT, Log, MAGIC};
use crate::sys;

/// How long `MPI_Init` waits for the profiler to look for the iteration function. A stopped profiler costs this, once.
const PATIENCE_NS: u64 = 5_000_000_000;
/// Where `data_head` is in `perf_event_mmap_page`.
const DATA_HEAD: usize = 1024;

/// Counts the hits of the breakpoint that the profiler set, at the cost of one load.
pub struct Breakpoint(&'static AtomicU64);

impl Breakpoint {
    pub fn hits(&self) -> u64 {
        self.0.load(Relaxed) / BYTES_A_HIT
    }

    /// Mapped read-only, the event's ring overwrites itself and never fills. The mapping keeps the event alive.
    fn map(event: OwnedFd) -> Option<Self> {
        let address = map(&event, 2 * sys::sysconf(sys::SC_PAGESIZE) as usize, sys::PROT_READ)?;
        // SAFETY: the first page is the kernel's header, and it stays mapped.
        Some(Self(unsafe { &*((address + DATA_HEAD) as *const AtomicU64) }))
    }
}

/// Gives the profiler behind the socket `name` a new log. Without a profiler there is none.
pub fn open(name: &[u8], rank: u64, ranks: u64) -> Option<(&'static Log, Option<Breakpoint>)> {
    let socket = connect(name)?;
    let memory = create_memory()?;
    let address = map(&memory, size_of::<Log>(), sys::PROT_READ | sys::PROT_WRITE)?;
    // SAFETY: the mapping is ours and as large as a log, for which zeroes are a valid value.
    let log = unsafe {
        sys::madvise(address, size_of::<Log>(), sys::MADV_DONTDUMP);
        &*(address as *const Log)
    };
    log.magic.store(MAGIC, Relaxed);
    log.rank.store(rank, Relaxed);
    log.ranks.store(ranks, Relaxed);
    // SAFETY: the message points at live buffers of the sizes that it states.
    let send = |message: &mut sys::Message| unsafe { sys::sendmsg(socket.as_raw_fd(), message, sys::MSG_NOSIGNAL) };
    if pass_descriptor(memory.as_raw_fd(), send).is_none() {
        // SAFETY: nothing else refers to the mapping.
        unsafe { sys::munmap(address, size_of::<Log>()) };
        return None;
    }
    Some((log, await_answer(&socket).and_then(Breakpoint::map)))
}

fn owned(descriptor: c_int) -> Option<OwnedFd> {
    // SAFETY: callers pass a descriptor that the kernel has just made.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn map(file: &impl AsRawFd, size: usize, protection: c_int) -> Option<usize> {
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let address = unsafe { sys::mmap(0, size, protection, sys::MAP_SHARED, file.as_raw_fd(), 0) };
    (address != sys::MAP_FAILED).then_some(address)
}

/// Connects without blocking, and only to this user or root: on another host, anyone may have taken the name.
fn connect(name: &[u8]) -> Option<OwnedFd> {
    let socket = owned(sys::socket(sys::AF_UNIX, sys::SOCK_STREAM_NONBLOCK_CLOEXEC, 0))?;
    let mut address = sys::SocketAddress { family: sys::AF_UNIX as u16, path: [0; 108] };
    address.path.get_mut(1..=name.len())?.copy_from_slice(name);
    let (mut credentials, mut size) = ([u32::MAX; 3], 12);
    // SAFETY: both sizes are those of the buffers passed.
    let connected = unsafe {
        sys::connect(socket.as_raw_fd(), &address, 3 + name.len() as u32) == 0
            && sys::getsockopt(
                socket.as_raw_fd(),
                sys::SOL_SOCKET,
                sys::SO_PEERCRED,
                credentials.as_mut_ptr(),
                &mut size,
            ) == 0
    };
    (connected && [0, sys::geteuid()].contains(&credentials[1])).then_some(socket)
}

fn create_memory() -> Option<File> {
    // Growing a file past `ulimit -f` raises SIGXFSZ, which would end the rank.
    let mut limits = [0; 2];
    if sys::getrlimit(sys::RLIMIT_FSIZE, &mut limits) != 0 || limits[0] < size_of::<Log>() as u64 {
        return None;
    }
    // SAFETY: the name is a C string.
    let file = File::from(owned(unsafe { sys::memfd_create(c"modelly-spy-mpi".as_ptr(), sys::MFD_CLOEXEC_SEALING) })?);
    file.set_len(size_of::<Log>() as u64).ok()?;
    // SAFETY: this command takes an integer.
    (unsafe { sys::fcntl(file.as_raw_fd(), sys::F_ADD_SEALS, sys::F_SEAL_SHRINK) } == 0).then_some(file)
}

/// Runs `transfer` on a message of one byte and one descriptor, and gives the descriptor that it then holds.
fn pass_descriptor(descriptor: c_int, transfer: impl FnOnce(&mut sys::Message) -> isize) -> Option<c_int> {
    let mut byte = 0_u8;
    let mut part = [&raw mut byte as usize, 1];
    let length = offset_of!(sys::Rights, descriptor) + size_of::<c_int>();
    let mut rights = sys::Rights { length, level: sys::SOL_SOCKET, kind: sys::SCM_RIGHTS, descriptor };
    let mut message = sys::Message {
        address: [0; 2],
        parts: &mut part,
        part_count: 1,
        control: &mut rights,
        control_size: size_of::<sys::Rights>(),
        flags: 0,
    };
    (transfer(&mut message) == 1).then_some(rights.descriptor)
}

/// The profiler answers with a breakpoint event, or hangs up.
fn await_answer(socket: &OwnedFd) -> Option<OwnedFd> {
    let deadline = sys::now() + PATIENCE_NS;
    let mut poll = sys::Poll { descriptor: socket.as_raw_fd(), wanted: sys::POLLIN, ready: 0 };
    // SAFETY: there is one entry.
    while unsafe { sys::poll(&mut poll, 1, (deadline.checked_sub(sys::now())? / 1_000_000 + 1) as c_int) } <= 0 {}
    // SAFETY: the message points at live buffers of the sizes that it states.
    owned(pass_descriptor(-1, |message| unsafe { sys::recvmsg(socket.as_raw_fd(), message, sys::MSG_CMSG_CLOEXEC) })?)
}
