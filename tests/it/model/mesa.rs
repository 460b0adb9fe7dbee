//! Mesa, which has only a rule file of its own.

use support::{fixture, need, python};

use super::harness::*;

#[track_caller]
fn assert_one_birth_a_step_and_named_reporters(forest: &Model) {
    assert!((forest.number("agents_last") - 420.0 - forest.number("last_step")).abs() <= 1.0, "{forest}");
    assert!((forest.number("time_last") - forest.number("last_step")).abs() <= 1.0, "{forest}");
    for reporter in ["slow", "far"] {
        let part = forest.part("DataCollector.collect", &format!("reporter \"{reporter}\""));
        assert!((0.03..0.4).contains(&number(&part["share"])), "{forest}");
    }
}

#[test]
fn mesa_3_has_classes_reporters_and_births() {
    for setup in python_engines() {
        let forest = only(attach(&setup, &need!(python("mesa3")), "on_mesa.py", "-d 1.5 -r 499"));
        assert_eq!(
            forest.labels(),
            ["DataCollector.collect", "Hare|Lynx.step (shuffle_do)", "event Forest.storm"],
            "{forest}"
        );
        assert_one_birth_a_step_and_named_reporters(&forest);
        assert!((forest.number("births") - forest.number("steps_run")).abs() <= 2.0, "{forest}");
        assert!(forest.hints_at(&["Lynx is", "Animal.step"]), "{forest}");
        assert!(setup.stacks("").with("[step] Forest;Forest.step;[agent] Lynx.step;Animal.step") > 0);
    }
}

#[test]
fn mesa_before_its_steps_were_events_has_them_too() {
    for setup in python_engines() {
        let forest = only(attach(&setup, &need!(python("mesa33")), "on_mesa.py", "-d 1.5 -r 499"));
        assert_eq!(forest.labels(), ["DataCollector.collect", "Hare|Lynx.step (shuffle_do)"], "{forest}");
        assert_one_birth_a_step_and_named_reporters(&forest);
        assert!((forest.number("births") - forest.number("steps_run")).abs() <= 2.0, "{forest}");
        assert!(forest.number("deaths") <= 1.0, "{forest}");
    }
}

/// Its steps take 20 µs, and the frames that run them read the clock through a descriptor.
#[test]
fn a_descriptor_is_not_taken_for_a_step_or_an_event() {
    let (setup, example) = (automatic(), "example.py mesa.examples.basic.virus_on_network");
    let model = only(attach(&setup, &need!(python("mesa3")), example, "-d 1.5 -r 4999"));
    assert_eq!(model.labels(), ["DataCollector.collect", "VirusAgent.step (shuffle_do)"], "{model}");
    assert!(setup.stacks("").with("Model._do_step;BaseObservable.__get__") > 0);
}

#[test]
fn mesa_2_has_a_row_for_each_class_of_its_scheduler() {
    let forest = only(attach(&automatic(), &need!(python("mesa2")), "on_mesa.py", "-d 1.5 -r 499"));
    assert_eq!(forest.labels(), ["DataCollector.collect", "Hare.step (do)", "Lynx.step (do)"], "{forest}");
    assert_one_birth_a_step_and_named_reporters(&forest);
    assert!((number(&forest.operation("Lynx.step (do)")["mean_agents"]) - 20.0).abs() < 2.0, "{forest}");
    assert!(forest.json["births"].is_null(), "{forest}");
}

#[test]
fn batch_run_is_broken_down_by_point() {
    let setup = automatic();
    let mut launch = setup.recorder("--");
    succeed(launch.arg(need!(python("mesa3"))).arg(fixture("model/on_mesa.py")).arg("sweep").output().unwrap());
    let sweep = only(models(&setup, ""));
    assert_eq!((sweep.number("runs"), &sweep.point("lynxes=60")["runs"]), (4.0, &2.into()), "{sweep}");
    assert!(number(&sweep.point("lynxes=60")["share"]) > 0.6, "{sweep}");
}
