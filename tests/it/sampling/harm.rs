//! The target runs on as if we had never been there.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};
use support::{Target, need, python, tool, wait_until};

use super::harness::{Setup, ask, engines, is_free, python_engines, signal, succeed, thread_states};

#[test]
fn however_the_profiler_ends_the_target_runs_on_untraced() {
    let mut random = fastrand::Rng::with_seed(9);
    for setup in engines() {
        let mut target = setup.native("sleepers", &["2", "1"]);
        for attach in 0..if setup.engine == "ptrace" { 200 } else { 40 } {
            let ending = [None, Some(SIGINT), Some(SIGTERM), Some(SIGHUP), Some(SIGKILL), Some(SIGTSTP)][attach % 6];
            let mut recorder = setup.attach(&target, if ending.is_some() { "-r 5000" } else { "-r 5000 -d 0.01" });
            std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
            ending.into_iter().for_each(|ending| signal(&recorder, ending));
            if ending == Some(SIGTSTP) {
                wait_until("the profiler stops", || {
                    thread_states(recorder.id()).iter().all(|(state, _)| *state == 'T')
                });
                assert!(is_free(target.child.id()), "{setup}: {:?}", thread_states(target.child.id()));
                signal(&recorder, SIGKILL);
            }
            let status = recorder.wait().unwrap();
            assert_eq!(status.success(), !matches!(ending, Some(SIGKILL | SIGTSTP)), "{setup} {ending:?}");
            wait_until("the target is free", || is_free(target.child.id()));
            assert!(target.child.try_wait().unwrap().is_none());
        }
    }
}

#[test]
fn no_wait_is_interrupted_and_time_outs_still_expire() {
    for setup in engines() {
        let mut target = setup.native("waits", &[]);
        let stacks = setup.record(&target, "-r 5000 -d 1.5");
        let counts = ask(&mut target);
        assert!(counts[0] == 0 && counts[1..4].iter().all(|n| *n >= 20) && counts[4] > 1000, "{setup}: {counts:?}");
        assert!(stacks.with("alternating;work") > 200, "{stacks}");
    }
}

#[test]
fn every_queued_real_time_signal_is_delivered() {
    for setup in engines() {
        let mut target = setup.native("realtime_signals", &[]);
        let recorder = setup.attach(&target, "-r 3000");
        assert_eq!(ask(&mut target), [30_000], "{setup}");
        succeed(recorder.wait_with_output().unwrap());
        assert!(setup.stacks("").with("busy") > 100);
    }
}

#[test]
fn a_target_that_its_user_stops_and_continues_stays_as_it_was_left() {
    for setup in python_engines() {
        let target = setup.python(&need!(python("3.13")), "chains.py", &[]);
        let recorder = setup.attach(&target, "-r 3000");
        let is_stopped = || thread_states(target.child.id()) == [('T', 0)];
        for _ in 0..60 {
            signal(&target.child, SIGSTOP);
            wait_until("the target stops", is_stopped);
            std::thread::sleep(Duration::from_millis(5));
            assert!(thread_states(target.child.id())[0].0 != 'R' || is_stopped(), "{setup}");
            signal(&target.child, SIGCONT);
            wait_until("the target runs", || thread_states(target.child.id())[0].0 == 'R');
            std::thread::sleep(Duration::from_millis(5));
        }
        signal(&target.child, SIGSTOP);
        setup.interrupt(recorder).assert_most_have("<module>", 0.99);
        wait_until("the target is left stopped", is_stopped);
        setup.record(&target, "-r 500 -d 0.2").assert_most_have("<module>", 1.0);
        assert!(is_stopped());
    }
}

#[test]
fn a_program_that_execs_itself_thousands_of_times_finishes() {
    for setup in engines() {
        for arguments in [&["2000"][..], &["300", "threaded"]] {
            let output = setup.recorder("-r 3000 --").arg(setup.built("execs")).args(arguments).output().unwrap();
            assert_eq!(succeed(output), "done\n", "{setup}");
        }
    }
}

#[test]
fn a_seeded_model_gives_the_same_result() {
    let python = need!(python("3.13"));
    let plain = Setup::user("auto");
    let expected = succeed(plain.command(&python).arg(plain.script("seeded.py")).output().unwrap());
    for setup in python_engines() {
        let output = setup.recorder("-r 2000 --").arg(&python).arg(setup.script("seeded.py")).output().unwrap();
        assert_eq!(succeed(output), expected);
        assert!(setup.stacks("").with("BoltzmannWealth.step") > 20);
    }
}

#[test]
fn two_profilers_share_a_target() {
    let setups = [Setup::user("ptrace"), Setup::user("ptrace"), Setup::user("perf")];
    let target = setups[0].native("split-c-gcc", &[]);
    let recorders = setups.each_ref().map(|setup| setup.attach(&target, "-r 500 -d 1"));
    for (setup, recorder) in setups.iter().zip(recorders) {
        succeed(recorder.wait_with_output().unwrap());
        setup.stacks("").assert_share("heavy", 0.7, 0.02);
    }
}

#[test]
fn a_debugger_that_holds_the_target_is_named_or_does_not_matter() {
    let gdb = need!(tool("gdb"));
    let (stopping, ticking) = (Setup::user("ptrace"), Setup::user("auto"));
    let target = stopping.native("split-c-gcc", &[]);
    let _debugger =
        Target::spawn(stopping.command(gdb).args(["-batch", "-nx", "-ex", "continue", "-p", &target.pid()]));
    wait_until("gdb runs it", || matches!(thread_states(target.child.id())[..], [('R', tracer)] if tracer != 0));
    let refused = stopping.recorder(&format!("-p {} -d 1", target.pid())).output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("gdb (pid "), "{refused:?}");
    ticking.record(&target, "-r 500 -d 0.4").assert_most_have("main;work", 0.95);
}
