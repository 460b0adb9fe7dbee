//! Reading a target's address space, live or from a copy.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// Some or all of a target's memory. Its content is untrusted.
pub trait Memory {
    /// Fills `buffer` from `address`, or gives `None` if any of those bytes cannot be had.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// The `N` bytes at `address`.
    fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]>
    where
        Self: Sized,
    {
        let mut bytes = [0; N];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }

    /// The 64-bit word at `address`.
    fn u64(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes)?;
        Some(u64::from_ne_bytes(bytes))
    }

    /// The 32-bit word at `address`.
    fn u32(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes)?;
        Some(u32::from_ne_bytes(bytes))
    }

    /// The `length` bytes at `address`. The caller bounds `length`.
    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }
}

/// A process's memory as it is now, read without stopping it. Each read is a system call.
#[derive(Clone, Copy, Debug)]
pub struct Live {
    /// Any thread of the process that has not exited.
    pub tid: i32,
}

impl Live {
    /// As [`Memory::read`], with the cause of a failure.
    pub fn try_read(&self, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        let read = process_vm_readv(Pid::from_raw(self.tid), &mut [IoSliceMut::new(buffer)], &[remote])?;
        if read == remote.len { Ok(()) } else { Err(nix::errno::Errno::EFAULT) }
    }
}

impl Memory for Live {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.try_read(address, buffer).ok()
    }
}

/// The first memory where it has the bytes, else the second.
pub struct Layered<'a>(pub &'a dyn Memory, pub &'a dyn Memory);

impl Memory for Layered<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.0.read(address, buffer).or_else(|| self.1.read(address, buffer))
    }
}
