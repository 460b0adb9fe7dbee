//! `speedscope`: each thread's samples in order, in speedscope's own file format.

use std::io::Write;

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::Report;
use crate::profile::{Calls, Point};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    exporter: &'a str,
    name: &'a str,
    active_profile_index: usize,
    shared: Shared<'a>,
    profiles: Vec<Thread<'a>>,
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    file: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct Thread<'a> {
    name: String,
    unit: &'a str,
    start_value: f64,
    end_value: f64,
    samples: Vec<Stack<'a>>,
    weights: Vec<f64>,
}

/// A node, written as its frames from the root on.
struct Stack<'a>(&'a Calls, u32);

impl Serialize for Stack<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut frames = Vec::with_capacity(self.0.nodes[self.1 as usize].depth as usize);
        frames.extend(self.0.stack(self.1));
        serializer.collect_seq(frames.iter().rev())
    }
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let (profile, calls) = (report.profile, &report.calls);
    let (unit, rate) = profile.rate_hz().map_or(("none", 1.0), |rate| ("seconds", rate));
    let thread = |(thread, points): (u32, Vec<Point>)| {
        let node = |point: &Point| calls.node_of(point.stack);
        let runs = points.chunk_by(|one, next| node(one) == node(next));
        let weight = |run: &[Point]| run.iter().map(|point| point.ticks).sum::<f64>() / rate;
        let (samples, weights): (_, Vec<f64>) = runs.map(|run| (Stack(calls, node(&run[0])), weight(run))).unzip();
        let name = profile.thread_title(thread);
        Thread { name, unit, start_value: 0.0, end_value: weights.iter().sum(), samples, weights }
    };
    let mut profiles: Vec<_> = profile.by_time().by_thread().into_iter().map(thread).collect();
    profiles.sort_by(|one, other| other.end_value.total_cmp(&one.end_value));
    let frames = calls.frames.iter().map(|frame| Frame {
        name: &frame.text,
        file: &frame.path,
        line: [frame.line, frame.first_line].into_iter().find(|&line| line != 0),
    });
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("modelly-spy@", env!("CARGO_PKG_VERSION")),
        name: profile.subject(),
        active_profile_index: 0,
        shared: Shared { frames: frames.collect() },
        profiles,
    };
    // The many small writes are far cheaper on a buffer whose type is known.
    let mut out = std::io::BufWriter::new(out);
    serde_json::to_writer(&mut out, &file)?;
    writeln!(out)?;
    Ok(out.flush()?)
}
