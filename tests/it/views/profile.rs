//! Which samples count, and what their frames are called.

use modelly_spy::profile::{Feed, Profile, Timelines, View};
use modelly_spy::recording::schema::{Loss, Sample, flag};

use super::run::START_US;
use super::{MadeRun, Place};

const RULES: &str = "[[rule]]\nrole = 'step'\nfunction = 'advance'\n";
const MIXED: &str = "start@/python;main#3;eval@/python;dot@/env/site-packages/numpy/a.py#8;gemm@/lib/libblas.so.3#40 2";

#[test]
fn each_rule_gives_its_threads_a_point() {
    let mut run = MadeRun::new(100);
    run.header().rules.push(RULES.into());
    for (stack, flags) in [
        ("holds", flag::RUNNING | flag::GIL),
        ("runs", flag::RUNNING),
        ("last", flag::RAN_LAST),
        ("advance<Town>;waits", 0),
        ("pool", 0),
    ] {
        run.flags = flags;
        run.ticks(stack, 1);
    }
    let place = Place::with_run(run);
    assert_eq!(place.stacks("in.mspy"), ["[step] Town;advance;waits 1", "holds 1", "last 1", "runs 1"]);
    assert_eq!(place.stacks("in.mspy --idle").len(), 5);
    assert_eq!(place.stacks("in.mspy --cpu"), ["holds 1", "runs 1"]);
    assert_eq!(place.stacks("in.mspy --gil"), ["holds 1"]);
}

#[test]
fn options_choose_the_frames() {
    let place = Place::with_run(MadeRun::of(MIXED));
    for (options, expected) in [
        ("", "main;dot (numpy/a.py);gemm (libblas.so.3) 2"),
        ("--lines", "main (model.py:3);dot (numpy/a.py:8);gemm (kernel.c:40) 2"),
        ("--no-native", "main;dot (numpy/a.py) 2"),
        ("--all-frames", "start (python);main;eval (python);dot (numpy/a.py);gemm (libblas.so.3) 2"),
        ("--user-code", "main 2"),
        ("--user-code --focus gemm", "main 2"),
        ("--no-native --reverse", "dot (numpy/a.py);main 2"),
        ("--user-code -t --processes", "process 100;thread 100 (main);main 2"),
    ] {
        assert_eq!(place.stacks(&format!("in.mspy {options}")), [expected], "{options}");
    }
}

#[test]
fn hidden_frames_leave_their_ticks_in_the_total() {
    let place = Place::with_run(MadeRun::of(
        "spin@/lib/libgomp.so.1 2\nboot@/python 1\n[truncated];solve@/bin/sim;exp@/lib/libm.so.6 4",
    ));
    assert_eq!(place.stacks("in.mspy --no-native"), ["[no Python frames] 3", "[truncated] 4"]);
    assert_eq!(place.stacks("in.mspy --user-code"), ["[no user code] 3", "[truncated];solve (sim) 4"]);
    assert_eq!(place.stacks("in.mspy")[0], "[interpreter] 1");
}

#[test]
fn labels_take_no_self_time_but_the_collector_has_its_own() {
    let mut run = MadeRun::of("advance<Town> 3");
    run.flags |= flag::GC;
    run.ticks("advance<Town>;0x10@/python;traverse@/lib/libext.so", 1);
    let place = Place::with_run(run);
    place.put("rules.toml", RULES);
    assert_eq!(place.stacks("in.mspy --rules rules.toml"), ["[step] Town;advance 3", "[step] Town;advance;[gc] 1"]);
    assert_eq!(place.totals("in.mspy --rules rules.toml")["[step] Town"], (0, 4));
}

#[test]
fn two_files_with_one_name_stay_apart() {
    let place = Place::with_run(MadeRun::of("f@/work/a/util.py 1\nf@/work/b/util.py 2"));
    assert_eq!(place.stacks("in.mspy"), ["f (b/util.py) 2", "f (util.py) 1"]);
}

#[test]
fn filters_choose_the_samples() {
    let mut run = MadeRun::of("setup 100");
    for (step, pid, parent, rank, name) in
        [(1, 200, 100, Some(0), "a"), (2, 300, 200, Some(1), "b"), (3, 400, 100, None, "c")]
    {
        run.step = Some(step);
        run.on_thread(pid, parent, rank, pid + 1, name).ticks(name, 100);
    }
    let place = Place::with_run(run);
    for (options, expected) in [
        ("--steps 1..2", "a 100,b 100"),
        ("--steps 3", "c 100"),
        ("--steps ..1", "a 100"),
        ("--rank 1", "b 100"),
        ("--rank 0,1 --processes", "rank 0;a 100,rank 1;b 100"),
        ("--pid 200", "a 100,b 100"),
        ("--thread c --thread 201", "a 100,c 100"),
        ("--focus ^[ab] --ignore ^b", "a 100"),
        ("--since +1.5s --until +2.25s", "a 50,b 25"),
        ("--since 3.5", "c 50"),
        ("--since -1s", "c 100"),
        ("--since 2026-02-02T02:40:01 --until 2026-02-02T03:40:02+01:00", "a 100"),
        ("--until 1s --steps 1", "a 100"),
    ] {
        assert_eq!(place.stacks(&format!("in.mspy {options}")).join(","), expected, "{options}");
    }
    assert_eq!(place.json("report in.mspy --since +1.5s --until +2.25s")["duration_s"], 0.75);
    place.fails("report in.mspy --focus nothing", 1, "no samples match --focus");
    place.fails("report in.mspy --since 1s", 1, "runs from 2026-02-02T02:40:00 to 2026-02-02T02:40:04");
    place.fails("report in.mspy --steps 5..2", 2, "ends before it starts");
    place.fails("report in.mspy --gil", 1, "no thread held the GIL");
}

#[test]
fn a_long_sleep_is_cut_at_the_ends_of_the_period() {
    let mut run = MadeRun::new(100);
    run.long_sample("sleep", 1000);
    assert_eq!(Place::with_run(run).stacks("in.mspy --since +2s --until +5s"), ["sleep 300"]);
}

#[test]
fn runs_add_up_by_time_whatever_their_rates_and_folders() {
    let place = Place::new();
    std::fs::create_dir_all(place.path("store/old")).unwrap();
    for (name, rate, stack, start_s) in
        [("old/1", 20, "f@/a/model.py", 0), ("2", 250, "f@/b/model.py", 10), ("2", 100, "g", 10)]
    {
        let mut run = MadeRun::new(rate);
        run.header().start_unix_us = START_US + start_s * 1_000_000;
        run.batches[0].losses.push(Loss { cause: "late".into(), ticks: 2 });
        run.ticks(stack, 2 * rate as u32);
        run.save(&place.path(&format!("store/{name}.mspy")));
    }
    place.put("store/notes.txt", "not a recording");
    assert_eq!(place.stacks("store store/2.mspy"), ["f 1000", "g 500"]);
    assert_eq!(place.stacks("store --since +11s"), ["f 250", "g 250"]);
    let headline = "4.0 s at 20 to 250 Hz (ptrace), 1500 samples when weighted to 250 Hz, 6 lost (late: 6)";
    assert!(place.ok("report store").starts_with(headline), "{}", place.ok("report store"));
    place.ok("report store -o all.mspy");
    assert_eq!(place.ok("report all.mspy"), place.ok("report store"));
    place.put("store/3.mspy", "not a recording either");
    assert!(place.ok("report store").ends_with("cannot read store/3.mspy: it is not a recording; it is left out\n"));
}

#[test]
fn a_live_profile_can_be_reset_and_windowed() {
    let batches = MadeRun::of("old 100\nnew 100\nnewer 30").batches;
    let (mut profile, mut feed) = (Profile::new(View::default()), Feed::default());
    batches[..2].iter().for_each(|batch| profile.add(&mut feed, batch).unwrap());
    profile.reset();
    profile.count_again(&mut feed, &batches[1], batches[0].elapsed_us);
    profile.add(&mut feed, &batches[2]).unwrap();
    let calls = profile.calls();
    assert_eq!(Vec::from_iter(calls.by_cost().iter().map(|it| (&*it.name, it.own))), [("new", 100), ("newer", 30)]);
    assert_eq!(profile.duration_s(), Some(1.3));
}

#[test]
fn a_long_timeline_is_blurred_and_keeps_its_totals() {
    let mut batch = MadeRun::of("a 1\nb 1").batches.remove(0);
    let sample = |index: u64| Sample {
        time_us: index * 1000,
        stack: 1 + u32::from(index.is_multiple_of(4)),
        ..batch.samples[0].clone()
    };
    batch.samples = (0..600_000).map(sample).collect();
    let mut profile = Profile::new(View { timelines: Timelines { by_time: true, by_step: false }, ..View::default() });
    profile.add(&mut Feed::default(), &batch).unwrap();
    let (points, calls) = (profile.by_time().points(), profile.calls());
    assert!(points.len() <= 500_000 && (2..100_000).contains(&profile.by_time().resolution()));
    let in_b = points.iter().filter(|point| &*calls.frame(calls.node_of(point.stack)).name == "b");
    assert_eq!(in_b.map(|point| point.ticks).sum::<f64>(), 150_000.0);
}
