//! What the threads of a rank share, from `MPI_Init` to `MPI_Finalize`.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::abi::Mpi;
use crate::comms::Comms;
use crate::connect::{self, Breakpoint};
use crate::layout::{Log, MAX_RANKS, SOCKET_VARIABLE, TRACE_VARIABLE, marker};
use crate::requests::Requests;
use crate::sys;
use crate::writer::Writer;

static RANK: OnceLock<Rank> = OnceLock::new();
static COUNTING: AtomicBool = AtomicBool::new(false);

pub struct Rank {
    pub mpi: &'static Mpi,
    pub log: &'static Log,
    pub tracing: bool,
    pub writer: Mutex<Writer>,
    pub comms: Comms,
    pub requests: Mutex<Requests>,
    /// How many threads have called MPI.
    pub threads: AtomicU64,
    breakpoint: Option<Breakpoint>,
}

// SAFETY: all but the bytes of the log's rings is atomic, and only the holder of `Rank::writer` writes to those.
unsafe impl Sync for Log {}

/// Locks `mutex`. None of the program's code runs under a lock, so its exceptions poison none.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Rank {
    /// The rank, while its calls are being counted.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        if COUNTING.load(Acquire) { RANK.get() } else { None }
    }

    /// Starts counting, if the library is a known one and a profiler listens.
    pub fn begin() {
        // A forked child shares the log's memory, and must leave it to its parent.
        extern "C" fn in_child() {
            COUNTING.store(false, Relaxed);
        }
        if Self::open().is_some_and(|rank| RANK.set(rank).is_ok()) {
            sys::pthread_atfork(0, 0, in_child);
            COUNTING.store(true, Release);
        }
    }

    fn open() -> Option<Self> {
        let socket = env::var_os(SOCKET_VARIABLE)?;
        let mpi = Mpi::get()?;
        let ranks = Some(mpi.size(mpi.abi.world)).filter(|&ranks| ranks <= MAX_RANKS)?;
        let (log, breakpoint) = connect::open(socket.as_bytes(), mpi.rank(mpi.abi.world) as u64, ranks as u64)?;
        if breakpoint.is_some() {
            log.marker.store(marker::FUNCTION, Relaxed);
        }
        let tracing = env::var_os(TRACE_VARIABLE).is_some();
        let began = sys::now();
        log.began.store(began, Release);
        let mut writer = Writer::new(log, tracing, began);
        let comms = Comms::new(ranks as u32, tracing.then_some(&mut writer));
        let (writer, requests, threads) = (Mutex::new(writer), Mutex::default(), AtomicU64::new(0));
        Some(Self { mpi, log, tracing, writer, comms, requests, threads, breakpoint })
    }

    pub fn end() {
        if let Some(rank) = Self::get() {
            COUNTING.store(false, Relaxed);
            rank.iteration(None);
            rank.log.ended.store(sys::now(), Release);
        }
    }

    /// `MPI_Pcontrol` begins an iteration, unless a function was named for that.
    pub fn next_iteration(&self) {
        if self.breakpoint.is_none() {
            let first = self.log.marker.load(Relaxed) != marker::PCONTROL;
            self.log.iteration.store(if first { 1 } else { self.log.iteration.load(Relaxed) + 1 }, Relaxed);
            self.log.marker.store(marker::PCONTROL, Relaxed);
        }
    }

    /// The iteration under way, given the step of the Python model in sight. It is 0 before the first.
    #[inline]
    pub fn iteration(&self, step: Option<u64>) -> u64 {
        let iteration = match (&self.breakpoint, step) {
            (Some(breakpoint), _) => breakpoint.hits(),
            (None, Some(step)) if self.log.marker.load(Relaxed) != marker::PCONTROL => {
                self.log.marker.store(marker::MODEL, Relaxed);
                step
            }
            _ => return self.log.iteration.load(Relaxed),
        };
        self.log.iteration.store(iteration, Relaxed);
        iteration
    }
}
