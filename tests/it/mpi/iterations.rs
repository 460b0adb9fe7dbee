//! Iterations and entry points.

use std::collections::BTreeMap;

use support::{need, ordinary_user};

use super::{Calls, Run, SPY, calls, job, launcher, named, program, python_job, succeed, text, words};

/// What the solver does in these iterations, after one barrier.
fn solver(iterations: std::ops::RangeInclusive<u64>) -> BTreeMap<String, Calls> {
    let iteration = |number: u64| match number {
        0 => calls(&[("main", "Barrier", 1, 0)]),
        _ => calls(&[("pressure", "Allreduce", 1, 8 * (1 + (number - 1) % 100)), ("velocity", "Allreduce", 1, 8)]),
    };
    iterations.map(|number| (number.to_string(), iteration(number))).collect()
}

#[test]
fn a_static_function_marks_iterations_without_root() {
    // The checkout may be closed to other users.
    let run = Run::new();
    let launcher = need!(launcher("openmpi", 2));
    std::fs::copy(SPY, run.path("spy")).unwrap();
    std::fs::copy(&program("openmpi", "solver")[0], run.path("solver")).unwrap();
    let record = words("record -o run.mspy --iteration advance --entry-point ^(pressure|velocity)$ --");
    let command = [vec![text(run.path("spy"))], record, launcher, words("./solver 2000 0")].concat();
    succeed(ordinary_user(&mut run.command(&command)));
    assert_eq!(run.logs(""), [solver(0..=2000), solver(0..=2000)]);
}

#[test]
fn pcontrol_marks_iterations_and_entry_points_can_be_named_afterwards() {
    let run = Run::of("--mpi", &need!(job("mpich", 2, "solver 5 0 pcontrol")));
    assert_eq!(run.logs("")[0]["3"], calls(&[("sum", "Allreduce", 2, 32)]));
    assert_eq!(run.logs("--entry-point pressure --entry-point velo")[1], solver(0..=5));
    assert_eq!(run.logs("--entry-point pressure|velo --steps 2..3")[1], solver(2..=3));
    let two = run.summary("--steps 2..3 --rank 1");
    assert_eq!([&two["ranks"][0]["rank"], &two["ranks"][0]["calls"], &two["ranks"][0]["bytes"]], [1, 4, 56]);
    assert!(two["ranks"][0]["compute_s"].is_null(), "the time between calls is not known by iteration");
}

#[test]
fn a_marker_that_does_not_exist_gives_one_iteration_and_a_message() {
    let run = Run::of("--iteration nowhere", &need!(job("mpich", 1, "solver 5 0")));
    assert_eq!(Vec::from_iter(run.logs("")[0].keys()), ["1"]);
    assert!(run.report("").contains("no function nowhere"));
}

#[test]
fn threads_are_counted_and_traced() {
    let run = Run::of("--mpi-trace", &need!(job("openmpi", 2, "solver 300 0 threads")));
    assert_eq!(named(&run.summary("")["functions"], "MPI_Allreduce")["calls"], 2 * 2 * 600);
    let trace = need!(run.trace());
    assert_eq!([&trace["locations"], &trace["collectives"]], [4, 1 + 2 * 600]);
}

#[test]
fn arcanes_time_loop_and_entry_points_need_no_option() {
    let step = calls(&[("Hydro::computeForces", "Allreduce", 1, 16), ("Hydro::moveNodes", "Allreduce", 1, 24)]);
    let outside = calls(&[("Hydro::init", "Allreduce", 1, 8), ("Hydro::exit", "Allreduce", 1, 32)]);
    let full = Run::of("--mpi", &need!(job("openmpi", 2, "hydro-full"))).logs("").remove(0);
    assert_eq!(Vec::from_iter(full.values()), [&outside, &step, &step, &step]);
    let stripped = Run::of("--mpi", &need!(job("openmpi", 2, "hydro-stripped"))).logs("").remove(0);
    assert_eq!((stripped.len(), &stripped["1"], &stripped["2"]), (4, &step, &step));
}

#[test]
fn a_models_steps_and_operations_are_its_iterations_and_entry_points() {
    let step = |number: u64| match number {
        0 => calls(&[("main", "Barrier", 1, 0)]),
        _ => calls(&[
            ("Sheep.exchange (shuffle_do)", "Sendrecv_replace", 3, 3 * 16 * number),
            ("Flock.step", "Barrier", 1, 0),
            ("main", "Allreduce", 1, 4 * number),
        ]),
    };
    let expected: BTreeMap<_, _> = (0..=5).map(|number| (number.to_string(), step(number))).collect();
    for framework in ["modelly", "mesa"] {
        let run = Run::of("--mpi", &need!(python_job("mpich", &format!("flock.py {framework}"))));
        assert_eq!(run.logs("")[1], expected, "{framework}");
    }
}
