//! `html`: one page that needs no network. This gathers its data; the scripts in `assets` draw it.

mod axis;
mod lines;
mod source;
mod tables;

use std::io::{BufWriter, Write};

use anyhow::Result;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use super::Report;
use super::flamegraph::{LEGEND, colour};
use crate::profile::{self, Calls, Origin, Who};
use axis::Axis;
use lines::Lines;

const PAGE: &str = include_str!("assets/page.html");
const STYLE: &str = include_str!("assets/page.css");
/// The scripts share one scope, in this order.
const SCRIPT: &str = concat!(
    include_str!("assets/elements.js"),
    include_str!("assets/profile.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/tables.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/graph.js"),
    include_str!("assets/lines.js"),
    include_str!("assets/main.js"),
);
/// How many models of a profile get a table.
const MOST_MODELS: usize = 12;

/// All that the scripts are given.
#[derive(Serialize)]
struct Data<'a> {
    subject: &'a str,
    headline: String,
    /// The options that left samples out or changed their stacks.
    options: Vec<&'static str>,
    notices: &'a [String],
    rate_hz: Option<f64>,
    start_unix_us: Option<u64>,
    legend: Vec<(Origin, &'static str, [u8; 3])>,
    frames: Vec<Frame<'a>>,
    nodes: Nodes,
    axis: Option<Axis>,
    lines: Lines,
    models: Vec<tables::Model>,
    mpi: Option<tables::Mpi>,
}

/// A name, a file (with a line, under `--lines`), an origin and a colour.
#[derive(Serialize)]
struct Frame<'a>(&'a str, &'a str, Origin, [u8; 3]);

/// The call tree in the order of [`Calls::nodes`], as columns, which compress well.
#[derive(Serialize)]
struct Nodes {
    /// How many levels above the node before it each node's caller is.
    up: Vec<u32>,
    frame: Vec<u32>,
    own: Vec<u64>,
}

impl<'a> Frame<'a> {
    fn of(frame: &'a profile::Frame) -> Self {
        let place = frame.text.strip_prefix(&*frame.name).and_then(|it| it.strip_prefix(" (")?.strip_suffix(')'));
        Self(&frame.name, place.unwrap_or(""), frame.origin, colour(frame))
    }
}

impl Nodes {
    fn of(calls: &Calls) -> Self {
        let below_root = || calls.nodes.iter().skip(1);
        Self {
            up: calls.nodes.iter().zip(below_root()).map(|(before, node)| before.depth + 1 - node.depth).collect(),
            frame: below_root().map(|node| node.frame).collect(),
            own: below_root().map(|node| node.own).collect(),
        }
    }
}

/// Writes the page.
pub(super) fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let (profile, view) = (report.profile, report.profile.view());
    let mut models = profile.analyses().model.models();
    let models_left_out = models.len().saturating_sub(MOST_MODELS);
    models.truncate(MOST_MODELS);
    let mut notices = profile.notices().to_vec();
    notices.extend((models_left_out > 0).then(|| format!("{models_left_out} more models are left out here")));
    let frames: Vec<_> = report.calls.frames.iter().map(Frame::of).collect();
    let (lines, line_of) = Lines::of(report);
    let axis = Axis::of(report, &models, &line_of);
    let shaping = [
        ("--idle", view.who == Who::All),
        ("--cpu", view.who == Who::Running),
        ("--gil", view.who == Who::Gil),
        ("--user-code", view.user_code),
        ("--no-native", view.no_native),
        ("--collapse-recursion", view.collapse_recursion),
    ];
    let data = Data {
        subject: profile.subject(),
        headline: profile.headline(),
        options: view.filter.names().into_iter().chain(shaping.iter().filter(|it| it.1).map(|it| it.0)).collect(),
        notices: &notices,
        rate_hz: profile.rate_hz(),
        start_unix_us: profile.period().map(|period| period.start),
        legend: LEGEND.into_iter().filter(|entry| frames.iter().any(|frame| frame.2 == entry.0)).collect(),
        frames,
        nodes: Nodes::of(&report.calls),
        axis,
        lines,
        models: models.into_iter().map(tables::Model::of).collect(),
        mpi: tables::Mpi::of(profile),
    };

    // Only our own template is searched for `@@`, and what fills it is never looked at again.
    for (index, piece) in PAGE.split("@@").enumerate() {
        match piece {
            _ if index % 2 == 0 => out.write_all(piece.as_bytes())?,
            "title" => out.write_all(as_text(profile.subject()).as_bytes())?,
            "style" => out.write_all(STYLE.as_bytes())?,
            "script" => out.write_all(SCRIPT.as_bytes())?,
            "version" => out.write_all(env!("CARGO_PKG_VERSION").as_bytes())?,
            "tables" => {
                let mut text = Vec::new();
                super::tables::write(report, &mut text)?;
                out.write_all(as_text(&String::from_utf8_lossy(&text)).as_bytes())?;
            }
            "data" => write_packed(&data, out)?,
            _ => unreachable!("the template names {piece}"),
        }
    }
    Ok(())
}

/// JSON, gzipped and in base64: small enough to mail, and no name in it can be taken for markup.
fn write_packed(data: &Data, out: &mut dyn Write) -> Result<()> {
    let mut packer = BufWriter::new(GzEncoder::new(EncoderWriter::new(out, &STANDARD), Compression::new(4)));
    serde_json::to_writer(&mut packer, data)?;
    packer.into_inner().map_err(|failed| failed.into_error())?.finish()?.finish()?;
    Ok(())
}

fn as_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
