//! Logs that no shim wrote.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Log, MAGIC, Reader, Ring};

pub(super) fn memory(sealed: bool) -> File {
    let file = File::from(memfd_create("log", MFdFlags::MFD_ALLOW_SEALING).unwrap());
    file.set_len(size_of::<Log>() as u64).unwrap();
    file.write_all_at(&[MAGIC, 1, 4, 1000].map(u64::to_ne_bytes).concat(), 0).unwrap();
    if sealed {
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
    }
    file
}

pub(super) fn push<const SIZE: usize>(ring: &Ring<SIZE>, record: &[u8]) {
    for &byte in record {
        let at = ring.head.fetch_add(1, Relaxed) as usize % SIZE;
        // SAFETY: inside the ring, which no other thread uses.
        unsafe { ring.bytes.get().cast::<u8>().add(at).write(byte) };
    }
}

/// A log with one site, which has an empty stack.
pub(super) fn reader() -> Reader {
    let reader = Reader::open(&memory(true), 0, 1).unwrap();
    push(&reader.memory.log().definitions, &[1, 1, b'f', 2, 0, 3, 0, 0]);
    reader
}

/// Reads a log with these streams and counters, and checks that what comes of it is in range.
pub fn shim_log(definitions: &[u8], iterations: &[u8], words: [u64; 7], wild_head: bool) {
    let mut reader = reader();
    let log = reader.memory.log();
    push(&log.definitions, definitions);
    push(&log.iterations, iterations);
    let counter = &log.counters[0];
    let places = [&log.ended, &log.mpi_ns, &log.calling_since, &counter.iteration, &counter.totals[0], &log.sent[2][1]];
    places.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    if wild_head {
        log.trace.head.store(words[6] | 1 << 40, Relaxed);
    }
    let read = reader.read(2000);
    assert!(!wild_head || read.is_err());
    let update = &reader.update;
    assert!(update.mpi_ns <= update.wall_ns);
    assert!(update.counts.iter().flat_map(|part| &part.sites).all(|&site| (site as usize) < update.sites.len()));
    assert!(update.comms.iter().flatten().all(|&member| member < 4));
}
