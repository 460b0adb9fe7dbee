//! Processes that a test starts and profiles.

use std::fs::Permissions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

/// A running target in a process group of its own, which ends when this is dropped.
pub struct Target {
    /// The process, with its standard input piped.
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Target {
    /// Starts `command` and waits until it prints `up`.
    pub fn start(command: &mut Command) -> Self {
        let mut target = Self::spawn(command);
        while target.line() != "up" {}
        target
    }

    /// Starts `command` without waiting for it.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output }
    }

    /// Its pid, as `--pid` takes it.
    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    /// The next line that it prints.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the target closed its output");
        line.trim_end().to_owned()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

/// Makes `command` run without privilege: as `nobody` where the tests run as root.
pub fn ordinary_user(command: &mut Command) -> &mut Command {
    if geteuid().is_root() { command.uid(65534).gid(65534).env("HOME", "/nonexistent") } else { command }
}

/// An empty folder that any user can write to.
pub fn scratch() -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    folder
}

/// Waits until `condition` holds, and fails after a minute.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
