//! Copies a still thread's interpreter frames into a snapshot. The BPF program copies the same things.

use std::ops::Range;

use super::{COPIED_LOCALS, Runtime, ThreadState, chain, classes};
use crate::forecast::Forecast;
use crate::memory::Memory;
use crate::snapshot::{ReadThrough, Snapshot, span, whole_pages};

impl Runtime {
    /// Copies the frames of `state`, the objects that they point to, and those that `next` already notes as needed.
    pub fn copy(&mut self, state: &ThreadState, tid: i32, snapshot: &mut Snapshot, next: &mut Forecast) {
        snapshot.thread_state = Some(state.address);
        chain::walk(&self.layout, state.address, &ReadThrough::new(tid, snapshot, 0), &mut self.links);
        let calls = || self.links.iter().filter(|link| link.is_call);
        next.frame_pages.clear();
        for link in calls() {
            let pages = whole_pages(span(link.address, self.layout.frame_size(COPIED_LOCALS)));
            if next.frame_pages.last() != Some(&pages) {
                next.frame_pages.push(pages);
            }
        }

        let (layout, objects) = (&*self.layout, &mut next.needed);
        let (identity, head) = (layout.code_identity(), layout.argument_head());
        let (mut unsettled, mut arguments) = (Vec::new(), Vec::with_capacity(self.links.len()));
        for link in calls() {
            let takes_arguments = self.codes.settled_takes_arguments(link.code);
            if takes_arguments.is_none() {
                objects.push(span(link.code.wrapping_add(identity.0), identity.1));
                unsettled.push(link.code);
            }
            if takes_arguments != Some(false) && arguments.last() != Some(&link.argument) {
                objects.push(span(link.argument.wrapping_add(head.0), head.1));
                arguments.push(link.argument);
            }
        }
        snapshot.fetch(tid, &mut next.frame_pages.iter().chain(&*objects).cloned().collect());

        let cells = arguments.iter().filter_map(|it| classes::cell_content(layout, self.cell_type, *it, snapshot));
        let mut further: Vec<Range<u64>> = cells.map(|it| span(it.wrapping_add(layout.object_type), 8)).collect();
        for field in layout.code_identity_texts() {
            let texts = unsettled.iter().filter_map(|code| snapshot.u64(code.wrapping_add(field)));
            further.extend(texts.map(|text| span(text, layout.identity_text_size())));
        }
        objects.extend_from_slice(&further);
        snapshot.fetch(tid, &mut further);
    }
}
