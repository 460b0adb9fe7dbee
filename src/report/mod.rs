//! The outputs: one file a format, each a function of a [`Report`] and a row in [`formats::FORMATS`].

mod callgrind;
mod csv;
pub mod destination;
pub mod diff;
mod dot;
pub mod dump;
mod firefox;
pub mod flamegraph;
mod folded;
pub mod formats;
mod html;
mod json;
pub mod model;
pub mod mpi;
mod mpi_json;
mod otf2;
pub mod outputs;
mod pprof;
mod sizes;
mod speedscope;
mod summary;
pub mod table;
mod tables;
mod tree;

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::profile::{Calls, Input, Profile};

/// Choices that change how a profile is drawn, and nothing that it holds.
#[derive(Clone, Debug, Default)]
pub struct Style {
    /// Turn stacks round, so that innermost frames are the roots.
    pub reverse: bool,
    /// Draw a flame graph with its roots at the top.
    pub inverted: bool,
    /// The most rows of a table of functions.
    pub limit: Option<usize>,
    /// The smallest share that a call tree or a call graph draws.
    pub min_percent: Option<f64>,
    /// Leave source text out of the HTML page.
    pub no_source: bool,
}

impl Style {
    /// The fewest ticks that are drawn, where a format's own choice is `default_percent`.
    fn least_ticks(&self, calls: &Calls, default_percent: f64) -> u64 {
        ((calls.ticks() as f64 * self.min_percent.unwrap_or(default_percent) / 100.0).ceil() as u64).max(1)
    }
}

/// What a format renders.
pub struct Report<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// Its call tree.
    pub calls: Calls,
    /// How to draw it.
    pub style: Style,
    /// The files that it came from, for a format that needs a second pass. A live profile has none.
    pub inputs: &'a [Input],
}

impl<'a> Report<'a> {
    /// A report of `profile` as it is now.
    pub fn new(profile: &'a Profile, style: Style, inputs: &'a [Input]) -> Self {
        Self { profile, calls: profile.calls(), style, inputs }
    }
}

/// Compresses what `render` writes.
fn gzipped(out: &mut dyn Write, render: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut encoder = GzEncoder::new(out, Compression::fast());
    render(&mut encoder)?;
    encoder.finish()?;
    Ok(())
}
