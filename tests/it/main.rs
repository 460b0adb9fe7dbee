//! Tests of the built command, on real targets.

mod daemon;
mod interactive;
mod model;
mod mpi;
mod sampling;
mod views;
