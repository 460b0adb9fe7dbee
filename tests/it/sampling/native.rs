//! Native stacks, for programs as people build them.

use std::process::Command;

use nix::sys::signal::Signal;
use support::{Target, need, python, tool, wait_until};

use super::harness::{Setup, automatic, engines, name, signal, succeed, thread_states};

#[test]
fn a_known_split_is_found_in_every_kind_of_build() {
    let kinds = "gcc unoptimised frame-pointers no-pie static lto debug-frame gold mold clang";
    let in_c = kinds.split(' ').map(|kind| (format!("split-c-{kind}"), "_start;main;heavy;work", "main;light;work"));
    let others = [
        ("split-cpp", "main;sim::heavy;sim::Solver<7000>::advance;sim::Solver<7000>::relax;work", "main;sim::light"),
        ("split-fortran", "_start;main;solver::heavy;solver::work", "main;solver::light"),
        ("split-rust", "_start;split::main;split::heavy;split::work", "split::main;split::light"),
    ];
    for tool_name in ["g++", "gfortran", "clang", "ld.lld", "mold", "rustc"] {
        need!(tool(tool_name));
    }
    let setup = Setup::user("auto");
    for (program, heavy, light) in in_c.chain(others.map(|(program, heavy, light)| (program.into(), heavy, light))) {
        let stacks = setup.record(&setup.native(&program, &[]), "-r 2000 -d 0.6");
        stacks.assert_share(heavy, 0.7, 0.02);
        stacks.assert_share(light, 0.3, 0.02);
        assert_eq!(setup.json()["engine"], "perf", "{program}");
    }
}

#[test]
fn every_engine_finds_the_split() {
    for setup in engines().chain(Setup::root("perf")).chain(Setup::root("ptrace")) {
        let stacks = setup.record(&setup.native("split-c-gcc", &[]), "-r 1000 -d 1");
        stacks.assert_share("_start;main;heavy;work", 0.7, 0.01);
        stacks.assert_most_have("_start;main", 1.0);
        assert_eq!(setup.json()["engine"], setup.engine);
    }
}

#[test]
fn an_openmp_region_is_a_frame_of_its_own_on_every_thread() {
    need!(tool("gfortran"));
    let setup = Setup::user("auto");
    let stacks = setup.record(&setup.native("split-openmp", &[]), "-r 1000 -d 1");
    stacks.assert_share("solver::heavy", 0.7, 0.03);
    stacks.assert_share("main;GOMP_parallel", 0.5, 0.05);
    let in_region =
        |frames: &[&str]| frames.iter().any(|frame| frame.to_lowercase().contains("omp") && !frame.contains("GOMP"));
    assert!(stacks.count(in_region) * 100 >= stacks.total() * 99, "{stacks}");
}

#[test]
fn a_function_without_a_symbol_is_one_frame() {
    let setup = Setup::user("auto");
    let stacks = setup.record(&setup.native("split-c-stripped", &[]), "-r 1000 -d 0.5");
    let leaves =
        Vec::from_iter(stacks.stacks.iter().filter(|(_, ticks)| *ticks > 20).map(|(it, _)| it.last().unwrap()));
    assert!(leaves.len() == 2 && leaves[0] == leaves[1] && leaves[0].starts_with("0x"), "{stacks}");
}

#[test]
fn deep_and_wide_stacks_reach_main() {
    for setup in automatic() {
        let deep = setup.record(&setup.native("deep", &["5000"]), "-d 0.6");
        let whole =
            deep.count(|frames| frames[0] == "_start" && frames.iter().filter(|it| **it == "descend").count() == 5000);
        assert!(whole > 50 && whole == deep.total(), "{deep}");
        setup.record(&setup.native("deep", &["0"]), "-d 0.6").assert_most_have("_start;main;wide;bottom", 1.0);
    }
    let setup = Setup::user("perf");
    setup.record(&setup.native("deep", &["5000"]), "-d 0.6").assert_most_have("[truncated];descend;bottom", 1.0);
}

#[test]
fn signal_handlers_and_the_vdso_unwind() {
    for (setup, arguments) in engines().map(|it| (it, &[][..])).chain(automatic().map(|it| (it, &["own stack"][..]))) {
        let stacks = setup.record(&setup.native("handler", arguments), "-r 1000 -d 0.4");
        stacks.assert_most_have("_start;main;interrupted;on_signal", 0.97);
        assert!(stacks.stacks.iter().any(|(frames, _)| frames.last().unwrap().contains("vdso")), "{stacks}");
    }
}

#[test]
fn run_time_code_is_named_from_its_map() {
    let setup = Setup::user("auto");
    let target = setup.native("jit", &[]);
    let stacks = setup.record(&target, "-r 500 -d 0.3");
    std::fs::remove_file(format!("/tmp/perf-{}.map", target.pid())).unwrap();
    stacks.assert_most_have("_start;main;caller;julia_advance_12", 0.99);
}

#[test]
fn functions_that_numba_compiles_are_named_and_unwound_as_they_come() {
    for setup in automatic() {
        let stacks = setup.record(&setup.python(&need!(python("3.12")), "compiled.py", &[]), "-r 500 -d 1.5");
        let nested = format!("call_cfunc;cpython::__main__::late{}", ";__main__::late".repeat(4));
        assert!(stacks.with("cpython::__main__::early;__main__::early") > 50 && stacks.with(&nested) > 50, "{stacks}");
        assert_eq!(stacks.with(&format!("{nested};__main__::late")), 0, "{stacks}");
        assert!(stacks.with("[unknown]") * 50 < stacks.total(), "{stacks}");
    }
}

#[test]
fn a_thread_that_never_runs_python_is_not_stopped() {
    let setup = Setup::user("auto");
    let library = setup.built("libalpha.so");
    let target = setup.python(&need!(python("3.13")), "threads.py", &[library.to_str().unwrap()]);
    let stacks = setup.record(&target, "-r 300 -d 1");
    assert_eq!(setup.json()["engine"], "perf+ptrace");
    assert!(["holder", "released;alpha"].iter().all(|frames| stacks.with(frames) > 100), "{stacks}");
    assert!(stacks.count(|frames| frames.contains(&"alpha") && !frames.contains(&"released")) > 100, "{stacks}");
}

#[test]
fn a_stopped_process_shows_the_frames_that_eu_stack_does() {
    let eu_stack = need!(tool("eu-stack"));
    let setup = Setup::user("auto");
    for (program, arguments) in [("split-c-gcc", &[][..]), ("split-c-unoptimised", &[]), ("deep", &["100"])] {
        let target = setup.native(program, arguments);
        std::thread::sleep(std::time::Duration::from_millis(50));
        signal(&target.child, Signal::SIGSTOP);
        wait_until("it stops", || thread_states(target.child.id()) == [('T', 0)]);
        let stacks = setup.record(&target, "-d 0.1");
        assert_eq!(thread_states(target.child.id()), [('T', 0)]);
        let theirs = succeed(setup.command(&eu_stack).args(["-i", "-p", &target.pid()]).output().unwrap());
        let theirs =
            Vec::from_iter(theirs.lines().filter_map(|line| line.strip_prefix('#')?.split_whitespace().nth(2)));
        let ours = Vec::from_iter(stacks.stacks[0].0.iter().rev().map(|frame| name(frame)));
        let to_main = |frames: &[&str]| frames.split(|frame| *frame == "main").next().unwrap().join(";");
        assert_eq!((to_main(&ours), ours.len(), ours.last()), (to_main(&theirs), theirs.len(), theirs.last()));
    }
}

#[test]
fn a_library_in_the_place_of_a_closed_one_gets_its_own_names() {
    for setup in engines() {
        let libraries = ["libalpha.so", "libomega.so"].map(|name| setup.built(name));
        let stacks =
            setup.record(&setup.native("swap", &libraries.each_ref().map(|it| it.to_str().unwrap())), "-r 1000 -d 1");
        assert_eq!(stacks.with("with_alpha;omega") + stacks.with("with_omega;alpha"), 0, "{stacks}");
        stacks.assert_share("with_alpha;alpha", 0.47, 0.08);
        stacks.assert_share("with_omega;omega", 0.47, 0.08);
    }
}

#[test]
fn files_that_were_replaced_keep_their_own_names() {
    for setup in automatic() {
        let library = setup.built("libalpha.so");
        let target = setup.native("swap", &[library.to_str().unwrap()]);
        std::fs::rename(setup.built("libomega.so"), &library).unwrap();
        std::fs::rename(setup.built("deep"), setup.path("swap")).unwrap();
        let stacks = setup.record(&target, "-r 500 -d 0.3");
        stacks.assert_most_have("_start;main;with_alpha;alpha", 0.95);
        assert_eq!(stacks.with("omega"), 0);
    }
}

#[test]
fn broken_debug_information_costs_one_warning_and_no_stacks() {
    let setup = Setup::user("auto");
    std::fs::write(setup.path("noise"), Vec::from_iter((0..4000u32).map(|n| (n * n / 7) as u8))).unwrap();
    let mut damage = setup.command("objcopy");
    succeed(
        damage
            .args(["--update-section", ".debug_info=noise"])
            .arg(setup.built("split-c-gcc"))
            .arg("broken")
            .output()
            .unwrap(),
    );
    let target = Target::start(&mut setup.command(setup.path("broken")));
    let output = setup.recorder(&format!("-p {} -r 500 -d 0.3", target.pid())).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("broken may be missing").count(), 1, "{output:?}");
    setup.stacks("").assert_most_have("_start;main;work", 0.99);
}

#[test]
fn the_pair_kernel_of_lammps_has_the_share_in_its_own_table() {
    let (setup, lammps) = (Setup::user("auto"), need!(tool("lmp")));
    let input = std::fs::read_to_string(need!(tool("/usr/share/lammps/examples/melt/in.melt"))).unwrap();
    std::fs::write(setup.path("in.melt"), input.replace("250", "2500")).unwrap();
    let mut recorder: Command = setup.recorder("-r 1000 --no-subprocesses --");
    recorder.arg(lammps).args(["-in", "in.melt", "-log", "none"]).env("OMPI_MCA_btl", "self");
    let output = recorder.output().unwrap();
    let (said, table) = (String::from_utf8_lossy(&output.stderr).into_owned(), succeed(output));
    let row = table.lines().find(|line| line.starts_with("Pair ")).unwrap();
    let theirs = row.rsplit('|').next().unwrap().trim().parse::<f64>().unwrap() / 100.0;
    let stacks = setup.stacks("--cpu");
    let ours = stacks.with("LAMMPS_NS::Verlet::run;LAMMPS_NS::PairLJCut::compute") as f64
        / stacks.with("LAMMPS_NS::Verlet::run") as f64;
    assert!((ours - theirs).abs() < 0.03, "{ours} and {theirs}");
    assert!(stacks.with("[truncated]") * 100 < stacks.total(), "{stacks}");
    // It links an interpreter that it does not start, and so need not be stopped.
    assert!(setup.json()["engine"].as_str().unwrap().contains("perf"));
    assert!(!said.contains("bpf"), "{said}");
}
