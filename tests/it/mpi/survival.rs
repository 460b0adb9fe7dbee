//! The job is never harmed, and its data outlives it.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use support::{Target, need, tool};

use super::{Run, calls, job, launcher, named, program, succeed, words};

#[test]
fn calls_survive_an_abort_and_a_killed_rank() {
    for (mpi, ending) in [("openmpi", "abort"), ("mpich", "kill")] {
        let run = Run::new();
        let job = need!(job(mpi, 2, &format!("solver 20 0 pcontrol,{ending}")));
        let status = run.record("--mpi-trace", &job).output().unwrap().status;
        assert_eq!(status.code(), run.command(&job).output().unwrap().status.code(), "{ending}");
        let summary = run.summary("");
        assert_eq!([&summary["iterations"], &named(&summary["functions"], "MPI_Allreduce")["calls"]], [20, 80]);
        assert_eq!(need!(run.trace())["calls"]["MPI_Allreduce"], 80);
    }
}

#[test]
fn counting_goes_on_after_an_exception_a_deep_stack_and_a_fork() {
    let run = Run::of("--mpi", &need!(job("openmpi", 1, "awkward")));
    assert_eq!(run.logs("")[0]["1"], calls(&[("descend", "Barrier", 2, 0)]));
    let rank = &run.summary("")["ranks"][0];
    assert!(rank["compute_s"].as_f64().unwrap() >= 0.2, "{rank}");
}

/// Starts a one-rank job of so many iterations that it fills the log, and signals the profiler alone before its loop.
fn outrun(signal: Signal) -> Option<(Run, Target)> {
    let run = Run::new();
    let job = job("mpich", 1, "solver 6000000 0 pcontrol,held")?;
    let mut profiler = Target::start(&mut run.record("--mpi-trace --engine perf", &job));
    kill(Pid::from_raw(profiler.child.id() as i32), signal).unwrap();
    std::fs::write(run.path("go"), "").unwrap();
    assert_eq!(profiler.line(), "done");
    Some((run, profiler))
}

#[test]
fn a_stopped_profiler_costs_detail_but_no_total() {
    let (run, mut profiler) = need!(outrun(Signal::SIGSTOP));
    kill(Pid::from_raw(profiler.child.id() as i32), Signal::SIGCONT).unwrap();
    assert!(profiler.child.wait().unwrap().success());
    let report: serde_json::Value = serde_json::from_str(&run.report("-f json")).unwrap();
    let sums = named(&report["mpi"]["functions"], "MPI_Allreduce");
    assert_eq!([&sums["calls"], &sums["bytes"]], [12_000_000_u64, 60_000 * 8 * (5050 + 100)]);
    assert!(report["mpi"]["notes"].to_string().contains("is not known"), "{}", report["mpi"]["notes"]);
    assert!(report["notices"].to_string().contains("trace ends early"), "{}", report["notices"]);
}

#[test]
fn the_job_outlives_a_killed_profiler() {
    need!(outrun(Signal::SIGKILL));
}

#[test]
fn a_job_that_starts_after_the_profiler_has_ended_notices_nothing() {
    let (run, job) = (Run::new(), need!(job("mpich", 2, "solver 3 0")));
    let late = ["sh", "-c", "until [ -e out.folded ]; do sleep 0.02; done; \"$@\" 2>&1", "sh"].map(String::from);
    let output = succeed(&mut run.record("--mpi -d 0.1 -o out.folded", &[&late[..], &job].concat()));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "done\n");
}

#[test]
fn a_limit_on_file_size_costs_the_counts_alone() {
    let limited = [words("prlimit --fsize=100000000"), program("mpich", "solver 3 0")].concat();
    need!(tool("prlimit"));
    let run = Run::new();
    let output = succeed(&mut run.record("--mpi", &[need!(launcher("mpich", 1)), limited].concat()));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "done\n");
    assert!(run.report("").contains("ulimit -f"));
}

#[test]
fn a_static_or_unknown_mpi_gets_sampled_figures_and_a_message() {
    let launcher = need!(launcher("openmpi", 1));
    for linked in ["static", "unknown"] {
        let run = Run::new();
        let output = succeed(&mut run.record("--mpi", &[launcher.clone(), program(linked, "solver 100 0")].concat()));
        assert_eq!(String::from_utf8_lossy(&output.stdout), "done\n");
        let summary = run.summary("");
        assert_eq!(summary["functions"][0]["name"], "MPI_Allreduce", "{linked}");
        assert!(summary["exact"] == false && summary["functions"][0]["calls"].is_null());
        assert!(run.report("").contains("MPI is linked statically, is not of the ABI"));
    }
}
