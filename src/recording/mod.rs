//! The file format: a header, then checksummed chunks that each hold one [`schema::Batch`].
//!
//! `docs/recording-format.md` describes the bytes.

pub mod chunk;
mod columns;
pub mod counts;
mod definitions;
pub mod mpi;
pub mod name;
mod reader;
pub mod schema;
mod writer;

pub use chunk::MAX_CHUNK_BYTES;
pub use reader::{Damage, Reader, is_recording};
pub use writer::{Existing, Writer};
