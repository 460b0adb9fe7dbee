//! Runs the profiler as a user does, and reads what it recorded.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use serde_json::Value;
use support::{Target, built, fixture, ordinary_user, scratch, skip, wait_until};
use tempfile::TempDir;

/// An engine, and who runs both it and the target.
pub struct Setup {
    pub engine: &'static str,
    pub privileged: bool,
    pub folder: TempDir,
}

impl std::fmt::Display for Setup {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} as {}", self.engine, if self.privileged { "root" } else { "a user" })
    }
}

/// The engines that read Python.
pub fn python_engines() -> impl Iterator<Item = Setup> {
    Setup::root("bpf").into_iter().chain([Setup::user("ptrace")])
}

/// Every engine.
pub fn engines() -> impl Iterator<Item = Setup> {
    python_engines().chain([Setup::user("perf")])
}

/// `auto`, with privilege and without.
pub fn automatic() -> impl Iterator<Item = Setup> {
    Setup::root("auto").into_iter().chain([Setup::user("auto")])
}

impl Setup {
    pub fn user(engine: &'static str) -> Self {
        Self { engine, privileged: false, folder: scratch() }
    }

    pub fn root(engine: &'static str) -> Option<Self> {
        if geteuid().is_root() { Some(Self { engine, privileged: true, folder: scratch() }) } else { skip("root") }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A file of the checkout, where any user can reach it.
    pub fn public(&self, file: &Path) -> PathBuf {
        let path = self.folder.path().join(file.file_name().unwrap());
        if !path.exists() && std::fs::hard_link(file, &path).is_err() {
            assert!(Command::new("cp").arg(file).arg(&path).status().unwrap().success());
        }
        path
    }

    /// A compiled fixture.
    pub fn built(&self, name: &str) -> PathBuf {
        self.public(&built(&format!("sampling/{name}")))
    }

    /// A Python fixture.
    pub fn script(&self, name: &str) -> PathBuf {
        self.public(&fixture(&format!("sampling/{name}")))
    }

    pub fn binary(&self) -> PathBuf {
        self.public(env!("CARGO_BIN_EXE_modelly-spy").as_ref())
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("OPENBLAS_NUM_THREADS", "1").env_remove("DEBUGINFOD_URLS");
        command.env_remove("SUDO_UID").env_remove("SUDO_GID");
        if !self.privileged {
            ordinary_user(&mut command);
        }
        command
    }

    /// Starts a compiled fixture.
    pub fn native(&self, name: &str, arguments: &[&str]) -> Target {
        Target::start(self.command(self.built(name)).args(arguments))
    }

    /// Starts a Python fixture.
    pub fn python(&self, python: &Path, name: &str, arguments: &[&str]) -> Target {
        Target::start(self.command(python).arg(self.script(name)).args(arguments))
    }

    /// `modelly-spy` with `words`, which are split at spaces.
    pub fn spy(&self, words: &str) -> Command {
        let mut command = self.command(self.binary());
        command.args(words.split_whitespace()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `record` into `run.mspy`, with more `words`.
    pub fn recorder(&self, words: &str) -> Command {
        let _ = std::fs::remove_file(self.path("run.mspy"));
        self.spy(&format!("record --engine {} -o run.mspy {words}", self.engine))
    }

    /// Starts to record `target`, and waits until sampling has begun.
    pub fn attach(&self, target: &Target, words: &str) -> Child {
        let recorder = self.recorder(&format!("-p {} {words}", target.pid())).spawn().unwrap();
        wait_until("sampling begins", || self.path("run.mspy").metadata().is_ok_and(|file| file.len() > 0));
        recorder
    }

    /// Records `target` until the recorder ends by itself.
    pub fn record(&self, target: &Target, words: &str) -> Stacks {
        succeed(self.recorder(&format!("-p {} {words}", target.pid())).output().unwrap());
        self.stacks("")
    }

    /// Ends a recorder as Ctrl-C does.
    pub fn interrupt(&self, recorder: Child) -> Stacks {
        signal(&recorder, Signal::SIGINT);
        succeed(recorder.wait_with_output().unwrap());
        self.stacks("")
    }

    /// The last recording, under the view that `words` choose.
    pub fn stacks(&self, words: &str) -> Stacks {
        let text = succeed(self.spy(&format!("report run.mspy -f folded {words}")).output().unwrap());
        let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        let stacks = lines.map(|(stack, ticks)| (stack.split(';').map(String::from).collect(), ticks.parse().unwrap()));
        Stacks { stacks: stacks.collect(), about: self.to_string() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&succeed(self.spy("report run.mspy -f json").output().unwrap())).unwrap()
    }

    /// The ticks that the last recording lost, by any cause whose name has `cause` in it.
    pub fn lost(&self, cause: &str) -> u64 {
        let json = self.json();
        let causes = json["lost"].as_object().unwrap().iter();
        causes.filter(|(name, _)| name.contains(cause)).map(|(_, ticks)| ticks.as_u64().unwrap()).sum()
    }
}

/// What a command printed on standard output, given that it succeeded.
#[track_caller]
pub fn succeed(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn signal(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id() as i32), signal).unwrap();
}

/// The state letter and the tracer of each thread of a process.
pub fn thread_states(pid: u32) -> Vec<(char, i32)> {
    let tasks = procfs::process::Process::new(pid as i32).unwrap().tasks().unwrap().flatten();
    tasks.filter_map(|task| task.status().ok()).map(|it| (it.state.chars().next().unwrap(), it.tracerpid)).collect()
}

/// Whether no thread of a process is stopped or traced.
pub fn is_free(pid: u32) -> bool {
    thread_states(pid).iter().all(|(state, tracer)| !matches!(state, 't' | 'T') && *tracer == 0)
}

/// The numbers with which a target answers a line of input.
pub fn ask(target: &mut Target) -> Vec<u64> {
    writeln!(target.child.stdin.as_mut().unwrap()).unwrap();
    target.line().split(' ').map(|number| number.parse().unwrap()).collect()
}

/// Folded stacks: frames, root first, and ticks.
pub struct Stacks {
    pub stacks: Vec<(Vec<String>, u64)>,
    pub about: String,
}

/// A frame without its file.
pub fn name(frame: &str) -> &str {
    frame.rsplit_once(" (").map_or(frame, |(name, _)| name)
}

impl Stacks {
    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|(_, ticks)| ticks).sum()
    }

    /// The ticks of the stacks whose frames' names pass `test`.
    pub fn count(&self, test: impl Fn(&[&str]) -> bool) -> u64 {
        let passes = |frames: &[String]| test(&Vec::from_iter(frames.iter().map(|frame| name(frame))));
        self.stacks.iter().filter(|(frames, _)| passes(frames)).map(|(_, ticks)| ticks).sum()
    }

    /// The ticks of the stacks that have the `;`-separated `names` in this order, with any others between.
    pub fn with(&self, names: &str) -> u64 {
        self.count(|frames| {
            let mut frames = frames.iter();
            names.split(';').all(|name| frames.any(|frame| *frame == name))
        })
    }

    /// Asserts that there are at least 50 ticks, and that at least `share` of them have `names`.
    #[track_caller]
    pub fn assert_most_have(&self, names: &str, share: f64) {
        let (with, total) = (self.with(names), self.total());
        assert!(total >= 50 && with as f64 >= share * total as f64, "{with} of {total} have {names}: {self}");
    }

    /// Asserts that `names` have this share of all ticks, within sampling error and `slack`.
    #[track_caller]
    pub fn assert_share(&self, names: &str, share: f64, slack: f64) {
        support::assert_share(&format!("{self}{names}"), self.with(names), self.total(), share, slack);
    }
}

impl std::fmt::Display for Stacks {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(formatter, "{}", self.about)?;
        let mut stacks = Vec::from_iter(&self.stacks);
        stacks.sort_by_key(|(_, ticks)| !ticks);
        for (frames, ticks) in stacks.iter().take(20) {
            let names = Vec::from_iter(frames.iter().map(|frame| name(frame))).join(";");
            writeln!(formatter, "{ticks:6} {names:.400}")?;
        }
        Ok(())
    }
}
