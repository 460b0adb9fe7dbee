//! Whole process trees, also in other namespaces.

use std::io::Write;

use support::{Target, need, python, tool};

use super::harness::{Setup, automatic, engines, succeed};

#[test]
fn pools_and_native_children_are_followed_and_a_waiting_parent_adds_nothing() {
    for (version, method) in [("3.11", "fork"), ("3.13", "fork"), ("3.13", "spawn"), ("3.14", "forkserver")] {
        for setup in automatic() {
            let native = setup.built("split-c-gcc");
            let mut target = setup.python(&need!(python(version)), "pools.py", &[method, native.to_str().unwrap()]);
            let recorder = setup.attach(&target, "-r 300");
            writeln!(target.child.stdin.as_mut().unwrap()).unwrap();
            succeed(recorder.wait_with_output().unwrap());
            let stacks = setup.stacks("");
            assert!(
                stacks.with("simulate") + setup.lost("") > 250 && stacks.with("main;work") > 50,
                "{method} {stacks}"
            );
            assert!(stacks.with("Pool.map") < 20, "{stacks}");
            let by_process = setup.stacks("--processes");
            let workers =
                by_process.stacks.iter().filter(|(frames, _)| frames.iter().any(|it| it.starts_with("simulate")));
            assert_eq!(std::collections::BTreeSet::from_iter(workers.map(|(frames, _)| &frames[0])).len(), 2);
        }
    }
}

#[test]
fn descendants_can_be_left_out_and_several_pids_named() {
    let setup = Setup::user("auto");
    let shell =
        Target::start(setup.command("sh").arg("-c").arg(format!("{}; true", setup.built("split-c-gcc").display())));
    setup.record(&shell, "-r 500 -d 0.3").assert_most_have("main;work", 0.99);
    assert_eq!(setup.record(&shell, "-d 0.2 --no-subprocesses").with("work"), 0);
    let other = setup.native("locked_loop", &[]);
    let both = setup.record(&shell, &format!("-p {} -r 500 -d 0.5", other.pid()));
    assert!(both.with("heavy") > 50 && both.with("b") > 50, "{both}");
}

#[test]
fn a_process_whose_main_thread_has_exited_is_sampled() {
    for setup in engines() {
        let stacks = setup.record(&setup.native("main_exits", &[]), "-r 500 -d 0.6");
        stacks.assert_most_have("survivor;work", 0.6);
    }
}

#[test]
fn a_target_in_its_own_namespaces_is_named_from_its_own_files() {
    let (unshare, python) = (need!(tool("unshare")), need!(python("3.13")));
    for setup in Setup::root("bpf").into_iter().chain(Setup::root("ptrace")) {
        std::fs::create_dir(setup.path("private")).unwrap();
        let (library, script) = (setup.built("libalpha.so"), setup.script("threads.py"));
        let inside = format!(
            "mount -t tmpfs none private && cp {} private/only.so && exec {} {} $PWD/private/only.so",
            library.display(),
            python.display(),
            script.display()
        );
        let mut command = setup.command(&unshare);
        let target = Target::start(command.args(["--mount", "--pid", "--fork", "--kill-child", "sh", "-c", &inside]));
        let recorder = setup.attach(&target, "-r 300");
        std::thread::sleep(std::time::Duration::from_millis(400));
        drop(target);
        succeed(recorder.wait_with_output().unwrap());
        let stacks = setup.stacks("");
        assert!(stacks.with("released;alpha;work") > 30 && stacks.with("holder") > 30, "{stacks}");
    }
}

#[test]
fn every_engine_works_inside_a_pid_namespace() {
    let unshare = need!(tool("unshare"));
    for setup in ["bpf", "perf", "ptrace"].into_iter().filter_map(Setup::root) {
        let mut command = setup.command(&unshare);
        command.args(["--pid", "--fork", "--mount-proc"]).arg(setup.binary());
        command.args(["record", "--engine", setup.engine, "-r", "500", "-o", "run.mspy", "--", "timeout", "0.4"]);
        assert_eq!(command.arg(setup.built("split-c-gcc")).output().unwrap().status.code(), Some(124));
        setup.stacks("").assert_most_have("main;work", 0.9);
    }
}

#[test]
fn a_reused_pid_is_not_taken_for_the_old_process() {
    let unshare = need!(tool("unshare"));
    let setup = need!(Setup::root("auto"));
    // The recorder is held while its second target dies and a stranger takes that pid.
    let script = r#"
        sleep 30 & keeper=$!
        ./split-c-gcc >/dev/null & old=$!
        ./modelly-spy record -r 500 -p $keeper -p $old -o run.mspy & spy=$!
        until [ -s run.mspy ]; do sleep 0.01; done; sleep 0.3
        kill -STOP $spy; kill $old; wait $old
        ./with_pid $old ./locked_loop >/dev/null || exit 1
        kill -CONT $spy; sleep 0.5; kill -INT $spy; wait $spy"#;
    let _files = (setup.binary(), setup.built("split-c-gcc"), setup.built("locked_loop"), setup.built("with_pid"));
    succeed(setup.command(unshare).args(["--pid", "--fork", "--mount-proc", "sh", "-c", script]).output().unwrap());
    let stacks = setup.stacks("");
    assert!(stacks.with("heavy") > 30 && stacks.with("b") == 0, "{stacks}");
}

#[test]
fn memory_and_descriptors_level_off_over_thousands_of_children() {
    let setup = Setup::user("auto");
    let target = setup.native("short_lived", &["child", "300"]);
    let recorder = setup.attach(&target, "-r 2000");
    let process = procfs::process::Process::new(recorder.id() as i32).unwrap();
    let after = |seconds| {
        std::thread::sleep(std::time::Duration::from_secs(seconds));
        (process.status().unwrap().rssanon.unwrap(), process.fd_count().unwrap())
    };
    let (early, late) = (after(2), after(5));
    setup.interrupt(recorder);
    assert!(late.0 < early.0 + 4000 && late.1 < early.1 + 40, "{early:?}, then {late:?}");
}
