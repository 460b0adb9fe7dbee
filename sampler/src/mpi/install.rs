//! Putting the shim where the loader can find it.
//!
//! It has to outlast the profiler, since a job may start processes after that has gone, and it is best on a file
//! system that other hosts see, since some launchers pass `LD_PRELOAD` to them. So it is kept, named by its contents.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::Hasher;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

/// How the name of the shim's file starts.
pub const SHIM_NAME: &str = "libmodelly-spy-mpi";
const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// The path of the shim, which is written first if need be.
pub fn install_shim() -> io::Result<PathBuf> {
    let user = geteuid();
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    // Under sudo the job runs as someone who cannot read root's home.
    let cache = cache.filter(|_| !user.is_root()).map(|cache| cache.join("modelly-spy"));
    let temporary = [env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()];
    let mut causes = Vec::new();
    for folder in cache.into_iter().chain(temporary.map(|parent| parent.join(format!("modelly-spy-{user}")))) {
        match install_in(&folder) {
            Ok(path) => return Ok(path),
            Err(cause) => causes.push(format!("{}: {cause}", folder.display())),
        }
    }
    Err(io::Error::other(causes.join("; ")))
}

fn install_in(folder: &Path) -> io::Result<PathBuf> {
    if folder.is_relative() || folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot name it"));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("someone else can write to it"));
    }
    if statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    let mut hasher = rustc_hash::FxHasher::default();
    hasher.write(SHIM);
    let path = folder.join(format!("{SHIM_NAME}-{:016x}.so", hasher.finish()));
    if !fs::read(&path).is_ok_and(|bytes| bytes == SHIM) {
        // The recorders of many ranks may do this at once, and none may ever load half a file.
        let draft = path.with_extension(format!("{:x}", fastrand::u64(..)));
        let written = File::create_new(&draft).and_then(|mut file| {
            file.write_all(SHIM)?;
            file.set_permissions(Permissions::from_mode(0o644))?;
            fs::rename(&draft, &path)
        });
        written.inspect_err(|_| _ = fs::remove_file(&draft))?;
    }
    Ok(path)
}
