//! True stacks and unharmed targets.

mod dump;
mod errors;
mod harm;
pub mod harness;
mod launch;
mod native;
mod numbers;
mod python;
mod trees;
