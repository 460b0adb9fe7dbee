//! The `ptrace` engine: seize one running thread, interrupt it, copy, and detach.
//!
//! Detaching after every tick costs no more than resuming, and leaves nothing to go wrong in between: signals, job
//! control, fork and exec never pass through us, a debugger can attach, and if we die the target is already free.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

use crate::arch::{self, Registers};
use crate::tree::files;

/// A thread that has been told to stop. It runs no more of its own code until it has.
#[derive(Clone, Copy)]
pub struct Held {
    /// Its process.
    pub pid: i32,
    /// How many ticks have passed since, all of which found it where it will stop.
    pub ticks: u32,
}

type HeldThreads = Mutex<FxHashMap<i32, Held>>;

/// Stops threads. It must be used from one thread only, which has no children of its own.
#[derive(Default)]
pub struct Tracer {
    held: Option<Arc<HeldThreads>>,
}

/// A stopped thread, which runs on when this is dropped.
pub struct Stop {
    /// Its id.
    pub tid: i32,
    /// What it was stopped for. `None` if it changed its id in an exec.
    pub held: Option<Held>,
    /// `None` if it has been killed.
    pub registers: Option<Registers>,
    /// The signal that it was about to get.
    signal: i32,
    all_held: Arc<HeldThreads>,
}

impl Drop for Stop {
    fn drop(&mut self) {
        // Not through nix, whose `Signal` has no real-time signals.
        // SAFETY: this request takes no addresses.
        let is_free = unsafe { libc::ptrace(libc::PTRACE_DETACH, self.tid, 0usize, self.signal as usize) } == 0;
        // One that has been killed meanwhile is still ours, until it has been collected.
        if is_free {
            lock(&self.all_held).remove(&self.tid);
        }
    }
}

fn lock(held: &HeldThreads) -> MutexGuard<'_, FxHashMap<i32, Held>> {
    held.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Tracer {
    /// Tells a running thread to stop. `Ok(false)` if it has yet to stop for an earlier tick.
    pub fn interrupt(&mut self, pid: i32, tid: i32, ticks: u32) -> Result<bool, Errno> {
        let held = self.held.get_or_insert_with(|| {
            let held = Arc::default();
            let watched = Arc::downgrade(&held);
            std::thread::spawn(move || release_the_dead(&watched));
            held
        });
        if let Some(earlier) = lock(held).get_mut(&tid) {
            earlier.ticks += ticks;
            return Ok(false);
        }
        ptrace::seize(Pid::from_raw(tid), ptrace::Options::empty())?;
        lock(held).insert(tid, Held { pid, ticks });
        ptrace::interrupt(Pid::from_raw(tid)).map(|()| true)
    }

    /// Whether any thread may stop at any moment, and then wait for us.
    pub fn is_holding(&self) -> bool {
        self.held.as_ref().is_some_and(|held| !lock(held).is_empty())
    }

    /// Whether thread `tid` has been told to stop, and has not been served.
    pub fn holds(&self, tid: i32) -> bool {
        self.held.as_ref().is_some_and(|held| lock(held).contains_key(&tid))
    }

    /// Stops expecting the threads of which the kernel will say nothing: one whose id changed hands in an exec, and
    /// a main thread that died before the others. Any other dead one stays, since it has to be collected.
    pub fn forget_the_gone(&mut self) {
        let is_expected = |tid: i32, pid: i32| match wait(libc::P_PID, tid, libc::WNOWAIT | libc::__WNOTHREAD) {
            Ok(None) if tid == pid => files::stat(pid, tid).is_some_and(|stat| stat.state != 'Z'),
            other => other.is_ok(),
        };
        self.held.iter().for_each(|held| lock(held).retain(|tid, held| is_expected(*tid, held.pid)));
    }

    /// A thread that has stopped, if there is one now.
    pub fn next_stop(&mut self) -> Option<Stop> {
        let all_held = self.held.as_ref()?;
        loop {
            // Only looked at, not consumed: should we die, the kernel then still delivers the thread's signal.
            let (tid, code, status) = wait(libc::P_ALL, 0, libc::WNOWAIT | libc::__WNOTHREAD).ok()??;
            if code == libc::CLD_TRAPPED {
                let held = lock(all_held).get(&tid).copied();
                let registers = ptrace::getregs(Pid::from_raw(tid)).ok().map(|mut registers| {
                    // The thread can enter a call between our seeing it run and our interrupting it.
                    if arch::restart_interrupted_call(&mut registers) {
                        let _ = ptrace::setregs(Pid::from_raw(tid), registers);
                    }
                    Registers::from_ptrace(&registers)
                });
                let is_event = status >> 8 != 0;
                return Some(Stop {
                    tid,
                    held,
                    registers,
                    signal: if is_event { 0 } else { status },
                    all_held: all_held.clone(),
                });
            }
            lock(all_held).remove(&tid);
            // The status of a command that we launched is for whoever launched it to collect.
            if crate::access::status(tid)
                .is_some_and(|status| status.tgid == tid && status.ppid as u32 == std::process::id())
            {
                return None;
            }
            let _ = wait(libc::P_PID, tid, libc::__WNOTHREAD);
        }
    }

    /// Sleeps until a thread may have stopped, or for `timeout`. Every thread of ours must have `SIGCHLD` blocked.
    pub fn sleep(&self, timeout: Duration) {
        let signals = SigSet::from(Signal::SIGCHLD);
        // SAFETY: the set and the time are valid, and no details are asked for.
        unsafe { libc::sigtimedwait(signals.as_ref(), std::ptr::null_mut(), TimeSpec::from(timeout).as_ref()) };
    }
}

/// The id, code and status of a traced thread that has stopped or died. Through libc, for real-time signals.
fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> nix::Result<Option<(i32, i32, i32)>> {
    // SAFETY: all zeroes is a valid `siginfo_t`, and `waitid` fills in the fields of a child's, or leaves the pid 0.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id as u32, &mut info, libc::WEXITED | libc::WNOHANG | libc::__WALL | flags))?;
        Ok((info.si_pid() != 0).then(|| (info.si_pid(), info.si_code, info.si_status())))
    }
}

/// A thread that calls exec kills its siblings and waits for their tracer to collect them, holding a lock that
/// `PTRACE_SEIZE` needs. If the sampling thread is in that call, only another thread of ours can end the wait.
fn release_the_dead(held: &Weak<HeldThreads>) {
    while let Some(held) = held.upgrade() {
        let is_dead =
            |tid| matches!(wait(libc::P_PID, tid, libc::WNOWAIT), Ok(Some((_, code, _))) if code != libc::CLD_TRAPPED);
        lock(&held).retain(|tid, held| *tid == held.pid || !is_dead(*tid) || wait(libc::P_PID, *tid, 0).is_err());
        drop(held);
        std::thread::sleep(Duration::from_millis(100));
    }
}
