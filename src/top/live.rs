//! What `top` needs for a live target: a recording to follow, and a place for a launched command's output.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::RecvTimeoutError;
use sampler::Control;
use tempfile::NamedTempFile;

use crate::record::Live;
use crate::recording::{Existing, Writer};
use crate::report::destination::give_to_invoker;
use crate::report::outputs::say;

fn no_temporary_file() -> String {
    format!("cannot make a file in {} (TMPDIR names another folder)", std::env::temp_dir().display())
}

/// A recording without a name, which is gone however we end.
pub struct Spool(File);

impl Spool {
    /// An empty one.
    pub fn new() -> Result<Self> {
        tempfile::tempfile().map(Self).with_context(no_temporary_file)
    }

    /// The path by which it is read.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Writes the samples of `live` to it, on another thread.
    pub fn fill(&self, mut live: Live) -> Result<Sampling> {
        let shown = std::env::temp_dir().join("(top's recording)");
        let (mut writer, control) =
            (Writer::on(self.0.try_clone()?, &shown, Existing::Refuse)?, live.control().clone());
        let alive = Arc::new(());
        let running = Arc::downgrade(&alive);
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || {
            let _alive = alive;
            // Nothing may be printed over the view, so messages go where it shows them.
            live.write_to(&mut writer, |live| live.recorder.tables.batch.notices.append(&mut live.messages))
        })?;
        Ok(Sampling { running, control, thread })
    }
}

/// Sampling that goes on beside the view.
pub struct Sampling {
    /// Can be upgraded for as long as it goes on.
    pub running: Weak<()>,
    control: Control,
    thread: JoinHandle<Result<()>>,
}

impl Sampling {
    /// Lets go of the target, and gives the error that ended sampling early, if one did.
    pub fn stop(self) -> Result<()> {
        self.control.stop();
        self.thread.join().map_err(|_| anyhow!("the recorder failed"))?
    }
}

/// What a launched command would have printed on the terminal. It is a file, since the command must be able to
/// outlive us, and a pipe without a reader would kill it.
pub struct Held(NamedTempFile);

impl Held {
    /// Keeps `command` away from the terminal. Streams that the user has redirected stay as they are.
    pub fn divert(command: &mut Command) -> Result<Self> {
        let file = tempfile::Builder::new().prefix("modelly-spy-output-").append(true).tempfile();
        let file = file.with_context(no_temporary_file)?;
        give_to_invoker(file.as_file());
        // Python would otherwise hold back its lines, which it does not do for a terminal.
        command.stdout(file.as_file().try_clone()?).env("PYTHONUNBUFFERED", "1");
        if io::stderr().is_terminal() {
            command.stderr(file.as_file().try_clone()?);
        }
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        Ok(Self(file))
    }

    /// The output, from its start.
    pub fn open(&self) -> Result<File> {
        Ok(self.0.reopen()?)
    }

    /// Prints the output so far, and what follows while `wait` waits for the command `pid`.
    pub fn pass_on<T>(self, pid: u32, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        let (mut file, (waiting, waited)) = (self.open()?, crossbeam_channel::bounded::<()>(0));
        let mut copy = || io::copy(&mut file, &mut io::stdout()).and_then(|_| io::stdout().flush()).is_ok();
        let (result, copied) = std::thread::scope(|scope| {
            let copier = scope.spawn(move || {
                while copy() && waited.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {}
                copy()
            });
            let result = wait();
            drop(waiting);
            (result, copier.join().unwrap_or(false))
        });
        if !copied || procfs::process::Process::new(pid as i32).is_ok() {
            say(&format!("the command's output is in {}", self.0.keep()?.1.display()));
        }
        result
    }
}
