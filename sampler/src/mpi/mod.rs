//! Exact MPI data from a launched job: the shim that is preloaded into it, and the reading of what the shim logs.

mod binaries;
mod collector;
mod counts;
mod install;
pub mod layout;
pub(crate) mod log;
mod numbers;

pub use binaries::{Binaries, function_start};
pub use collector::{Collector, Markers, Settings};
pub use counts::{Count, Counts};
pub use install::{SHIM_NAME, install_shim};
pub use log::{Frame, Identity, Site, Update};
pub use numbers::{Numbers, signed};
