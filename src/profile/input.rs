//! The files that a profile is read from.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

use super::{Feed, Profile, View};
use crate::recording::name::FileName;
use crate::recording::schema::Batch;
use crate::recording::{self, Reader};

/// A recording, or folded text.
pub struct Input {
    path: PathBuf,
    /// What came from a pipe, which can be read only once.
    spooled: Option<File>,
    is_recording: bool,
    /// A shared folder may hold another user's files, and a daemon may delete one at any moment.
    is_optional: bool,
}

impl Input {
    /// The inputs that `paths` name: files, `-` for standard input, and the `.mspy` files in and below folders.
    /// A file that is named twice counts once.
    pub fn find(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut inputs = Vec::new();
        for path in paths {
            let cannot_read = || format!("cannot read {}", path.display());
            if !path.is_dir() {
                inputs.push(Self::new(path).with_context(cannot_read)?);
                continue;
            }
            let mut files = Vec::new();
            recordings_in(path, &mut files).with_context(cannot_read)?;
            ensure!(!files.is_empty(), "there are no recordings (*.mspy) in {}", path.display());
            inputs.extend(files.into_iter().map(|path| Self {
                path,
                spooled: None,
                is_recording: true,
                is_optional: true,
            }));
        }
        let mut seen = FxHashSet::default();
        inputs.retain(|input| input.path.metadata().ok().is_none_or(|found| seen.insert((found.dev(), found.ino()))));
        Ok(inputs)
    }

    fn new(path: &Path) -> io::Result<Self> {
        let spool = |pipe: &mut dyn io::Read| {
            let mut file = tempfile::tempfile()?;
            io::copy(pipe, &mut file).map(|_| Some(file))
        };
        let spooled = match path.to_str() {
            Some("-") => spool(&mut io::stdin().lock())?,
            _ if !path.metadata()?.is_file() => spool(&mut File::open(path)?)?,
            _ => None,
        };
        let mut input = Self { path: path.to_owned(), spooled, is_recording: false, is_optional: false };
        let file = input.open()?;
        // A recorder that was killed at once leaves an empty file.
        input.is_recording = recording::is_recording(&file)? || (has_extension(path) && file.metadata()?.len() == 0);
        Ok(input)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is a recording and not folded text.
    pub fn is_recording(&self) -> bool {
        self.is_recording
    }

    /// The file, at its start.
    pub fn open(&self) -> io::Result<File> {
        let mut file = self.spooled.as_ref().map_or_else(|| File::open(&self.path), File::try_clone)?;
        file.rewind()?;
        Ok(file)
    }

    /// A reader, unless this is folded text.
    pub fn reader(&self) -> Result<Option<Reader>> {
        let open = || Reader::on(self.open().with_context(|| self.cannot_read())?, &self.path);
        self.is_recording.then(open).transpose()
    }

    /// When the recordings among `inputs` begin and end, in microseconds since the Unix epoch.
    pub fn extent(inputs: &[Self]) -> Result<Option<Range<u64>>> {
        let extents = inputs.iter().map(Self::own_extent).collect::<Result<Vec<_>>>()?;
        Ok(extents.into_iter().flatten().reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)))
    }

    fn own_extent(&self) -> Result<Option<Range<u64>>> {
        match self.reader() {
            Err(_) if self.is_optional => Ok(None),
            reader => reader?.map_or(Ok(None), Reader::extent),
        }
    }

    /// Whether it can have samples in `period`, as far as its name tells.
    fn may_hold(&self, period: Option<&Range<u64>>) -> bool {
        let name = self.path.file_name().filter(|_| self.is_optional).and_then(|name| FileName::parse(name.to_str()?));
        name.zip(period).is_none_or(|(name, period)| name.may_hold(period))
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", self.path.display())
    }
}

fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "mspy")
}

/// Links to folders are not followed, since they can form a loop.
fn recordings_in(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        if entry.file_type()?.is_dir() {
            match recordings_in(&entry.path(), found) {
                // A daemon's store has a closed folder for each user.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                other => other?,
            }
        } else if has_extension(&entry.path()) && entry.path().is_file() {
            found.push(entry.path());
        }
    }
    Ok(())
}

/// Gives each batch to `take`, while another thread decodes the next ones.
fn read_ahead(reader: &mut Reader, mut take: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
    /// Waking a thread for each batch would cost more than decoding it.
    const GROUP_BYTES: u64 = 32 << 10;
    let (sender, receiver) = crossbeam_channel::bounded(4);
    // Memory is far cheaper to free on the thread that asked for it.
    let (giver_back, used) = crossbeam_channel::unbounded::<Vec<Batch>>();
    let decode = move || loop {
        used.try_iter().for_each(drop);
        let (mut group, end) = (Vec::new(), reader.position() + GROUP_BYTES);
        while reader.position() < end
            && let Some(batch) = reader.next_batch()?
        {
            group.push(batch);
        }
        if group.is_empty() || sender.send(group).is_err() {
            return Ok(());
        }
    };
    std::thread::scope(|scope| {
        let decoder = std::thread::Builder::new().spawn_scoped(scope, decode)?;
        for group in receiver {
            group.iter().try_for_each(&mut take)?;
            let _ = giver_back.send(group);
        }
        decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Profile {
    /// The sum of `inputs` under `view`.
    pub fn read(inputs: &[Input], view: View) -> Result<Self> {
        let mut profile = Self::new(view);
        // Folded text comes last, since it takes the rate of the recordings.
        for input in inputs.iter().filter(|input| input.is_recording) {
            profile.add_recording(input)?;
        }
        for input in inputs.iter().filter(|input| !input.is_recording) {
            let (path, names) = (input.path.display(), profile.view.filter.names());
            let needs_more = names.iter().find(|name| !["--focus", "--ignore"].contains(name));
            ensure!(needs_more.is_none(), "{path} is not a recording, which {} needs", needs_more.unwrap_or(&""));
            if let Some(rate) = profile.rate_hz() {
                profile.notice(&format!("{path} is folded text, which has no rate: it is taken to be {rate} Hz"));
            }
            let name = input.path.file_name().unwrap_or_default().to_string_lossy();
            let text = BufReader::with_capacity(1 << 16, input.open().with_context(|| input.cannot_read())?);
            profile
                .add_folded(if name == "-" { "profile" } else { &name }, text)
                .with_context(|| input.cannot_read())?;
        }
        Ok(profile)
    }

    fn add_recording(&mut self, input: &Input) -> Result<()> {
        if !input.may_hold(self.view.filter.period.as_ref()) {
            return Ok(());
        }
        let reader = input.reader().or_else(|error| match input.is_optional {
            true => {
                self.notice(&format!("{error:#}; it is left out"));
                Ok(None)
            }
            false => Err(error),
        });
        let Some(mut reader) = reader? else { return Ok(()) };
        if let Some(period) = self.view.filter.period.clone() {
            // A sample may be stamped a little after the batch that holds it was closed.
            const SLACK_US: u64 = 10_000_000;
            let outside = |it: Range<u64>| it.start >= period.end || it.end.saturating_add(SLACK_US) < period.start;
            if input.own_extent()?.is_some_and(outside) {
                return Ok(());
            }
            reader.only(period);
        }
        if self.view.stacks_only {
            reader.skip_states();
        }
        let mut feed = Feed::default();
        read_ahead(&mut reader, |batch| self.add(&mut feed, batch).with_context(|| input.cannot_read()))?;
        self.end(&mut feed);
        reader.notices().iter().for_each(|notice| self.notice(notice));
        Ok(())
    }
}
