//! Takes raw stacks from live processes.

pub mod memory;
pub mod mpi;
pub mod probe;
