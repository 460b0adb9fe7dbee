//! The messages that hold exact counts and times, which a model's own process takes under `profile`.

/// What was counted since the batch before. Every batch of a counted run has one, and it depends on no other.
#[derive(Clone, PartialEq, prost::Message, serde::Deserialize)]
pub struct Counts {
    /// The model's class.
    #[prost(string, tag = "1")]
    pub model: String,
    /// The size that it was built at, in a comparison of sizes.
    #[prost(uint64, optional, tag = "2")]
    pub size: Option<u64>,
    /// One step in this many is counted.
    #[prost(uint64, tag = "3")]
    pub sample_every: u64,
    /// What the calls of these steps refer to, from 0.
    #[prost(message, repeated, tag = "4")]
    #[serde(skip)]
    pub operations: Vec<Operation>,
    /// The steps that have ended.
    #[prost(message, repeated, tag = "5")]
    #[serde(skip)]
    pub steps: Vec<Step>,
}

/// A loop, a collection or an event, or one class of a loop.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message, serde::Deserialize)]
pub struct Operation {
    /// A loop's name, `collect` or `event`.
    #[prost(string, tag = "1")]
    pub kind: String,
    /// The classes in a loop's set, joined by `|`, or the collector's class.
    #[prost(string, tag = "2")]
    pub owner: String,
    /// The method or the callback.
    #[prost(string, tag = "3")]
    pub name: String,
    /// If not empty, this stands for the agents of that class alone, and has neither calls nor time.
    #[prost(string, tag = "4")]
    pub class: String,
}

/// One step, with all that ran up to the next.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Step {
    /// Its number in the run, from 1.
    #[prost(uint64, tag = "1")]
    pub step: u64,
    /// The model's clock at its start.
    #[prost(double, optional, tag = "2")]
    pub time: Option<f64>,
    /// The population at its start.
    #[prost(uint64, optional, tag = "3")]
    pub agents: Option<u64>,
    /// The population at the start of the next.
    #[prost(uint64, optional, tag = "4")]
    pub agents_after: Option<u64>,
    /// The agents created in between.
    #[prost(uint64, optional, tag = "5")]
    pub births: Option<u64>,
    /// The time of the step itself.
    #[prost(uint64, tag = "6")]
    pub wall_ns: u64,
    /// The part of that in which its thread ran.
    #[prost(uint64, tag = "7")]
    pub cpu_ns: u64,
    /// The part of it in operations.
    #[prost(uint64, tag = "8")]
    pub inside_ns: u64,
    /// The time in operations after it.
    #[prost(uint64, tag = "9")]
    pub beside_ns: u64,
    /// The operations that were called.
    #[prost(message, repeated, tag = "10")]
    pub calls: Vec<Calls>,
}

/// The calls of one operation in one step.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Calls {
    /// Its place in [`Counts::operations`].
    #[prost(uint32, tag = "1")]
    pub operation: u32,
    /// How many.
    #[prost(uint64, tag = "2")]
    pub calls: u64,
    /// The agents in their sets, added up.
    #[prost(uint64, tag = "3")]
    pub agents: u64,
    /// Their time. One inside another adds nothing.
    #[prost(uint64, tag = "4")]
    pub wall_ns: u64,
    /// The part of that in which the thread ran. It is not read for events and for short calls.
    #[prost(uint64, optional, tag = "5")]
    pub cpu_ns: Option<u64>,
}
