//! Starts a Python that runs a job. The code that it needs is built in, so its environment need not have our package.

use std::env;
use std::ffi::OsString;
use std::fs::Permissions;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Child;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use tempfile::TempDir;

use super::channel::Channel;
use crate::record::launch;

const MODULES: [(&str, &str); 5] = [
    ("__init__.py", ""),
    ("_channel.py", include_str!("../../python/modelly_spy/_channel.py")),
    ("_counting.py", include_str!("../../python/modelly_spy/_counting.py")),
    ("_job.py", include_str!("../../python/modelly_spy/_job.py")),
    ("_runs.py", include_str!("../../python/modelly_spy/_runs.py")),
];
/// The package has another name here, since the model may import the installed one.
const PACKAGE: &str = "_modelly_spy";
const PROGRAM: &str = "import sys; sys.path.insert(0, sys.argv.pop()); from _modelly_spy._job import main; \
                       del sys.path[0]; sys.exit(main(int(sys.argv.pop())))";

/// The Python of the active environment, else of the one that we are installed in, else the first on the path.
pub fn default_python() -> PathBuf {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).filter(|it| !it.is_empty());
    // These make an environment for one tool alone.
    let is_a_tools =
        |prefix: &Path| ["pipx_metadata.json", "uv-receipt.toml"].iter().any(|it| prefix.join(it).exists());
    let own = env::current_exe().ok().and_then(|own| Some(own.parent()?.parent()?.to_owned()));
    let own = own.filter(|prefix| !is_a_tools(prefix) && prefix != Path::new("/usr"));
    let mut pythons = active.map(PathBuf::from).chain(own).map(|prefix| prefix.join("bin/python3"));
    pythons.find(|python| python.is_file()).unwrap_or_else(|| "python3".into())
}

/// A Python that is waiting for its job.
pub struct Driver {
    /// The process.
    pub child: Child,
    /// The way to it.
    pub channel: Channel,
    /// Holds its code.
    pub folder: TempDir,
}

impl Driver {
    /// Starts `python`. With `owns_stdout`, what the model prints goes to standard error.
    pub fn start(python: &Path, owns_stdout: bool) -> Result<Self> {
        let folder = write_package().with_context(|| format!("cannot write in {}", env::temp_dir().display()))?;
        let (ours, theirs) = UnixStream::pair()?;
        let descriptor = theirs.as_raw_fd().to_string();
        let words = [python.as_os_str(), "-c".as_ref(), PROGRAM.as_ref(), descriptor.as_ref(), folder.path().as_ref()];
        let mut command = launch::command(&words.map(OsString::from))?;
        if owns_stdout {
            command.stdout(std::io::stderr());
        }
        // SAFETY: between fork and exec this makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || Ok(fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)) };
        let child = command.spawn().with_context(|| format!("cannot run {} (see --python)", python.display()))?;
        Ok(Self { child, channel: Channel::new(ours)?, folder })
    }
}

/// Under sudo, Python runs as another user than we do, so all may read this.
fn write_package() -> std::io::Result<TempDir> {
    let folder = TempDir::with_prefix("modelly-spy-")?;
    let package = folder.path().join(PACKAGE);
    std::fs::create_dir(&package)?;
    for (name, text) in MODULES {
        std::fs::write(package.join(name), text)?;
        std::fs::set_permissions(package.join(name), Permissions::from_mode(0o644))?;
    }
    [&package, folder.path()].iter().try_for_each(|it| std::fs::set_permissions(it, Permissions::from_mode(0o755)))?;
    Ok(folder)
}
