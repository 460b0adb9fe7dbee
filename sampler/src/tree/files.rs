//! The files under `/proc` that are read at every tick.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::resource::{Resource, getrlimit};
use procfs::FromRead;
use procfs::process::Stat;

/// How many more files may be kept open: half of what the limit allows, so that engines and outputs have the rest.
static SPARE: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft / 2)));

/// A short file that is read again and again. Kept open, it is faster, and stays its thread's when the id is reused.
pub struct Polled(Result<File, PathBuf>);

impl Polled {
    /// Opens `path`.
    pub fn open(path: String) -> io::Result<Self> {
        let file = File::open(&path)?;
        let keep = SPARE.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |spare| spare.checked_sub(1)).is_ok();
        Ok(Self(if keep { Ok(file) } else { Err(path.into()) }))
    }

    /// Its text now.
    pub fn read<'a>(&self, buffer: &'a mut [u8; 256]) -> io::Result<&'a str> {
        let length = match &self.0 {
            Ok(file) => file.read_at(buffer, 0),
            Err(path) => File::open(path)?.read_at(buffer, 0),
        }?;
        std::str::from_utf8(&buffer[..length]).map_err(io::Error::other)
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        SPARE.fetch_add(self.0.is_ok().into(), Ordering::Relaxed);
    }
}

/// A thread's `schedstat`: all zeroes on a kernel that does not keep it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Time on a core.
    pub run_ns: u64,
    /// Time spent waiting for one.
    pub wait_ns: u64,
    /// How often it was given one.
    pub turns: u64,
}

impl Counters {
    /// Reads `file`.
    pub fn read(file: &Polled) -> Option<Self> {
        let mut buffer = [0; 256];
        let mut numbers = file.read(&mut buffer).ok()?.split_ascii_whitespace().map(str::parse);
        Some(Self { run_ns: numbers.next()?.ok()?, wait_ns: numbers.next()?.ok()?, turns: numbers.next()?.ok()? })
    }
}

/// What a thread's `syscall` file says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// It is on a core or ready for one.
    Running,
    /// It is asleep or stopped, with this stack pointer and program counter.
    Still(u64, u64),
    /// It has exited.
    Gone,
}

impl Position {
    /// Reads `file`.
    pub fn read(file: &Polled) -> io::Result<Self> {
        let mut buffer = [0; 256];
        let text = file.read(&mut buffer)?;
        let mut words = text.split_ascii_whitespace().rev();
        let mut address = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Ok(match (address(), address()) {
            (Some(pc), Some(sp)) if sp != 0 => Self::Still(sp, pc),
            _ if text.starts_with("running") => Self::Running,
            _ => Self::Gone,
        })
    }
}

/// A thread's `stat`.
pub fn stat(pid: i32, tid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()
}

/// The ids of a process's threads.
pub fn tids(pid: i32) -> Vec<i32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The processes that a thread has started, or adopted.
pub fn children(pid: i32, tid: i32) -> Vec<i32> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    text.split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// Whether [`children`] works on this kernel.
pub fn lists_children() -> bool {
    std::fs::exists("/proc/thread-self/children").unwrap_or(false)
}

/// The strings in `cmdline` or `environ`.
pub fn strings(tid: i32, name: &str) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{tid}/{name}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}
