//! `modelly-spy ps`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use sampler::discover::{Finder, Found, Glancer, Wanted, cpu_ns};
use sampler::probe::Probes;
use sampler::{Error, Event};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::daemon::store::{Folder, user_name};
use crate::model::results::Model;
use crate::model::rules::Rules;
use crate::profile::names::inert;
use crate::profile::{Feed, Profile};
use crate::record::names::Names;
use crate::record::raise_file_limit;
use crate::record::recorder::{Recorder, describe_run};
use crate::report::destination::Destination;
use crate::report::outputs::say;

/// Each process is glanced at this often, with this pause, over which its use of CPU is also taken.
const GLANCES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(10);
/// A model that has no library of its own is found only while it is in a step, so one look may miss it.
const SCANS: u32 = 3;
const LONGEST_COMMAND: usize = 80;

/// Arguments.
#[derive(clap::Args)]
pub struct Args {
    /// A daemon's folder: list the runs that it holds, in place of running processes
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Labels for another runtime, whose models are then found too; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "dir")]
    rules: Vec<PathBuf>,
}

/// A row of one of the two lists.
trait Row: Serialize {
    const HEADINGS: &[&str];
    /// What to say when there are no rows.
    const NONE: &str;

    fn cells(&self) -> Vec<String>;
}

#[derive(Serialize)]
struct Simulation {
    pid: i32,
    user: String,
    rank: Option<u32>,
    model: Option<String>,
    step: Option<u64>,
    agents: Option<u64>,
    cpu_percent: Option<f64>,
    command: Vec<String>,
}

#[derive(Serialize)]
struct StoredRun {
    host: String,
    user: String,
    pid: u32,
    program: String,
    from: String,
    to: String,
    bytes: u64,
    files: Vec<String>,
    #[serde(skip)]
    sampled: [jiff::Timestamp; 2],
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

impl Row for Simulation {
    const HEADINGS: &[&str] = &["PID", "USER", "RANK", "MODEL", "STEP", "AGENTS", "CPU%", "COMMAND"];
    const NONE: &str = "no simulation that you may profile is running";

    fn cells(&self) -> Vec<String> {
        let Self { pid, user, rank, model, step, agents, cpu_percent, command } = self;
        let (cpu, mut words) = (cpu_percent.map(|percent| format!("{percent:.0}")), command.iter().map(String::as_str));
        let first = words.next().map(crate::profile::names::base_name);
        let command = Vec::from_iter(first.into_iter().chain(words)).join(" ").chars().take(LONGEST_COMMAND).collect();
        let (rank, model, step, agents) = (or_dash(*rank), or_dash(model.as_ref()), or_dash(*step), or_dash(*agents));
        vec![pid.to_string(), user.clone(), rank, model, step, agents, or_dash(cpu), command]
    }
}

impl Row for StoredRun {
    const HEADINGS: &[&str] = &["HOST", "USER", "PID", "FROM", "TO", "SIZE", "PROGRAM"];
    const NONE: &str = "the folder holds no daemon's recordings that you may read";

    fn cells(&self) -> Vec<String> {
        let local =
            |time: jiff::Timestamp| time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%FT%T").to_string();
        let ([from, to], size) = (self.sampled.map(local), ByteSize(self.bytes).display().si().to_string());
        vec![self.host.clone(), self.user.clone(), self.pid.to_string(), from, to, size, self.program.clone()]
    }
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    match &args.dir {
        Some(dir) => print(&stored_runs(dir)?, args.json),
        None => print(&simulations(&args.rules)?, args.json),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn print<R: Row>(rows: &[R], json: bool) -> Result<()> {
    Destination::Stdout.write(|out: &mut dyn Write| {
        if json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(rows)?)?);
        } else if rows.is_empty() {
            say(R::NONE);
            return Ok(());
        }
        let mut lines = vec![Vec::from_iter(R::HEADINGS.iter().map(|heading| heading.to_string()))];
        lines.extend(rows.iter().map(|row| row.cells().iter().map(|cell| inert(cell).into_owned()).collect()));
        let widest = |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0);
        let widths = Vec::from_iter((0..R::HEADINGS.len()).map(widest));
        for line in &lines {
            let padded =
                line.iter().zip(&widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.width())));
            writeln!(out, "{}", padded.collect::<String>().trim_end())?;
        }
        Ok(())
    })
}

/// The runs in a store, or in a host's or a user's part of one, oldest first.
fn stored_runs(dir: &Path) -> Result<Vec<StoredRun>> {
    let open = || dir.read_dir().and_then(|_| Folder::given(&dir.canonicalize()?));
    let (mut folders, mut rows) =
        (vec![(open().with_context(|| format!("cannot read {}", dir.display()))?, 0)], Vec::new());
    while let Some((folder, depth)) = folders.pop() {
        let host = folder.path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        for run in folder.runs() {
            let sampled = run.sampled();
            rows.push(StoredRun {
                host: host.to_string(),
                user: folder.name(),
                pid: run.name.pid,
                from: format!("{:.3}", sampled[0]),
                to: format!("{:.3}", sampled[1]),
                bytes: run.bytes(),
                files: run
                    .files
                    .iter()
                    .map(|file| folder.path.join(file.name.to_string()).display().to_string())
                    .collect(),
                program: run.name.program,
                sampled,
            });
        }
        folders.extend((depth < 2).then(|| folder.children()).into_iter().flatten().map(|child| (child, depth + 1)));
    }
    rows.sort_by_key(|row| (row.sampled[0], row.pid));
    Ok(rows)
}

/// A process that is being glanced at. Its samples go the way of any others, so that it is named as reports name it.
struct Watched {
    found: Found,
    glancer: Glancer,
    recorder: Recorder,
    cpu_ns: Option<u64>,
}

fn simulations(rule_files: &[PathBuf]) -> Result<Vec<Simulation>> {
    raise_file_limit();
    let rules = rule_files.iter().map(|path| Rules::read_file(path)).collect::<Result<Vec<_>>>()?;
    let probes: Arc<dyn Probes> = Arc::new(Rules::new(&rules)?);
    let (mut finder, mut all) = (Finder::new(Wanted::Simulations(probes.clone()), &[], false)?, Vec::new());
    for _ in 0..SCANS {
        all.extend(finder.scan().found);
        std::thread::sleep(PAUSE);
    }
    all.sort_by_key(|found| found.pid);
    let (pids, mut watched) = (Vec::from_iter(all.iter().map(|found| found.pid)), Vec::new());
    let (glancers, began) = (Glancer::open_all(&pids, &probes), Instant::now());
    for (found, glancer) in all.into_iter().zip(glancers) {
        let recorder = Recorder::new(describe_run(SystemTime::now(), 1.0 / PAUSE.as_secs_f64(), rules.clone()), 0);
        match glancer {
            Ok(glancer) => watched.push(Watched { cpu_ns: cpu_ns(found.pid), found, glancer, recorder }),
            Err(Error::NoSuchProcess(_)) => {}
            Err(refusal) => say(&inert(&refusal.to_string())),
        }
    }
    let mut names = Names::new(symbolizer::Options::default());
    for _ in 0..if watched.is_empty() { 0 } else { GLANCES } {
        for Watched { glancer, recorder, .. } in &mut watched {
            glancer.glance().into_iter().for_each(|sample| recorder.add(&Event::Sample(sample), 0, &mut names));
        }
        std::thread::sleep(PAUSE);
    }
    let (used, elapsed) =
        (Vec::from_iter(watched.iter().map(|it| cpu_ns(it.found.pid)?.checked_sub(it.cpu_ns?))), began.elapsed());
    watched.into_iter().zip(used).map(|(watched, used_ns)| watched.row(used_ns, elapsed)).collect()
}

impl Watched {
    fn row(mut self, used_ns: Option<u64>, elapsed: Duration) -> Result<Simulation> {
        let mut profile = Profile::default();
        profile.add(&mut Feed::default(), &self.recorder.take(elapsed.as_nanos() as u64, true))?;
        let model: Option<Model> = profile.analyses().model.models().into_iter().next();
        Ok(Simulation {
            pid: self.found.pid,
            user: user_name(self.found.owner.uid),
            rank: self.glancer.process().rank.map(|rank| rank.rank),
            step: model.as_ref().and_then(|model| model.last_step),
            agents: model.as_ref().and_then(|model| model.agents_last),
            model: model.map(|model| model.model),
            cpu_percent: used_ns.map(|used_ns| (1e3 * used_ns as f64 / elapsed.as_nanos() as f64).round() / 10.0),
            command: self.found.command,
        })
    }
}
