//! Why the kernel said no, and what to type about it.

use std::io;

use nix::errno::Errno;
use nix::unistd::{Pid, Uid, User, geteuid};
use procfs::FromRead;
use procfs::process::Status;

use crate::engine::Engine;

/// Why sampling cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such process, or it has exited.
    #[error("there is no running process {0}")]
    NoSuchProcess(i32),
    /// The process cannot be read.
    #[error("cannot profile process {pid}: {reason}")]
    Refused {
        /// The process.
        pid: i32,
        /// The cause and the remedy.
        reason: String,
    },
    /// The engine that was asked for cannot run.
    #[error("{0}")]
    Engine(String),
    /// Pids in `/proc` are not those that our system calls take.
    #[error("/proc is missing or belongs to another pid namespace; mount this one's, as `unshare --mount-proc` does")]
    ForeignProc,
    /// Anything else.
    #[error("cannot start sampling: {0}")]
    Io(#[from] io::Error),
}

/// The number in `/proc/sys/kernel/NAME`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

pub(crate) fn status(pid: i32) -> Option<Status> {
    let text = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&text).as_bytes()).ok()
}

/// Whether a seccomp filter, such as a container's, limits our system calls.
pub fn is_filtered() -> bool {
    status(std::process::id() as i32).is_some_and(|status| status.seccomp.is_some_and(|mode| mode != 0))
}

/// Checks that the call is there at all: for a pid that cannot exist, it then fails for that reason.
pub(crate) fn try_ptrace() -> io::Result<()> {
    match nix::sys::ptrace::interrupt(Pid::from_raw(i32::MAX)) {
        Ok(()) | Err(Errno::ESRCH) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Why the kernel's tick cannot be trusted at this rate, if it cannot. Near its limit, which it lowers by itself, the
/// kernel drops ticks without counting them.
pub(crate) fn throttle(rate_hz: f64) -> Option<String> {
    let most = kernel_setting("perf_event_max_sample_rate").filter(|most| 2.0 * rate_hz > *most as f64)?;
    Some(format!(
        "the kernel throttles perf_event at this rate; use `--rate {}`, or `sudo sysctl \
         kernel.perf_event_max_sample_rate=100000`",
        most / 2
    ))
}

pub(crate) fn explain_engine(engine: Engine, error: &io::Error) -> String {
    let name = engine.name();
    let denied = matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported);
    let paranoid = kernel_setting("perf_event_paranoid").filter(|level| *level > 2 && !geteuid().is_root());
    let reason = match (engine, paranoid) {
        (Engine::Bpf, _) if denied && !geteuid().is_root() => {
            "it takes root, or CAP_BPF and CAP_PERFMON; run with `sudo` to use it".to_owned()
        }
        (Engine::Perf, Some(level)) if denied => {
            format!("perf_event_paranoid is {level}; `sudo sysctl kernel.perf_event_paranoid=2` allows it")
        }
        _ if denied && is_filtered() => {
            let capabilities = if engine == Engine::Ptrace { "SYS_PTRACE" } else { "PERFMON --cap-add BPF" };
            format!("a seccomp filter forbids it; in Docker, use `--cap-add {capabilities}`")
        }
        (Engine::Bpf, _) => format!("{error}; it takes CAP_BPF, CAP_PERFMON and Linux 5.15 or later with BTF"),
        _ => error.to_string(),
    };
    format!("the {name} engine cannot run: {reason}")
}

/// Why process `pid` may not be read.
pub(crate) fn explain_refusal(pid: i32) -> String {
    let again = "run the same command with `sudo` in front";
    let (own, owner) = (geteuid(), status(pid).map(|status| Uid::from_raw(status.euid)));
    match (owner.filter(|owner| *owner != own), kernel_setting("yama/ptrace_scope").unwrap_or(0)) {
        (_, 3) => "permission denied: kernel.yama.ptrace_scope is 3, which forbids it until the next boot".to_owned(),
        _ if own.is_root() => {
            "permission denied: root lacks CAP_SYS_PTRACE here; in Docker, use `--cap-add SYS_PTRACE`".into()
        }
        (Some(owner), _) => {
            let name = User::from_uid(owner).ok().flatten().map_or_else(|| owner.to_string(), |user| user.name);
            format!("permission denied: it belongs to {name}; {again}")
        }
        (None, 1) => format!(
            "permission denied: kernel.yama.ptrace_scope is 1; start it with `modelly-spy record -- COMMAND`, or {again}, \
             or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        (None, 2) => format!("permission denied: kernel.yama.ptrace_scope is 2; {again}"),
        _ if is_filtered() => "a seccomp filter forbids reading it; in Docker, use `--cap-add SYS_PTRACE`".to_owned(),
        _ => format!("permission denied: it is set-uid, or has made itself undumpable; {again}"),
    }
}

/// Says which other process is tracing thread `tid`, if one is. Another sampler like us soon lets go, and is left out.
pub(crate) fn other_tracer(tid: i32) -> Option<String> {
    let thread = status(status(tid).map(|status| status.tracerpid).filter(|tracer| *tracer != 0)?)?;
    let tracer = status(thread.tgid).filter(|_| thread.name != crate::THREAD_NAME)?;
    Some(format!("{} (pid {}) is tracing it, and a thread can have only one tracer", tracer.name, tracer.tgid))
}
