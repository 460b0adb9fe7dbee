//! Modelly's own examples, watched by both profilers at once.

use serde_json::Value;
use support::{need, python};

use super::harness::*;

/// The kinds of operation that `modelly.profile` has rows for.
const SHARED_KINDS: [&str; 5] = ["do", "shuffle_do", "map", "collect", "event"];
const LONGEST_TURN_S: f64 = 0.01;

fn agrees_with_modelly_profile(example: &str) {
    let setup = automatic();
    let target = start(&setup, &need!(python("3.13")), &format!("example.py modelly.examples.{example} 3"));
    let (ours, theirs) = watch(&setup, target, "-r 1999");
    let theirs = Model { json: serde_json::from_str(&theirs).unwrap(), text: String::new() };

    let run_s = theirs.number("profiled_wall_s");
    let figure = |model: &Model, label: &Value, key: &str| {
        model.list("operations").iter().find(|it| it["label"] == *label).map_or(0.0, |it| number(&it[key]))
    };
    let shared = ours.list("operations").iter().filter(|it| SHARED_KINDS.iter().any(|kind| it["kind"] == *kind));
    // On a busy machine we miss ticks, and each turn that the model waits for a core goes whole to one sample.
    let waited_s: f64 = theirs.list("steps").iter().map(|it| number(&it["wall_s"]) - number(&it["cpu_s"])).sum();
    let load_s = setup.lost("") as f64 / 1999.0 + 2.0 * (waited_s.max(0.0) * LONGEST_TURN_S).sqrt();
    // It has no row for a recorder.
    for label in
        shared.filter(|it| it["owner"] != "DataRecorder").chain(theirs.list("operations")).map(|it| &it["label"])
    {
        let (sampled, timed) = (figure(&ours, label, "wall_s"), figure(&theirs, label, "wall_s"));
        // Its time for a tiny callback is nearly all its own, and is larger among a model's work than in a tight loop.
        let its_own_s = 2.0 * figure(&theirs, label, "calls") * theirs.number("empty_event_s");
        let bound_s = 0.03 * run_s + load_s;
        assert!(
            (timed - its_own_s - bound_s..=timed + bound_s).contains(&sampled),
            "{label}: {sampled} s, not {timed} s of {run_s}: {ours}"
        );
    }

    let steps = theirs.list("steps");
    // Two steps ran before either profiler started, and ours learns of the model some milliseconds into the third.
    let missed = (ours.number("first_step") - 3.0) as usize;
    assert!(missed <= 1 + steps.len() / 20 && ours.number("first_step") >= 3.0, "{ours}");
    assert_eq!(ours.number("steps_run"), (steps.len() - missed) as f64, "{ours}");
    assert_eq!(ours.number("agents_last"), theirs.number("agents_last"), "{ours}");
    for key in ["births", "deaths"] {
        let sum = |steps: &[Value]| steps.iter().map(|step| number(&step[key])).sum::<f64>();
        // The first reading is made within a step of the first step that is counted.
        assert!(
            (sum(&steps[missed + 1..])..=sum(&steps[missed.saturating_sub(1)..])).contains(&ours.number(key)),
            "{key}: {}: {ours}",
            sum(steps)
        );
    }
    let is_true = |hint: &Value| {
        let collects = ours.list("operations").iter().filter(|it| it["kind"] == "collect");
        hint.as_str().unwrap().contains("collect less often")
            && collects.map(|it| number(&it["share"])).sum::<f64>() > 0.3
    };
    assert!(ours.list("hints").iter().all(is_true), "{ours}");
}

#[test]
fn wolf_sheep() {
    agrees_with_modelly_profile("advanced.wolf_sheep");
}

#[test]
fn epstein_civil_violence() {
    agrees_with_modelly_profile("advanced.epstein_civil_violence");
}

#[test]
fn pd_grid() {
    agrees_with_modelly_profile("advanced.pd_grid");
}

#[test]
fn boid_flockers() {
    agrees_with_modelly_profile("basic.boid_flockers");
}

#[test]
fn boltzmann_wealth() {
    agrees_with_modelly_profile("basic.boltzmann_wealth_model");
}

#[test]
fn game_of_life() {
    agrees_with_modelly_profile("basic.conways_game_of_life");
}

#[test]
fn a_vectorised_model_is_not_taken_for_a_hand_written_loop() {
    let model =
        only(attach(&automatic(), &need!(python("3.13")), "example.py modelly.zoo.energy_budget", "-d 1 -r 997"));
    assert!(model.list("hints").is_empty(), "{model}");
    assert!(model.labels().contains(&"Forager.reproduce (do_where)"), "{model}");
    assert!(!model.operation("the rest of the step")["parts"][0]["line"].is_null(), "{model}");
}
