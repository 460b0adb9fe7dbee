//! `--rules`, and rules that no longer fit.

use std::fs;

use support::{Target, assert_share, built, fixture, need, python};

use super::harness::*;

#[test]
fn a_python_runtime_is_described_by_a_file_that_the_recording_keeps() {
    let setup = automatic();
    // As an editor on Windows saves it.
    let text = fs::read_to_string(fixture("model/own_runtime.toml")).unwrap();
    fs::write(setup.path("own.toml"), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let colony = only(attach(&setup, &need!(python("3.11")), "own_runtime.py", "-d 1 -r 499 --rules own.toml"));
    assert_eq!(colony.labels(), ["Ant|Queen.forage (activate)", "Colony.write_log"], "{colony}");
    assert_eq!((colony.number("agents_last"), colony.number("time_last")), (201.0, colony.number("last_step")));
    assert!(colony.number("steps_run") > 50.0, "{colony}");
    assert_eq!(colony.operation("Ant|Queen.forage (activate)")["mean_agents"], 201.0, "{colony}");
}

#[test]
fn the_example_in_the_manual_is_the_one_that_is_tested() {
    let manual = fs::read_to_string(fixture("../docs/rules.md")).unwrap();
    for name in ["model/own_runtime.toml", "model/traffic.toml"] {
        assert!(manual.contains(&fs::read_to_string(fixture(name)).unwrap()), "{name}");
    }
}

#[test]
fn a_native_runtime_is_described_after_it_was_recorded() {
    let setup = automatic();
    setup.record(&Target::start(&mut setup.command(built("model/traffic"))), "-d 1 -r 997");
    let refused = setup.spy("report run.mspy -f model").output().unwrap();
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("--rules FILE"));

    setup.public(&fixture("model/traffic.toml"));
    let city = only(models(&setup, "--rules traffic.toml"));
    assert_eq!(city.json["model"], "City");
    for (label, share) in [("Car.drive (direct)", 0.5), ("event Light::change", 0.25), ("write_log", 0.25)] {
        let hits = city.operation(label)["samples"].as_u64().unwrap();
        assert_share(label, hits, city.number("samples") as u64, share, 0.06);
    }
    assert!(city.json["steps_run"].is_null() && city.share_of_work("user") > 0.9, "{city}");
    setup.stacks("--rules traffic.toml").assert_most_have("main;[step] City;City::advance", 0.95);
}

#[test]
fn functions_that_one_rule_matches_share_its_probe() {
    use sampler::probe::Probes;
    let rules = modelly_spy::model::rules::Rules::default();
    let [one, other] = ["made_1", "made_2"].map(|name| rules.for_function("model.py", name));
    assert!(std::sync::Arc::ptr_eq(&one[0], &other[0]));
}

#[test]
fn a_bad_rule_file_gets_its_line_and_the_cause() {
    let setup = automatic();
    for (rule, line, cause) in [
        ("role = \"step\"\nfunction = \"f", 4, "string"),
        ("role = \"stepp\"\nfunction = \"f\"", 3, "unknown variant `stepp`, expected one of `step`"),
        ("role = \"step\"\nfuncton = \"f\"", 4, "unknown field `functon`"),
        ("role = \"step\"\nfunction = 3", 4, "expected a string or a list of strings"),
        ("role = \"step\"\nmatches = \"(f\"", 4, "unclosed group"),
        ("role = \"step\"\nfunction = \"f\"\ncount = \"self.count()\"", 5, "expected the end, found `(`"),
        ("role = \"step\"", 2, "a rule needs `function`, `matches`, `file` or `library`"),
        ("function = \"f\"", 2, "a rule needs a `role` or a `category`"),
        ("role = \"step\"\nfunction = \"f\"\nmethod = \"name\"", 2, "`method` needs one of these roles: loop"),
        ("role = \"step\"\nfunction = \"f\"\ncount = \"model.count\"", 2, "`count` needs `model`"),
    ] {
        fs::write(setup.path("bad.toml"), format!("# Rules.\n[[rule]]\n{rule}\n")).unwrap();
        let output = setup.recorder("--rules bad.toml -- touch started").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(&format!("bad.toml: line {line}: ")) && message.contains(cause), "{rule}: {message}");
        assert!(!output.status.success() && !setup.path("started").exists());
    }
}

#[test]
fn a_framework_whose_internals_moved_gives_shares_and_says_what_is_missing() {
    let (setup, python) = (automatic(), need!(python("3.13")));
    let package = python.parent().unwrap().join("../lib/python3.13/site-packages/modelly");
    let script = "cp -r \"$0\" . && find modelly -name '*.pyc' -delete && find modelly -name '*.py' | xargs sed -i \
                  's/_execution_count/_fired/g; s/\\b_all_agents/_members/g; s/shuffle_do/shuffled/g' && \
                  sed s/shuffle_do/shuffled/ \"$1\" > walkers.py";
    succeed(setup.command("sh").args(["-c", script]).arg(package).arg(fixture("model/walkers.py")).output().unwrap());
    let walk = only(attach(&setup, &python, "walkers.py steady", "-d 1"));
    for key in ["steps_run", "mean_step_s", "agents_last", "deaths"] {
        assert!(walk.json[key].is_null(), "{key}: {walk}");
    }
    assert!(walk.labels().is_empty() && walk.list("hints").is_empty(), "{walk}");
    for notice in ["steps are not counted", "the population could not be read", "from a function without a rule"] {
        assert!(walk.text.contains(notice), "{notice}: {walk}");
    }
}
