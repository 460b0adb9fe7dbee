//! The analyses that see a profile's samples in the same pass that counts them.

use super::source::Source;
use super::view::View;
use crate::recording::schema::{Batch, Sample};

/// A sample that passes the filters of time, step, rank, process and thread.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    /// As recorded. Its ids are those of the run's [`super::Tables`].
    pub sample: &'a Sample,
    /// Its ticks, less any outside `--since` and `--until`.
    pub ticks: u32,
    /// The time that those stand for.
    pub seconds: f64,
    /// Its shown stack, for [`super::Calls::node_of`], if it gets a point and passes `--focus` and `--ignore`.
    pub counted: Option<u32>,
}

/// Something that is worked out from samples. Runs come one after another, except where several files are followed
/// live: keep what depends on a run's ids by [`super::Tables::index`].
pub trait Analysis {
    /// A batch whose definitions `source` already has, before its samples. The view's filters have not been applied.
    fn batch(&mut self, _source: &Source, _batch: &Batch, _view: &View) {}

    /// One of the batch's samples.
    fn sample(&mut self, source: &Source, seen: Seen);

    /// The run will give no more.
    fn end_run(&mut self, _source: &Source) {}
}

/// Every analysis. [`super::Profile::reset`] starts them again from their defaults, in the middle of a run.
#[derive(Default)]
pub struct Analyses {
    /// Where each model's steps go.
    pub model: crate::model::Analysis,
    /// Of an MPI job.
    pub mpi: crate::mpi::Analysis,
}

impl Analyses {
    pub(super) fn wanted(&mut self, view: &View) -> impl Iterator<Item = &mut dyn Analysis> + use<'_> {
        let all: [&mut dyn Analysis; 2] = [&mut self.model, &mut self.mpi];
        all.into_iter().take(if view.stacks_only { 0 } else { usize::MAX })
    }
}
