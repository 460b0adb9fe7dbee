//! Opening a path that a target chose, as the target would see it and without harm.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{self, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::{Mode, SFlag, fstat};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

const LOOK_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// Opens the regular file at `path` under `root`, or under our own root. Links and `..` cannot lead out of `root`.
/// The file is looked at before it is opened, since opening a FIFO blocks and opening a device may act on it.
pub fn open(root: Option<&File>, path: &Path) -> io::Result<File> {
    let found = match root {
        None => fcntl::open(path, LOOK_ONLY, Mode::empty())?,
        Some(root) => {
            let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
            match fcntl::openat2(root, path, OpenHow::new().flags(LOOK_ONLY).resolve(resolve)) {
                // Kernels before 5.6 lack the call, some containers forbid it, and a rename anywhere can upset it.
                Err(Errno::ENOSYS | Errno::EPERM | Errno::EAGAIN) => walk(root, path)?,
                found => found?,
            }
        }
    };
    if kind(&found)? != SFlag::S_IFREG {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::open(descriptor_link(&found))
}

/// Where `file` really is, with all links followed, as a path under `root`.
pub fn real_path(root: Option<&File>, file: &File) -> Option<PathBuf> {
    let path = descriptor_link(file).read_link().ok()?;
    let Some(root) = root else { return Some(path) };
    Some(Path::new("/").join(path.strip_prefix(descriptor_link(root).read_link().ok()?).ok()?))
}

fn descriptor_link(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

fn kind(descriptor: &OwnedFd) -> nix::Result<SFlag> {
    Ok(SFlag::from_bits_truncate(fstat(descriptor)?.st_mode) & SFlag::S_IFMT)
}

/// Does the work of `RESOLVE_IN_ROOT`, a component at a time.
fn walk(root: &File, path: &Path) -> nix::Result<OwnedFd> {
    let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut ahead = backwards(path);
    let mut behind = Vec::<OwnedFd>::new();
    let mut links = 0;
    while let Some(name) = ahead.pop() {
        match name.as_encoded_bytes() {
            b"/" => behind.clear(),
            b".." => drop(behind.pop()),
            b"." => {}
            _ => {
                let folder = behind.last().map_or(root.as_fd(), AsFd::as_fd);
                let next = fcntl::openat(folder, &*name, LOOK_ONLY | OFlag::O_NOFOLLOW, Mode::empty())?;
                if kind(&next)? != SFlag::S_IFLNK {
                    behind.push(next);
                } else if links < MAX_LINKS {
                    links += 1;
                    ahead.extend(backwards(fcntl::readlinkat(&next, "")?.as_ref()));
                } else {
                    return Err(Errno::ELOOP);
                }
            }
        }
    }
    behind.pop().ok_or(Errno::EISDIR)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn both_ways_of_opening_stay_inside_the_root() {
        let folder = tempfile::tempdir().unwrap();
        let (outside, inside) = (folder.path(), folder.path().join("root"));
        fs::create_dir_all(inside.join("lib")).unwrap();
        fs::write(outside.join("file"), "outside").unwrap();
        fs::write(inside.join("file"), "inside").unwrap();
        symlink("/file", inside.join("lib/absolute")).unwrap();
        symlink("../../file", inside.join("lib/relative")).unwrap();
        symlink(outside.join("file"), inside.join("escape")).unwrap();
        symlink("loop", inside.join("loop")).unwrap();
        let root = File::open(&inside).unwrap();

        let found = ["/file", "file", "/../file", "/lib/../../file", "/lib/absolute", "./lib/relative"];
        let cases = found.map(|path| (path, Some("inside"))).into_iter().chain([("/escape", None), ("/loop", None)]);
        for (path, expected) in cases {
            let opened = open(Some(&root), path.as_ref()).ok().map(|file| io::read_to_string(file).unwrap());
            let walked =
                walk(&root, path.as_ref()).ok().map(|found| fs::read_to_string(descriptor_link(&found)).unwrap());
            assert_eq!((opened.as_deref(), walked.as_deref()), (expected, expected), "{path}");
        }
    }
}
