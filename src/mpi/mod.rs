//! MPI: ranks, calls and traffic.
