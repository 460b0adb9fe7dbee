//! The table of formats.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::{
    Report, callgrind, dot, firefox, flamegraph, folded, json, mpi, mpi_json, otf2, pprof, speedscope, summary, tables,
    tree,
};
use crate::profile::Timelines;

/// How a format is written.
#[derive(Clone, Copy)]
pub enum Render {
    /// As one stream of bytes.
    Stream(fn(&Report, &mut dyn Write) -> Result<()>),
    /// As several files at or in the path that `-o` gives, whose parent folder exists.
    Files(fn(&Report, &Path) -> Result<()>),
    /// As a copy of the recordings.
    Recording,
}

/// An output format.
pub struct Format {
    /// What `-f` takes: its name, then any aliases.
    pub names: &'static [&'static str],
    /// The file names that choose it, with `*` at the start or the end. The longest match wins.
    pub patterns: &'static [&'static str],
    /// The file that it goes to without `-o`; standard output if there is none.
    pub default_file: Option<&'static str>,
    /// What it needs of the order of samples.
    pub timelines: Timelines,
    /// Whether it shows none of the analyses.
    pub stacks_only: bool,
    /// Whether it has anything to say of a recording in which no sample counts.
    pub without_samples: bool,
    /// How it is written.
    pub render: Render,
}

impl Format {
    /// A format that goes to standard output unless `-o` says otherwise.
    pub const fn new(names: &'static [&'static str], patterns: &'static [&'static str], render: Render) -> Self {
        let timelines = Timelines { by_time: false, by_step: false };
        Self { names, patterns, default_file: None, timelines, stacks_only: false, without_samples: false, render }
    }

    const fn by_default_in(self, name: &'static str) -> Self {
        Self { default_file: Some(name), ..self }
    }

    const fn even_without_samples(self) -> Self {
        Self { without_samples: true, ..self }
    }

    const fn of_stacks(self) -> Self {
        Self { stacks_only: true, ..self }
    }

    const fn by_time(self) -> Self {
        Self { timelines: Timelines { by_time: true, ..self.timelines }, ..self }
    }

    const fn by_step(self) -> Self {
        Self { timelines: Timelines { by_step: true, ..self.timelines }, ..self }
    }

    /// A format that is known to be in the table.
    pub fn of(name: &'static str) -> &'static Self {
        Self::named(name).expect("the format is in the table")
    }

    /// The format that `-f name` asks for.
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.names.contains(&name))
    }

    /// The format that a file's name chooses, and the pattern by which it does.
    pub fn of_path(path: &Path) -> Option<(&'static Self, &'static str)> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let fits = |pattern: &str| match pattern.strip_prefix('*') {
            Some(end) => name.ends_with(end),
            None => name.starts_with(pattern.trim_end_matches('*')),
        };
        let all = FORMATS.iter().flat_map(|format| format.patterns.iter().map(move |&pattern| (format, pattern)));
        // An ending says more than a beginning: `callgrind.out.svg` is a picture.
        all.filter(|(_, pattern)| fits(pattern)).max_by_key(|(_, pattern)| (pattern.starts_with('*'), pattern.len()))
    }

    /// Whether this is the recording itself.
    pub fn is_recording(&self) -> bool {
        matches!(self.render, Render::Recording)
    }
}

/// The tables that are printed when no output is named.
pub static TABLES: Format = Format::new(&["tables"], &[], Render::Stream(tables::write));

/// Every format that `-f` takes.
pub static FORMATS: &[Format] = &[
    Format::new(&["recording"], &["*.mspy"], Render::Recording).by_default_in("profile.mspy").even_without_samples(),
    Format::new(&["flamegraph"], &["*.svg"], Render::Stream(flamegraph::write))
        .of_stacks()
        .by_default_in("flamegraph.svg"),
    Format::new(&["folded", "raw"], &["*.folded"], Render::Stream(folded::write)).of_stacks(),
    Format::new(&["summary"], &["*.txt"], Render::Stream(summary::write)).of_stacks(),
    Format::new(&["json"], &["*.json"], Render::Stream(json::write)),
    Format::new(&["html"], &["*.html", "*.htm"], Render::Stream(super::html::write))
        .by_default_in("report.html")
        .by_time(),
    Format::new(&["tree"], &[], Render::Stream(tree::write)).of_stacks(),
    Format::new(&["dot"], &["*.dot"], Render::Stream(dot::write)).of_stacks(),
    Format::new(&["callgrind"], &["*.callgrind", "callgrind.out*"], Render::Stream(callgrind::write)).of_stacks(),
    Format::new(&["pprof"], &["*.pb.gz", "*.pprof"], Render::Stream(pprof::write))
        .of_stacks()
        .by_default_in("profile.pb.gz")
        .by_step(),
    Format::new(&["speedscope"], &["*.speedscope.json"], Render::Stream(speedscope::write)).of_stacks().by_time(),
    Format::new(&["firefox"], &["*.profile.json.gz", "*.json.gz"], Render::Stream(firefox::write))
        .of_stacks()
        .by_default_in("modelly-spy.profile.json.gz")
        .by_time(),
    Format::new(&["model"], &[], Render::Stream(super::model::write)),
    Format::new(&["csv"], &["*.csv"], Render::Stream(super::csv::write)).by_step(),
    Format::new(&["mpi"], &[], Render::Stream(mpi::write)).even_without_samples(),
    Format::new(&["mpi-json"], &[], Render::Files(mpi_json::write)).by_default_in("mpi-json").even_without_samples(),
    Format::new(&["otf2"], &["*.otf2"], Render::Files(otf2::write)).by_default_in("trace.otf2").even_without_samples(),
];
