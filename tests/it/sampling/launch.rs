//! Launched commands are left alone, and no ending costs the outputs.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSEGV, SIGTERM, SIGTSTP};
use support::{Target, need, wait_until};

use super::harness::{Setup, automatic, engines, signal, succeed, thread_states};

#[test]
fn a_command_keeps_its_input_output_and_status() {
    for setup in engines() {
        let mut recorder = setup.recorder("-- sh -c").arg("cat; exit 7").stdin(Stdio::piped()).spawn().unwrap();
        recorder.stdin.take().unwrap().write_all(b"piped \xff").unwrap();
        let output = recorder.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"piped \xff"[..]));
        assert_eq!(setup.recorder("-- sh -c").arg("kill -SEGV $$").output().unwrap().status.code(), Some(139));
        assert_eq!(succeed(setup.recorder("-d 0.05 -- sh -c").arg("sleep 0.4; echo late").output().unwrap()), "late\n");
        assert_eq!(setup.json()["duration_s"], 0.05);
        succeed(setup.recorder("-- true").output().unwrap());
        setup.recorder("-r 1000 -- timeout 0.05").arg(setup.built("split-c-gcc")).output().unwrap();
        assert!(setup.stacks("").with("main;work") > 0, "{setup}");
    }
}

#[test]
fn a_command_inherits_nothing_of_ours() {
    let setup = Setup::user("auto");
    let show = ["sh", "-c", "grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; ls /proc/self/fd; env | sort"];
    let plain = succeed(setup.command(show[0]).args(&show[1..]).stdin(Stdio::null()).output().unwrap());
    assert_eq!(succeed(setup.recorder("--").args(show).output().unwrap()), plain);
}

#[test]
fn under_sudo_the_command_and_the_outputs_are_the_invoking_users() {
    let setup = need!(Setup::root("auto"));
    let mut recorder = setup.recorder("-o run.svg -- sh -c");
    recorder.arg("sleep 0.1; id -u; id -G").env("SUDO_UID", "65534").env("SUDO_GID", "65534");
    assert_eq!(succeed(recorder.output().unwrap()), "65534\n65534\n");
    assert_eq!(["run.mspy", "run.svg"].map(|name| setup.path(name).metadata().unwrap().uid()), [65534; 2]);
}

#[test]
fn with_no_options_ctrl_c_leaves_a_flame_graph_a_recording_and_a_table() {
    let setup = Setup::user("auto");
    let target = setup.native("split-c-gcc", &[]);
    let recorder = setup.spy(&format!("record --pid {}", target.pid())).spawn().unwrap();
    let recording = || {
        let mut files = std::fs::read_dir(setup.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        files.find(|path| path.extension().is_some_and(|it| it == "mspy"))
    };
    wait_until("sampling begins", || recording().is_some());
    std::thread::sleep(Duration::from_millis(300));
    signal(&recorder, SIGINT);
    let table = succeed(recorder.wait_with_output().unwrap());
    assert!(table.contains("% self") && table.contains("heavy (split-c-gcc)"), "{table}");
    succeed(setup.spy("report -o again.svg").arg(recording().unwrap()).output().unwrap());
    let [first, again] = ["flamegraph.svg", "again.svg"].map(|name| std::fs::read_to_string(setup.path(name)).unwrap());
    assert!(first == again && first.contains("heavy"));
}

#[test]
fn every_output_is_written_whatever_ends_the_run() {
    let setup = Setup::user("auto");
    for (ending, to_target) in [(SIGINT, false), (SIGTERM, false), (SIGHUP, false), (SIGSEGV, true), (SIGKILL, true)] {
        let target = setup.native("split-c-gcc", &[]);
        let recorder = setup.attach(&target, "-r 1000 -o run.svg -o run.folded");
        std::thread::sleep(Duration::from_millis(200));
        signal(if to_target { &target.child } else { &recorder }, ending);
        succeed(recorder.wait_with_output().unwrap());
        for name in ["run.svg", "run.folded"] {
            assert!(std::fs::read_to_string(setup.path(name)).unwrap().contains("heavy"), "{ending} {name}");
            std::fs::remove_file(setup.path(name)).unwrap();
        }
    }
}

#[test]
fn a_recorder_that_is_suspended_and_at_once_continued_goes_on() {
    let setup = Setup::user("ptrace");
    // Each thread that waits for a core has to be let go before the recorder can stop.
    let target = setup.native("sleepers", &["0", "8"]);
    let recorder = setup.attach(&target, "-r 1000");
    for _ in 0..10 {
        signal(&recorder, SIGTSTP);
        std::thread::sleep(Duration::from_millis(1));
        signal(&recorder, SIGCONT);
        std::thread::sleep(Duration::from_millis(100));
        assert!(thread_states(recorder.id()).iter().all(|(state, _)| *state != 'T'));
    }
    setup.interrupt(recorder).assert_most_have("busy", 0.99);
}

#[test]
fn a_killed_recorder_loses_about_a_second() {
    for setup in automatic() {
        let target = setup.native("split-c-gcc", &[]);
        let mut recorder = setup.attach(&target, "-r 500");
        std::thread::sleep(Duration::from_millis(2500));
        signal(&recorder, SIGKILL);
        recorder.wait().unwrap();
        assert!(setup.stacks("").with("main;work") > 500);
        let report = setup.spy("report run.mspy -f folded").output().unwrap();
        assert!(String::from_utf8_lossy(&report.stderr).contains("note:"), "{report:?}");
    }
}

#[test]
fn a_signal_to_the_recorder_alone_leaves_a_launched_command_running() {
    let setup = Setup::user("auto");
    let mut recorder = Target::start(setup.recorder("-r 500 --").arg(setup.built("split-c-gcc")));
    wait_until("sampling begins", || setup.path("run.mspy").exists());
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", recorder.pid())).unwrap();
    std::thread::sleep(Duration::from_millis(300));
    signal(&recorder.child, SIGTERM);
    assert_eq!(recorder.child.wait().unwrap().code(), Some(143));
    assert_eq!(procfs::process::Process::new(children.trim().parse().unwrap()).unwrap().stat().unwrap().state, 'R');
    setup.stacks("").assert_most_have("main;work", 0.9);
}

#[test]
fn a_full_disk_is_an_error_that_keeps_what_was_written() {
    let setup = Setup::user("auto");
    let mut target = setup.native("split-c-gcc", &[]);
    let mut limited = setup.command("prlimit");
    limited.arg("--fsize=9000").arg(setup.binary()).args(["record", "-r", "2000", "-d", "60", "-o", "run.mspy"]);
    let output = limited.args(["-p", &target.pid()]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("File too large"), "{output:?}");
    setup.stacks("").assert_most_have("main;work", 0.99);
    assert!(target.child.try_wait().unwrap().is_none());
}

#[test]
fn recorders_that_are_ranks_each_write_their_own_file() {
    let setup = Setup::user("auto");
    for rank in ["0", "1"] {
        let mut recorder = setup.recorder("-- sleep 0.05");
        succeed(recorder.env("PMI_RANK", rank).env("PMI_SIZE", "2").output().unwrap());
    }
    let names = Vec::from_iter(std::fs::read_dir(setup.folder.path()).unwrap().map(|it| it.unwrap().file_name()));
    assert!(["rank0.mspy", "rank1.mspy"].iter().all(|end| names.iter().any(|it| it.to_str().unwrap().ends_with(end))));
}
