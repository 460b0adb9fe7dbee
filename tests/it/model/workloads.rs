//! Models with known answers.

use support::{Target, fixture, need, python};

use super::harness::*;
use crate::sampling::harness::name;

const TOWN: &str = "Gossip|Student|Worker.step (shuffle_do)";

#[test]
fn a_small_class_that_inherits_its_step_is_named() {
    let versions = ["3.12", "3.13", "3.14", "3.14t", "3.15"];
    for (version, setup) in versions.into_iter().zip(python_engines().chain(python_engines()).chain([automatic()])) {
        let town = only(attach(&setup, &need!(python(version)), "hidden_scan.py", "-d 1 -r 499"));
        assert_eq!(town.labels(), [TOWN], "{version}: {town}");
        for (class, agents) in [("Gossip", 100.0), ("Student", 700.0), ("Worker", 1200.0)] {
            assert_eq!(town.part(TOWN, class)["agents"], agents, "{version}: {town}");
        }
        assert!(number(&town.part(TOWN, "Gossip")["share"]) > 0.7, "{version}: {town}");
        let line = line_of("hidden_scan.py", "# the scan");
        assert!(town.hints_at(&["Gossip is 5% of the agents", &line]), "{version}: {town}");
        assert_eq!(town.list("hints").len(), 1, "{version}: {town}");
    }
}

#[test]
fn labels_stand_directly_above_the_code_with_compiled_loops_and_without() {
    for pure in ["", "1"] {
        let setup = automatic();
        let mut command = setup.command(need!(python("3.13")));
        let target = Target::start(command.arg(fixture("model/kinds.py")).env("MODELLY_PURE_PYTHON", pure));
        let stacks = setup.record(&target, "-d 1.5 -r 997");
        let pairs = stacks.stacks.iter().flat_map(|stack| stack.0.windows(2)).filter(|pair| pair[0].starts_with('['));
        let pairs = Vec::from_iter(pairs.map(|pair| (pair[0].as_str(), name(&pair[1]))));
        for expected in [
            ("[step] Farm", "Farm.step"),
            ("[agent] Sheep.graze (shuffle_do)", "Sheep.graze"),
            ("[agent] Lamb.rest (do)", "Sheep.rest"),
            ("[agent] Seed.age (map)", "age"),
            ("[agent] Seed.sprout (do_where)", "Seed.sprout"),
            ("[collect] DataCollector.collect", "DataCollector.collect"),
            ("[collect] DataRecorder.collect", "BaseDataRecorder._on_time_change"),
            ("[event] Sheep.regrow", "Sheep.regrow"),
        ] {
            let under_it = Vec::from_iter(pairs.iter().filter(|pair| pair.0 == expected.0));
            assert!(
                !under_it.is_empty() && under_it.iter().all(|pair| **pair == expected),
                "{expected:?}: {under_it:?}"
            );
        }
        let is_of_an_agent =
            |label: &str| ["Sheep.", "Lamb.", "Seed."].iter().any(|class| label[8..].starts_with(class));
        assert!(pairs.iter().all(|pair| !pair.0.starts_with("[agent]") || is_of_an_agent(pair.0)), "{pairs:?}");
        assert_eq!(stacks.with("py_call_each") > 0, pure == "1");
    }
}

#[test]
fn every_kind_of_operation_has_its_row() {
    let farm = only(attach(&automatic(), &need!(python("3.14")), "kinds.py", "-d 3 -r 997"));
    let expected = [
        "DataCollector.collect",
        "DataRecorder.collect",
        "GroupBy.do",
        "Lamb.Farm.step.<locals>.<lambda> (do)",
        "Lamb|Seed|Sheep.age (map)",
        "Lamb|Sheep.graze (shuffle_do)",
        "Lamb|Sheep.rest (do)",
        "Seed.sprout (do_where)",
        "Sheep.graze (shuffle_do)",
        "checkpoint",
        "event CheckpointWriter.write",
        "event Sheep.regrow",
    ];
    assert_eq!(farm.labels(), expected, "{farm}");
    // A class's own set, a set that the model keeps, and one call site for several sets.
    assert!((number(&farm.operation("Sheep.graze (shuffle_do)")["mean_agents"]) - 300.0).abs() < 15.0, "{farm}");
    assert_eq!(farm.operation("Lamb|Sheep.rest (do)")["mean_agents"], 400.0, "{farm}");
    assert!(farm.operation("Lamb|Sheep.graze (shuffle_do)")["mean_agents"].is_null(), "{farm}");
    for reporter in ["slow", "worked"] {
        assert!(
            number(&farm.part("DataCollector.collect", &format!("reporter \"{reporter}\""))["share"]) > 0.01,
            "{farm}"
        );
    }
    for category in ["user", "space", "query", "lifecycle", "collection", "framework"] {
        assert!(farm.share_of_work(category) > 0.003, "{category}: {farm}");
    }
    assert!((farm.list("split").iter().map(|it| number(&it["share"])).sum::<f64>() - 1.0).abs() < 1e-6, "{farm}");
}

#[test]
fn a_slowing_model_gets_its_reporter_its_gc_and_its_growth() {
    for (version, setup) in ["3.12", "3.15"].into_iter().zip(python_engines()) {
        let (warren, truth) = watch(&setup, start(&setup, &need!(python(version)), "slowdown.py"), "-r 499");
        let [gc_s, longest_s] = truth.split(' ').map(|it| it.parse().unwrap()).collect::<Vec<f64>>()[..] else {
            panic!()
        };
        let total_s = warren.number("profiled_wall_s");
        // Lost ticks are in no total.
        let gc_s = gc_s * total_s / (total_s + setup.lost("") as f64 / 499.0);
        assert!((warren.number("gc_s") - gc_s).abs() < 0.1 * total_s, "{truth}: {warren}");
        assert!((0.3..2.0).contains(&(warren.number("longest_gc_s") / longest_s)), "{truth}: {warren}");

        let share = |name| number(&warren.part("DataCollector.collect", name)["share"]);
        assert!(share("reporter \"memory\"") > share("the rest of the collection"), "{version}: {warren}");
        assert!(warren.hints_at(&["DataCollector.collect takes", "reporter \"memory\""]), "{warren}");
        assert!(warren.hints_at(&["garbage collection takes"]) || gc_s < 0.25 * total_s, "{warren}");
        assert!(warren.hints_at(&["getting slower", "DataCollector.collect grew most"]), "{warren}");
        assert!(setup.stacks("").with("[collect] DataCollector.collect;[gc]") > 0);

        let series = |key| Vec::from_iter(warren.list("timeline").iter().filter_map(|it| it[key].as_f64()));
        assert!(series("agents").is_sorted() && series("agents").last() > Some(&5500.0), "{warren}");
        assert!(series("resident_bytes").last() > series("resident_bytes").first(), "{warren}");
    }
}

#[test]
fn nesting_counts_once_and_the_clock_is_the_outer_models() {
    let firm = only(attach(&automatic(), &need!(python("3.13")), "nested.py", "-d 2 -r 499"));
    let expected = [
        "Bank.fail (direct)",
        "Firm.step (nested model)",
        "Manager.step (direct)",
        "Manager.step (do)",
        "Planner.step (do)",
    ];
    assert_eq!(firm.labels(), expected, "{firm}");
    assert!(firm.list("operations").iter().all(|it| number(&it["share"]) < 0.9), "{firm}");
    assert!(firm.operation("Manager.step (do)")["us_per_agent_step"].is_null(), "{firm}");
    assert!(firm.number("first_step") > 20.0 && firm.number("time_first") > 20.0, "{firm}");
    assert_eq!((firm.number("runs"), firm.number("agents_last"), firm.number("births")), (1.0, 1097.0, 0.0), "{firm}");
    assert!(firm.list("hints").is_empty(), "{firm}");
}

#[test]
fn only_a_cost_that_grows_with_the_population_is_a_scan() {
    let (setup, python) = (automatic(), need!(python("3.13")));
    let (scans, _) = watch(&setup, start(&setup, &python, "walkers.py scans"), "-r 997");
    assert!(scans.hints_at(&["each Scanner", &line_of("walkers.py", "# the scan"), "MDL101 / MDL102"]), "{scans}");
    let (grows, _) = watch(&setup, start(&setup, &python, "walkers.py grows"), "-r 997");
    assert!(!grows.hints_at(&["MDL101"]), "{grows}");
}

#[test]
fn a_hand_written_loop_is_found_with_its_line() {
    let model = only(attach(&automatic(), &need!(python("3.13")), "walkers.py by-hand", "-d 1 -r 499"));
    assert_eq!(model.labels(), ["Walker.step (direct)"], "{model}");
    assert!(model.hints_at(&["Walker.step", &line_of("walkers.py", "# by hand"), "MDL103"]), "{model}");
}

#[test]
fn a_blas_thread_that_only_spins_is_pointed_out() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    need!(if cores > 1 { Some(()) } else { support::skip("a second core") });
    for threads in ["2", "1"] {
        let setup = automatic();
        let mut command = setup.command(need!(python("3.13")));
        setup.record(
            &Target::start(command.arg(fixture("model/blas.py")).env("OPENBLAS_NUM_THREADS", threads)),
            "-d 1.5 -r 997",
        );
        let model = only(models(&setup, ""));
        assert_eq!(model.hints_at(&["BLAS", "OPENBLAS_NUM_THREADS=1"]), threads == "2", "{model}");
    }
}
