//! The `modelly-spy` command. Data flows from [`record`] through [`recording`] and [`profile`] to the views.

pub mod cli;
pub mod counting;
pub mod daemon;
pub mod model;
pub mod mpi;
pub mod profile;
pub mod record;
pub mod recording;
pub mod report;
pub mod top;

/// Values numbered in the order that they are first seen.
pub type Numbered<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
