//! `daemon` and `top` leave a target as unharmed as `record` does. Both run on a host of their own.

use std::fs::File;
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};
use support::{Target, need, python, wait_until};

use super::harness::{Host, on_a_host};
use crate::sampling::harness::{Setup, ask, engines, is_free, python_engines, signal, succeed, thread_states};

/// `daemon` or `top`, with an engine and a user.
struct Watcher<'a> {
    host: &'a Host,
    setup: Setup,
    is_daemon: bool,
}

fn with_each<I: Iterator<Item = Setup>>(setups: fn() -> I, test: impl Fn(&Watcher) + Sync) {
    on_a_host(|host| {
        [true, false]
            .into_iter()
            .for_each(|is_daemon| setups().for_each(|setup| test(&Watcher { host, setup, is_daemon })));
    });
}

impl Watcher<'_> {
    /// Starts to sample `target`, and waits until that has begun.
    fn attach(&self, target: &Target) -> Child {
        let (command, sign) = match self.is_daemon {
            true => ("daemon --dir store", "following"),
            false => ("top --interval 0.05", "samples"),
        };
        let (engine, pid, log) =
            (self.setup.engine, self.host.pid(target), File::create(self.setup.path("log")).unwrap());
        let mut command = self.setup.spy(&format!("{command} --engine {engine} --rate 3000 --pid {pid}"));
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        wait_until("sampling begins", || self.log().contains(sign));
        child
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.setup.path("log")).unwrap()
    }

    /// Ends it, and asserts that it has seen `function`.
    #[track_caller]
    fn finish(&self, mut child: Child, function: &str) {
        signal(&child, SIGTERM);
        child.wait().unwrap();
        let report = || succeed(self.setup.spy("report store -f folded").output().unwrap());
        let seen = if self.is_daemon { report() } else { self.log() };
        assert!(seen.contains(function), "{}: {seen}", self.setup);
    }
}

#[test]
fn however_they_end_the_target_runs_on_untraced() {
    const ENDINGS: [Signal; 5] = [SIGINT, SIGTERM, SIGHUP, SIGKILL, SIGTSTP];
    with_each(engines, |watcher| {
        let (mut target, mut random) = (watcher.setup.native("sleepers", &["2", "1"]), fastrand::Rng::with_seed(9));
        let pid = watcher.host.pid(&target) as u32;
        for ending in ENDINGS.repeat(if watcher.setup.engine == "ptrace" { 4 } else { 1 }) {
            let mut child = watcher.attach(&target);
            std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
            signal(&child, ending);
            if ending == SIGTSTP {
                std::thread::sleep(Duration::from_millis(20));
                wait_until("the target is free while we are suspended", || is_free(pid));
                signal(&child, SIGKILL);
            }
            child.wait().unwrap();
            wait_until("the target is free", || is_free(pid));
            assert!(target.child.try_wait().unwrap().is_none());
        }
    });
}

#[test]
fn no_wait_is_interrupted() {
    with_each(engines, |watcher| {
        let mut target = watcher.setup.native("waits", &[]);
        let child = watcher.attach(&target);
        std::thread::sleep(Duration::from_millis(700));
        watcher.finish(child, "alternating");
        let counts = ask(&mut target);
        assert!(counts[0] == 0 && counts[1..].iter().all(|count| *count >= 10), "{}: {counts:?}", watcher.setup);
    });
}

#[test]
fn every_real_time_signal_is_delivered() {
    with_each(engines, |watcher| {
        let mut target = watcher.setup.native("realtime_signals", &[]);
        let child = watcher.attach(&target);
        assert_eq!(ask(&mut target), [30_000], "{}", watcher.setup);
        watcher.finish(child, "busy");
    });
}

#[test]
fn a_stopped_target_stays_stopped() {
    let python = need!(python("3.13"));
    with_each(python_engines, |watcher| {
        let target = watcher.setup.python(&python, "chains.py", &[]);
        let states = || thread_states(watcher.host.pid(&target) as u32);
        let child = watcher.attach(&target);
        for (order, state) in [(SIGCONT, 'R'), (SIGSTOP, 'T')].repeat(20) {
            signal(&target.child, order);
            wait_until("the target obeys", || states()[0].0 == state);
            std::thread::sleep(Duration::from_millis(5));
        }
        watcher.finish(child, "<module>");
        assert_eq!(states(), [('T', 0)], "{}", watcher.setup);
    });
}

#[test]
fn a_program_that_execs_itself_finishes() {
    with_each(engines, |watcher| {
        let script = format!("echo up; read line; exec {} 300 threaded", watcher.setup.built("execs").display());
        let mut target = Target::start(watcher.setup.command("sh").args(["-c", &script]));
        let mut child = watcher.attach(&target);
        drop(target.child.stdin.take());
        assert_eq!(target.line(), "done");
        assert!(target.child.wait().unwrap().success() && child.wait().unwrap().success(), "{}", watcher.log());
    });
}
