//! Tests of the built command, on real targets.

mod daemon;
mod interactive;
mod model;
mod mpi;
mod python;
mod sampling;
mod views;
