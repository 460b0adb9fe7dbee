//! Each refusal is one clear message, and a forbidden engine gives way to the next.

use std::process::{Command, Output, Stdio};

use support::{need, python, tool, wait_until};

use super::harness::{Setup, automatic, succeed};

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, parts: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    assert!(status == 2 || message.lines().count() == 1, "{message}");
}

#[test]
fn a_target_that_cannot_be_had_is_refused_and_nothing_is_left_behind() {
    let setup = Setup::user("auto");
    assert_fails(&mut setup.recorder("-p 4194305"), 1, &["no running process 4194305"]);
    assert_fails(&mut setup.recorder("-- /no/such/program"), 1, &["cannot run /no/such/program", "No such file"]);
    let threaded = setup.native("sleepers", &["1", "0"]);
    let mut tasks = procfs::process::Process::new(threaded.child.id() as i32).unwrap().tasks().unwrap().flatten();
    let thread = tasks.find(|task| task.tid != task.pid).unwrap().tid;
    assert_fails(&mut setup.recorder(&format!("-p {thread}")), 1, &[&format!("--pid {}", threaded.pid())]);
    let roots = need!(Setup::root("auto")).native("sleepers", &["0", "0"]);
    assert_fails(&mut setup.recorder(&format!("-p {}", roots.pid())), 1, &["belongs to root", "`sudo`"]);
    assert!(!setup.path("run.mspy").exists());
}

#[test]
fn a_bad_command_line_or_output_is_refused_before_the_command_runs() {
    let setup = Setup::user("auto");
    for (words, part) in [
        ("", "--pid"),
        ("-p 0", "--pid"),
        ("-p 1 -r 0", "0.1 to"),
        ("-p 1 -d soon", "90s"),
        ("-p 1 -- true", "cannot be used"),
    ] {
        assert_fails(&mut setup.spy(&format!("record {words}")), 2, &[part]);
    }
    assert_fails(&mut setup.spy("record -o missing/run.svg -- touch ran"), 1, &["missing"]);
    assert_fails(&mut setup.spy("record -o /run.svg -- touch ran"), 1, &["/run.svg", "ermission denied"]);
    assert_fails(&mut setup.spy("record --engine bpf -- touch ran"), 1, &["bpf engine cannot run", "`sudo`"]);
    assert!(!setup.path("ran").exists());
}

fn forbidding(setup: &Setup, calls: &str, words: &str) -> Output {
    let _ = std::fs::remove_file(setup.path("run.mspy"));
    let mut command = setup.command(setup.built("forbid"));
    command.arg(calls).arg(setup.binary()).args(["record", "-r", "500", "-d", "0.3", "-o", "run.mspy"]);
    command.args(words.split(' ')).output().unwrap()
}

#[test]
fn a_forbidden_engine_gives_way_with_one_line_of_reason() {
    for setup in automatic() {
        let python = setup.python(&need!(python("3.13")), "chains.py", &[]);
        for (target, frames) in [(python, "<module>"), (setup.native("split-c-gcc", &[]), "main;work")] {
            let output = forbidding(&setup, "bpf,perf_event_open", &format!("-p {}", target.pid()));
            assert_eq!(String::from_utf8_lossy(&output.stderr).matches("using ptrace, since").count(), 1, "{output:?}");
            succeed(output);
            assert_eq!(setup.json()["engine"], "ptrace");
            setup.stacks("").assert_most_have(frames, 0.99);

            for (calls, more) in
                [("perf_event_open", " --engine perf"), ("bpf,perf_event_open,ptrace", ""), ("process_vm_readv", "")]
            {
                let output = forbidding(&setup, calls, &format!("-p {}{more}", target.pid()));
                assert_eq!(output.status.code(), Some(1));
                assert!(String::from_utf8_lossy(&output.stderr).contains("--cap-add"), "{output:?}");
            }
        }
    }
}

#[test]
fn no_system_call_newer_than_linux_4_18_is_needed() {
    for setup in automatic() {
        let python = setup.python(&need!(python("3.13")), "chains.py", &[]);
        succeed(forbidding(&setup, "bpf,newer", &format!("-o run.html -p {}", python.pid())));
        setup.stacks("").assert_most_have("<module>", 0.99);
        let native = setup.built("split-c-gcc");
        forbidding(&setup, "bpf,newer", &format!("-- timeout 0.4 {}", native.display()));
        assert_eq!(setup.json()["engine"], "perf");
        setup.stacks("").assert_most_have("__libc_start_call_main;main;work", 0.9);
    }
}

/// The recorder alone sees a low limit, in a file that is mounted over the kernel's.
#[test]
fn a_rate_that_the_kernel_would_throttle_is_left_to_ptrace() {
    let (unshare, setup) = (need!(tool("unshare")), need!(Setup::root("auto")));
    let target = setup.native("split-c-gcc", &[]);
    let limited = |limit: &str, words: &str| {
        std::fs::write(setup.path("limit"), limit).unwrap();
        let script = format!(
            "mount --bind limit /proc/sys/kernel/perf_event_max_sample_rate && exec {} record -r 1000 -p {} {words}",
            setup.binary().display(),
            target.pid()
        );
        let mut command = setup.command(&unshare);
        command.args(["--mount", "sh", "-c", &script]).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    assert_fails(&mut limited("1000", "--engine perf"), 1, &["throttles", "--rate 500"]);
    let recorder = limited("100000", "-d 1.5 -o run.mspy").spawn().unwrap();
    wait_until("sampling begins", || setup.path("run.mspy").metadata().is_ok_and(|file| file.len() > 0));
    std::fs::write(setup.path("limit"), "1000").unwrap();
    let output = recorder.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("using ptrace, since").count(), 1, "{output:?}");
    assert!(setup.json()["engine"].as_str().unwrap().contains("ptrace"));
    setup.stacks("").assert_share("heavy", 0.7, 0.02);
}

#[test]
fn threads_past_the_limit_are_left_out_and_said_to_be() {
    let setup = Setup::user("auto");
    let target = setup.native("sleepers", &["20100", "0"]);
    let mut limited = setup.command("prlimit");
    limited.args(["--data=1000000000", "--cpu=40"]).arg(setup.binary());
    succeed(limited.args(["record", "-d", "1", "-o", "run.mspy", "-p", &target.pid()]).output().unwrap());
    assert!(setup.json()["notices"].to_string().contains("only 20000 of the threads"));
    setup.stacks("--idle").assert_most_have("idle", 0.99);
}

#[test]
fn with_no_memory_to_lock_every_thread_is_still_sampled() {
    let setup = Setup::user("auto");
    let target = setup.native("sleepers", &["0", "40"]);
    let mut limited = setup.command("prlimit");
    limited.arg("--memlock=0").arg(setup.binary()).args(["record", "-d", "1.5", "-o", "run.mspy", "-p", &target.pid()]);
    succeed(limited.output().unwrap());
    let stacks = setup.stacks("--threads --cpu");
    assert_eq!(std::collections::BTreeSet::from_iter(stacks.stacks.iter().map(|(frames, _)| &frames[0])).len(), 40);
}
