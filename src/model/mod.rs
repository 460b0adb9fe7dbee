//! What stacks mean in a model's terms.
//!
//! [`rules`] say what a runtime's functions do. While recording, they tell the sampler what to read. In a view,
//! [`label`] puts them into stacks, and the [`Analysis`] adds samples and exact counts up to [`results`].

mod analysis;
mod counted;
pub mod label;
mod probes;
pub mod results;
pub mod rules;

pub use counted::{Analysis, Comparison, Growth};
