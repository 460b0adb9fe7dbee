//! The file format.

pub mod schema;
