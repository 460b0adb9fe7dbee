//! More than one model in a recording.

use support::{fixture, need, python};

use super::harness::*;

#[test]
fn models_on_two_threads_get_a_table_each() {
    for (version, setup) in ["3.14t", "3.12"].into_iter().zip(python_engines()) {
        let mut walks = attach(&setup, &need!(python(version)), "walkers.py threads", "-d 1.5");
        walks.sort_by_key(|walk| walk.number("agents_last") as u64);
        let [small, large] = &walks[..] else { panic!("{}", walks[0]) };
        for (walk, agents) in [(small, 500.0), (large, 5000.0)] {
            assert!(walk.json["thread"].as_str().unwrap().starts_with(&format!("sim-{agents} ")), "{walk}");
            assert_eq!(walk.operation("Walker.step (shuffle_do)")["mean_agents"], agents, "{walk}");
        }
        assert!(small.number("steps_run") > 3.0 * large.number("steps_run"), "{small}");
    }
}

#[test]
fn short_lived_models_are_merged() {
    let walks = only(attach(&automatic(), &need!(python("3.13")), "walkers.py short-lived", "-d 2 -r 499"));
    let (runs, steps) = (walks.number("runs"), walks.number("steps_run"));
    assert!(runs >= 5.0 && (100.0 * runs..=200.0 * runs).contains(&steps), "{walks}");
    let true_mean_s = walks.number("step_wall_s") / (200.0 * runs);
    assert!((0.75..1.35).contains(&(walks.number("mean_step_s") / true_mean_s)), "{true_mean_s}: {walks}");
    assert_eq!((walks.number("agents_last"), walks.number("births"), walks.number("time_last")), (500.0, 0.0, 200.0));
}

#[track_caller]
fn assert_larger_point_costs_most(sweep: &Model) {
    assert!(
        sweep.list("points").iter().all(|it| it["point"].as_str().is_none_or(|it| it == "n=500" || it == "n=5000"))
    );
    assert!(number(&sweep.point("n=5000")["share"]) > 0.6, "{sweep}");
    let step_s = |point| number(&sweep.point(point)["mean_step_s"]);
    assert!(step_s("n=5000") > 3.0 * step_s("n=500"), "{sweep}");
}

#[test]
fn run_batch_is_broken_down_by_point() {
    for setup in python_engines() {
        assert_larger_point_costs_most(&only(attach(&setup, &need!(python("3.13")), "walkers.py sweep", "-d 2.5")));
    }
}

#[test]
fn an_experiment_is_merged_across_its_workers() {
    let setup = automatic();
    ["model/walkers.py", "model/study.toml"].iter().for_each(|name| drop(setup.public(&fixture(name))));
    let mut launch = setup.recorder("-r 499 --");
    succeed(
        launch.arg(need!(python("3.14"))).args(["-m", "modelly", "experiment", "run", "study.toml"]).output().unwrap(),
    );
    let sweep = only(models(&setup, ""));
    assert_eq!((sweep.number("runs"), &sweep.point("n=5000")["runs"]), (8.0, &4.into()), "{sweep}");
    assert!((600.0..=800.0).contains(&sweep.number("steps_run")), "{sweep}");
    assert_larger_point_costs_most(&sweep);
}
