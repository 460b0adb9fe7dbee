//! The times that `--since` and `--until` take.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};

use super::usage;
use crate::profile::Input;

/// A time, as the user wrote it. Each form has one meaning, whatever is being read.
#[derive(Clone, Debug, PartialEq)]
pub enum Moment {
    /// `+90s`, or a bare number of seconds: after the start of the earliest recording.
    Into(Duration),
    /// `-90s`: before the end of the latest.
    BeforeEnd(Duration),
    /// `2h` or `2h ago`: before now.
    Ago(Duration),
    /// `14:30`: the last time that the local clock showed this.
    Clock(Time),
    /// A local date, with or without a time.
    Local(DateTime),
    /// A date and time with an offset from UTC.
    Exact(Timestamp),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        let length = |text: &str| seconds(text).or_else(|| humantime::parse_duration(text).ok());
        let moment = if let Some(rest) = text.strip_prefix('+') {
            length(rest).map(Self::Into)
        } else if let Some(rest) = text.strip_prefix('-') {
            length(rest).map(Self::BeforeEnd)
        } else if let Some(rest) = text.strip_suffix("ago") {
            length(rest.trim_end()).map(Self::Ago)
        } else if text == "now" {
            Some(Self::Ago(Duration::ZERO))
        } else if text.contains('-') {
            text.parse().map(Self::Exact).or_else(|_| text.parse().map(Self::Local)).ok()
        } else if let Some((hour, _)) = text.split_once(':') {
            format!("{}{text}", if hour.len() == 1 { "0" } else { "" }).parse().map(Self::Clock).ok()
        } else {
            seconds(text).map(Self::Into).or_else(|| length(text).map(Self::Ago))
        };
        moment.ok_or("expected +90s (into the recording), -90s (before its end), 2h (ago), 14:30 or 2026-03-01T14:30")
    }
}

impl Moment {
    /// In microseconds since the Unix epoch. `extent` is that of the recordings.
    fn resolve(&self, now: &ZonedDateTime, extent: &Range<u64>) -> Result<u64> {
        let micros = |length: &Duration| u64::try_from(length.as_micros()).unwrap_or(u64::MAX);
        let local =
            |time: DateTime| time.to_zoned_datetime(now.time_zone().clone()).map(|zoned| unix_us(zoned.timestamp()));
        Ok(match self {
            Self::Into(length) => extent.start.saturating_add(micros(length)),
            Self::BeforeEnd(length) => extent.end.saturating_sub(micros(length)),
            Self::Ago(length) => unix_us(now.timestamp()).saturating_sub(micros(length)),
            Self::Clock(time) if *time <= now.time() => local(now.date().to_datetime(*time))?,
            Self::Clock(time) => local(now.date().yesterday()?.to_datetime(*time))?,
            Self::Local(time) => local(*time)?,
            Self::Exact(time) => unix_us(*time),
        })
    }
}

fn unix_us(time: Timestamp) -> u64 {
    time.as_microsecond().max(0) as u64
}

/// The period between two moments, in microseconds since the Unix epoch; none if neither is given.
pub fn period(since: Option<&Moment>, until: Option<&Moment>, inputs: &[Input]) -> Result<Option<Range<u64>>> {
    if since.is_none() && until.is_none() {
        return Ok(None);
    }
    let relative = since.into_iter().chain(until).any(|it| matches!(it, Moment::Into(_) | Moment::BeforeEnd(_)));
    let extent = if relative { Input::extent(inputs)? } else { None };
    let now = ZonedDateTime::now();
    between(since, until, &now, &extent.unwrap_or(unix_us(now.timestamp())..unix_us(now.timestamp()))).map(Some)
}

fn between(
    since: Option<&Moment>,
    until: Option<&Moment>,
    now: &ZonedDateTime,
    extent: &Range<u64>,
) -> Result<Range<u64>> {
    let start = since.map_or(Ok(0), |since| since.resolve(now, extent))?;
    let mut end = until.map_or(Ok(u64::MAX), |until| until.resolve(now, extent))?;
    // At 14:45, `--since 14:30 --until 15:00` means today's 15:00.
    if let Some(until @ Moment::Clock(_)) = until.filter(|_| end <= start) {
        end = until.resolve(&now.tomorrow()?, extent)?;
    }
    if start >= end {
        return Err(usage(
            "--until is not after --since: 2h means two hours ago, and +2h two hours into the recording",
        ));
    }
    Ok(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_has_one_meaning() {
        let now: ZonedDateTime = "2026-03-01T14:45:00+01:00[+01:00]".parse().unwrap();
        let at = |text: &str| unix_us(format!("{text}+01:00").parse().unwrap());
        let extent = at("2026-02-01T10:00")..at("2026-02-01T11:00");
        let read =
            |since: &str, until: &str| between(since.parse().ok().as_ref(), until.parse().ok().as_ref(), &now, &extent);
        for (text, time) in [
            ("+90s", "2026-02-01T10:01:30"),
            ("1.5", "2026-02-01T10:00:01.5"),
            ("-10m", "2026-02-01T10:50"),
            ("2h", "2026-03-01T12:45"),
            ("1h 30m ago", "2026-03-01T13:15"),
            ("9:30", "2026-03-01T09:30"),
            ("23:00", "2026-02-28T23:00"),
            ("2026-01-05", "2026-01-05T00:00"),
            ("2026-01-05 08:00", "2026-01-05T08:00"),
            ("2026-01-05T08:00Z", "2026-01-05T09:00"),
        ] {
            assert_eq!(read(text, "").unwrap().start, at(time), "{text}");
        }
        assert_eq!(read("14:30", "15:00").unwrap(), at("2026-03-01T14:30")..at("2026-03-01T15:00"));
        assert!(read("1h", "2h").is_err());
        assert!("soon".parse::<Moment>().is_err());
    }
}
