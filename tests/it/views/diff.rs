//! `diff`.

use super::{MadeRun, Place, boxes};

/// `steps` steps of `walk` ticks in `walk` and 10 in `eat`, after a start-up.
fn model(rate: u64, steps: u64, walk: u32, start_up: u32) -> MadeRun {
    let mut run = MadeRun::new(rate);
    run.header().rules.push("[[rule]]\nrole = 'step'\nfunction = 'advance'\n".into());
    run.ticks("import", start_up);
    let scale = rate as u32 / 100;
    for step in 1..=steps {
        run.step = Some(step);
        // Sampling began and ended in the middle of a step.
        let part = if step == 1 || step == steps { 2 } else { 1 };
        run.ticks("advance<Town>;walk", walk * scale / part).ticks("advance<Town>;eat", 10 * scale / part);
    }
    // What comes after the last step still knows its number.
    run.ticks("plot", start_up);
    run
}

fn slower_model() -> Place {
    let place = Place::new();
    model(100, 50, 10, 500).save(&place.path("a.mspy"));
    model(200, 20, 14, 0).save(&place.path("b.mspy"));
    place
}

fn two_texts(before: &str, after: &str) -> Place {
    let place = Place::new();
    place.put("a.folded", before);
    place.put("b.folded", after);
    place
}

#[test]
fn a_step_is_compared_whatever_the_rate_the_length_and_the_start_up() {
    let place = slower_model();
    let table = place.ok("diff a.mspy b.mspy");
    assert!(table.contains("a step took 200.00 ms and takes 240.00 ms: +20.0%\n"), "{table}");
    let row =
        |name: &str| Vec::from_iter(table.lines().find(|it| it.ends_with(name)).unwrap().split_whitespace()).join(" ");
    assert_eq!(row("Town"), "200.00 240.00 +40.00 [step] Town");
    assert_eq!(row("walk (model.py)"), "100.00 140.00 +40.00 100.00 140.00 +40.00 walk (model.py)");
    assert_eq!(row("eat (model.py)"), "100.00 100.00 +0.00 ~ 100.00 100.00 +0.00 ~ eat (model.py)");
    assert!(!table.contains("import") && !table.contains("plot"));

    let document = place.json("diff a.mspy b.mspy");
    assert_eq!(document["functions"][0]["name"], "walk (model.py)");
    assert!((document["step"]["after"].as_f64().unwrap() - 0.24).abs() < 1e-9);
    assert_eq!(place.json("diff a.mspy b.mspy --shares")["basis"], "share");
}

#[test]
fn steps_shorter_than_a_tick_are_counted_across_short_lived_models() {
    let mut run = model(100, 0, 0, 0);
    for step in (0..20).flat_map(|_| [13, 38, 63, 88]) {
        run.step = Some(step);
        run.ticks("advance<Town>", 1);
    }
    assert!(Place::with_run(run).ok("diff in.mspy in.mspy").contains("a step took 400.00 us"));
}

#[test]
fn the_gate_fails_only_above_its_limit() {
    let place = slower_model();
    place.fails("diff a.mspy b.mspy --fail-above 15 -o kept.txt", 1, "a step takes 20.0% longer");
    assert!(place.path("kept.txt").exists());
    place.ok("diff a.mspy b.mspy --fail-above 25%");
    place.ok("diff b.mspy a.mspy --fail-above 0");
    place.ok("diff a.mspy a.mspy --fail-above 0");
    place.ok("diff a.mspy b.mspy --fail-above 5 --focus eat");
    place.fails("diff a.mspy b.mspy --fail-above soon", 2, "expected a percentage");
}

#[test]
fn without_steps_shares_are_compared() {
    two_texts("m;x 500\nm;y 500", "m;x 1500\nm;y 1500").ok("diff a.folded b.folded --fail-above 0");
    two_texts("m;x 5\nm;y 5", "m;x 7\nm;y 3").ok("diff a.folded b.folded --fail-above 5");
    let place = two_texts("m;x 500\nm;y 500", "m;x 700\nm;y 300");
    place.fails("diff a.folded b.folded --fail-above 5", 1, "x grew from 50.0% to 70.0%");
    place.ok("diff a.folded b.folded --fail-above 21");
}

#[test]
fn samples_of_one_program_seldom_differ_beyond_noise() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut sample =
        || String::from_iter((0..20_000).map(|_| format!("f{} 1\n", (200.0 * random.f64().powi(3)) as u32)));
    let document = two_texts(&sample(), &sample()).json("diff a.folded b.folded");
    let rows = document["functions"].as_array().unwrap();
    assert_eq!(rows.len(), 200);
    // Three standard errors let 0.27% through.
    assert!(rows.iter().filter(|row| row["self"]["within_noise"] == false).count() <= 3);
}

#[test]
fn the_flame_graph_is_red_where_time_grew() {
    let place = two_texts("m;x 400\nm;y 400\nm;z 100\nm;gone 100", "m;x 1400\nm;y 400\nm;z 200");
    let boxes = boxes(&place.ok("diff a.folded b.folded -f flamegraph -o -"));
    let colour = |title: &str| {
        let fill = &boxes.iter().find(|it| it.0.starts_with(title)).unwrap().1;
        let channels = Vec::from_iter(fill[4..fill.len() - 1].split(',').map(|it| it.parse::<u8>().unwrap()));
        channels[0].cmp(&channels[2])
    };
    assert!(colour("x +30.0% (").is_gt() && colour("y -20.0% (").is_lt() && colour("z (").is_eq());
    assert_eq!(place.ok("diff a.folded b.folded -f folded"), "m;x 800 1400\nm;y 800 400\nm;z 200 200\nm;gone 200 0\n");
}

#[test]
fn two_parts_of_one_recording_are_compared() {
    let mut run = model(100, 20, 10, 0);
    for step in 21..=40 {
        run.step = Some(step);
        run.ticks("advance<Town>;walk", 40);
    }
    let place = Place::with_run(run);
    for options in ["--before-steps 2..19 --after-steps 21..", "--before-period ..+3s --after-period -4s.."] {
        assert!(place.ok(&format!("diff in.mspy {options}")).contains("200.00 ms and takes 400.00 ms"), "{options}");
    }
    place.fails("diff in.mspy --after-steps 99..", 1, "in.mspy: no samples match --after-steps");
    place.fails("diff in.mspy in.mspy -o x.dot", 2, "diff cannot write dot");
    place.fails("diff in.mspy", 2, "AFTER");
}
