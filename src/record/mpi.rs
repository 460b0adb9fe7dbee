//! Counting the MPI calls of a launched job, into the batches of its recording.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use rustc_hash::{FxHashMap, FxHashSet};
use sampler::mpi::{Binaries, Collector, Settings, Update, function_start, install_shim};
use symbolizer::Symbols;

use super::names::{self, Names};
use super::recorder::Recorder;
use super::{Options, launch};
use crate::model::rules::{Role, RuleFile};
use crate::recording::mpi::{Comm, Rank, Site, Trace};
use crate::recording::schema::{Frame, Function, FunctionKind, Note};

/// Where models count their steps, in the form that [`sampler::mpi::layout::STEPS_VARIABLE`] describes.
const STEP_COUNTERS: [&str; 3] = [
    "modelly.core.model,Model,_default_schedule._execution_count,EventGenerator._execute_and_reschedule",
    "mesa.model,Model,steps,",
    "mesa.model,Model,schedule.steps,.step",
];
/// Arcane's time loop has hidden symbols. In a stripped build this one, which begins each iteration, is left.
const STRIPPED_ARCANE: (&str, &str) = ("libarcane", "Arcane::ModuleMaster::timeLoopBegin");
/// About the most that a batch takes of counts and traces; a chunk holds four times as much.
const BATCH_BYTES: usize = 16 << 20;
/// The most bytes of a trace in one message.
const MESSAGE_BYTES: usize = 1 << 21;

/// What to count.
#[derive(Clone, Default)]
pub struct Wanted {
    /// Keep each call as well.
    pub trace: bool,
    /// The function that is called once an iteration.
    pub iteration: Option<String>,
}

/// Looks for the function that is called once an iteration.
struct Markers {
    /// How the names of the binaries to search start, and a function; in order of preference.
    candidates: Vec<(String, String)>,
    named: bool,
    options: symbolizer::Options,
    binaries: Binaries,
    /// By binary and candidate.
    addresses: FxHashMap<(u64, usize), Option<u64>>,
    notices: Sender<String>,
}

impl Markers {
    fn new(iteration: Option<String>, options: &Options, notices: Sender<String>) -> Result<Self> {
        let mut candidates = Vec::new();
        if let Some(function) = &iteration {
            // The shim counts that one itself.
            candidates.extend((function != "MPI_Pcontrol").then(|| (String::new(), function.clone())));
        } else {
            for text in options.rules.iter().map(String::as_str).chain([include_str!("../model/rules/arcane.toml")]) {
                let rules = RuleFile::parse(text)?.rules.into_iter();
                for rule in rules.filter(|rule| rule.role == Some(Role::Iteration) && rule.file.is_empty()) {
                    let libraries = if rule.library.is_empty() { vec![String::new()] } else { rule.library };
                    for library in libraries {
                        candidates.extend(rule.function.iter().map(|function| (library.clone(), function.clone())));
                    }
                }
            }
            candidates.push((STRIPPED_ARCANE.0.into(), STRIPPED_ARCANE.1.into()));
        }
        // The ranks are waiting, so nothing is downloaded.
        let options = symbolizer::Options { debuginfod_urls: Vec::new(), ..options.symbols.clone() };
        let (binaries, addresses) = Default::default();
        Ok(Self { candidates, named: iteration.is_some(), options, binaries, addresses, notices })
    }

    fn find(&mut self, pid: u32) -> Option<u64> {
        for (index, (library, function)) in self.candidates.iter().enumerate() {
            let wanted = |path: &Path| path.file_name().is_some_and(|it| it.as_bytes().starts_with(library.as_bytes()));
            for (binary, bias) in self.binaries.mapped(pid, wanted) {
                let look_up = || Symbols::open(&names::source(&binary), &self.options).address_of(function);
                if let Some(address) = *self.addresses.entry((binary.id, index)).or_insert_with(look_up) {
                    return Some(address.wrapping_add(bias));
                }
            }
            if self.named {
                let _ = self.notices.send(format!(
                    "iterations are not counted: the ranks had no function {function} when MPI_Init returned \
                     (it may be inlined, stripped or loaded later)"
                ));
            }
        }
        None
    }
}

/// What has been recorded of one rank.
#[derive(Default)]
struct Known {
    sites: Vec<Site>,
    /// Nanoseconds in all, and in MPI.
    times: [u64; 2],
    parts: u64,
    cut: bool,
}

/// The counting of one job.
pub struct Counting {
    collector: Collector,
    trace: bool,
    clock_offset_ns: i64,
    notices: Receiver<String>,
    told: FxHashSet<String>,
    binaries: Binaries,
    ranks: FxHashMap<u32, Known>,
    /// Messages that have not yet found room in a batch.
    backlog: VecDeque<Rank>,
    ended: bool,
}

impl Counting {
    /// Starts to listen for ranks, and has `command` tell them so.
    pub fn start(wanted: Wanted, options: &Options, command: &mut Command) -> Result<Self> {
        let shim = install_shim().context("cannot put the MPI shim anywhere; set TMPDIR to a folder of yours")?;
        let (sender, notices) = crossbeam_channel::unbounded();
        let mut markers = Markers::new(wanted.iteration, options, sender)?;
        let settings = Settings {
            trace: wanted.trace,
            steps: STEP_COUNTERS.join(";"),
            user: launch::invoker().map(|(user, _)| user.as_raw()),
            markers: Box::new(move |pid| markers.find(pid)),
        };
        let collector = Collector::start(&shim, settings).context("cannot listen for MPI ranks")?;
        command.envs(collector.environment().iter().cloned());
        let unix_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
        let clock_offset_ns = unix_ns - sampler::now() as i64;
        let (told, binaries, ranks, backlog, ended) = Default::default();
        Ok(Self { collector, trace: wanted.trace, clock_offset_ns, notices, told, binaries, ranks, backlog, ended })
    }

    /// Adds what the ranks have done to the batch that `recorder` is filling. With `last`, counting ends here.
    pub fn fill(&mut self, recorder: &mut Recorder, names: &mut Names, last: bool) {
        if !self.has_more() || (last && !self.ended) {
            self.gather(recorder, names, last);
        }
        let mut bytes = 0;
        while let Some(message) = (bytes < BATCH_BYTES).then(|| self.backlog.pop_front()).flatten() {
            bytes += prost::Message::encoded_len(&message);
            recorder.tables.batch.mpi.push(message);
        }
    }

    /// Whether some of it found no room there.
    pub fn has_more(&self) -> bool {
        !self.backlog.is_empty()
    }

    fn gather(&mut self, recorder: &mut Recorder, names: &mut Names, last: bool) {
        self.ended = last;
        if last {
            self.collector.stop();
        }
        let (updates, mut notices) = self.collector.take();
        for update in updates {
            let cut = self.trace && update.trace_cut;
            if cut && !std::mem::replace(&mut self.ranks.entry(update.identity.log).or_default().cut, true) {
                notices.push("the profiler fell behind, so the MPI trace ends early; counts are whole".into());
            }
            self.add(update, recorder, names);
        }
        if last && self.ranks.is_empty() {
            notices.push(
                "no MPI call was counted, so any MPI figures are from samples: MPI is linked statically, is not of \
                 the ABI of Open MPI, MPICH or MPI 5, was never initialised, or runs on other hosts"
                    .into(),
            );
        }
        let new = notices.into_iter().chain(self.notices.try_iter()).filter(|notice| self.told.insert(notice.clone()));
        recorder.tables.batch.notices.extend(new.chain(names.warnings.drain(..)));
    }

    fn add(&mut self, update: Update, recorder: &mut Recorder, names: &mut Names) {
        let Update { identity, .. } = update;
        let known = self.ranks.entry(identity.log).or_default();
        let mut first_new = known.sites.len();
        for site in &update.sites {
            let push = |stack, frame| push(stack, frame, identity.pid, &mut self.binaries, recorder, names);
            let stack = site.stack.iter().fold(0, push);
            let function = recorder.tables.string(&site.function);
            known.sites.push(Site { id: known.sites.len() as u32, function, stack });
        }
        let [wall_ns, mpi_ns] = [(0, update.wall_ns), (1, update.mpi_ns)].map(|(index, total)| {
            let rise = total.saturating_sub(known.times[index]);
            known.times[index] += rise;
            rise
        });
        let header = Rank {
            log: identity.log,
            pid: identity.pid,
            rank: identity.rank,
            ranks: identity.ranks,
            marker: update.marker as i32,
            iteration: update.iteration,
            ..Rank::default()
        };
        let mut message = Rank { wall_ns, mpi_ns, sent: update.sent.concat(), ..header.clone() };
        let mut comms = update.comms.into_iter().map(|members| Comm { members });
        let (mut counts, mut events) = (update.counts.into_iter(), update.trace.chunks(MESSAGE_BYTES));
        for _ in 0..counts.len().max(events.len()).max(1) {
            let counts = counts.next().unwrap_or_default();
            message.counts = counts.packed;
            let new = std::mem::replace(&mut first_new, known.sites.len())..known.sites.len();
            let used: FxHashSet<usize> = counts.sites.into_iter().map(|site| site as usize).chain(new).collect();
            message.sites = used.into_iter().map(|site| known.sites[site]).collect();
            message.trace = self.trace.then(|| Trace {
                part: known.parts,
                began_ns: update.began,
                clock_offset_ns: self.clock_offset_ns,
                comms: comms.by_ref().collect(),
                events: events.next().unwrap_or_default().into(),
            });
            known.parts += 1;
            self.backlog.push_back(std::mem::replace(&mut message, header.clone()));
        }
    }
}

/// The stack `parent` with a frame of process `pid` called from it.
fn push(
    parent: u32,
    frame: &sampler::mpi::Frame,
    pid: u32,
    binaries: &mut Binaries,
    recorder: &mut Recorder,
    names: &mut Names,
) -> u32 {
    match frame {
        sampler::mpi::Frame::Native { file, address } => {
            let path = Path::new(OsStr::from_bytes(file));
            let named = match binaries.open(pid, path) {
                Some(binary) => names.native(&binary, *address, function_start(&binary, *address), false),
                None => vec![symbolizer::Frame { name: "[unknown]".into(), file: None, line: None }],
            };
            named.iter().fold(parent, |parent, named| {
                let frame = recorder.native_frame(FunctionKind::Native, named, &path.to_string_lossy());
                recorder.tables.stack(parent, frame)
            })
        }
        sampler::mpi::Frame::Python { name, file, class, method, first_line, line } => {
            let tables = &mut recorder.tables;
            let [name, path, class, value] =
                [name, file, class, method].map(|text| tables.string(&String::from_utf8_lossy(text)));
            let kind = FunctionKind::Python.into();
            let function = tables.function(Function { kind, name, path, first_line: *first_line, short_path: 0 });
            let notes = Vec::from_iter((value != 0).then(|| Note { key: tables.string("method"), value }));
            let frame = tables.frame(Frame { function, line: *line, class, notes, ..Frame::default() });
            tables.stack(parent, frame)
        }
    }
}
