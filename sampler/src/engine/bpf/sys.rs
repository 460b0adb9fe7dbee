//! The `bpf` system call. Each command takes the leading fields of its member of `union bpf_attr`.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use super::asm::Instruction;

/// The kinds of map that are used.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "described in bpf(2)")]
pub enum MapType {
    Hash = 1,
    Array = 2,
    ProgArray = 3,
    PerCpuArray = 6,
    Ringbuf = 27,
}

const MAP_CREATE: i32 = 0;
const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;

/// # Safety
/// Each address in `fields` must be valid for what `command` does with it.
unsafe fn bpf(command: i32, fields: &[u64]) -> io::Result<i32> {
    // Some commands write results into later fields, which must otherwise be zero.
    let mut attributes = [0u64; 16];
    attributes[..fields.len()].copy_from_slice(fields);
    // SAFETY: `attributes` is valid for its size, and the caller vouches for what it points to.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(&attributes)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
/// As for [`bpf`], and `command` must give a new descriptor.
unsafe fn create(command: i32, fields: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promises; nothing else owns a descriptor that was just made.
    unsafe { bpf(command, fields).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// Two 32-bit fields as one word.
pub fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// A map whose keys are at most a word, and whose values are whole words or one descriptor.
pub struct Map {
    /// Its descriptor.
    pub descriptor: OwnedFd,
    value_size: usize,
}

impl Map {
    /// Makes a map.
    pub fn new(kind: MapType, key_size: u32, value_size: u32, entries: u32) -> io::Result<Self> {
        assert!(key_size <= 8);
        // SAFETY: no addresses are passed, and the command gives a descriptor.
        let descriptor = unsafe { create(MAP_CREATE, &[pair(kind as u32, key_size), pair(value_size, entries)]) }?;
        let value_size = if matches!(kind, MapType::PerCpuArray) { usize::MAX } else { value_size as usize };
        Ok(Self { descriptor, value_size })
    }

    /// Its descriptor's number.
    pub fn raw(&self) -> i32 {
        self.descriptor.as_raw_fd()
    }

    /// Sets the value of `key`.
    pub fn set(&self, key: u64, value: &[u64]) -> io::Result<()> {
        assert!(size_of_val(value) >= self.value_size);
        // SAFETY: the kernel reads a key and a value, and both are at least the size that the map was made with.
        unsafe { bpf(MAP_UPDATE_ELEM, &[self.raw() as u64, &raw const key as u64, value.as_ptr() as u64]) }.map(drop)
    }

    /// The one-word value of `key`.
    pub fn get(&self, key: u64) -> io::Result<u64> {
        assert!(self.value_size <= 8);
        let mut value = 0u64;
        // SAFETY: the kernel reads a key and writes a value, neither larger than a word.
        unsafe { bpf(MAP_LOOKUP_ELEM, &[self.raw() as u64, &raw const key as u64, &raw mut value as u64]) }?;
        Ok(value)
    }

    /// Removes `key`, if it is there.
    pub fn remove(&self, key: u64) {
        // SAFETY: the kernel reads a key no larger than a word.
        let _ = unsafe { bpf(MAP_DELETE_ELEM, &[self.raw() as u64, &raw const key as u64]) };
    }
}

/// Has the kernel verify and compile a program for perf events.
pub fn load(code: &[Instruction]) -> io::Result<OwnedFd> {
    const PROG_TYPE_PERF_EVENT: u32 = 7;
    // The kernel offers its helpers for reading memory only to programs that may be used under the GPL.
    let licence = c"Dual MIT/GPL";
    let fields = [pair(PROG_TYPE_PERF_EVENT, code.len() as u32), code.as_ptr() as u64, licence.as_ptr() as u64];
    // SAFETY: the kernel reads that many instructions and a C string, and the command gives a descriptor.
    unsafe { create(PROG_LOAD, &fields) }
}

/// Runs `program` at each overflow of `event`, with `cookie`, for as long as the result is open.
pub fn link(program: &OwnedFd, event: i32, cookie: u64) -> io::Result<OwnedFd> {
    const ATTACH_PERF_EVENT: u32 = 41;
    let fields = [pair(program.as_raw_fd() as u32, event as u32), pair(ATTACH_PERF_EVENT, 0), cookie];
    // SAFETY: no addresses are passed, and the command gives a descriptor.
    unsafe { create(LINK_CREATE, &fields) }
}
