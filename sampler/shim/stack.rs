//! The whole native stack of each call, for a few nanoseconds.
//!
//! Unwinding takes microseconds, so it is done once for each distinct stack, and where each return address was found
//! is remembered. A later call with the same stack pointer and the same values in those places has the same stack:
//! each return address fixes the size of its frame, and so where the next one is.

use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::hash::Map;
use crate::layout::MAX_FRAMES;
use crate::rank::{Rank, lock};
use crate::writer::Frame;
use crate::{link, python, sys};

/// How many stacks a thread remembers. Frames of varying size can make any number of them.
const MAX_REMEMBERED: usize = 1 << 14;
/// How many words below a frame's end a return address is looked for. On x86-64 it is the very first.
const SEARCH_WORDS: usize = if cfg!(target_arch = "x86_64") { 1 } else { 1024 };
/// In a fork: any value. Stacks that part at a frame of varying size have no return address in the same place.
const ANY: usize = 0;

/// A native stack that has been logged.
pub struct Stack {
    pub id: u32,
    /// If Python is among the callers: the frames that it called, innermost first.
    pub under_python: Option<Vec<Frame>>,
    /// Whether mpi4py made the call.
    pub from_mpi4py: bool,
    /// Where each return address is, and its value, innermost first.
    slots: Vec<(usize, usize)>,
}

#[derive(Default)]
pub struct Cache {
    stacks: Vec<Stack>,
    /// The first stack to try for a stack pointer.
    first: Map<usize, usize>,
    /// The stack to try next, by the one that failed, the slot at which it did, and the value there.
    forks: Map<(usize, usize, usize), usize>,
}

fn word_at(address: usize) -> usize {
    // SAFETY: callers pass an aligned address in this thread's stack, between its current end and a live frame.
    unsafe { (address as *const usize).read_volatile() }
}

impl Cache {
    /// The stack of the caller.
    #[inline(never)]
    pub fn find(&mut self, rank: &Rank) -> &Stack {
        let anchor = 0_usize;
        let pointer = std::hint::black_box(&raw const anchor) as usize;
        let mut next = self.first.get(&pointer).copied();
        let mut failed = None;
        let mut checked = 0;
        while let Some(index) = next {
            let mut unchecked = self.stacks[index].slots.iter().enumerate().skip(checked);
            let Some((slot, &(address, _))) = unchecked.find(|&(_, &(address, value))| word_at(address) != value)
            else {
                return &self.stacks[index];
            };
            let fork = (index, slot, word_at(address));
            next = self.forks.get(&fork).or_else(|| self.forks.get(&(index, slot, ANY))).copied();
            (failed, checked) = (Some(fork), slot);
        }
        self.learn(rank, pointer, failed)
    }

    #[cold]
    fn learn(&mut self, rank: &Rank, pointer: usize, mut failed: Option<(usize, usize, usize)>) -> &Stack {
        if self.stacks.len() >= MAX_REMEMBERED {
            (*self, failed) = (Self::default(), None);
        }
        let stack = Stack::unwind(rank, pointer);
        let new = self.stacks.len();
        match failed {
            None => _ = self.first.insert(pointer, new),
            // The search does not check again the slots that it has passed, so they must be the same.
            Some((old, slot, value)) if stack.slots.starts_with(&self.stacks[old].slots[..slot]) => {
                let same_place = stack.slots.get(slot).is_some_and(|new| new.0 == self.stacks[old].slots[slot].0);
                self.forks.insert((old, slot, if same_place { value } else { ANY }), new);
            }
            Some(_) => {}
        }
        self.stacks.push(stack);
        &self.stacks[new]
    }
}

/// Each frame's return address, and its stack pointer when it made that call; innermost first.
fn backtrace() -> Vec<(usize, usize)> {
    extern "C" fn add(context: *mut c_void, list: *mut c_void) -> c_int {
        // SAFETY: the context is the unwinder's, and `list` is the vector below.
        let (address, pointer, list) = unsafe {
            (sys::_Unwind_GetIP(context), sys::_Unwind_GetCFA(context), &mut *list.cast::<Vec<(usize, usize)>>())
        };
        if address != 0 {
            list.push((address, pointer));
        }
        (list.len() >= MAX_FRAMES).into()
    }
    let mut list = Vec::<(usize, usize)>::new();
    // SAFETY: `add` takes a pointer to just such a vector, which outlives the call.
    unsafe { sys::_Unwind_Backtrace(add, (&raw mut list).cast()) };
    list
}

fn path_of(object: &link::Object) -> PathBuf {
    let name = if object.name.is_empty() { b"/proc/self/exe" } else { object.name.as_bytes() };
    let path = Path::new(OsStr::from_bytes(name));
    path.canonicalize().unwrap_or_else(|_| path.into())
}

impl Stack {
    /// Unwinds and logs the frames above `pointer`.
    fn unwind(rank: &Rank, pointer: usize) -> Self {
        let objects = link::objects();
        let mut stack = Self { id: 0, under_python: None, from_mpi4py: false, slots: Vec::new() };
        let mut frames = Vec::new();
        let mut files = Map::default();
        let mut callee_pointer = pointer;
        for (address, frame_pointer) in backtrace().into_iter().filter(|&(_, at)| at > pointer) {
            let below = (1..=SEARCH_WORDS).map(|words| frame_pointer - 8 * words);
            let slot = below.take_while(|&slot| slot >= callee_pointer).find(|&slot| word_at(slot) == address);
            stack.slots.extend(slot.map(|slot| (slot, address)));
            callee_pointer = frame_pointer;

            let Some(object) = objects.iter().find(|object| object.span.contains(&address)) else { continue };
            if object.is_shim() {
                continue;
            }
            if stack.under_python.is_none() && python::is_interpreter(object) {
                stack.under_python = Some(frames.clone());
            }
            let file = *files.entry(object.span.start).or_insert_with(|| {
                let path = path_of(object);
                stack.from_mpi4py |= frames.is_empty() && path.parent().is_some_and(|dir| dir.ends_with("mpi4py"));
                lock(&rank.writer).text(path.as_os_str().as_bytes())
            });
            frames.push(Frame::Native { file, address: (address - 1).wrapping_sub(object.bias) });
        }
        stack.id = lock(&rank.writer).stack(&frames);
        stack
    }
}
