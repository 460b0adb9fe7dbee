//! Follows a thread's chain of interpreter frames.
//!
//! A tick can fall between any two instructions, also between those that link or unlink a frame. A chain is
//! therefore believed only if it ends the way that every true one does: in a call from C.

use super::Layout;
use crate::memory::Memory;
use crate::unwind::MOST_FRAMES;

const OWNED_BY_GENERATOR: u8 = 1;
/// This and the values above it mark the frames that stand for a call from C.
pub const OWNED_BY_C: u8 = 3;
/// In some versions the chain of frames ends inside the thread's state, well beyond the fields that are read.
pub const THREAD_STATE_BYTES: u64 = 1024;

/// One frame as it is in memory.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Its address.
    pub address: u64,
    /// The address of its local variables.
    pub locals: u64,
    /// The address of its code object.
    pub code: u64,
    /// The address of the instruction that it is at.
    pub instruction: u64,
    /// Which of the code's copies that instruction is in.
    pub bytecode_copy: u32,
    /// The object in its first local variable, or 0.
    pub argument: u64,
    /// Whether it runs Python code.
    pub is_call: bool,
    /// Whether it belongs to a generator or a coroutine.
    pub in_generator: bool,
    /// If C called it, or it stands for such a call: an address in that C frame.
    pub anchor: Option<u64>,
}

impl Link {
    /// Whether both are calls of one function on one first argument, at the same instruction.
    pub fn is_like(&self, other: &Self) -> bool {
        let shown = |it: &Self| (it.code, it.instruction, it.bytecode_copy, it.argument, it.in_generator);
        self.is_call && other.is_call && shown(self) == shown(other)
    }
}

/// How a chain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// At the thread's first frame.
    Root,
    /// Early: it goes on beyond the memory given, or the limit on depth.
    Cut,
    /// In a way that shows it was being changed.
    Torn,
}

/// The object that a reference on the interpreter's stack points to, or 0. From 3.14 its low bits are tags.
pub fn untag(reference: u64) -> u64 {
    if reference & 2 == 0 { reference & !1 } else { 0 }
}

/// Fills `links`, innermost first, for the thread state at `state`.
pub fn walk(layout: &Layout, state: u64, memory: &dyn Memory, links: &mut Vec<Link>) -> Ending {
    links.clear();
    let field = |address: u64, offset: u64| memory.u64(address.wrapping_add(offset));
    let Some(top) = field(state, layout.thread_frame) else { return Ending::Torn };
    let (mut cframe, innermost) = match layout.cframe_frame {
        Some(offset) => (Some(top), field(top, offset)),
        None => (None, Some(top)),
    };
    let Some(mut address) = innermost else { return Ending::Torn };
    while address != 0 {
        // Frames that were read while they changed can form a cycle, which comes back to a frame halfway along.
        if links.get(links.len() / 2).is_some_and(|link| link.address == address) {
            return Ending::Torn;
        }
        let Some((mut link, previous)) = read(layout, address, memory).filter(|_| links.len() < MOST_FRAMES) else {
            // Stale pointers are only ever found in the first few frames.
            return if links.len() < 3 { Ending::Torn } else { Ending::Cut };
        };
        if let Some(offset) = layout.cframe_frame.filter(|_| link.anchor.is_some()) {
            if layout.frame_is_entry.is_some() {
                link.anchor = Some(cframe.unwrap_or(u64::MAX));
            }
            // The C frames have a chain of their own, which must tell the same story.
            let is_innermost = cframe == Some(top);
            cframe = cframe.and_then(|cframe| field(cframe, layout.cframe_previous));
            // The innermost may be in use before it is filled in. Theirs ends in the thread's state, or for a greenlet
            // in one more that leads there.
            let is_root = |cframe: Option<u64>| cframe.is_some_and(|it| it.wrapping_sub(state) < THREAD_STATE_BYTES);
            let outer = || cframe.and_then(|cframe| field(cframe, layout.cframe_previous));
            if is_innermost && previous == 0 && !is_root(cframe) && !is_root(outer()) {
                return Ending::Torn;
            }
            if cframe.and_then(|cframe| field(cframe, offset)).is_some_and(|caller| caller != previous) {
                return Ending::Torn;
            }
        }
        links.push(link);
        address = previous;
    }
    if links.last().is_none_or(|link| link.anchor.is_some()) { Ending::Root } else { Ending::Torn }
}

fn read(layout: &Layout, address: u64, memory: &dyn Memory) -> Option<(Link, u64)> {
    let mut buffer = [0; 272];
    let bytes = buffer.get_mut(..layout.frame_size(1) as usize)?;
    memory.read(address, bytes)?;
    let word = |offset: u64| Some(u64::from_ne_bytes(*bytes.get(offset as usize..)?.first_chunk()?));
    let owner = *bytes.get(layout.frame_owner as usize)?;
    let is_entry = layout.frame_is_entry.map_or(owner >= OWNED_BY_C, |offset| bytes[offset as usize] != 0);
    let link = Link {
        address,
        locals: address.checked_add(layout.frame_locals)?,
        code: untag(word(layout.frame_code)?),
        instruction: word(layout.frame_instruction)?,
        bytecode_copy: layout.frame_bytecode_copy.and_then(word).unwrap_or(0) as u32,
        argument: untag(word(layout.frame_locals)?),
        is_call: owner < OWNED_BY_C,
        in_generator: owner == OWNED_BY_GENERATOR,
        anchor: is_entry.then_some(address),
    };
    Some((link, word(layout.frame_previous)?))
}

#[cfg(test)]
mod tests {
    use super::{Ending, Layout, walk};
    use crate::snapshot::Snapshot;

    #[test]
    fn a_lone_frame_is_a_whole_stack_only_if_its_c_frame_leads_to_the_thread_state() {
        const STATE: u64 = 0x1000;
        let (root, cframe, greenlet, zeroes, frame) = (STATE + 0x150, 0x2000, 0x2100, 0x2200, 0x2400);
        let layout = Layout::of(0x030b_00f0, 0, &Snapshot::default()).unwrap();
        let ending = |caller: u64| {
            let mut bytes = [0; 0x2000];
            for (address, word) in [
                (STATE + layout.thread_frame, cframe),
                (cframe + layout.cframe_frame.unwrap(), frame),
                (cframe + layout.cframe_previous, caller),
                (greenlet + layout.cframe_previous, root),
                (frame + layout.frame_is_entry.unwrap(), 1),
            ] {
                bytes[(address - STATE) as usize..][..8].copy_from_slice(&word.to_ne_bytes());
            }
            let mut memory = Snapshot::default();
            memory.add(STATE, &bytes);
            walk(&layout, STATE, &memory, &mut Vec::new())
        };
        assert_eq!([root, greenlet].map(ending), [Ending::Root; 2]);
        assert_eq!([zeroes, 0, 0x9999_0000].map(ending), [Ending::Torn; 3]);
    }
}
