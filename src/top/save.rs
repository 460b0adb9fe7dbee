//! Writing what `top` shows to a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::tally::Tally;
use crate::recording::{Existing, Writer};
use crate::report::destination::{Destination, give_to_invoker};
use crate::report::formats::Format;
use crate::report::outputs::{Output, view_for};
use crate::report::{Report, Style};

/// The names that are offered, in turn.
const OFFERS: [(&str, &str); 3] = [("flamegraph", ".svg"), ("report", ".html"), ("profile", ".mspy")];

/// A name that no file has, for the kind of file that follows `current`'s.
pub fn offer(current: &str) -> String {
    let next = OFFERS.iter().position(|(_, ending)| current.ends_with(ending)).map_or(0, |at| at + 1);
    let (stem, ending) = OFFERS[next % OFFERS.len()];
    let mut names = std::iter::once(format!("{stem}{ending}")).chain((2..).map(|n| format!("{stem}-{n}{ending}")));
    names.find(|name| !Path::new(name).exists()).expect("there is no end of numbers")
}

/// Writes the file `name`, in the format that the name implies. A recording is written whole.
pub fn save(tally: &Tally, style: &Style, name: &str) -> Result<()> {
    let in_home = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = in_home.unwrap_or_else(|| PathBuf::from(name));
    let (format, _) = Format::of_path(&path).context("the name implies no format: end it in .svg, .html or .mspy")?;
    // Nobody can be asked whether to replace it.
    ensure!(path.symlink_metadata().is_err(), "{name} exists: give another name");
    let output = Output { format, to: Destination::File(path.clone()) };
    output.check(&tally.inputs, false)?;
    if format.is_recording() && tally.is_own() {
        let mut writer = Writer::open(&path, Existing::Refuse)?;
        give_to_invoker(writer.file());
        return tally.each_own_batch(|batch| writer.write(batch));
    }
    let profile = tally.copy_with(|view| view_for(std::slice::from_ref(&output), view))?;
    ensure!(profile.ticks() > 0 || format.without_samples, "there are no samples to write");
    output.write(&Report::new(&profile, style.clone(), &tally.inputs))
}
