//! MPI jobs.
