//! `modelly-spy profile`.

use std::collections::BTreeMap;
use std::fs::read_to_string;

use nix::sys::signal::Signal;
use serde_json::Value;
use support::{need, python, wait_until};

use super::{assert_has, errors, json, profile, with_models};
use crate::sampling::harness::{signal, succeed};

/// Everything in a report that is counted and not timed.
fn counts(report: &Value) -> (BTreeMap<String, [Value; 2]>, Vec<[Value; 5]>) {
    let operations = report["operations"].as_array().unwrap().iter().filter(|it| !it["calls"].is_null());
    let steps = report["steps"].as_array().unwrap().iter();
    (
        operations.map(|it| (it["label"].to_string(), ["calls", "agents"].map(|key| it[key].clone()))).collect(),
        steps.map(|it| ["step", "time", "agents", "births", "deaths"].map(|key| it[key].clone())).collect(),
    )
}

#[test]
fn counts_equal_those_of_modellys_own_profiler() {
    let (python, setup) = (need!(python("3.13")), with_models());
    for target in [
        "modelly.examples.advanced.wolf_sheep.model:WolfSheep --steps 60",
        "modelly.examples.basic.boltzmann_wealth_model.model:BoltzmannWealth --param n=300 --sample-every 7",
        "modelly.examples.basic.schelling.model:Schelling --steps 10",
        "modelly.examples.advanced.sugarscape_g1mt.model:SugarscapeG1mt --steps 5",
        "models.py:Org --steps 10",
    ] {
        let words = format!("{target} --seed 3 --format json");
        let theirs = json(setup.command(&python).args(["-m", "modelly.profile"]).args(words.split(' ')));
        let ours = json(&mut profile(&setup, &python, &words));
        assert!(!counts(&theirs).0.is_empty());
        assert_eq!(counts(&ours), counts(&theirs), "{target}");
        let mut counted = ours["operations"].as_array().unwrap().iter().filter(|it| !it["calls"].is_null());
        assert!(counted.all(|it| it["share"].as_f64().unwrap() <= 1.0), "{target}");
    }
}

#[test]
fn a_seeded_run_gives_the_same_results_as_without_us() {
    let (python, setup) = (need!(python("3.13")), with_models());
    let alone = "import models; models.Town(digest='alone', rng=5).run_for(20)";
    succeed(setup.command(&python).args(["-c", alone]).output().unwrap());
    succeed(profile(&setup, &python, "models:Town --steps 20 --seed 5 --param digest=ours").output().unwrap());
    assert_eq!(read_to_string(setup.path("ours")).unwrap(), read_to_string(setup.path("alone")).unwrap());
}

#[test]
fn only_the_steps_are_profiled_and_a_recording_keeps_the_counts() {
    let (python, setup) = (need!(python("3.14")), with_models());
    let words = "models.py:Sleeper --steps 3 --param value=[1,'a'] --format csv -o run.mspy -o run.folded --rate 99";
    let output = profile(&setup, &python, words).output().unwrap();
    assert_has(&errors(&output), &["[1, 'a']", "too short"]);
    let csv = succeed(output);
    let rows: Vec<Vec<_>> = csv.lines().skip(1).map(|line| line.split(',').collect()).collect();
    assert!(rows.len() == 3 && rows.iter().all(|row| row[7].parse::<f64>().unwrap() >= 0.02), "{csv}");
    assert_eq!(succeed(setup.spy("report run.mspy -f csv").output().unwrap()), csv);
    let stacks = read_to_string(setup.path("run.folded")).unwrap();
    assert_has(&stacks, &["[step] Sleeper;Sleeper.step (models.py)"]);
    assert!(
        ["Sleeper.__init__", "importlib", "modelly_spy", "<string>"].iter().all(|it| !stacks.contains(it)),
        "{stacks}"
    );
}

#[test]
fn mesa_is_counted_too() {
    let setup = with_models();
    for (environment, births) in [("mesa3", Some(1)), ("mesa33", Some(1)), ("mesa2", None)] {
        let words = "forest.py:Forest --steps 10 --param n=20 --seed 1 --format json";
        let report = json(&mut profile(&setup, &need!(python(environment)), words));
        let (operations, steps) = counts(&report);
        assert_eq!(report["steps"][9]["births"].as_u64(), births, "{environment}");
        assert_eq!(operations["\"Hare.step (shuffle_do)\""], [10, (20..30).sum::<u64>()], "{environment}");
        assert_eq!((steps.len(), &steps[9][2]), (10, &29.into()), "{environment}");
    }
    let words = "mesa.examples.basic.boltzmann_wealth_model.model:BoltzmannWealth --param n=77 --seed 1 -f json";
    assert_eq!(json(&mut profile(&setup, &need!(python("mesa3")), words))["steps"][0]["agents"], 77);
}

#[test]
fn sizes_name_the_class_that_scans() {
    let (python, setup) = (need!(python("3.13")), with_models());
    let words = "models.py:Town --sizes 8000,500 --steps 15 -o sizes.json";
    let text = succeed(profile(&setup, &python, words).output().unwrap());
    assert_has(&text, &["N=500 us/agent", "N=8000 us/agent", "whole step", "each Gossip probably scans", "MDL101"]);
    let report: Value = serde_json::from_str(&read_to_string(setup.path("sizes.json")).unwrap()).unwrap();
    assert_eq!(report["operations"][1]["parts"][0]["operation"], "Gossip");
}

#[test]
fn the_status_says_whose_fault_it_is() {
    let (python, setup) = (need!(python("3.13")), with_models());
    for (words, status, parts) in [
        ("models.py:Sleeper --param fails_at=2", 1, &["Traceback", "in step", "ValueError: out of sheep"][..]),
        ("models.py:Sleeper --sizes 1,2", 2, &["--size-param (it takes fails_at, value)"]),
        ("models.py:Sleeper --param colour=red", 2, &["takes no colour"]),
        ("models.py:Person", 2, &["Town, Org, Sleeper"]),
        ("none.py:Town", 2, &["no such file"]),
        ("no.such:Town", 2, &["cannot import no.such"]),
        ("models.py", 2, &["expected path/to/model.py:Class"]),
        ("models.py:Town --steps 0", 2, &["--steps"]),
        ("models.py:Town --sizes 5,5", 2, &["2 different"]),
    ] {
        let output = profile(&setup, &python, words).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{words}: {}", errors(&output));
        assert_has(&errors(&output), parts);
        assert!(!errors(&output).contains("_counting.py"));
    }
}

#[test]
fn a_run_that_is_ended_is_reported_so_far() {
    let (python, setup) = (need!(python("3.13")), with_models());
    let running = profile(&setup, &python, "models.py:Sleeper --steps 100000 -o run.mspy").spawn().unwrap();
    wait_until("steps are recorded", || setup.spy("report run.mspy -f csv").output().unwrap().status.success());
    signal(&running, Signal::SIGTERM);
    let output = running.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(143));
    assert_has(&String::from_utf8_lossy(&output.stdout), &["Sleeper: ", "step mean"]);
}
