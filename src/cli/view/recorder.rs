//! A recorder's outputs: named and checked before it samples, and rendered from its recording after.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::outputs::{check_distinct, write};
use super::{OutputArgs, ViewArgs, named_outputs, usage, why_empty};
use crate::profile::{Input, Profile, View};
use crate::recording::{Existing, Reader, Writer};
use crate::report::destination::{Destination, give_to_invoker, make_folder};
use crate::report::formats::{Format, Render, TABLES};
use crate::report::outputs::{self, Output, say};
use crate::report::{Report, Style};

/// What the names of a recorder's outputs depend on.
#[derive(Clone, Copy, Default)]
pub struct Recorder<'a> {
    /// What is being profiled, as [`crate::profile::names::program`] gives it.
    pub program: &'a str,
    /// Set where this is one of a job's many recorders, which were all given the same outputs.
    pub rank: Option<u32>,
    /// `--append`.
    pub append: bool,
    /// A launched command owns standard output.
    pub launched: bool,
}

impl OutputArgs {
    /// Checks everything that a recorder is to write, before it samples. Nothing is replaced yet.
    pub fn prepare(&self, view: &ViewArgs, recorder: Recorder) -> Result<Prepared> {
        let existing = match (recorder.append, self.force) {
            (true, true) => return Err(usage("--append adds to a recording and --force replaces it: give one")),
            (true, false) => Existing::Append,
            (false, true) => Existing::Replace,
            (false, false) => Existing::Refuse,
        };
        let mut outputs = self.for_recorder(recorder)?;
        let own = outputs.iter().position(|output| output.format.is_recording() && output.file().is_some());
        let named = !self.output.is_empty() && own.is_some();
        if recorder.append && !named {
            return Err(usage("--append needs the recording to add to: name it with -o FILE.mspy"));
        }
        for (index, output) in outputs.iter().enumerate() {
            output.check(&[], self.force || (recorder.append && Some(index) == own))?;
        }
        check_distinct(&outputs)?;
        let recording = own.and_then(|own| outputs.remove(own).file().map(Path::to_owned));
        if let Some(path) = recording.as_ref().filter(|path| recorder.append && path.exists()) {
            Reader::open(path).with_context(|| format!("cannot append to {}", path.display()))?;
        }
        let temporary = recording.is_none();
        let recording = recording.unwrap_or_else(|| {
            std::env::temp_dir().join(format!("modelly-spy-{}-{}", std::process::id(), fresh_name(recorder)))
        });
        Destination::File(recording.clone()).check()?;
        Ok(Prepared { view: view.view()?, style: view.style(), outputs, recording, temporary, existing })
    }

    fn for_recorder(&self, recorder: Recorder) -> Result<Vec<Output>> {
        let fresh = |folder: &Path| {
            let name = fresh_name(recorder);
            let numbered = (2..).map(|number| name.replace(".mspy", &format!("-{number}.mspy")));
            let mut paths = std::iter::once(name.clone()).chain(numbered).map(|name| folder.join(name));
            let path = paths.find(|path| !path.exists()).expect("there is no end of numbers");
            Output { format: Format::of("recording"), to: Destination::File(path) }
        };
        let wants_recording = self.format.as_deref().is_none_or(|name| name == "recording");
        if self.output.is_empty() && wants_recording {
            let mut outputs = vec![fresh(Path::new(""))];
            // A job's ranks would each print tables of their own share. `report` gives those of the whole.
            if self.format.is_none() && recorder.rank.is_none() {
                let to = if recorder.launched { Destination::Stderr } else { Destination::Stdout };
                outputs
                    .push(Output { format: Format::of("flamegraph"), to: Destination::File("flamegraph.svg".into()) });
                outputs.push(Output { format: &TABLES, to });
            }
            return Ok(outputs);
        }
        let is_folder = |path: &Path| {
            let to_be_made = recorder.rank.is_some() && path.extension().is_none() && !path.exists() && path != "-";
            wants_recording && (path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") || to_be_made)
        };
        let folders: Vec<_> = self.output.iter().filter(|path| is_folder(path)).collect();
        folders.iter().try_for_each(|folder| make_folder(folder))?;
        let mut outputs = named_outputs(&self.output, self.format.as_deref(), |path| {
            folders.iter().any(|it| *it == path).then(|| fresh(path))
        })?;
        for output in &mut outputs {
            let in_folder = |path: &Path| folders.iter().any(|folder| path.parent() == Some(folder));
            if let (Destination::File(path), Some(rank)) = (&mut output.to, recorder.rank)
                && !(output.format.is_recording() && in_folder(path))
                && !matches!(output.format.render, Render::Files(_) if output.format.patterns.is_empty())
            {
                *path = for_rank(path, rank);
            }
        }
        Ok(outputs)
    }
}

/// A text as part of a file's name.
fn tame(text: &str) -> String {
    text.chars().take(40).map(|c| if c.is_alphanumeric() || "-_".contains(c) { c } else { '_' }).collect()
}

fn host_and_rank(rank: u32) -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}-rank{rank}", tame(host.to_string_lossy().split('.').next().unwrap_or_default()))
}

/// `PROGRAM-DATE-TIME.mspy`, with the host and rank of a job's recorder.
fn fresh_name(recorder: Recorder) -> String {
    let program = tame(recorder.program.trim_end_matches(".py"));
    let program = Some(program.trim_start_matches('-')).filter(|name| !name.is_empty()).unwrap_or("profile");
    let rank = recorder.rank.map_or(String::new(), |rank| format!("-{}", host_and_rank(rank)));
    format!("{program}-{}{rank}.mspy", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"))
}

/// `path` with the host and rank in front of the ending that chooses its format.
fn for_rank(path: &Path, rank: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ending = Format::of_path(path).and_then(|(_, pattern)| pattern.strip_prefix('*')).unwrap_or("");
    let (stem, ending) = name.split_at_checked(name.len().saturating_sub(ending.len())).unwrap_or((&name, ""));
    path.with_file_name(format!("{stem}-{}{ending}", host_and_rank(rank)))
}

/// A recorder's outputs, checked and waiting for samples.
pub struct Prepared {
    view: View,
    style: Style,
    /// All but the recording itself.
    outputs: Vec<Output>,
    recording: PathBuf,
    temporary: bool,
    existing: Existing,
}

impl Prepared {
    /// The view that was asked for, with the texts of the rule files.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Whether an output has the format with this name.
    pub fn writes(&self, name: &str) -> bool {
        self.outputs.iter().any(|output| output.format.names.contains(&name))
    }

    /// Adds the format with this name, under its default name in the folder of the recording.
    pub fn also(&mut self, name: &str) -> Result<()> {
        let format = Format::named(name).context("there is no such format")?;
        let folder = self.recording.parent().filter(|_| !self.temporary).unwrap_or(Path::new(""));
        let output = Output { format, to: Destination::File(folder.join(format.default_file.unwrap_or(name))) };
        output.check(&[], false)?;
        self.outputs.push(output);
        Ok(())
    }

    /// Where the recording goes: a temporary file, if none was asked for.
    pub fn recording(&self) -> &Path {
        &self.recording
    }

    /// Makes, empties or extends the recording. Call it once the target is attached, so that a failure to attach
    /// leaves nothing behind and costs no earlier recording.
    pub fn open(&self) -> Result<Writer> {
        let found = self.recording.metadata().ok();
        // An empty file, as `mktemp` leaves, holds nothing to lose.
        let empty = !self.temporary && found.as_ref().is_some_and(|found| found.len() == 0);
        let existing = match self.existing {
            _ if self.temporary => Existing::Refuse,
            Existing::Refuse if empty => Existing::Replace,
            existing => existing,
        };
        let writer = Writer::open(&self.recording, existing)?;
        if found.is_none() {
            give_to_invoker(writer.file());
        }
        Ok(writer)
    }

    /// Writes the outputs from the recording, as `report` would. Drop the writer first.
    pub fn render(self) -> Result<()> {
        if !self.temporary {
            say(&format!("wrote {}", self.recording.display()));
        }
        if self.outputs.is_empty() {
            return Ok(());
        }
        let render = || {
            let inputs = Input::find(std::slice::from_ref(&self.recording))?;
            let view = outputs::view_for(&self.outputs, self.view.clone());
            let profile = Profile::read(&inputs, view)?;
            if profile.ticks() == 0 {
                say(&format!("warning: {}", why_empty(&profile, &inputs)));
            }
            write(&self.outputs, &Report::new(&profile, self.style.clone(), &inputs))
        };
        render().inspect_err(|_| say(&format!("the samples are kept in {}", self.recording.display())))?;
        if self.temporary {
            std::fs::remove_file(&self.recording)?;
        }
        Ok(())
    }
}
