//! Reads a Python program's variables from outside, as rules ask.
//!
//! The rules arrive as [`Probe`]s: nothing here knows any framework. A [`Prober`] applies them to each stack, and gives
//! notes for its frames and the state of the model that it is running.

mod describe;
mod evaluate;
mod expression;
#[cfg(any(test, feature = "hostile"))]
pub(crate) mod hostile;
mod instances;
mod objects;
mod offsets;
mod prober;
#[cfg(test)]
mod tests;
mod watches;

use std::sync::Arc;

pub use expression::{Builtin, Expression, SyntaxError};
pub use prober::{Prober, ThreadMemory};

/// The key of the note that says whose agents a loop visits. The size of such a set is the model's to tell.
pub const MEMBERS: &str = "members";

/// The probes for each function.
pub trait Probes: Send + Sync {
    /// Those for the function with this source file and qualified name. The first that applies to a frame is used.
    fn for_function(&self, file: &str, name: &str) -> Vec<Arc<Probe>>;
}

/// What a frame is to the frames inside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    /// Advances a model's clock.
    Driver,
    /// One step of a model.
    Step,
    /// Visits a set of agents.
    Loop,
    /// An agent's method. It is probed only where a step's own code calls it.
    Agent,
    /// Any other operation.
    Operation,
    /// One run of a sweep.
    Run,
    /// None of these.
    #[default]
    Other,
}

/// What to read from the frames of a function.
#[derive(Clone, Debug, Default)]
pub struct Probe {
    /// What such a frame is.
    pub part: Part,
    /// The key of the note to leave on a frame that passes a test, and the test. Without one, every frame applies.
    pub only_if: Option<(&'static str, Expression)>,
    /// Notes to leave, by key. Those of a [`Part::Run`] are read once for each model.
    pub notes: Vec<(&'static str, Expression)>,
    /// Whether what a run's notes are read from stays in memory after the run.
    pub lasting: bool,
    /// The model of a driver or a step.
    pub model: Option<Expression>,
    /// The number of the step that a step is, or that a driver ran last.
    pub count: Option<Expression>,
    /// The size of a loop's set.
    pub agents: Option<Expression>,
    /// The name of the thread that such a frame is the root of.
    pub thread: Option<Expression>,
    /// Where the model's state is.
    pub state: Arc<StatePaths>,
}

/// Ways from `model` to its state.
#[derive(Clone, Debug, Default)]
pub struct StatePaths {
    /// Its clock.
    pub time: Option<Expression>,
    /// How many agents it has.
    pub agents: Option<Expression>,
    /// How many it has ever had.
    pub created: Option<Expression>,
    /// A dict from each class to its agents.
    pub classes: Option<Expression>,
    /// How many agents one of that dict's values, `group`, holds.
    pub class_size: Option<Expression>,
}

/// A key, and the text that was read for it from a frame.
pub type Note = (&'static str, Arc<str>);

/// What was read from one stack, beside its frames' notes.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The outermost model on the stack, or the one that the thread has just left.
    pub model: Option<Sighting>,
    /// Tells apart the sets that the outermost loop visits, or the agents that a step calls itself; 0 if neither.
    pub agent_set: u32,
    /// The size of that set, now and then.
    pub set_size: Option<u32>,
}

/// A model at one tick.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sighting {
    /// Numbers the models of a process from 1.
    pub instance: u32,
    /// The step that it was in or, between steps, the last that it finished. Absent unless it is the tick's.
    pub step: Option<u64>,
    /// Otherwise, the same as read a moment later.
    pub later_step: Option<u64>,
    /// Its clock.
    pub time: Option<f64>,
    /// How many agents it has.
    pub agents: Option<u64>,
    /// How many it has ever had.
    pub created: Option<u64>,
    /// How many of each class, now and then.
    pub classes: Vec<(Arc<str>, u64)>,
}
