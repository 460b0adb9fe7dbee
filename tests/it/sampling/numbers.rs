//! Shares and counts that are right whatever the target's rhythm, and whatever holds us up.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::harness::{Setup, automatic, engines, signal, succeed};

#[test]
fn a_loop_with_the_period_of_the_tick_does_not_fool_it() {
    for setup in engines() {
        setup.record(&setup.native("locked_loop", &[]), "-r 100 -d 4").assert_share("a", 0.2, 0.02);
    }
}

#[test]
fn sleeping_threads_add_nothing_unless_asked_for() {
    for setup in engines() {
        let stacks = setup.record(&setup.native("sleepers", &["200", "1"]), "-r 500 -d 0.6");
        stacks.assert_most_have("busy", 1.0);
        let all = setup.stacks("--idle --threads");
        all.assert_share("idle", 200.0 / 202.0, 0.005);
        let sleepers = all.stacks.iter().filter(|(frames, _)| frames[0].contains("(sleeper)"));
        assert_eq!(sleepers.map(|(_, ticks)| ticks).sum::<u64>(), all.with("idle"));
    }
}

#[test]
fn threads_that_wait_for_a_core_count_as_running() {
    let busy = 3 * std::thread::available_parallelism().unwrap().get();
    for setup in engines() {
        let stacks = setup.record(&setup.native("sleepers", &["0", &busy.to_string()]), "-r 200 -d 1.5");
        let share = (stacks.with("busy") + setup.lost("late")) as f64 / (300 * busy) as f64;
        assert!((0.85..1.1).contains(&share), "{share}: {stacks}");
    }
}

#[test]
fn a_worker_that_wakes_from_a_long_sleep_is_seen() {
    for setup in engines() {
        let stacks = setup.record(&setup.native("pool", &[]), "-r 1000 -d 1.5");
        let (job, between) = (stacks.with("job"), stacks.with("between"));
        support::assert_share(&stacks.to_string(), job, job + between, 0.5, 0.05);
    }
}

#[test]
fn short_lived_threads_and_children_are_seen_roughly_in_proportion() {
    for setup in engines() {
        for (kind, lifetime) in [("thread", "1000"), ("thread", "30000"), ("child", "5000"), ("child", "100000")] {
            let stacks = setup.record(&setup.native("short_lived", &[kind, lifetime]), "-r 500 -d 1.2");
            let (brief, steady) = (stacks.with("brief") as f64, stacks.with("steady") as f64);
            assert!((0.25..0.7).contains(&(brief / (brief + steady))), "{kind} {lifetime}: {stacks}");
        }
    }
}

#[test]
fn time_in_system_calls_is_charged_to_their_caller() {
    for setup in automatic() {
        setup.record(&setup.native("in_kernel", &[]), "-r 1000 -d 2");
        setup.stacks("--since +0.7s").assert_share("transfer", 0.5, 0.03);
    }
    // Where the engine is named and cannot see it, it is counted as lost.
    let setup = Setup::user("perf");
    let stacks = setup.record(&setup.native("in_kernel", &[]), "-r 1000 -d 1.5");
    let unseen = setup.lost("kernel") + stacks.with("transfer");
    assert!((400..1000).contains(&unseen), "{unseen}: {stacks}");
}

#[test]
fn a_profiler_that_is_held_keeps_its_shares_and_its_duration() {
    for setup in engines() {
        let target = setup.native("split-c-gcc", &[]);
        let recorder = setup.attach(&target, "-r 2000 -d 2");
        std::thread::sleep(Duration::from_millis(300));
        signal(&recorder, Signal::SIGTSTP);
        std::thread::sleep(Duration::from_secs(1));
        signal(&recorder, Signal::SIGCONT);
        let output = recorder.wait_with_output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("of 2000 Hz achieved"));
        succeed(output);
        let stacks = setup.stacks("");
        stacks.assert_share("heavy", 0.7, 0.01);
        assert_eq!(setup.json()["duration_s"], 2.0);
        assert!((3700..4300).contains(&(stacks.total() + setup.lost(""))), "{setup}: {}", setup.json()["lost"]);
    }
}
