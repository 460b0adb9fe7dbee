//! The folder of recordings: `DIR/HOST/USER/FILE`.
//!
//! A host's folder belongs to its daemon, and a user's to that user, who may put anything in it. So folders are held
//! open and not found again by name, no link is followed, and all that is done inside one is done as its owner.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User, geteuid};
use sampler::discover::Owner;

use crate::recording::name::{FileName, RunName, plain};

/// A user's login name, or their number.
pub fn user_name(uid: u32) -> String {
    let name = User::from_uid(Uid::from_raw(uid)).ok().flatten().map(|user| user.name);
    // Two names must not come to share a folder.
    name.filter(|name| plain(name) == *name).unwrap_or_else(|| uid.to_string())
}

/// Whether a file or a folder that we hold open has been deleted, here or from another host.
pub(super) fn is_removed(file: &File) -> bool {
    file.metadata().map_or_else(|error| error.kind() == ErrorKind::StaleNetworkFileHandle, |found| found.nlink() == 0)
}

/// A folder that is held open.
pub struct Folder {
    handle: File,
    /// Its path, for messages.
    pub path: PathBuf,
    /// Whose it is.
    pub owner: Owner,
}

/// A recording in a folder.
pub struct Stored {
    /// Its name.
    pub name: FileName,
    /// Its size.
    pub bytes: u64,
    /// When it was last written.
    pub modified: SystemTime,
}

/// The recordings of one run.
pub struct RunFiles {
    /// Its name.
    pub name: RunName,
    /// Oldest first; never none.
    pub files: Vec<Stored>,
}

impl Folder {
    /// Opens a path that the user gave, which may be a link.
    pub fn given(path: &Path) -> io::Result<Self> {
        Self::open(path, path.to_owned(), 0)
    }

    fn open(by: &Path, path: PathBuf, flags: i32) -> io::Result<Self> {
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY | flags).open(by)?;
        let found = handle.metadata()?;
        Ok(Self { handle, path, owner: Owner { uid: found.uid(), gid: found.gid(), groups: Vec::new() } })
    }

    /// The way to an entry, whatever has become of the folder's name.
    fn way(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.handle.as_raw_fd())).join(name)
    }

    fn child(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        Self::open(&self.way(&name), self.path.join(name), libc::O_NOFOLLOW)
    }

    /// The folder `name` in this one, which must be `owner`'s and closed to others' writing. It is made if need be.
    fn own_child(&self, name: &str, owner: &Owner, mode: u32) -> Result<Self> {
        let path = self.path.join(name);
        let failed = || format!("cannot use {} as a folder", path.display());
        let is_new = match DirBuilder::new().mode(mode).create(self.way(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true).with_context(failed)?,
        };
        let mut child = self.child(name).with_context(failed)?;
        if is_new && child.owner.uid == geteuid().as_raw() {
            // The mask may have taken too much. Some file systems have no modes.
            let _ = std::fs::set_permissions(child.way(""), Permissions::from_mode(mode));
            if child.owner.uid != owner.uid {
                std::os::unix::fs::chown(child.way(""), Some(owner.uid), Some(owner.gid)).with_context(failed)?;
                child = self.child(name).with_context(failed)?;
            }
        }
        let (shown, user) = (path.display(), user_name(child.owner.uid));
        ensure!(child.owner.uid == owner.uid, "{shown} belongs to {user}; move it away, or choose another --dir");
        ensure!(child.handle.metadata()?.mode() & 0o022 == 0, "others may write to {shown}; `chmod go-w` it");
        Ok(child)
    }

    /// Whether it has been deleted.
    pub fn is_removed(&self) -> bool {
        is_removed(&self.handle)
    }

    /// Its name.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The folders in it, by name.
    pub fn children(&self) -> Vec<Self> {
        let entries = self.way("").read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut children = Vec::from_iter(folders.filter_map(|entry| self.child(entry.file_name()).ok()));
        children.sort_by(|one, other| one.path.cmp(&other.path));
        children
    }

    /// Makes a file that only its owner can read, and that outlasts a power cut.
    pub fn create(&self, name: &str) -> io::Result<File> {
        let file = OpenOptions::new().read(true).append(true).create_new(true).mode(0o600).open(self.way(name))?;
        // Not every file system can sync a folder.
        let _ = File::open(self.way("")).and_then(|folder| folder.sync_all());
        Ok(file)
    }

    /// Opens a plain file of its owner's.
    pub fn read(&self, name: &str) -> io::Result<File> {
        let open =
            || OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(self.way(name));
        let file = self.owner.act(open)??;
        let found = file.metadata()?;
        if found.is_file() && found.uid() == self.owner.uid { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    /// Deletes a file, with the rights that this thread has.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        std::fs::remove_file(self.way(name))
    }

    /// The files that have the names of a daemon's recordings. There are none if it cannot be read.
    pub fn recordings(&self) -> Vec<Stored> {
        let stored = |entry: std::fs::DirEntry| {
            let name = FileName::parse(entry.file_name().to_str()?)?;
            let found = entry.metadata().ok().filter(|found| found.is_file())?;
            Some(Stored { name, bytes: found.len(), modified: found.modified().ok()? })
        };
        let list = || self.way("").read_dir().into_iter().flatten().flatten().filter_map(stored).collect();
        self.owner.act(list).unwrap_or_default()
    }

    /// The same by run, oldest first.
    pub fn runs(&self) -> Vec<RunFiles> {
        let (mut recordings, mut runs) = (self.recordings(), BTreeMap::<_, Vec<_>>::new());
        recordings.sort_by_key(|stored| stored.name.from);
        recordings.into_iter().for_each(|stored| runs.entry(stored.name.run.clone()).or_default().push(stored));
        runs.into_iter().map(|(name, files)| RunFiles { name, files }).collect()
    }
}

impl RunFiles {
    /// Their size.
    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.bytes))
    }

    /// From its first sample that is kept to its last.
    pub fn sampled(&self) -> [jiff::Timestamp; 2] {
        let last = &self.files[self.files.len() - 1];
        // A file that was copied may have the time of the copy.
        let latest = jiff::Timestamp::from_microsecond(last.name.span().end as i64).unwrap_or(jiff::Timestamp::MAX);
        [self.files[0].name.from, last.modified.try_into().unwrap_or(latest).min(latest)]
    }
}

/// This host's part of the store, which no other daemon can have while this lasts.
pub(super) struct Store {
    pub host: Folder,
    /// The names of the files that are being written.
    pub open: Mutex<BTreeSet<String>>,
    /// The size of the recordings at the last sweep, and what has been written since.
    pub bytes: AtomicU64,
    _lock: File,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self> {
        let own = Owner { uid: geteuid().as_raw(), gid: 0, groups: Vec::new() };
        // Each user must be able to reach their folder in root's store.
        let mode = if own.uid == 0 { 0o755 } else { 0o700 };
        let failed = || format!("cannot use {} as the store", dir.display());
        if own.uid == 0 {
            refuse_planted_links(dir)?;
        }
        DirBuilder::new().recursive(true).mode(mode).create(dir).with_context(failed)?;
        let name = plain(&nix::unistd::gethostname()?.to_string_lossy());
        let host = Folder::given(dir).with_context(failed)?.own_child(&name, &own, mode)?;
        let mut options = OpenOptions::new();
        let lock = options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(host.way(".lock"));
        let lock = lock.with_context(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another daemon on this host is using {}", dir.display()),
            Err(error) => {
                super::log(&format!("{} has no locks ({error}): start no second daemon on it", dir.display()))
            }
        }
        Ok(Self { host, open: Mutex::default(), bytes: AtomicU64::new(0), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.host.path
    }

    /// The folder for a user's recordings.
    pub fn folder_for(&self, owner: &Owner) -> Result<Folder> {
        self.host.own_child(&user_name(owner.uid), owner, 0o700)
    }
}

/// Root's store may be named under `/tmp` or a shared folder, where anyone can have got there first.
fn refuse_planted_links(dir: &Path) -> Result<()> {
    for part in std::path::absolute(dir)?.components().collect::<PathBuf>().ancestors() {
        if let Some(link) = part.symlink_metadata().ok().filter(|found| found.is_symlink() && found.uid() != 0) {
            bail!("{} is a link that belongs to {}, which root does not follow", part.display(), user_name(link.uid()));
        }
    }
    Ok(())
}
