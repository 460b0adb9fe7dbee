//! Whether one process can be profiled, what it runs, and which of its files lack symbols.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sampler::inspect::inspect;
use sampler::{Binary, Config, Event, Frame, Sampler};
use symbolizer::{Origin, Symbols};

use super::Finding;
use crate::profile::names::base_name;
use crate::record::names::source;

const TRIAL: Duration = Duration::from_millis(300);
/// A framework shows by the path of its Python code or of its libraries.
const FRAMEWORKS: [(&str, &str); 4] =
    [("/modelly/", "Modelly"), ("/mesa/", "Mesa"), ("/libmpi", "MPI"), ("/libarcane", "Arcane")];

/// The first finding is whether it can be sampled.
pub fn findings(pid: i32, debug_dirs: Vec<PathBuf>) -> Result<Vec<Finding>> {
    let config = Config { duration: Some(TRIAL), follow_children: false, ..Config::default() };
    let sampler = match Sampler::start(config, &[pid]) {
        Ok(sampler) => sampler,
        Err(sampler::Error::Refused { reason, .. } | sampler::Error::Engine(reason)) => {
            return Ok(vec![Finding::problem("access", reason)]);
        }
        Err(error) => return Err(error.into()),
    };
    let (mut engines, mut paths) = (BTreeSet::new(), BTreeSet::new());
    for batch in &sampler.batches {
        for event in &batch.events {
            match event {
                Event::Engine(engine) => drop(engines.insert(engine.name())),
                Event::Sample(sample) => paths.extend(sample.stack.frames.iter().filter_map(|frame| match frame {
                    Frame::Python { code, .. } => Some(code.file.clone()),
                    _ => None,
                })),
                _ => {}
            }
        }
    }
    let found = inspect(pid);
    paths.extend(found.binaries.iter().map(|binary| binary.path.to_string_lossy().into_owned()));
    // Mesa is also the name of the graphics libraries.
    let is_in_use = |mark: &str| paths.iter().any(|it| it.contains(mark) && (mark != "/mesa/" || it.ends_with(".py")));
    let frameworks = FRAMEWORKS.iter().filter(|(mark, _)| is_in_use(mark)).map(|(_, name)| format!(", {name}"));
    let mut findings = vec![
        Finding::fine("access", format!("it can be sampled, by {}", Vec::from_iter(engines).join(" and "))),
        match found.python {
            Ok(python) => {
                Finding::fine("runtime", python.unwrap_or("native code".into()) + &String::from_iter(frameworks))
            }
            Err(python) => {
                Finding::problem("runtime", format!("{python} cannot be read, so its stacks are native only"))
            }
        },
    ];
    let options = symbolizer::Options::from_env(debug_dirs);
    let files = found.binaries.iter().filter(|binary| !base_name(&binary.path.to_string_lossy()).starts_with('['));
    findings.extend(symbols(&Vec::from_iter(files.map(|binary| &**binary)), &options));
    Ok(findings)
}

fn symbols(binaries: &[&Binary], options: &symbolizer::Options) -> Vec<Finding> {
    let (mut lacking, mut with_lines) = (Vec::new(), 0);
    for binary in binaries {
        let coverage = Symbols::open(&source(binary), options).coverage();
        with_lines += usize::from(coverage.dwarf.is_some());
        let has = match coverage.symbols {
            _ if coverage.dwarf.is_some() => continue,
            Some(Origin::Exports) if coverage.functions > 0 => "names only the functions that it exports",
            Some(Origin::Exports) | None => "names no function",
            Some(_) => continue,
        };
        let build = coverage.build_id.map_or(String::new(), |id| format!(" (build id {id})"));
        lacking.push(Finding::problem("symbols", format!("{} {has}{build}", binary.path.display())));
    }
    let (all, named) = (binaries.len(), binaries.len() - lacking.len());
    let summary = format!("{named} of {all} files name all their functions, and {with_lines} have lines");
    let fix =
        "build without stripping and with -g, install the debug packages, give --debug-dir, or set DEBUGINFOD_URLS";
    let last = lacking.pop().map(|last| last.fixed_by(fix));
    std::iter::once(Finding::fine("symbols", summary)).chain(lacking).chain(last).collect()
}
