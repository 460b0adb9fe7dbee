//! Signals that end or suspend a recording without costing it, or leaving a target stopped.

use std::process::{Child, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, unbounded};
use nix::sys::signal::{SigSet, Signal, raise};
use sampler::Control;

use super::launch;
use crate::report::outputs::say;

/// A signal that asks us to end.
#[derive(Clone, Copy)]
pub struct Ending {
    /// Which.
    pub signal: Signal,
    /// Whether the terminal sent it, and so sent it to a launched command as well.
    pub from_terminal: bool,
    /// When it came.
    pub at: Instant,
}

/// Takes signals on a thread of its own. They are blocked and not handled, so that a launched command inherits
/// whatever we were told to ignore.
pub struct Signals {
    /// Each signal that asks us to end.
    pub endings: Receiver<Ending>,
    /// Set whenever we are continued.
    pub continued: Arc<AtomicBool>,
    control: Arc<OnceLock<Control>>,
}

fn is_ignored(signal: Signal) -> bool {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    status.is_ok_and(|status| status.sigign >> (signal as u32 - 1) & 1 != 0)
}

/// Stops this process for a TSTP, unless a CONT has come since. Sending TSTP discards any CONT from before.
fn suspend() {
    // SAFETY: all zeroes is a valid set, which the first call fills in.
    let is_continued = unsafe {
        let mut pending: libc::sigset_t = std::mem::zeroed();
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGCONT) == 1
    };
    if !is_continued {
        let _ = raise(Signal::SIGSTOP);
    }
}

impl Signals {
    /// Starts to take them. To be called before any other thread is started.
    pub fn take() -> Result<Self> {
        use Signal::{SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ};
        // `nohup` means what it says. A shell's background jobs ignore INT too, but `kill -INT` is meant for us.
        let optional = [SIGHUP, SIGTSTP].into_iter().filter(|signal| !is_ignored(*signal));
        let taken: SigSet = [SIGINT, SIGTERM, SIGCONT].into_iter().chain(optional).collect();
        // Writes then fail or succeed instead, and a scheduler's warning to a whole job is left to the job.
        (taken | SIGTTOU | SIGXFSZ | SIGUSR1 | SIGUSR2).thread_block()?;
        let (sender, endings) = unbounded();
        let control = Arc::new(OnceLock::<Control>::new());
        let (sampler, continued) = (control.clone(), Arc::new(AtomicBool::new(false)));
        let flag = continued.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            loop {
                // Not a signalfd, which would wake for the `SIGCHLD` of every ptrace stop too.
                // SAFETY: all zeroes is a valid `siginfo_t`, and the set is valid.
                let (number, info) = unsafe {
                    let mut info: libc::siginfo_t = std::mem::zeroed();
                    (libc::sigwaitinfo(taken.as_ref(), &mut info), info)
                };
                match (Signal::try_from(number), sampler.get()) {
                    (Ok(SIGTSTP), Some(sampler)) => sampler.paused(suspend),
                    (Ok(SIGTSTP), None) => suspend(),
                    (Ok(SIGCONT), _) => flag.store(true, Ordering::SeqCst),
                    (Ok(signal), _) => {
                        let _ = sender.send(Ending {
                            signal,
                            from_terminal: info.si_code == libc::SI_KERNEL,
                            at: Instant::now(),
                        });
                        sampler.get().iter().for_each(|sampler| sampler.stop());
                    }
                    (Err(_), _) => {}
                }
            }
        })?;
        Ok(Self { endings, continued, control })
    }

    /// Has signals stop and pause this sampler, also one that has already come.
    pub fn steer(&self, control: &Control) {
        self.control.get_or_init(|| control.clone());
        if !self.endings.is_empty() {
            control.stop();
        }
    }

    /// Waits for a launched command and gives its status. A signal that was meant for us alone leaves it running.
    pub fn wait_for(&self, mut child: Child) -> Result<ExitCode> {
        let (pid, (sender, exited)) = (child.id(), crossbeam_channel::bounded(1));
        std::thread::spawn(move || sender.send(child.wait()));
        let (mut give_up, mut signalled) = (crossbeam_channel::never(), None);
        loop {
            crossbeam_channel::select_biased! {
                recv(exited) -> status => return Ok(launch::exit_code(status??)),
                recv(self.endings) -> ending => {
                    let ending = ending?;
                    let patience = if signalled.is_some() { Some(Duration::from_secs(1)) } else { ending.patience(pid) };
                    give_up = patience.map_or(give_up, |patience| crossbeam_channel::at(ending.at + patience));
                    signalled = Some(ending.signal);
                }
                recv(give_up) -> _ => {
                    say(&format!("the command runs on as process {pid}"));
                    return Ok(ExitCode::from(signalled.map_or(0, |signal| 128 + signal as u8)));
                }
            }
        }
    }
}

impl Ending {
    /// How long to go on waiting for the launched command `pid`. One that has had the signal too, or that handles a
    /// scheduler's TERM, may be saving its state, and a launcher ends the whole job when we exit.
    pub fn patience(&self, pid: u32) -> Option<Duration> {
        let status = procfs::process::Process::new(pid as i32).and_then(|command| command.status());
        let handles = status.is_ok_and(|status| status.sigcgt >> (self.signal as u32 - 1) & 1 != 0);
        let may_be_saving = self.from_terminal || (handles && self.signal == Signal::SIGTERM);
        (!may_be_saving).then_some(Duration::from_secs(2))
    }
}
