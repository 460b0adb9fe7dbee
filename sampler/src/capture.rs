//! Fills a snapshot from a thread that is holding still: stopped by us, or asleep.
//!
//! A stopped thread loses all the time that this takes, so the usual case is two system calls: one for its stack and
//! its [`crate::forecast`], and one for what that points to and was not expected.

use crate::arch::Registers;
use crate::memory::Memory;
use crate::python::THREAD_STATE_BYTES;
use crate::snapshot::{ReadThrough, Snapshot, span};
use crate::space::{Lookup, Registry};
use crate::tree::{Program, Thread};
use crate::unwind::unwind;

/// A larger stack may be mostly arrays. It is unwound on the spot, which copies only the parts that link frames.
const MOST_PLAIN_STACK_BYTES: u64 = 256 << 10;
/// A leaf function may keep values this far below the stack pointer.
const RED_ZONE: u64 = 128;

/// Copies the stacks and watches of `thread`. Its forecast is to learn from that afterwards.
pub fn capture(
    program: &mut Program,
    thread: &mut Thread,
    registry: &mut Registry,
    time: u64,
    registers: Registers,
) -> Snapshot {
    let (mut snapshot, tid, plan, sp) = (Snapshot::new(time, registers), thread.info.tid, &thread.plan, registers.sp());
    let stack_end = plan.stack_end.filter(|end| end.wrapping_sub(sp) <= MOST_PLAIN_STACK_BYTES);

    let mut ranges = Vec::with_capacity(32);
    ranges.extend(stack_end.map(|end| sp.saturating_sub(RED_ZONE)..end));
    ranges.extend(plan.watches.iter().map(|watch| span(watch.address, watch.length.into())));
    if let Some(state) = &plan.python {
        ranges.push(span(state.address, THREAD_STATE_BYTES));
        ranges.extend_from_slice(thread.forecast.expected());
    }
    snapshot.fetch(tid, &mut ranges);

    if stack_end.is_none() {
        let live = crate::memory::Live { tid };
        let mut modules = Lookup { space: &mut program.space, registry, live: Some(live), time, round: time };
        unwind(&registers, &ReadThrough::new(tid, &mut snapshot, 32 << 10), &live, &mut modules, &[], &mut Vec::new());
    }

    if let Some((state, python)) = plan.python.as_ref().zip(program.python.as_mut()) {
        let pointers = plan.watches.iter().filter(|watch| watch.follow > 0);
        let followed = pointers.filter_map(|watch| Some(span(snapshot.u64(watch.address)?, watch.follow.into())));
        thread.forecast.needed.extend(followed);
        python.copy(state, tid, &mut snapshot, &mut thread.forecast);
    }
    snapshot
}
