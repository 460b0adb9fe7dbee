//! Starts a command as its user would have, and hands on how it ended.

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist, setgid, setgroups, setuid};

/// The user who ran `sudo`, if that is how we came to be root.
pub fn invoker() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    geteuid().is_root().then(|| Some((Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?))))?
}

/// The command for `words`, with our standard streams and none of our privilege or blocked signals.
pub fn command(words: &[OsString]) -> Result<Command> {
    let (program, arguments) = words.split_first().context("there is no command after --")?;
    let mut command = Command::new(program);
    command.args(arguments);
    let identity = invoker().map(|(uid, gid)| {
        let user = User::from_uid(uid).ok().flatten();
        let groups = user.as_ref().and_then(|user| getgrouplist(&CString::new(user.name.as_str()).ok()?, gid).ok());
        if let Some(user) = user {
            command.env("HOME", user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }
        (uid, gid, groups.unwrap_or_else(|| vec![gid]))
    });
    let become_the_user = move || -> io::Result<()> {
        if let Some((uid, gid, groups)) = &identity {
            setgroups(groups).and_then(|()| setgid(*gid)).and_then(|()| setuid(*uid))?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: between fork and exec this makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(become_the_user) };
    Ok(command)
}

/// A command's status as a shell gives it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
