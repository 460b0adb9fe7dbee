//! Counting and timing steps.

use support::{fixture, need, python};

use super::harness::*;

#[test]
fn steps_far_shorter_than_a_tick_are_counted_exactly() {
    for (version, setup) in ["3.12", "3.14t"].into_iter().zip(python_engines()) {
        let (churn, _) = watch(&setup, start(&setup, &need!(python(version)), "walkers.py churn"), "");
        let (first, last) = (churn.number("first_step"), churn.number("last_step"));
        assert_eq!((last, churn.number("steps_run")), (120_000.0, last - first + 1.0), "{churn}");
        assert!(first < 30_000.0, "{churn}");
        assert_eq!((churn.number("time_last"), churn.number("agents_last")), (120_000.0, 120_010.0), "{churn}");
        // The first reading may be from the middle of a step.
        let steps = 120_010.0 - churn.number("agents_first");
        assert!((churn.number("births") - 3.0 * steps).abs() <= 9.0, "{churn}");
        assert_eq!(churn.number("births") - churn.number("deaths"), steps, "{churn}");
        assert!(churn.json["median_step_s"].is_null(), "{churn}");
        let timed = churn.list("steps").iter().filter(|step| !step["wall_s"].is_null()).count();
        assert!(timed * 2 < churn.list("steps").len(), "{churn}");
        for step in churn.list("steps").iter().filter(|step| !step["time"].is_null()) {
            assert_eq!(number(&step["time"]), number(&step["step"]), "{churn}");
            assert!((number(&step["agents"]) - number(&step["step"]) - 10.5).abs() <= 1.5, "{step}");
        }
    }
}

#[test]
fn a_step_that_waits_has_wall_time_and_no_cpu_time() {
    for setup in python_engines() {
        let (naps, _) = watch(&setup, start(&setup, &need!(python("3.13")), "walkers.py naps"), "");
        assert_eq!((naps.number("steps_run"), naps.number("first_step")), (8.0, 1.0), "{naps}");
        assert!((0.045..0.08).contains(&naps.number("median_step_s")), "{naps}");
        assert!(naps.number("step_cpu_s") < 0.3 * naps.number("step_wall_s"), "{naps}");
        assert_eq!(naps.json["slowest_step"]["step"], 4, "{naps}");
        assert!(number(&naps.json["slowest_step"]["wall_s"]) > 0.18, "{naps}");

        let csv = report(&setup, "csv");
        assert!(
            csv.starts_with("step,time,kind,owner,name,calls,agents,wall_s,cpu_s,births,deaths\n1,1.0,step,Napping,")
        );
        let rows = Vec::from_iter(csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap));
        let steps = Vec::from_iter(rows.iter().filter(|row| &row[2] == "step"));
        assert_eq!(Vec::from_iter(steps.iter().map(|row| &row[0])).concat(), "12345678", "{csv}");
        assert!(
            steps.iter().all(|row| &row[6] == "10" && row[7].parse().is_ok_and(|wall_s: f64| wall_s > 0.035)),
            "{csv}"
        );

        let some = only(models(&setup, "--steps 3..5"));
        assert_eq!((some.number("first_step"), some.number("steps_run")), (3.0, 3.0), "{some}");
        assert!(some.number("step_wall_s") < naps.number("step_wall_s") - 0.2, "{some}");
    }
}

#[test]
fn start_up_stands_apart_from_a_launched_models_steps() {
    let (setup, python) = (automatic(), need!(python("3.13")));
    setup.public(&fixture("model/walkers.py"));
    let mut launch = setup.recorder("--");
    succeed(
        launch
            .arg(python)
            .args(["-c", "from walkers import *; Walk(20_000).run_for(50); time.sleep(0.1)"])
            .output()
            .unwrap(),
    );
    let walk = only(models(&setup, ""));
    assert_eq!((walk.number("first_step"), walk.number("steps_run")), (1.0, 50.0), "{walk}");
    assert!(walk.number("startup_s") > walk.number("import_s") && walk.number("import_s") > 0.05, "{walk}");
    assert!(number(&walk.operation("Walker.step (shuffle_do)")["share"]) > 0.75, "{walk}");
    let tables = succeed(setup.spy("report run.mspy").output().unwrap());
    assert!(tables.starts_with("Walk: 50 steps, model time ") && tables.contains("% self  % total"), "{tables}");
}

#[test]
fn a_step_that_bypasses_the_counter_gets_shares_and_no_count() {
    let walk = only(attach(&automatic(), &need!(python("3.13")), "walkers.py unclocked", "-d 0.5"));
    assert!(number(&walk.operation("Walker.step (shuffle_do)")["share"]) > 0.9, "{walk}");
    assert!(walk.json["steps_run"].is_null() && walk.json["mean_step_s"].is_null(), "{walk}");
    assert!(walk.text.contains("note: steps are not counted"), "{walk}");
}
