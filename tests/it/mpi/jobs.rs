//! Whole jobs: slow ranks, attaching, a recorder for each rank, and the ways to ask.

use std::path::Path;

use modelly_spy::recording::schema::Batch;
use modelly_spy::recording::{Existing, Reader, Writer};
use support::{Target, need};

use super::{Run, SPY, job, launcher, named, program, succeed, words};

#[test]
fn a_slow_rank_is_named_in_the_default_tables() {
    let run = Run::new();
    let output = succeed(run.spy("record --mpi --").args(need!(job("openmpi", 3, "solver 15 60"))));
    let tables = String::from_utf8_lossy(&output.stderr);
    assert!(
        tables.contains("the others wait for rank 2") && tables.contains("MPI_Allreduce in sum (solver.c:"),
        "{tables}"
    );
    let stacks = run.report("-f folded");
    assert!(stacks.contains(";[mpi] MPI_Allreduce;") && !stacks.contains("libmodelly-spy-mpi"), "{stacks}");
    // Computing 15, 15 and 60 ms gives 0.5. A rank that loses its core computes for longer.
    let summary = run.summary("");
    assert!((0.3..0.55).contains(&summary["imbalance"].as_f64().unwrap()), "{summary}");
    assert!((0.9..1.3).contains(&summary["ranks"][2]["compute_s"].as_f64().unwrap()), "{summary}");
}

#[test]
fn attaching_tells_mpi_from_compute_though_ranks_spin() {
    for mpi in ["openmpi", "mpich"] {
        let run = Run::new();
        let launcher = Target::start(&mut run.command(&need!(job(mpi, 2, "solver 40 60 held"))));
        std::fs::write(run.path("go"), "").unwrap();
        succeed(&mut run.spy(&format!("record -o run.mspy --pid {}", launcher.pid())));
        let summary = run.summary("");
        assert_eq!([&summary["size"], &summary["waited_for"]], [2, 1], "{summary}");
        let [compute_s, mpi_s] = ["compute_s", "mpi_s"].map(|key| summary["ranks"][0][key].as_f64().unwrap());
        assert!((0.5..0.9).contains(&(mpi_s / (mpi_s + compute_s))), "{summary}");
        assert!(summary["ranks"][0]["calls"].is_null() && summary["notes"].to_string().contains("record --mpi"));
        assert!(run.report("-f folded").contains(";[mpi] MPI_Allreduce;"));
        let refused = run.spy("report . -f mpi-json").output().unwrap();
        assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("record --mpi"));
    }
}

#[test]
fn top_counts_the_calls_of_a_job_that_it_launches() {
    let (run, job) = (Run::new(), need!(job("openmpi", 2, "solver 15 60")));
    let calls_in = |tables: &str| {
        let row = tables.lines().rfind(|line| line.ends_with("  MPI_Allreduce")).expect(tables);
        Vec::from_iter(words(row).into_iter().filter(|word| word.parse::<u64>().is_ok()))
    };
    let shown = String::from_utf8(succeed(run.spy("top --mpi --").args(&job)).stderr).unwrap();
    let recorded = calls_in(&Run::of("--mpi", &job).report("-f mpi"));
    assert!(!recorded.is_empty() && calls_in(&shown) == recorded, "{recorded:?}\n{shown}");
    for refused in ["top --mpi --pid 999999999", "top --mpi run.mspy"] {
        assert_eq!(run.spy(refused).output().unwrap().status.code(), Some(2), "{refused}");
    }
}

#[test]
fn dump_names_the_ranks() {
    let run = Run::new();
    let launcher = Target::start(&mut run.command(&need!(job("openmpi", 2, "solver 40 60 held"))));
    let dumped = String::from_utf8(succeed(&mut run.spy(&format!("dump --pid {}", launcher.pid()))).stdout).unwrap();
    assert!(dumped.contains("rank 0, process ") && dumped.contains("rank 1, process "), "{dumped}");
    std::fs::write(run.path("go"), "").unwrap();
    succeed(&mut run.spy(&format!("record -o run.mspy --pid {}", launcher.pid())));
}

#[test]
fn ranks_are_recognised_under_pmix_and_slurm() {
    need!(launcher("openmpi", 1));
    for variable in ["PMIX_RANK", "SLURM_PROCID"] {
        let script = format!("for rank in 0 2; do SLURM_STEP_NUM_TASKS=4 {variable}=$rank \"$@\" & done; wait");
        let shell = ["sh", "-c", &script, "sh"].map(String::from);
        let summary = Run::of("", &[&shell[..], &program("static", "solver 60 0")].concat()).summary("");
        assert_eq!([&summary["ranks"][0]["rank"], &summary["ranks"][1]["rank"], &summary["size"]], [0, 2, 4]);
        assert!(summary["notes"].to_string().contains("2 of the 4 ranks are missing (1, 3)"), "{summary}");
    }
}

fn rewrite(path: &Path, change: impl Fn(&mut Batch)) {
    let mut reader = Reader::open(path).unwrap();
    let batches: Vec<_> = std::iter::from_fn(|| reader.next_batch().unwrap()).collect();
    let mut writer = Writer::open(path, Existing::Replace).unwrap();
    for mut batch in batches {
        change(&mut batch);
        writer.write(&batch).unwrap();
    }
}

#[test]
fn a_recording_for_each_rank_merges_on_one_clock() {
    let run = Run::new();
    let recorder = [vec![SPY.into()], words("record --mpi-trace -o ranks --")].concat();
    succeed(&mut run.command(&[need!(launcher("openmpi", 3)), recorder, program("openmpi", "traffic")].concat()));
    let mut files = Vec::from_iter(run.path("ranks").read_dir().unwrap().map(|entry| entry.unwrap().path()));
    files.sort_by_key(|path| path.to_str().unwrap().rsplit('-').next().unwrap().to_owned());
    assert!(files.len() == 3 && files[2].to_str().unwrap().ends_with("-rank2.mspy"), "{files:?}");
    assert_eq!(named(&run.summary("")["functions"], "MPI_Irecv")["calls"], 3 * 17);
    assert_eq!(need!(run.trace())["messages"], 3 * 28);

    // Rank 1 moves to a host whose time of day is half a second behind, so that its messages arrive too early.
    rewrite(&files[1], |batch| {
        batch.run.iter_mut().for_each(|run| run.host = "elsewhere".into());
        batch.mpi.iter_mut().flat_map(|rank| &mut rank.trace).for_each(|trace| trace.clock_offset_ns -= 500_000_000);
    });
    assert_eq!(need!(run.trace())["messages"], 3 * 28);

    std::fs::remove_file(&files[1]).unwrap();
    let tables = run.report("");
    assert!(tables.contains("1 of the 3 ranks are missing (1)"), "{tables}");
    assert!(tables.contains("mpirun -n 3 modelly-spy record --mpi -o DIR --"), "{tables}");
    assert_eq!(need!(run.trace())["messages"], 28);
}

#[test]
fn jobs_in_a_row_are_added_up_and_traced_apart() {
    let twice = ["sh", "-c", "\"$@\" && \"$@\"", "sh"].map(String::from);
    let run = Run::of("--mpi-trace", &[&twice[..], &need!(job("mpich", 2, "solver 3 0"))].concat());
    assert_eq!(run.summary("")["ranks"][1]["calls"], 2 * 7);
    let trace = need!(run.trace());
    assert_eq!([&trace["locations"], &trace["collectives"]], [4, 2 * 7]);
}

#[test]
fn a_job_script_asks_through_the_environment() {
    let job = need!(job("mpich", 2, "solver 3 0"));
    for (value, file) in [("json", "mpi-json/message_passing_logs.1.json"), ("otf2", "trace.otf2")] {
        let run = Run::new();
        succeed(run.record("", &job).env("MODELLY_SPY_MPI", value));
        assert!(run.path(file).is_file(), "{file}");
    }
    let refused = Run::new().record("", &job).env("MODELLY_SPY_MPI", "yes").output().unwrap();
    assert_eq!((refused.status.code(), &refused.stdout[..]), (Some(2), &b""[..]));
}

#[test]
fn counting_needs_a_launched_job() {
    let refused = Run::new().spy(&format!("record --mpi --pid {}", std::process::id())).output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("record --mpi -- mpirun"));
}
