//! The memory that a rank shares with the profiler. The shim and the reader are both compiled with this file.
//!
//! Counters only ever grow and are updated in place, so they are right whenever the rank dies and however late the
//! profiler looks. What cannot be a counter goes through a [`Ring`], which the rank never waits for.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;

/// Names the abstract socket to which a rank sends its log. Without it the shim only passes calls on.
pub const SOCKET_VARIABLE: &str = "MODELLY_SPY_MPI_SOCKET";
/// Set when every call is to be kept as well as counted.
pub const TRACE_VARIABLE: &str = "MODELLY_SPY_MPI_TRACE";
/// Where Python models count their steps: `MODULE,CLASS,ATTRIBUTE.PATH,FUNCTION` for each kind, with `;` between.
/// While a function whose name ends in `FUNCTION` (if any) runs, the step under way has not been counted yet.
pub const STEPS_VARIABLE: &str = "MODELLY_SPY_MPI_STEPS";

/// The first word of a log; its low byte is the version of this layout.
pub const MAGIC: u64 = u64::from_be_bytes(*b"mspympi\x01");
/// The most call sites of a rank. Calls from further ones are counted by function alone.
pub const MAX_SITES: usize = 1 << 16;
/// The most ranks of a job.
pub const MAX_RANKS: usize = 1 << 20;
/// The most frames of a call site, counted from the innermost.
pub const MAX_FRAMES: usize = 256;
/// The most bytes of a name or a path.
pub const MAX_TEXT: usize = 4096;
/// In [`Counter::iteration`]: the calls since the counter was last logged belong to more than one iteration.
pub const MIXED: u64 = 1 << 63;
/// How far the head of the iteration breakpoint's ring moves at each hit: one empty sample.
pub const BYTES_A_HIT: u64 = 8;

/// One rank's log. It is large, but only the pages in use exist.
#[repr(C)]
pub struct Log {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// The rank in `MPI_COMM_WORLD`.
    pub rank: AtomicU64,
    /// The size of `MPI_COMM_WORLD`.
    pub ranks: AtomicU64,
    /// When `MPI_Init` returned, in nanoseconds of `CLOCK_MONOTONIC` like every time here; 0 until then.
    pub began: AtomicU64,
    /// When `MPI_Finalize` was called; 0 until then.
    pub ended: AtomicU64,
    /// When the call under way began; 0 between calls.
    pub calling_since: AtomicU64,
    /// The time in finished calls of the thread that has the most.
    pub mpi_ns: AtomicU64,
    /// What counts iterations: one of [`marker`].
    pub marker: AtomicU64,
    /// The latest iteration.
    pub iteration: AtomicU64,
    /// Not 0 once [`Self::trace`] has overflowed. Nothing is traced after that, so what there is has no holes.
    pub trace_cut: AtomicU64,
    /// The counters of each call site.
    pub counters: [Counter; MAX_SITES],
    /// Point-to-point messages and bytes sent to each world rank.
    pub sent: [[AtomicU64; 2]; MAX_RANKS],
    /// Records that begin with one of [`definition`].
    pub definitions: Ring<{ 16 << 20 }>,
    /// A site, then its [`Counter`] as it stood when its iteration changed.
    pub iterations: Ring<{ 16 << 20 }>,
    /// Records that begin with one of [`event`].
    pub trace: Ring<{ 64 << 20 }>,
}

/// The totals of one function called from one stack, since the rank began.
#[repr(C)]
pub struct Counter {
    /// The iteration of the latest calls, perhaps with [`MIXED`].
    pub iteration: AtomicU64,
    /// Calls, bytes and nanoseconds.
    pub totals: [AtomicU64; 3],
}

/// Whole records on their way from the rank to the profiler. Numbers in them are LEB128, and text is a length and
/// that many bytes.
#[repr(C, align(4096))]
pub struct Ring<const SIZE: usize> {
    /// Byte `n` of the stream is at `n % SIZE`.
    pub bytes: UnsafeCell<[u8; SIZE]>,
    /// How much the rank has written.
    pub head: AtomicU64,
    /// How much it may overwrite.
    pub tail: AtomicU64,
}

/// Values of [`Log::marker`].
pub mod marker {
    /// Calls of the function that has the breakpoint.
    pub const FUNCTION: u64 = 1;
    /// Calls of `MPI_Pcontrol`.
    pub const PCONTROL: u64 = 2;
    /// A Python model's steps.
    pub const MODEL: u64 = 3;
}

/// Kinds of record in [`Log::definitions`]. Each kind is numbered from 0 in the order written.
pub mod definition {
    /// Text.
    pub const TEXT: u64 = 1;
    /// A number of frames, outermost first, each [`NATIVE`] or [`PYTHON`] and its fields.
    pub const STACK: u64 = 2;
    /// The MPI function's name (a text's number), and the stack.
    pub const SITE: u64 = 3;
    /// A communicator: a number of members, and the world rank of each.
    pub const COMM: u64 = 4;
    /// A frame: its file (a text's number), and an address in the call instruction, as the file counts addresses.
    pub const NATIVE: u64 = 5;
    /// A frame: name, file, first argument's class and the variable `method` (texts' numbers), first line, line.
    pub const PYTHON: u64 = 6;
}

/// Kinds of record in [`Log::trace`]. Recordings keep these records as they are.
///
/// Peers and roots are world ranks. A request is a number of the shim's own, and 0 for a blocking call.
pub mod event {
    /// Thread, site, start (zigzag, from the start of the call before or else [`super::Log::began`]), duration.
    /// The records up to the next call say what it did.
    pub const CALL: u64 = 1;
    /// Communicator, peer, tag, bytes, request.
    pub const SEND: u64 = 2;
    /// Communicator, peer, tag, bytes, request.
    pub const RECEIVE: u64 = 3;
    /// Communicator, root plus one or else 0, bytes sent, bytes received, request.
    pub const COLLECTIVE: u64 = 4;
    /// Request: a receive was posted.
    pub const POSTED: u64 = 5;
    /// Request: a send or a collective completed.
    pub const COMPLETED: u64 = 6;
    /// Request: it was cancelled.
    pub const CANCELLED: u64 = 7;
}

/// Appends numbers as LEB128.
#[inline]
pub fn put<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    out.reserve(10 * N);
    for mut number in numbers {
        while number >= 0x80 {
            out.push(number as u8 | 0x80);
            number >>= 7;
        }
        out.push(number as u8);
    }
}

/// Makes small numbers of either sign small.
pub fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}
