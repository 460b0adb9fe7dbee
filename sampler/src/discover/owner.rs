//! Whose a process is, and opening files as that user would.

use std::io;

use nix::errno::Errno;
use nix::unistd::{Gid, Uid, getegid, geteuid, getgroups, setfsgid, setfsuid};
use procfs::process::Status;

/// `CAP_DAC_OVERRIDE` and `CAP_DAC_READ_SEARCH`.
const READ_ANYTHING: u32 = 1 << 1 | 1 << 2;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// What decides which files a user may open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// The user.
    pub uid: u32,
    /// The main group.
    pub gid: u32,
    /// The others.
    pub groups: Vec<u32>,
}

impl Owner {
    /// The owner of a process that we may profile. A set-uid program has two, and so has none.
    pub(super) fn of(status: &Status) -> Option<Self> {
        let is_plain = [status.euid, status.suid, status.fuid] == [status.ruid; 3]
            && [status.egid, status.sgid, status.fgid] == [status.rgid; 3];
        let owner = || Self { uid: status.ruid, gid: status.rgid, groups: status.groups.clone() };
        (is_plain && (geteuid().is_root() || geteuid().as_raw() == status.ruid)).then(owner)
    }

    fn is_another(&self) -> bool {
        geteuid().is_root() && self.uid != 0
    }

    /// Runs `work` with this user's access to files, where we are root. Other threads keep theirs.
    pub fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        if !self.is_another() {
            return Ok(work());
        }
        let own = Self { uid: 0, gid: getegid().as_raw(), groups: getgroups()?.into_iter().map(Gid::as_raw).collect() };
        let result = self.switch().map(|()| work());
        own.switch().and(result)
    }

    /// Gives this thread, and those that it starts, this user's access to files for good. For root that is access to
    /// root's own files, so that a descendant that has become another user is not read with root's rights.
    pub fn assume(&self) -> io::Result<()> {
        if self.is_another() {
            self.switch()?;
        }
        // The effective, permitted and inheritable sets, in two halves.
        let (mut header, mut sets) = ([CAPABILITY_VERSION_3, 0], [[0u32; 3]; 2]);
        // SAFETY: these are the header and the two structures of version 3, and pid 0 is this thread.
        Errno::result(unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) })?;
        if sets[0][0] & READ_ANYTHING != 0 {
            sets[0][0] &= !READ_ANYTHING;
            // SAFETY: as above.
            Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })?;
        }
        Ok(())
    }

    fn switch(&self) -> io::Result<()> {
        // SAFETY: the list is as long as it is said to be. Unlike libc's wrapper, the call changes only this thread.
        let has_groups = unsafe { libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr()) } == 0;
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        // Each gives the id that was in force before, so only a second call tells whether the first worked.
        let _ = (setfsgid(gid), setfsuid(uid));
        if has_groups && (setfsgid(gid), setfsuid(uid)) == (gid, uid) {
            return Ok(());
        }
        Err(io::Error::other(format!("acting as user {uid} takes CAP_SETUID and CAP_SETGID")))
    }
}
