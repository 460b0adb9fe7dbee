//! What stacks mean in a model's terms. [`rules`] say what a runtime's functions do, and [`label`] applies them.

pub mod label;
pub mod rules;
