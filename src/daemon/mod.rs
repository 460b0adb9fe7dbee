//! Continuous profiling into a folder.
