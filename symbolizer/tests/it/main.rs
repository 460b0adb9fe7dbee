//! The symbolizer on binaries built from `fixtures/symbols`, and on the system's C library.

mod common;
mod damage;
mod debug_files;
mod debuginfod;
mod jit;
mod languages;
mod peers;
