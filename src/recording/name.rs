//! The names of a daemon's recordings: `STARTED-PID-PROGRAM@FROM+SECONDS.mspy`.
//!
//! What stands before the `@` names a run: one process with its descendants. The rest says when the file's samples
//! begin and for how long they can go on, so that a reader need not open the files of other times.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const STARTED: &str = "%Y%m%dT%H%M%SZ";
const FROM: &str = "%Y%m%dT%H%M%S%.3fZ";
const LONGEST_WORD: usize = 64;

/// `text` in characters that mean nothing to a shell, a URL or a file system.
pub fn plain(text: &str) -> String {
    let keep = |(at, c): (usize, char)| {
        if c.is_ascii_alphanumeric() || (at > 0 && matches!(c, '.' | '-')) { c } else { '_' }
    };
    if text.is_empty() { "_".into() } else { text.char_indices().take(LONGEST_WORD).map(keep).collect() }
}

/// A run on some host. It keeps its name when the daemon is started again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunName {
    /// When its process started, to the second.
    pub started: Timestamp,
    /// Its pid.
    pub pid: u32,
    /// What it ran when it was found.
    pub program: String,
}

/// One recording of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileName {
    /// The run.
    pub run: RunName,
    /// When its samples begin, to the millisecond.
    pub from: Timestamp,
    /// For how many seconds they go on at most.
    pub most_s: u64,
}

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}

impl RunName {
    /// The name for a process.
    pub fn new(started: SystemTime, pid: u32, program: &str) -> Self {
        let started = Timestamp::from_second(timestamp(started).as_second()).unwrap_or_default();
        Self { started, pid, program: plain(program) }
    }

    /// The name of its recording that begins at `from` and lasts for at most `length`.
    pub fn file(&self, from: SystemTime, length: Duration) -> FileName {
        let from = Timestamp::from_millisecond(timestamp(from).as_millisecond()).unwrap_or_default();
        FileName { run: self.clone(), from, most_s: length.as_secs_f64().ceil() as u64 }
    }
}

impl FileName {
    /// `None` unless the daemon would write just this name.
    pub fn parse(text: &str) -> Option<Self> {
        let time = |format, text| TimeZone::UTC.to_timestamp(DateTime::strptime(format, text).ok()?).ok();
        let (run, rest) = text.strip_suffix(".mspy")?.split_once('@')?;
        let ((started, run), (from, most_s)) = (run.split_once('-')?, rest.split_once('+')?);
        let (pid, program) = run.split_once('-')?;
        let run = RunName { started: time(STARTED, started)?, pid: pid.parse().ok()?, program: plain(program) };
        Some(Self { run, from: time(FROM, from)?, most_s: most_s.parse().ok()? }).filter(|it| it.to_string() == text)
    }

    /// The time in which its samples lie, in microseconds since the Unix epoch, give or take a few seconds.
    pub fn span(&self) -> Range<u64> {
        let from = self.from.as_microsecond().max(0) as u64;
        from..from.saturating_add(self.most_s.saturating_mul(1_000_000))
    }

    /// Whether any of its samples can lie in `period`.
    pub fn may_hold(&self, period: &Range<u64>) -> bool {
        /// A sleep is counted after its ticks, and at the lowest rate a batch lasts some tens of seconds.
        const SLACK_US: u64 = 30_000_000;
        let span = self.span();
        span.start.saturating_sub(SLACK_US) < period.end && period.start <= span.end.saturating_add(SLACK_US)
    }
}

impl fmt::Display for RunName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}-{}", self.started.strftime(STARTED), self.pid, self.program)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}@{}+{}.mspy", self.run, self.from.strftime(FROM), self.most_s)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_and_no_other_passes_for_one() {
        let at = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        let run = RunName::new(at(1_770_000_000_900), 42, "../a-b@c é.py");
        let name = run.file(at(1_770_000_001_250), Duration::from_secs(3600));
        let text = "20260202T024000Z-42-_._a-b_c__.py@20260202T024001.250Z+3600.mspy";
        assert_eq!(name.to_string(), text);
        assert_eq!(FileName::parse(text), Some(name));
        for other in
            ["run.mspy".into(), format!("copy-{text}"), text.replace("3600", "3600 (1)"), text.replace("42", "042")]
        {
            assert_eq!(FileName::parse(&other), None, "{other}");
        }
    }
}
