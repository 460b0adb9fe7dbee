//! What the shim needs from the C library and `std` does not offer. The values are those of 64-bit Linux.

use std::ffi::{c_char, c_int, c_void};

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;
pub const RTLD_LAZY_NOLOAD: c_int = 1 | 4;
pub const PT_LOAD: u32 = 1;
pub const PROT_READ: c_int = 1;
pub const PROT_WRITE: c_int = 2;
pub const MAP_SHARED: c_int = 1;
pub const MAP_FAILED: usize = usize::MAX;
pub const MADV_DONTDUMP: c_int = 16;
pub const MFD_CLOEXEC_SEALING: u32 = 1 | 2;
pub const F_ADD_SEALS: c_int = 1033;
pub const F_SEAL_SHRINK: c_int = 2;
pub const RLIMIT_FSIZE: c_int = 1;
pub const AF_UNIX: c_int = 1;
pub const SOCK_STREAM_NONBLOCK_CLOEXEC: c_int = 1 | 0o4000 | 0o2000000;
pub const SOL_SOCKET: c_int = 1;
pub const SO_PEERCRED: c_int = 17;
pub const SCM_RIGHTS: c_int = 1;
pub const MSG_NOSIGNAL: c_int = 0x4000;
pub const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
pub const POLLIN: i16 = 1;
pub const SC_PAGESIZE: c_int = 30;
const CLOCK_MONOTONIC: c_int = 1;

/// The start of `dl_phdr_info`.
#[repr(C)]
pub struct ObjectInfo {
    pub bias: usize,
    pub name: *const c_char,
    pub segments: *const Segment,
    pub segment_count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    _flags: u32,
    _offset: usize,
    pub address: usize,
    _physical: usize,
    _file_size: usize,
    pub size: usize,
    _align: usize,
}

/// `sockaddr_un`.
#[repr(C)]
pub struct SocketAddress {
    pub family: u16,
    pub path: [u8; 108],
}

/// `msghdr`.
#[repr(C)]
pub struct Message {
    pub address: [usize; 2],
    pub parts: *mut [usize; 2],
    pub part_count: usize,
    pub control: *mut Rights,
    pub control_size: usize,
    pub flags: c_int,
}

/// A `cmsghdr` that carries one file descriptor.
#[repr(C)]
pub struct Rights {
    pub length: usize,
    pub level: c_int,
    pub kind: c_int,
    pub descriptor: c_int,
}

/// `pollfd`.
#[repr(C)]
pub struct Poll {
    pub descriptor: c_int,
    pub wanted: i16,
    pub ready: i16,
}

unsafe extern "C" {
    pub fn dlopen(name: *const c_char, flags: c_int) -> usize;
    pub fn dlclose(handle: usize) -> c_int;
    pub fn dlsym(handle: usize, name: *const c_char) -> usize;
    pub safe fn dlerror() -> *const c_char;
    pub fn dl_iterate_phdr(each: extern "C" fn(&ObjectInfo, usize, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    pub fn _Unwind_Backtrace(each: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    pub fn _Unwind_GetIP(context: *mut c_void) -> usize;
    pub fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    pub fn pthread_key_create(key: *mut u32, destructor: extern "C" fn(*mut c_void)) -> c_int;
    pub fn pthread_setspecific(key: u32, value: *mut c_void) -> c_int;
    pub safe fn pthread_atfork(before: usize, in_parent: usize, in_child: extern "C" fn()) -> c_int;
    pub fn memfd_create(name: *const c_char, flags: u32) -> c_int;
    pub fn fcntl(descriptor: c_int, command: c_int, ...) -> c_int;
    pub fn mmap(address: usize, size: usize, protection: c_int, flags: c_int, descriptor: c_int, offset: i64) -> usize;
    pub fn munmap(address: usize, size: usize) -> c_int;
    pub fn madvise(address: usize, size: usize, advice: c_int) -> c_int;
    pub safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    pub safe fn geteuid() -> u32;
    pub safe fn sysconf(name: c_int) -> i64;
    pub safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    pub fn connect(socket: c_int, address: &SocketAddress, size: u32) -> c_int;
    pub fn getsockopt(socket: c_int, level: c_int, name: c_int, value: *mut u32, size: &mut u32) -> c_int;
    pub fn sendmsg(socket: c_int, message: &Message, flags: c_int) -> isize;
    pub fn recvmsg(socket: c_int, message: &mut Message, flags: c_int) -> isize;
    pub fn poll(descriptors: &mut Poll, count: u64, milliseconds: c_int) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
}

/// Nanoseconds on the clock that all ranks of a host share.
#[inline]
pub fn now() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] * 1_000_000_000 + time[1]
}
