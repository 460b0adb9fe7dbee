//! `pprof`: Go's `profile.proto`, gzipped, with the step, rank, process and thread as labels.

use std::io::Write;

use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashMap;

use super::{Report, gzipped};
use crate::profile::{Origin, Who};

/// Samples are written this many at a time. Messages that follow one another read as one.
const SAMPLES_AT_ONCE: usize = 1024;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

/// All labels are text: readers drop a number that is 0, as the first rank is.
#[derive(Clone, Copy, Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

/// Tells readers that the names are final, so that they look for no binary.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    file: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_file_names: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
    #[prost(int64, tag = "5")]
    start_line: i64,
}

/// A part of the profile that is being built, and the ids of the strings in all parts so far.
#[derive(Default)]
struct Builder {
    part: Profile,
    strings: FxHashMap<String, i64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let id = self.strings.len() as i64;
            self.strings.insert(text.to_owned(), id);
            self.part.strings.push(text.to_owned());
            id
        })
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), text: self.string(text) }
    }

    fn flush(&mut self, out: &mut dyn Write) -> Result<()> {
        Ok(out.write_all(&std::mem::take(&mut self.part).encode_to_vec())?)
    }
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let (profile, calls) = (report.profile, report.profile.calls_with(true));
    let mut builder = Builder::default();
    describe(report, &mut builder);

    let mut functions = FxHashMap::default();
    for (frame, id) in calls.frames.iter().zip(1..) {
        let next = functions.len() as u64 + 1;
        let function = *functions.entry((frame.function, &frame.path)).or_insert(next);
        if function == next {
            let name = builder.string(&profile.function(frame.function).text);
            let file = builder.string(if frame.origin == Origin::Native && frame.line == 0 { "" } else { &frame.path });
            builder.part.functions.push(Function { id: function, name, file, start_line: frame.first_line.into() });
        }
        builder.part.locations.push(Location {
            id,
            mapping: 1,
            lines: vec![Line { function, line: frame.line.into() }],
        });
    }

    // A blurred timeline knows only where a sample's range of steps begins.
    let step_key = if profile.by_step().resolution() == 1 { "step" } else { "first_step" };
    gzipped(out, |out| {
        for (thread, points) in profile.by_step().by_thread() {
            let labels = thread_labels(report, thread, &mut builder);
            for point in points {
                let step = point.at.checked_sub(1).map(|step| builder.label(step_key, &step.to_string()));
                let nanos = profile.rate_hz().map(|rate| (point.ticks * 1e9 / rate).round() as i64);
                builder.part.samples.push(Sample {
                    locations: calls.stack(calls.node_of(point.stack)).map(|frame| u64::from(frame) + 1).collect(),
                    values: [point.ticks as i64].into_iter().chain(nanos).collect(),
                    labels: labels.iter().copied().chain(step).collect(),
                });
                if builder.part.samples.len() == SAMPLES_AT_ONCE {
                    builder.flush(out)?;
                }
            }
        }
        builder.flush(out)
    })
}

fn describe(report: &Report, builder: &mut Builder) {
    let profile = report.profile;
    builder.string("");
    let samples = ValueType { kind: builder.string("samples"), unit: builder.string("count") };
    builder.part.sample_types.push(samples);
    (builder.part.period_type, builder.part.period) = (Some(samples), 1);
    if let Some(rate) = profile.rate_hz() {
        let kind = builder.string(if profile.view().who == Who::Running { "cpu" } else { "wall" });
        let time = ValueType { kind, unit: builder.string("nanoseconds") };
        builder.part.sample_types.push(time);
        (builder.part.period_type, builder.part.period) = (Some(time), (1e9 / rate).round() as i64);
    }
    builder.part.time_nanos = profile.period().map_or(0, |period| (period.start as i64).saturating_mul(1000));
    builder.part.duration_nanos = (profile.duration_s().unwrap_or(0.0) * 1e9) as i64;
    builder.part.comments = profile.notices().iter().map(|notice| builder.string(notice)).collect();
    let file = builder.string(profile.subject());
    builder.part.mappings.push(Mapping {
        id: 1,
        file,
        has_functions: true,
        has_file_names: true,
        has_line_numbers: true,
    });
}

fn thread_labels(report: &Report, thread: u32, builder: &mut Builder) -> Vec<Label> {
    let thread = &report.profile.threads()[thread as usize];
    let process = &report.profile.processes()[thread.process as usize];
    let number = |number: u32| (number != 0).then(|| number.to_string());
    let labels = [
        ("thread", Some(thread.name.clone()).filter(|name| !name.is_empty())),
        ("tid", number(thread.tid)),
        ("pid", number(process.pid)),
        ("rank", process.rank.map(|rank| rank.to_string())),
    ];
    labels.into_iter().filter_map(|(key, text)| Some(builder.label(key, &text?))).collect()
}
