//! The library that `record --mpi` preloads into a job, to count its MPI calls.
//!
//! It is linked to no MPI. It exports each function under both its `MPI_` and its `PMPI_` name, since Fortran
//! bindings call either, and passes the call to the next definition of that name. Until `MPI_Init` has returned from
//! a library that it knows, with a profiler listening, it does nothing else.
//!
//! It never calls MPI or takes the GIL while it holds a lock of its own, and never waits for the profiler after
//! `MPI_Init`.

#[macro_use]
mod export;

mod abi;
mod call;
mod collectives;
mod comms;
mod connect;
mod hash;
#[path = "../src/mpi/layout.rs"]
mod layout;
mod link;
mod messages;
mod narrow;
mod others;
mod python;
mod rank;
mod requests;
mod stack;
mod sys;
mod writer;
