//! Python stacks, on every version and both engines.

use std::path::PathBuf;

use support::{PYTHONS, Target, need, python, tool, tools_dir};

use super::harness::{Setup, Stacks, automatic, name, python_engines, succeed};

/// conda's builds, and Debian's stripped one.
fn pythons() -> impl Iterator<Item = PathBuf> {
    PYTHONS.into_iter().filter_map(python).chain(tool("/usr/bin/python3").filter(|path| {
        let check = ["-c", "import sys; sys.exit(sys.version_info < (3, 11))"];
        std::process::Command::new(path).args(check).status().unwrap().success()
    }))
}

/// Records at 1 kHz with at least 99% of the ticks kept. A busy machine earns another try, as does chance:
/// on some versions over half a percent of the ticks find a frame half linked.
fn record_nearly_all(setup: &Setup, target: &Target) -> Stacks {
    for _ in 0..8 {
        let stacks = setup.record(target, "-r 1000 -d 1");
        let (lost, late) = (setup.lost(""), setup.lost("late"));
        assert!(lost - late <= 25, "{}", setup.json()["lost"]);
        if lost <= 10 && (980..=1030).contains(&stacks.total()) {
            return setup.stacks("--no-native");
        }
    }
    panic!("{setup}: {} ticks were kept, and these lost: {}", setup.json()["samples"], setup.json()["lost"]);
}

#[test]
fn no_stack_mixes_two_chains_of_tiny_calls() {
    let callers = |callee: &str| match callee {
        "leaf" => {
            &["top", "mapped", "inner", "generator", "awaited", "raises", "Box.__init__", "Box.__getitem__", "Box.size"]
                [..]
        }
        "inner" => &["generator"],
        "awaited" => &["coroutine"],
        _ => &["top"],
    };
    for (python, setup) in pythons().flat_map(|python| python_engines().map(move |setup| (python.clone(), setup))) {
        let target = setup.python(&python, "chains.py", &[]);
        let stacks = record_nearly_all(&setup, &target);
        // A frame is half linked for a few instructions, which only many thousands of ticks are sure to meet.
        setup.record(&target, "-r 10000 -d 1");
        for (frames, _) in stacks.stacks.iter().chain(&setup.stacks("--no-native").stacks) {
            let names = Vec::from_iter(frames.iter().map(|frame| name(frame)).filter(|name| *name != "[gc]"));
            let is_call = |pair: &[&str]| match (pair[0].split_once('_'), pair[1].split_once('_')) {
                (None, Some((_, "top"))) => true,
                (Some((one, caller)), Some((other, callee))) => one == other && callers(callee).contains(&caller),
                _ => false,
            };
            assert!(names[0] == "<module>" && names.windows(2).all(is_call), "{python:?}, {setup}: {names:?}");
        }
        stacks.assert_share("a_top", 0.5, 0.05);
        assert!(stacks.with("b_generator;b_inner") > 0 && stacks.with("a_coroutine;a_awaited") > 0, "{stacks}");
    }
}

#[test]
fn agents_are_named_by_their_real_class_and_never_mixed() {
    for version in ["3.12", "3.13", "3.14", "3.14t", "3.15"] {
        for setup in python_engines() {
            let stacks = record_nearly_all(&setup, &setup.python(&need!(python(version)), "tiny_agents.py", &[]));
            let chains = [
                ["[agent] Ant.step", "Insect.step", "ant_outer", "ant_inner"],
                ["[agent] Bee.step", "Bee.step", "bee_outer", "bee_inner"],
            ];
            let is_true = |frames: &[&str]| match frames.iter().position(|it| chains.as_flattened().contains(it)) {
                Some(first) => chains.iter().any(|chain| chain.starts_with(&frames[first..])),
                None => !frames.iter().any(|frame| frame.starts_with("[agent]")),
            };
            let collecting = |frames: &[&str]| frames.contains(&"[gc]");
            assert_eq!(
                stacks.count(|frames| is_true(frames) || collecting(frames)),
                stacks.total(),
                "{version} {stacks}"
            );
            stacks.assert_most_have("<module>;[step] Meadow;Meadow.step", 0.9);
            let (ants, bees) = (stacks.with("ant_outer"), stacks.with("bee_outer"));
            support::assert_share("ants", ants, ants + bees, 0.5, 0.03);
        }
    }
}

#[test]
fn python_and_c_frames_are_in_their_true_order() {
    for python in pythons() {
        for setup in python_engines() {
            let stacks = setup.record(&setup.python(&python, "callback.py", &[]), "-r 1000 -d 0.3");
            let in_order = |frames: &[&str]| {
                let at = |part: &str| frames.iter().position(|frame| frame.contains(part));
                let order = [at("<module>"), at("sort"), at("ffi_call"), at("qsort").or(at("msort")), at("compare")];
                order[0] == Some(0)
                    && order.is_sorted()
                    && frames.iter().rposition(|it| it.contains("ffi_call")) > order[4]
            };
            assert!(stacks.count(in_order) * 2 > stacks.total(), "{python:?} {stacks}");
            assert_eq!(stacks.with("compare;sort") + stacks.with("[truncated]"), 0, "{stacks}");
            // A few instructions of ctypes and libffi cannot be unwound. One tick in some thousands falls on them.
            assert!(stacks.with("[gap]") <= 4, "{python:?} {stacks}");
            assert_eq!(stacks.with("_PyEval_EvalFrameDefault"), 0);
            setup.stacks("--all-frames").assert_most_have("_PyEval_EvalFrameDefault;<module>;sort", 0.99);
        }
    }
}

#[test]
fn a_numpy_heavy_model_reaches_its_root() {
    for setup in python_engines() {
        let stacks = setup.record(&setup.python(&need!(python("3.13")), "vectorised.py", &[]), "-r 1000 -d 3");
        // OpenBLAS's hand-written kernels have no unwind information, and are among them.
        let whole = stacks.count(|frames| frames[0] == "<module>" && !frames.contains(&"[gap]"));
        assert!(whole as f64 >= 0.995 * stacks.total() as f64 && whole > 2000, "{whole}: {stacks}");
        let native_leaf = stacks.stacks.iter().filter(|(frames, _)| frames.last().unwrap().contains(".so"));
        assert!(native_leaf.map(|(_, ticks)| ticks).sum::<u64>() * 2 > stacks.total(), "{stacks}");
    }
}

#[test]
fn deep_recursion_reaches_the_root_and_counts_once() {
    for version in ["3.11", "3.13", "3.15"] {
        for (setup, arguments) in
            python_engines().map(|it| (it, &["5000"][..])).chain(automatic().map(|it| (it, &["1200", "c"][..])))
        {
            let stacks = setup.record(&setup.python(&need!(python(version)), "recursion.py", arguments), "-d 0.5");
            let depth = arguments[0].parse::<usize>().unwrap() + 3;
            let whole = stacks
                .count(|frames| frames[0] == "<module>" && frames.len() == depth && frames[depth - 1] == "bottom");
            assert!(whole > 30 && whole + 2 >= stacks.total(), "{version} {stacks}");
            let json = setup.json();
            let totals = json["functions"].as_array().unwrap().iter().map(|function| function["total"].as_u64());
            assert_eq!(totals.max().unwrap(), json["samples"].as_u64());
        }
    }
}

#[test]
fn frames_of_one_function_keep_their_own_lines_and_classes() {
    for setup in python_engines() {
        setup.record(&setup.python(&need!(python("3.13")), "relay.py", &[]), "-d 0.3");
        let stacks = setup.stacks("--lines --no-native");
        let (frames, _) = stacks.stacks.iter().max_by_key(|(_, ticks)| ticks).unwrap();
        let lines = frames.iter().filter(|it| it.starts_with("Ant.step")).filter_map(|it| it.rsplit(':').next());
        assert_eq!(String::from_iter(lines.take(8)), "9)9)11)9)9)11)9)9)", "{stacks}");
        assert!(frames.iter().any(|frame| frame.starts_with("[agent] Ant.step")), "{stacks}");
    }
}

#[test]
fn a_stack_past_the_limit_is_marked() {
    let setup = Setup::user("auto");
    let stacks = setup.record(&setup.python(&need!(python("3.13")), "recursion.py", &["60000"]), "-r 20 -d 0.5");
    assert!(stacks.total() > 0);
    assert_eq!(stacks.count(|frames| frames[0] == "[truncated]" && frames.last() == Some(&"bottom")), stacks.total());
}

#[test]
fn lines_and_names_equal_those_of_a_traceback() {
    for python in pythons() {
        for setup in python_engines() {
            let mut target = setup.python(&python, "lines.py", &[]);
            let expected = target.line();
            setup.record(&target, "-r 500 -d 0.2");
            let stacks = setup.stacks("--lines --no-native --cpu");
            let (frames, _) = stacks.stacks.iter().max_by_key(|(_, ticks)| ticks).unwrap();
            let short = |frame: &String| {
                let line = frame.rsplit_once(':').unwrap().1.trim_end_matches(')');
                format!("{}:{line}", name(frame).rsplit('.').next().unwrap())
            };
            let (stay, callers) = frames.split_last().unwrap();
            assert_eq!(Vec::from_iter(callers.iter().map(short)).join(";"), expected, "{python:?} {setup}");
            assert!(["stay (lines.py:10)", "stay (lines.py:11)"].contains(&stay.as_str()), "{stay}");
            stacks.assert_most_have("main;task;Outer.Inner.naïve_数;Outer.Inner.naïve_数.<locals>.generator", 0.9);
        }
    }
}

#[test]
fn sleeping_counts_where_nothing_runs() {
    for setup in python_engines() {
        let stacks = setup.record(&setup.python(&need!(python("3.13")), "sleeps.py", &[]), "-r 1000 -d 2");
        stacks.assert_most_have("<module>", 0.999);
        stacks.assert_share("panda", 0.2, 0.0);
        stacks.assert_share("cucumber", 0.8, 0.0);
        assert_eq!(stacks.with("[gap]"), 0, "{stacks}");
    }
}

#[test]
fn each_rule_for_who_gets_a_point_counts_its_threads() {
    for version in ["3.11", "3.12", "3.13", "3.14t", "3.15"] {
        for setup in python_engines() {
            let library = setup.built("libalpha.so");
            let target = setup.python(&need!(python(version)), "threads.py", &[library.to_str().unwrap()]);
            let running = setup.record(&target, "-r 300 -d 0.7");
            // Three threads want the cores, and each counts whether or not it has one.
            running.assert_share("holder", 1.0 / 3.0, 0.03);
            running.assert_share("released;alpha;work", 1.0 / 3.0, 0.03);
            assert!(
                running.count(|frames| frames.ends_with(&["start_thread", "alpha", "work"]) || frames.len() == 4) > 80
            );
            assert_eq!(running.with("sleeper"), 0);
            setup.stacks("--gil").assert_most_have("holder", 1.0);
            setup.stacks("--idle").assert_share("sleeper", 0.2, 0.05);
            assert_eq!(setup.stacks("--cpu").total(), running.total());
            let by_thread = setup.stacks("--threads --idle");
            let roots = std::collections::BTreeSet::from_iter(by_thread.stacks.iter().map(|(frames, _)| &frames[0]));
            assert_eq!(roots.len(), 5, "{by_thread}");
        }
    }
}

#[test]
fn code_without_unwind_rules_is_followed_or_keeps_its_leaf_and_all_python_frames() {
    for setup in python_engines() {
        let (library, python) = (setup.built("libalpha.so"), need!(python("3.13")));
        let record = |function| {
            let target = setup.python(&python, "no_unwind.py", &[library.to_str().unwrap(), function]);
            setup.record(&target, "-r 500 -d 0.3")
        };
        let stacks = record("sly");
        assert!(stacks.count(|frames| frames == ["<module>", "outer", "inner", "[gap]", "sly"]) > 100, "{stacks}");
        let stacks = record("bare");
        let is_whole =
            |frames: &[&str]| frames.starts_with(&["<module>", "outer", "inner"]) && frames.contains(&"ffi_call");
        assert!(stacks.count(|frames| is_whole(frames) && frames.ends_with(&["bare"])) > 100, "{stacks}");
        assert_eq!(stacks.with("[gap]"), 0, "{stacks}");
    }
}

#[test]
fn freed_functions_never_lend_their_names() {
    for version in ["3.11", "3.12", "3.14t", "3.15"] {
        for setup in python_engines() {
            setup.record(&setup.python(&need!(python(version)), "churn.py", &[]), "-r 1000 -d 0.7");
            let stacks = setup.stacks("--no-native");
            for (frames, _) in &stacks.stacks {
                let numbers = frames.iter().flat_map(|frame| frame.split('_').skip(1)).filter_map(|rest| rest.get(..6));
                let numbers = std::collections::BTreeSet::from_iter(numbers.filter_map(|it| it.parse::<u32>().ok()));
                assert!(numbers.len() <= 1, "{version} {setup}: {frames:?}");
            }
            let is_named =
                |frames: &[&str]| frames.len() == 3 && frames[1].starts_with("outer") && frames[2].starts_with("inner");
            assert!(stacks.count(is_named) * 4 > stacks.total(), "{version} {stacks}");
        }
    }
}

#[test]
fn an_awkward_name_is_one_frame() {
    let setup = Setup::user("auto");
    let stacks = setup.record(&setup.python(&need!(python("3.13")), "odd_names.py", &[]), "-d 0.3");
    let (frames, _) = stacks.stacks.iter().max_by_key(|(_, ticks)| ticks).unwrap();
    assert!(frames.len() == 2 && frames[1].contains("<&>") && frames[1].contains('名'), "{frames:?}");
    assert!(frames[1].len() < 10_000 && !frames[1].contains('\x1b'));
}

#[test]
fn python_is_found_however_it_is_started() {
    let python = need!(python("3.13"));
    let spin = "def spin():\n for _ in range(10**7): pass\nspin()";
    for setup in python_engines() {
        std::fs::write(setup.path("spin.py"), spin).unwrap();
        let copy = setup.path("simulator");
        succeed(setup.command("strip").arg(&python).arg("-o").arg(&copy).output().unwrap());
        let by_exec = "import os, sys; os.execv(sys.executable, [sys.executable, 'spin.py'])";
        let shell = format!("true; {} spin.py; true", python.display());
        let python = python.to_str().unwrap();
        for command in [&["sh", "-c", &shell][..], &[python, "-c", by_exec], &[copy.to_str().unwrap(), "spin.py"]] {
            let mut recorder = setup.recorder("-r 1000 --");
            succeed(recorder.args(command).env("PYTHONHOME", tools_dir().join("3.13")).output().unwrap());
            assert!(setup.stacks("").with("<module>;spin") > 30, "{command:?} {}", setup.stacks(""));
        }
    }
}

#[test]
fn an_embedded_shared_interpreter_shows_its_host() {
    let prefix = need!(python("3.12")).ancestors().nth(2).unwrap().to_owned();
    for setup in python_engines() {
        let mut compile = setup.command("cc");
        compile.arg(setup.script("embed.c")).args(["-O2", "-o", "host", "-lpython3.12"]);
        compile.arg(format!("-I{0}/include/python3.12", prefix.display())).arg(format!("-L{}/lib", prefix.display()));
        succeed(compile.arg(format!("-Wl,-rpath,{}/lib", prefix.display())).output().unwrap());
        let code = "def spin():\n print('up', flush=True)\n while True: pass\nspin()";
        let target = Target::start(setup.command(setup.path("host")).arg(code).env("PYTHONHOME", &prefix));
        setup.record(&target, "-r 500 -d 0.3").assert_most_have("main;host_loop;<module>;spin", 0.99);
    }
}

#[test]
fn an_unknown_python_gets_native_stacks_and_one_message() {
    let setup = Setup::user("auto");
    let code = "print('up', flush=True)\nwhile True: pass";
    let target = Target::start(setup.command(need!(python("3.10"))).args(["-c", code]));
    let output = setup.recorder(&format!("-p {} -r 500 -d 0.3", target.pid())).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("Python frames need CPython 3.11").count(), 1);
    succeed(output);
    setup.stacks("").assert_most_have("Py_BytesMain;_PyEval_EvalFrameDefault", 0.99);
}
