//! MPI jobs, under Open MPI, MPICH and the standard ABI. All their traffic stays on this machine.

mod calls;
mod iterations;
mod jobs;
mod survival;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use support::{built, fixture, python, scratch, tool, tools_dir};
use tempfile::TempDir;

const SPY: &str = env!("CARGO_BIN_EXE_modelly-spy");

/// Lets root run more ranks than there are cores, on shared memory and loopback alone.
const ENVIRONMENT: [(&str, &str); 11] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_osc", "sm"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_TLS", "self,sm"),
    ("FI_PROVIDER", "tcp"),
    ("FI_TCP_IFACE", "lo"),
];

/// Calls and bytes, by entry point and function.
type Calls = BTreeMap<(String, String), (u64, u64)>;

fn calls(rows: &[(&str, &str, u64, u64)]) -> Calls {
    rows.iter()
        .map(|&(entry, function, count, bytes)| ((entry.into(), format!("MPI_{function}")), (count, bytes)))
        .collect()
}

fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_str().unwrap().into()
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

/// The words that start `ranks` of something under `mpi`: `openmpi`, `mpich` or `standard`.
fn launcher(mpi: &str, ranks: u32) -> Option<Vec<String>> {
    let (program, options) = match mpi {
        "openmpi" => (tool("mpirun.openmpi")?, ""),
        _ => (tool(tools_dir().join("mpi/bin/mpiexec"))?, "-launcher fork -iface lo"),
    };
    Some([vec![text(program)], words(&format!("{options} -n {ranks}"))].concat())
}

/// The words that run a compiled fixture, given as its name and arguments.
fn program(mpi: &str, line: &str) -> Vec<String> {
    let mut words = words(line);
    words[0] = text(built(&format!("mpi/{}.{mpi}", words[0])));
    words
}

/// The words that launch a job of a compiled fixture.
fn job(mpi: &str, ranks: u32, line: &str) -> Option<Vec<String>> {
    Some([launcher(mpi, ranks)?, program(mpi, line)].concat())
}

/// The same, for two ranks of a Python fixture.
fn python_job(mpi: &str, line: &str) -> Option<Vec<String>> {
    let mut script = words(line);
    script[0] = text(fixture(&format!("mpi/{}", script[0])));
    let library = words(if mpi == "openmpi" { "env MPI4PY_LIBMPI=libmpi.so.40" } else { "" });
    Some([launcher(mpi, 2)?, library, vec![text(python("mpi")?)], script].concat())
}

#[track_caller]
fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    output
}

/// A folder in which a job is recorded as `run.mspy`.
struct Run(TempDir);

impl Run {
    fn new() -> Self {
        Self(scratch())
    }

    /// Records `job` with `options`.
    #[track_caller]
    fn of(options: &str, job: &[String]) -> Self {
        let run = Self::new();
        succeed(&mut run.record(options, job));
        run
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(ENVIRONMENT).current_dir(self.0.path());
        command
    }

    fn spy(&self, line: &str) -> Command {
        self.command(&[vec![SPY.into()], words(line)].concat())
    }

    fn record(&self, options: &str, job: &[String]) -> Command {
        let mut command = self.spy(&format!("record -o run.mspy {options} --"));
        command.args(job);
        command
    }

    /// What `report` prints of the folder's recordings.
    #[track_caller]
    fn report(&self, options: &str) -> String {
        String::from_utf8(succeed(&mut self.spy(&format!("report . {options}"))).stdout).unwrap()
    }

    /// The `mpi` part of the JSON report.
    #[track_caller]
    fn summary(&self, options: &str) -> Value {
        serde_json::from_str::<Value>(&self.report(&format!("-f json {options}"))).unwrap()["mpi"].take()
    }

    /// Each rank's `mpi-json` file, by iteration.
    #[track_caller]
    fn logs(&self, options: &str) -> Vec<BTreeMap<String, Calls>> {
        self.report(&format!("-f mpi-json -o logs {options}"));
        let files =
            (0..).map_while(|rank| std::fs::read(self.path(&format!("logs/message_passing_logs.{rank}.json"))).ok());
        files.map(|file| parse_log(&file)).collect()
    }

    /// Has both of OTF2's readers and our own checks read the trace, and gives its totals.
    #[track_caller]
    fn trace(&self) -> Option<Value> {
        self.report("-o trace.otf2");
        let printed = succeed(Command::new(tool("otf2-print")?).args(["-A", "-Werror"]).arg(self.path("trace.otf2")));
        assert_eq!(String::from_utf8_lossy(&printed.stderr), "");
        assert!(!String::from_utf8_lossy(&printed.stdout).contains("INVALID"));
        let checked =
            succeed(Command::new(python("mpi")?).arg(fixture("mpi/check_otf2.py")).arg(self.path("trace.otf2")));
        assert_eq!(String::from_utf8_lossy(&checked.stderr), "");
        Some(serde_json::from_slice(&checked.stdout).unwrap())
    }
}

/// Reads a file of Arcane's shape, and nothing else.
fn parse_log(file: &[u8]) -> BTreeMap<String, Calls> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase", deny_unknown_fields)]
    struct Figures {
        count: u64,
        message_size: u64,
        total_time: f64,
    }
    type By<T> = BTreeMap<String, T>;
    let iterations: By<By<By<Figures>>> = serde_json::from_slice(file).unwrap();
    let flatten = |entries: By<By<Figures>>| {
        let rows = entries.into_iter().flat_map(|(entry, functions)| {
            functions.into_iter().map(move |(function, figures)| {
                assert!(figures.total_time > 0.0 || figures.count == 0);
                ((entry.clone(), function), (figures.count, figures.message_size))
            })
        });
        rows.collect()
    };
    iterations.into_iter().map(|(iteration, entries)| (iteration, flatten(entries))).collect()
}

/// The row of a summary's list that has this name.
#[track_caller]
fn named<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows}"))
}
