//! Copies a still thread's interpreter frames into a snapshot. The BPF program copies the same things.

use std::ops::Range;

use super::{COPIED_LOCALS, Runtime, ThreadState, chain, classes};
use crate::memory::Memory;
use crate::snapshot::{ReadThrough, Snapshot, span, whole_pages};

impl Runtime {
    /// Copies the frames of `state`, and `more` with them. `frame_pages` is replaced by where the frames were, which
    /// is worth copying in advance at the next tick.
    pub fn copy(
        &mut self,
        state: &ThreadState,
        tid: i32,
        snapshot: &mut Snapshot,
        more: &mut Vec<Range<u64>>,
        frame_pages: &mut Vec<Range<u64>>,
    ) {
        let layout = &*self.layout;
        snapshot.thread_state = Some(state.address);
        chain::walk(layout, state.address, &ReadThrough::new(tid, snapshot, 0), &mut self.links);
        let calls = || self.links.iter().filter(|link| link.is_call);

        frame_pages.clear();
        for link in calls() {
            let pages = whole_pages(span(link.address, layout.frame_size(1)));
            if frame_pages.last() != Some(&pages) {
                frame_pages.push(pages);
            }
        }

        let (identity, head) = (layout.code_identity(), layout.argument_head());
        let mut unsettled = Vec::new();
        for link in calls() {
            more.push(span(link.address, layout.frame_size(COPIED_LOCALS)));
            let settled = self.codes.settled(link.code);
            if settled.is_none() {
                more.push(span(link.code.wrapping_add(identity.0), identity.1));
                unsettled.push(link.code);
            }
            if settled.is_none_or(|code| code.arguments > 0) {
                more.push(span(link.argument.wrapping_add(head.0), head.1));
            }
        }
        snapshot.fetch(tid, more);

        for link in calls() {
            let content = classes::cell_content(layout, self.cell_type, link.argument, snapshot);
            more.extend(content.map(|content| span(content.wrapping_add(layout.object_type), 8)));
        }
        for field in layout.code_identity_texts() {
            let texts = unsettled.iter().filter_map(|code| snapshot.u64(code.wrapping_add(field)));
            more.extend(texts.map(|text| span(text, layout.identity_text_size())));
        }
        snapshot.fetch(tid, more);
    }
}
