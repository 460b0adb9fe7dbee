//! What stacks mean in a model's terms.
//!
//! [`rules`] say what a runtime's functions do. While recording, they tell the sampler what to read. In a view,
//! [`label`] puts them into stacks, and the [`Analysis`] adds samples up to [`results`].

mod analysis;
pub mod label;
mod probes;
pub mod results;
pub mod rules;

pub use analysis::Analysis;
