//! Where an output goes, and writing it there without a moment in which it is half done.

use std::fmt::Display;
use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, eaccess, geteuid};
use tempfile::NamedTempFile;

/// A place to write to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// A device, a pipe or an open descriptor, which is written as it is.
    Stream(PathBuf),
    /// A file, which is replaced in one step.
    File(PathBuf),
}

impl Destination {
    /// What `-o path` names.
    pub fn of(path: &Path) -> Self {
        let special = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        match path.to_str() {
            Some("-" | "/dev/stdout" | "/dev/fd/1") => Self::Stdout,
            Some("/dev/stderr" | "/dev/fd/2") => Self::Stderr,
            _ if special || path.starts_with("/dev/fd") || path.starts_with("/proc") => Self::Stream(path.to_owned()),
            _ => Self::File(path.to_owned()),
        }
    }

    /// Fails if writing is going to.
    pub fn check(&self) -> Result<()> {
        let (Self::Stream(path) | Self::File(path)) = self else { return Ok(()) };
        let check = || {
            ensure!(!path.is_dir(), "it is a folder");
            if path.exists() || matches!(self, Self::Stream(_)) {
                eaccess(path, AccessFlags::W_OK).map_err(io::Error::from)?;
            }
            if let Self::File(path) = self {
                beside(&followed(path), 0o600)?;
            }
            Ok(())
        };
        check().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Has `render` write the content. A reader that goes away before the end is no failure.
    pub fn write(&self, render: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        self.write_with_mode(0o666, render)
    }

    /// The same, where a new file gets no more than the permissions `mode`.
    pub fn write_with_mode(&self, mode: u32, render: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        match self {
            Self::Stdout => stream(io::stdout().lock(), render, "to standard output"),
            Self::Stderr => stream(io::stderr().lock(), render, "to standard error"),
            Self::Stream(path) => {
                let file = OpenOptions::new().append(true).open(path);
                stream(file.with_context(|| format!("cannot write {}", path.display()))?, render, path.display())
            }
            Self::File(path) => {
                replace(&followed(path), mode, render).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}

/// Remembers how a write failed, which the libraries that write through it wrap in errors of their own.
struct Watched<W> {
    inner: W,
    failure: Option<ErrorKind>,
}

impl<W> Watched<W> {
    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.failure = Some(error.kind()))
    }
}

impl<W: Write> Write for Watched<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.inner.write(bytes);
        self.note(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.inner.flush();
        self.note(result)
    }
}

fn stream(inner: impl Write, render: impl FnOnce(&mut dyn Write) -> Result<()>, name: impl Display) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, Watched { inner, failure: None });
    let result = render(&mut out).and_then(|()| Ok(out.flush()?));
    match out.get_ref().failure {
        Some(ErrorKind::BrokenPipe) => Ok(()),
        Some(_) => result.with_context(|| format!("cannot write {name}")),
        None => result,
    }
}

fn replace(path: &Path, mode: u32, render: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let new = beside(path, mode)?;
    if let Ok(old) = path.metadata() {
        // Not every file system has modes.
        let _ = new.as_file().set_permissions(Permissions::from_mode(old.permissions().mode() & mode));
    }
    give_to_invoker(new.as_file());
    stream(new.as_file(), render, "its temporary file")?;
    new.persist(path).map_err(|failed| failed.error)?;
    Ok(())
}

/// The file that a link leads to, so that the link stays.
fn followed(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A temporary file in the same folder as `path`.
fn beside(path: &Path, mode: u32) -> Result<NamedTempFile> {
    let folder = folder_of(path);
    match tempfile::Builder::new().prefix(".modelly-spy-").permissions(Permissions::from_mode(mode)).tempfile_in(folder)
    {
        Ok(file) => Ok(file),
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("there is no folder {}", folder.display()),
        // The error itself names the temporary file, which means nothing to the user.
        Err(error) => bail!("no file can be made in {}: {}", folder.display(), error.kind()),
    }
}

/// Under sudo, makes a file or folder that we have just made belong to the user who typed the command.
pub fn give_to_invoker(file: &File) {
    let id = |name| std::env::var(name).ok().and_then(|id| id.parse().ok());
    if geteuid().is_root() && id("SUDO_UID").is_some() {
        // A file system that maps root to nobody refuses this, and the output is still worth having.
        let _ = fchown(file, id("SUDO_UID"), id("SUDO_GID"));
    }
}

/// Makes a folder unless it is there, as the user who typed the command.
pub fn make_folder(folder: &Path) -> Result<()> {
    match std::fs::create_dir(folder).and_then(|()| File::open(folder)) {
        Ok(made) => give_to_invoker(&made),
        Err(_) if folder.is_dir() => {}
        Err(error) => return Err(error).with_context(|| format!("cannot make the folder {}", folder.display())),
    }
    Ok(())
}
