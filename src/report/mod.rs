//! The outputs: one file a format, each a function of a [`Report`] and a row in [`formats::FORMATS`].

pub mod destination;
pub mod flamegraph;
mod folded;
pub mod formats;
mod json;
pub mod outputs;
mod summary;
mod tables;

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
