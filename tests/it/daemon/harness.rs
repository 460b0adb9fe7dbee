//! A host of one's own, and a daemon on it.

use std::fs::File;
use std::io::read_to_string;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::fcntl::{OFlag, openat};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::geteuid;
use serde_json::Value;
use support::{Target, built, fixture, skip, wait_until};

use crate::sampling::harness::{Setup, signal, succeed};

/// New pid, mount and host-name namespaces, in which this thread's commands start.
pub struct Host {
    outer_proc: File,
    /// Commands run as root.
    pub root: Setup,
    /// Commands run as `nobody`.
    pub user: Setup,
}

/// Runs `test` on a new host, whose processes all end with it.
pub fn on_a_host(test: impl FnOnce(&Host) + Send) {
    if !geteuid().is_root() {
        return skip("root, for a pid namespace").unwrap_or(());
    }
    let inside = || {
        let outer_proc = File::open("/proc").unwrap();
        unshare(CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS).unwrap();
        let init = "mount --make-rprivate / && mount -t proc proc /proc && echo up && exec cat";
        let _init = Target::start(Command::new("sh").args(["-c", init]));
        nix::unistd::sethostname("alpha").unwrap();
        test(&Host { outer_proc, root: Setup::root("auto").unwrap(), user: Setup::user("auto") });
    };
    std::thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

impl Host {
    /// A field of a process's `status`.
    pub fn status(&self, process: &Child, field: &str) -> String {
        let path = format!("{}/status", process.id());
        let file = openat(self.outer_proc.as_fd(), path.as_str(), OFlag::O_CLOEXEC, Mode::empty()).unwrap();
        let text = read_to_string(File::from(file)).unwrap();
        let line = text.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().next_back().unwrap().to_owned()
    }

    /// A target's pid on this host.
    pub fn pid(&self, target: &Target) -> u64 {
        self.status(&target.child, "NSpid:").parse().unwrap()
    }
}

/// Starts `flock.py`.
pub fn flock(who: &Setup, python: &Path, words: &str) -> Target {
    Target::start(who.command(python).arg(who.public(&fixture("daemon/flock.py"))).args(words.split(' ')))
}

/// Starts the native `phases`.
pub fn phases(who: &Setup) -> Target {
    Target::start(&mut who.command(who.public(&built("daemon/phases"))))
}

/// Starts a job of two ranks.
pub fn ranks(who: &Setup, mpirun: &Path) -> Target {
    let mut command = who.command(mpirun);
    command.args(["--oversubscribe", "-n", "2"]).arg(who.public(&built("daemon/ranks")));
    Target::start(command.env("HOME", who.folder.path()).env("OMPI_MCA_btl", "self,vader"))
}

pub fn json(who: &Setup, words: &str) -> Value {
    serde_json::from_str(&succeed(who.spy(words).output().unwrap())).unwrap()
}

/// What a command that fails with `status` says.
#[track_caller]
pub fn refusal(mut command: Command, status: i32) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{said}");
    said
}

/// The recordings in and below a folder.
pub fn recordings(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { recordings(&path) } else { vec![path] });
    let mut found = Vec::from_iter(all.filter(|path| path.extension().is_some_and(|it| it == "mspy")));
    found.sort();
    found
}

/// A daemon that has started, on the folder `store`.
pub struct Daemon<'a> {
    pub child: Child,
    pub store: PathBuf,
    who: &'a Setup,
    log: tempfile::NamedTempFile,
}

impl<'a> Daemon<'a> {
    /// With more `words`. It samples and rotates faster than is usual, unless they say otherwise.
    pub fn start(who: &'a Setup, words: &str) -> Self {
        Self::run(who, who.spy(&format!("daemon --dir store --rate 199 --rotate 1s {words}")))
    }

    pub fn run(who: &'a Setup, mut command: Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let child = command.stderr(log.reopen().unwrap()).spawn().unwrap();
        let daemon = Self { child, store: who.path("store"), who, log };
        daemon.await_line("sampling at");
        daemon
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    #[track_caller]
    pub fn await_line(&self, text: &str) {
        wait_until(&format!("the log has `{text}`"), || {
            let log = self.log();
            assert!(log.contains(text) || !log.contains("error:"), "{log}");
            log.contains(text)
        });
    }

    /// The store as folded stacks, under the view that `words` choose; nothing while it has no such samples.
    pub fn folded(&self, words: &str) -> String {
        String::from_utf8(self.who.spy(&format!("report store -f folded {words}")).output().unwrap().stdout).unwrap()
    }

    /// Waits until a stack in the store has `frame`.
    #[track_caller]
    pub fn await_frame(&self, words: &str, frame: &str) {
        wait_until(&format!("the store has {frame}"), || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            self.folded(words).contains(frame)
        });
    }

    /// Ends it as systemd does.
    pub fn stop(&mut self) {
        signal(&self.child, Signal::SIGTERM);
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}
