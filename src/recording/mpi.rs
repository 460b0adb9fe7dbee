//! The messages that hold counted MPI calls.

/// What one rank did since the batch before.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Rank {}
