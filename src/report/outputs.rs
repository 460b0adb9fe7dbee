//! The outputs of one command: checked before any work is done, and written after it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Report;
use super::destination::{Destination, folder_of};
use super::formats::{Format, Render};
use crate::profile::names::inert;
use crate::profile::{Input, Timelines, View};
use crate::recording::{self, Writer};

/// A format, and where it goes.
#[derive(Clone)]
pub struct Output {
    /// The format.
    pub format: &'static Format,
    /// Where it goes.
    pub to: Destination,
}

impl Output {
    /// The file that it replaces, if it is one.
    pub fn file(&self) -> Option<&Path> {
        if let Destination::File(path) = &self.to { Some(path) } else { None }
    }

    /// Fails if writing would fail, or would destroy one of `inputs` or, unless `replace` is set, a recording.
    pub fn check(&self, inputs: &[Input], replace: bool) -> Result<()> {
        match (&self.format.render, &self.to) {
            (Render::Files(_), Destination::File(path)) => {
                let folder = if path.is_dir() { path } else { folder_of(path) };
                Destination::File(folder.join(".modelly-spy"))
                    .check()
                    .map_err(|error| anyhow::anyhow!("cannot write {}: {}", path.display(), error.root_cause()))?;
            }
            (Render::Files(_), _) => bail!("{} is several files: give it a path with -o", self.format.names[0]),
            (_, to) => to.check()?,
        }
        let binary = self.format.is_recording() || self.format.patterns.iter().any(|it| it.ends_with(".gz"));
        let terminal = self.to == Destination::Stdout && io::stdout().is_terminal();
        ensure!(!(binary && terminal), "{} is not text: redirect it, or name a file with -o", self.format.names[0]);
        let Some(path) = self.file().filter(|path| path.is_file()) else { return Ok(()) };
        let is_input = inputs.iter().any(|input| same_file(input.path(), path));
        ensure!(!is_input, "{} is an input, and writing it would destroy it", path.display());
        // Whatever its name or the format asked for, a recording may be all that is left of a long run.
        let precious =
            self.format.is_recording() || File::open(path).and_then(|it| recording::is_recording(&it)).unwrap_or(false);
        if precious && !replace && path.metadata()?.len() > 0 {
            match self.format.is_recording() && inputs.is_empty() {
                true => bail!(Writer::refusal(path)),
                false => bail!("{} exists, and a recording is replaced only with --force", path.display()),
            }
        }
        Ok(())
    }

    /// Writes it.
    pub fn write(&self, report: &Report) -> Result<()> {
        match self.format.render {
            Render::Stream(write) => self.to.write(|out| write(report, out)),
            Render::Files(write) => {
                let path = self.file().context("several files cannot go to a stream")?;
                write(report, path).with_context(|| format!("cannot write {}", path.display()))
            }
            Render::Recording => self.to.write_with_mode(0o600, |out| join(report.inputs, out)),
        }
    }
}

/// Whether two paths lead to one file, or would once it is made.
pub fn same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    match (identity(one), identity(other)) {
        (None, None) => one.file_name() == other.file_name() && identity(folder_of(one)) == identity(folder_of(other)),
        (one, other) => one == other,
    }
}

/// `view`, keeping what any of `outputs` needs and no more.
pub fn view_for(outputs: &[Output], view: View) -> View {
    let any = |needs: fn(&Format) -> bool| outputs.iter().any(|output| needs(output.format));
    let timelines = Timelines { by_time: any(|it| it.timelines.by_time), by_step: any(|it| it.timelines.by_step) };
    View { timelines, stacks_only: !any(|it| !it.stacks_only), ..view }
}

/// Writes every output that can be written, and gives the files. One failure does not cost the others.
pub fn write_all(outputs: &[Output], report: &Report) -> Result<Vec<PathBuf>> {
    let (mut written, mut failure) = (Vec::new(), None);
    for output in outputs {
        match output.write(report) {
            Ok(()) => written.extend(output.file().map(Path::to_owned)),
            Err(error) => {
                if let Some(earlier) = failure.replace(error) {
                    say(&format!("error: {earlier:#}"));
                }
            }
        }
    }
    failure.map_or(Ok(written), Err)
}

/// Prints a message on standard error, which may be closed: a terminal that hung up must not cost the outputs.
pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// Prints a notice, unless it has been printed already: a recorder says at once what its report would say again.
pub fn note(notice: &str) {
    static SAID: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
    let (notice, mut said) = (inert(notice), SAID.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
    if !said.iter().any(|earlier| *earlier == notice) {
        say(&format!("note: {notice}"));
        said.push(notice.into_owned());
    }
}

/// Recordings one after another are a recording.
fn join(inputs: &[Input], out: &mut dyn Write) -> Result<()> {
    for input in inputs {
        ensure!(
            input.reader()?.is_some(),
            "{} is folded text, which cannot become a recording",
            input.path().display()
        );
        io::copy(&mut input.open()?, out)?;
    }
    Ok(())
}
