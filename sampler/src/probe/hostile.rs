//! Evaluates expressions with no stack, on memory that may only look like an interpreter's.

use super::evaluate::Evaluator;
use super::objects::{Classes, Objects, Recent};
use super::offsets::Offsets;
use crate::memory::Memory;
use crate::python::Layout;
use crate::snapshot::Snapshot;

/// The text of `expression`, in which `model` is the object at `root`.
pub fn read(layout: &Layout, live: &dyn Memory, root: u64, expression: &str) -> Option<String> {
    let (offsets, mut classes, tick) = (Offsets::of(layout), Classes::default(), Snapshot::default());
    let objects = Objects { layout, offsets: &offsets, live, classes: &mut classes, recent: Recent::default() };
    let mut evaluator = Evaluator {
        objects,
        tick: &tick,
        frames: &[],
        at: 0,
        model: Some(root),
        group: None,
        watches: None,
        late: false,
    };
    evaluator.text(&expression.parse().unwrap()).map(|text| text.to_string())
}
