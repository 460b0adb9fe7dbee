//! Exact counts and sizes, through every ABI and binding.

use serde_json::json;
use support::{fixture, need, tool, tools_dir};

use super::{Calls, Run, calls, job, launcher, named, python_job, succeed, text, words};

fn every_kind_of_call(mpi: &str, options: &str) -> Option<Run> {
    let run = Run::of(options, &job(mpi, 3, "traffic")?);
    let logs = run.logs("");
    assert_eq!(logs.len(), 3);
    for (rank, log) in logs.iter().enumerate() {
        assert_eq!(Vec::from_iter(log.keys()), ["1"], "with no marker there is one iteration");
        let expected = std::fs::read_to_string(run.path(&format!("expected.{rank}"))).unwrap();
        let row = |line| {
            let [entry, function, count, bytes] = words(line).try_into().unwrap();
            let key = (entry, function);
            let polled = || log["1"].get(&key).map_or(1, |found| found.0);
            let count = count.parse().unwrap_or_else(|_| polled());
            (key, (count, bytes.parse().unwrap()))
        };
        assert_eq!(log["1"], expected.lines().map(row).collect::<Calls>(), "rank {rank}");
    }
    let backwards = (0..3).map(|from| json!({"from": from, "to": (from + 2) % 3, "messages": 2, "bytes": 1000}));
    let forwards = (0..3).map(|from| json!({"from": from, "to": (from + 1) % 3, "messages": 26, "bytes": 638}));
    assert_eq!(run.summary("")["messages"], json!(Vec::from_iter(backwards.chain(forwards))));
    Some(run)
}

fn counted_and_traced(mpi: &str) {
    need!(every_kind_of_call(mpi, "--mpi"));
    let trace = need!(need!(every_kind_of_call(mpi, "--mpi-trace")).trace());
    let totals = ["locations", "messages", "bytes", "collectives", "open_requests"].map(|key| &trace[key]);
    assert_eq!(totals, [3, 3 * 28, 3 * 1638, 21, 0]);
    assert_eq!(trace["calls"]["MPI_Irecv"], 3 * 17);
}

#[test]
fn open_mpi_is_counted_and_traced_exactly() {
    counted_and_traced("openmpi");
}

#[test]
fn mpich_is_counted_and_traced_exactly() {
    counted_and_traced("mpich");
}

#[test]
fn the_standard_abi_is_counted_and_traced_exactly() {
    counted_and_traced("standard");
}

fn halo() -> Calls {
    calls(&[
        ("halo", "Send", 1, 80),
        ("halo", "Recv", 1, 80),
        ("halo", "Isend", 1, 16),
        ("halo", "Irecv", 1, 16),
        ("halo", "Waitall", 1, 0),
        ("halo", "Allreduce", 1, 24),
        ("halo", "Barrier", 1, 0),
    ])
}

#[test]
fn each_fortran_binding_is_counted_once() {
    need!(tool("gfortran"));
    need!(tool(tools_dir().join("mpich/bin/mpifort")));
    for mpi in ["openmpi", "mpich"] {
        for binding in ["f77", "f90", "f2008"] {
            let logs = Run::of("--mpi", &need!(job(mpi, 2, &format!("ring-{binding}")))).logs("");
            assert_eq!([&logs[0]["1"], &logs[1]["1"]], [&halo(); 2], "{mpi} {binding}");
        }
    }
}

#[test]
fn mpi4py_is_counted_by_python_function() {
    for mpi in ["openmpi", "mpich"] {
        let run = Run::of("--mpi-trace", &need!(python_job(mpi, "ring.py")));
        let mut expected = halo();
        expected.extend(calls(&[
            ("uneven", "Gatherv", 1, 8),
            ("uneven", "Iallgatherv", 1, 8),
            ("uneven", "Wait", 1, 0),
        ]));
        let (pickles, buffers): (Calls, Calls) =
            run.logs("").remove(1).remove("1").unwrap().into_iter().partition(|row| row.0.0 == "pickles");
        assert_eq!(buffers, expected, "{mpi}");
        let [sent, received] = ["MPI_Isend", "MPI_Mrecv"].map(|function| pickles[&("pickles".into(), function.into())]);
        assert!(sent == received && (1000..1100).contains(&sent.1), "{pickles:?}");
        assert_eq!(named(&run.summary("")["sites"], "MPI_Allreduce")["caller"], "halo (ring.py:19)");
        assert_eq!(need!(run.trace())["messages"], 6);
    }
}

#[test]
fn mpi4py_works_where_the_shim_only_passes_calls_on() {
    let job = need!(python_job("openmpi", "ring.py"));
    let run = Run::of("--mpi", &[words("env -u MODELLY_SPY_MPI_SOCKET"), job].concat());
    assert!(run.report("").contains("no MPI call was counted"));
}

/// The liquid lies mostly with rank 0, so nearly all that LAMMPS calls `Comm` is rank 1's waiting.
#[test]
fn lammps_is_unchanged_and_agrees_with_its_own_timers() {
    let options = words("-log none -var fill 9 -var width 6 -var steps 200 -in");
    let job =
        [need!(launcher("openmpi", 2)), vec![text(need!(tool("lmp")))], options, vec![text(fixture("mpi/melt.lmp"))]];
    let (job, run) = (job.concat(), Run::new());
    let [bare, profiled] = [run.command(&job), run.record("--mpi-trace --iteration LAMMPS_NS::Neighbor::decide", &job)]
        .map(|mut command| String::from_utf8(succeed(&mut command).stdout).unwrap());
    let physics = |output: &str| output.split_once("Step ").unwrap().1.split_once("Loop time").unwrap().0.to_owned();
    assert_eq!(physics(&profiled), physics(&bare));
    assert_eq!(physics(&bare).lines().count(), 6);

    let summary = run.summary("");
    assert_eq!([&summary["iterations"], &summary["waited_for"]], [200, 0]);
    let row = profiled.lines().find(|line| line.starts_with("Comm ")).unwrap();
    let theirs_s = 2.0 * row.split('|').nth(2).unwrap().trim().parse::<f64>().unwrap();
    let in_loop = run.summary("--steps 1.. --entry-point CommBrick::(forward_comm|reverse_comm|exchange|borders)");
    let rows = in_loop["entry_points"].as_array().unwrap().iter();
    let ours = rows.filter(|row| row["name"].as_str().unwrap().contains("CommBrick"));
    let ours_s: f64 = ours.map(|row| row["time_s"].as_f64().unwrap()).sum();
    assert!((0.8 * theirs_s..=1.001 * theirs_s).contains(&ours_s), "{ours_s} s in MPI, of {theirs_s} s");
    assert!(need!(run.trace())["messages"].as_u64().unwrap() > 800);
}
