//! Reads source text for the page. The paths come from the target, and the page is sent to others, so a file is
//! quoted only if the user could read it and it looks like the source that was sampled.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use sampler::discover::Owner;

use crate::profile::names::inert;
use crate::profile::{Frame, Origin};
use crate::record::launch::invoker;

const MOST_BYTES: u64 = 2 << 20;
const MOST_FILES: usize = 40;
const LONGEST_LINE: usize = 240;
/// How many lines are shown above and below a hot one.
const CONTEXT: u32 = 2;
/// How far below its first decorator a function's `def` may be.
const DECORATOR_LINES: usize = 30;
const ENDINGS: &[&str] = &[
    "py", "pyx", "pxd", "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "tcc", "inl", "cu", "f", "for", "f77", "f90",
    "f95", "f03", "f08", "rs",
];

/// The files that have been asked for.
pub struct Sources {
    began: SystemTime,
    files: FxHashMap<Arc<str>, Option<String>>,
}

impl Sources {
    /// Only files that have not changed since this time, in microseconds since the Unix epoch, will be quoted.
    pub fn unchanged_since(unix_us: u64) -> Self {
        Self { began: UNIX_EPOCH + Duration::from_micros(unix_us), files: FxHashMap::default() }
    }

    /// A frame's line and those around it, by number; nothing if there is any doubt about the file.
    pub fn around(&mut self, frame: &Frame) -> Vec<(u32, String)> {
        if self.files.len() < MOST_FILES && !self.files.contains_key(&frame.path) {
            self.files.insert(frame.path.clone(), as_the_user(|| read(&frame.path, self.began)));
        }
        let Some(Some(text)) = self.files.get(&frame.path) else { return Vec::new() };
        let is_python = frame.origin != Origin::Native;
        if text.lines().nth(frame.line as usize - 1).is_none() || (is_python && !defines(text, frame)) {
            return Vec::new();
        }
        let (first, last) =
            (frame.line.saturating_sub(CONTEXT).max(frame.first_line), frame.line.saturating_add(CONTEXT));
        let near = (1..=last).zip(text.lines()).filter(|(number, _)| *number >= first.min(frame.line));
        // What stands at the left margin is outside the function, and may be a setting or a key.
        let inside = |(number, line): &(u32, &str)| {
            let heads = *number == frame.first_line && line.starts_with("def ");
            *number == frame.line || heads || line.is_empty() || line.starts_with([' ', '\t'])
        };
        let shown = |line: &str| inert(&line.replace('\t', "    ")).chars().take(LONGEST_LINE).collect();
        near.filter(inside).map(|(number, line)| (number, shown(line))).collect()
    }
}

/// Whether a Python function's definition is where the target had it. One without a name cannot be checked.
fn defines(text: &str, frame: &Frame) -> bool {
    let name = frame.name.rsplit('.').next().unwrap_or_default();
    if name.starts_with('<') {
        return true;
    }
    let is_it = |line: &str| {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        words.any(|word| word == "def" || word == "class") && words.next() == Some(name)
    };
    let mut lines = text.lines().skip(frame.first_line.saturating_sub(1) as usize).take(DECORATOR_LINES);
    lines.next().is_some_and(|first| is_it(first) || (first.trim_start().starts_with('@') && lines.any(is_it)))
}

/// Under sudo, runs `read` with the access to files of the user who typed the command, and who gets the page.
fn as_the_user(read: impl FnOnce() -> Option<String>) -> Option<String> {
    let Some((uid, gid)) = invoker() else { return read() };
    Owner { uid: uid.as_raw(), gid: gid.as_raw(), groups: Vec::new() }.act(read).ok()?
}

fn read(path: &str, began: SystemTime) -> Option<String> {
    // This opens no device and waits for no pipe, and what is checked is what is read, whatever links there are.
    let handle =
        path.starts_with('/').then(|| OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path))?.ok()?;
    let (by_handle, found) = (format!("/proc/self/fd/{}", handle.as_raw_fd()), handle.metadata().ok()?);
    let ending = std::fs::read_link(&by_handle).ok()?.extension()?.to_str()?.to_lowercase();
    if !ENDINGS.contains(&ending.as_str())
        || !found.is_file()
        || found.len() > MOST_BYTES
        || found.modified().ok()? > began
    {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(by_handle).ok()?.take(found.len()).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}
