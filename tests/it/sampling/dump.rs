//! `dump`.

use serde_json::Value;
use support::{Target, need, python};

use super::harness::{Setup, automatic, succeed};

fn dump(setup: &Setup, target: &Target, words: &str) -> String {
    succeed(setup.spy(&format!("dump -p {} {words}", target.pid())).output().unwrap())
}

#[test]
fn each_thread_has_its_stack_and_state_and_one_has_the_gil() {
    for setup in automatic() {
        let library = setup.built("libalpha.so");
        let target = setup.python(&need!(python("3.13")), "threads.py", &[library.to_str().unwrap()]);
        let json: Value = serde_json::from_str(&dump(&setup, &target, "--json")).unwrap();
        let stacks = json["stacks"].as_array().unwrap();
        let thread_in = |name: &str| {
            let has = |stack: &&Value| stack["frames"].as_array().unwrap().iter().any(|frame| frame["name"] == name);
            let thread = &stacks.iter().find(has).unwrap()["threads"][0];
            (thread["state"].as_str().unwrap(), thread["gil"].as_bool().unwrap(), thread["name"].as_str().unwrap())
        };
        assert_eq!(stacks.len(), 5, "{json:#}");
        assert_eq!(thread_in("holder"), ("running", true, "Thread-3 (holder)"));
        assert_eq!(thread_in("released"), ("running", false, "Thread-1 (released)"));
        assert_eq!(thread_in("sleeper"), ("asleep", false, "Thread-2 (sleeper)"));
    }
}

#[test]
fn a_model_shows_its_step_and_population() {
    let pattern = regex::Regex::new(r"Meadow: step \d+, model time \d+, 4000 agents").unwrap();
    for setup in automatic() {
        let target = setup.python(&need!(python("3.13")), "tiny_agents.py", &[]);
        let text = (0..5).map(|_| dump(&setup, &target, "")).find(|text| text.contains("[step] Meadow")).unwrap();
        assert!(pattern.is_match(&text) && text.contains("Meadow.step (tiny_agents.py:"), "{text}");
    }
}

#[test]
fn identical_stacks_of_a_tree_are_grouped_and_the_odd_one_comes_first() {
    let setup = Setup::user("auto");
    let script = format!(
        "{0} 30 0 >/dev/null & {0} 30 0 >/dev/null & sleep 0.3; echo up; wait",
        setup.built("sleepers").display()
    );
    let text = dump(&setup, &Target::start(setup.command("sh").args(["-c", &script])), "");
    let groups = Vec::from_iter(text.split("\n\n"));
    assert!(groups.len() == 3 && groups[0].contains("(sh): asleep"), "{text}");
    assert!(groups[1].starts_with("2 threads") && groups[1].contains("main (sleepers.c:"), "{text}");
    assert!(groups[2].starts_with("60 threads") && groups[2].contains("idle (sleepers.c:"), "{text}");
}
