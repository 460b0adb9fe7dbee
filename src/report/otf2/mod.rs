//! `otf2`: every MPI call with its messages and collectives, for Vampir, Scalasca and the like.
//!
//! An archive is `NAME.otf2`, `NAME.def`, and two files for each thread in the folder `NAME`.

mod definitions;
mod encoding;
mod events;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::destination::{Destination, make_folder};
use super::outputs::say;
use super::{Report, mpi};
use crate::mpi::trace::Trace;
use definitions::{Location, Regions};
use encoding::{DEFINITION_CHUNK, Records};

pub fn write(report: &Report, path: &Path) -> Result<()> {
    ensure!(path.extension().is_some_and(|it| it == "otf2"), "readers of OTF2 need a name that ends in .otf2");
    let view = report.profile.view();
    if let Some(filter) = view.filter.names().into_iter().find(|name| !["--rank", "--pid"].contains(name)) {
        anyhow::bail!("a trace is written whole, so {filter} cannot apply to it");
    }
    let trace = Trace::read(report.inputs, view)?;
    let origin_ns = trace.processes.iter().map(|process| process.began_ns).min();
    let origin_ns = origin_ns
        .context("no MPI calls were traced; launch the job as: modelly-spy record --mpi-trace -- mpirun ...")?;
    mpi::require_counts(report)?;

    let folder = path.with_extension("");
    make_folder(&folder)?;
    let save = |path: &Path, bytes: &[u8]| Destination::File(path.into()).write(|out| Ok(out.write_all(bytes)?));
    let (regions, matches) = (Regions::of(&trace), trace.matches());
    let (mut first_threads, mut further_threads) = (Vec::new(), Vec::new());
    let (mut length_ns, mut unmatched) = (0, 0);
    for process in 0..trace.processes.len() {
        let mut writer = events::Process::new(&trace, &matches, process);
        for (thread, records) in writer.threads(&regions, origin_ns) {
            let (list, first) =
                if thread == 0 { (&mut first_threads, 0) } else { (&mut further_threads, trace.processes.len()) };
            let number = first + list.len();
            list.push(Location { process, thread, events: records.count });
            length_ns = records.time.max(length_ns);
            save(&folder.join(format!("{number}.evt")), &records.finish())?;
            save(&folder.join(format!("{number}.def")), &Records::new(DEFINITION_CHUNK).finish())?;
        }
        unmatched += writer.unmatched;
    }
    let locations: Vec<_> = first_threads.into_iter().chain(further_threads).collect();
    let global = definitions::global(&trace, &regions, &locations, origin_ns, length_ns);
    let anchor = encoding::anchor(locations.len() as u64, global.count, origin_ns);
    save(&path.with_extension("def"), &global.finish())?;
    if unmatched > 0 {
        say(&format!(
            "note: {unmatched} messages and collectives whose other end was not traced appear as calls alone"
        ));
    }
    save(path, &anchor)
}
