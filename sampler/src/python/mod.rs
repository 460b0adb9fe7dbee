//! The CPython reader: one for all versions, driven by a [`Layout`].

mod chain;
mod classes;
mod code;
mod copy;
mod layout;
mod lines;
pub mod text;

use std::ops::Range;
use std::sync::Arc;

use chain::Link;
pub use chain::{Ending, OWNED_BY_C, THREAD_STATE_BYTES};
use classes::Classes;
use code::Codes;
pub use code::{Code, is_referenced};
pub use layout::{COPIED_LOCALS, Layout};

use crate::memory::Memory;
use crate::probe::Note;
use crate::snapshot::{Snapshot, Watch, span};
use crate::space::AddressSpace;

/// The most thread states that are read from one process.
/// Most lists that a fuzzer makes are cycles, and it would spend its time going round them.
const MOST_THREADS: usize = if cfg!(fuzzing) { 20 } else { 20_000 };

/// Where the interpreter's state is in the binary that holds it.
#[derive(Clone, Debug, Default)]
pub struct RuntimeSymbols {
    /// `_PyRuntime`.
    pub runtime: Option<u64>,
    /// `Py_Version`, there from 3.11.
    pub version: Option<u64>,
    /// `PyCell_Type`.
    pub cell_type: Option<u64>,
    /// `_PyEval_EvalFrameDefault`.
    pub eval_loop: Range<u64>,
}

impl RuntimeSymbols {
    /// Keeps a symbol if it is one of these.
    pub fn note(&mut self, name: &[u8], address: u64, size: u64) {
        match name {
            b"_PyRuntime" => self.runtime = Some(address),
            b"Py_Version" => self.version = Some(address),
            b"PyCell_Type" => self.cell_type = Some(address),
            b"_PyEval_EvalFrameDefault" => self.eval_loop = span(address, size),
            _ => {}
        }
    }
}

/// One thread's `PyThreadState`, with what an engine needs to copy its frames.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadState {
    /// Its address.
    pub address: u64,
    /// The thread's id in its own pid namespace, as the state has it.
    pub native_id: u64,
    /// The address of its interpreter.
    pub interpreter: u64,
    /// The address of the type of cells.
    pub cell_type: u64,
    /// The offsets.
    pub layout: Arc<Layout>,
}

impl ThreadState {
    /// Whether it is running any Python code now.
    pub fn has_frames(&self, memory: &dyn Memory) -> bool {
        let mut links = Vec::new();
        chain::walk(&self.layout, self.address, memory, &mut links);
        links.iter().any(|link| link.is_call)
    }
}

/// One Python frame, or a place where C called Python, or both.
pub struct Frame {
    /// `None` for a frame that a traceback would not show either.
    pub call: Option<Call>,
    /// An address in the C frame that runs this frame and those inside it, up to the next with an anchor.
    pub anchor: Option<u64>,
}

/// A function being run.
#[derive(Clone, Default)]
pub struct Call {
    /// `None` if the function was freed before it could be read.
    pub code: Option<Arc<Code>>,
    /// The line; 0 if it has none.
    pub line: u32,
    /// The class of its first argument.
    pub class: Option<Arc<str>>,
    /// The address of that class, or 0.
    pub class_address: u64,
    /// The address of its local variables.
    pub locals: u64,
    /// What probes read from them.
    pub notes: Vec<Note>,
}

/// What the interpreter's state says about a thread.
pub struct Reading {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether that is all of them.
    pub ending: Ending,
    /// Whether it holds the GIL.
    pub gil: bool,
    /// Whether it is collecting garbage.
    pub gc: bool,
}

/// The interpreter in one process.
pub struct Runtime {
    /// The offsets.
    pub layout: Arc<Layout>,
    /// The id of the binary that holds it.
    pub binary: u64,
    /// The eval loop's addresses in that binary.
    pub eval_loop: Range<u64>,
    address: u64,
    cell_type: u64,
    codes: Codes,
    classes: Classes,
    links: Vec<Link>,
}

impl Runtime {
    /// The interpreter at `address`, in the binary with these `symbols`, `bias` and id.
    pub fn new(layout: Arc<Layout>, address: u64, symbols: &RuntimeSymbols, bias: u64, binary: u64) -> Self {
        let (eval_loop, cell_type) =
            (symbols.eval_loop.clone(), symbols.cell_type.map_or(0, |at| at.wrapping_add(bias)));
        let (codes, classes, links) = Default::default();
        Self { layout, binary, eval_loop, address, cell_type, codes, classes, links }
    }

    /// The interpreter among the mapped binaries, if any. The error describes one that cannot be read.
    pub fn find(space: &AddressSpace, memory: &dyn Memory) -> Result<Option<Self>, String> {
        let mut unknown = None;
        for module in space.modules() {
            let Some((binary, symbols)) = module.binary.as_ref().and_then(|b| Some((b, b.python()?))) else { continue };
            let place = |address: Option<u64>| Some(address?.wrapping_add(module.bias));
            let address = place(symbols.runtime);
            let published = address.filter(|address| memory.u64(*address) == Some(u64::from_ne_bytes(*b"xdebugpy")));
            let version = published.map(|address| address + 8).or(place(symbols.version));
            let version = version.map(|address| memory.u32(address));
            let layout = version.flatten().zip(address).and_then(|(version, at)| Layout::of(version, at, memory));
            if let Some((layout, address)) = layout.zip(address) {
                return Ok(Some(Self::new(Arc::new(layout), address, symbols, module.bias, binary.id)));
            }
            let path = binary.path.display();
            unknown = match version.map(|version| version.map(u32::to_be_bytes)) {
                Some(Some([major, minor, micro, 0xc0..=0xff])) => {
                    Some(format!("Python {major}.{minor}.{micro} ({path})"))
                }
                Some(Some([major, minor, ..])) => Some(format!("a preview of Python {major}.{minor} ({path})")),
                // The loader has not mapped its data yet.
                Some(None) => unknown,
                None => Some(format!("a Python older than 3.11, or one without symbols ({path})")),
            };
        }
        unknown.map_or(Ok(None), Err)
    }

    /// Every thread state, newest first. The lists are read while they may change, so a state is checked when used.
    pub fn thread_states(&self, memory: &dyn Memory) -> Vec<ThreadState> {
        let layout = &self.layout;
        let follow = |address: u64, offset: u64| memory.u64(address.wrapping_add(offset)).filter(|next| *next != 0);
        let first = follow(self.address, layout.interpreters_head);
        let interpreters = std::iter::successors(first, |interpreter| follow(*interpreter, layout.interpreter_next));
        let states = interpreters.take(1024).flat_map(|interpreter| {
            let first = follow(interpreter, layout.threads_head);
            std::iter::successors(first, |state| follow(*state, layout.thread_next)).map(move |at| (interpreter, at))
        });
        let describe = |(interpreter, address)| {
            let native_id = follow(address, layout.thread_native_id)?;
            Some(ThreadState { address, native_id, interpreter, cell_type: self.cell_type, layout: layout.clone() })
        };
        states.take(MOST_THREADS).filter_map(describe).collect()
    }

    /// What [`Self::read`] needs in a snapshot beside the frames.
    pub fn watches(&self, state: &ThreadState) -> impl Iterator<Item = Watch> {
        let collecting = state.interpreter.wrapping_add(self.layout.gc_collecting);
        let holder = self.layout.gil_holder.map(|offset| self.address + offset);
        holder.into_iter().chain([collecting]).map(|address| Watch { address, length: 8, follow: 0 })
    }

    /// Decodes the frames in `snapshot`, or gives `None` if `state` was no longer this thread's. Names come from
    /// `live`, or from what was read earlier if the process has ended; each is checked once a `round`.
    pub fn read(
        &mut self,
        state: &ThreadState,
        snapshot: &Snapshot,
        live: Option<&dyn Memory>,
        round: u64,
    ) -> Option<Reading> {
        let layout = &*self.layout;
        let field = |offset| state.address.wrapping_add(offset);
        if snapshot.thread_state != Some(state.address)
            || snapshot.u64(field(layout.thread_native_id))? != state.native_id
        {
            return None;
        }
        let ending = chain::walk(layout, state.address, snapshot, &mut self.links);
        let mut frames = Vec::with_capacity(self.links.len());
        let mut inner: Option<&Link> = None;
        for link in &self.links {
            // A function that recurs has one frame like the next.
            if inner.replace(link).is_some_and(|inner| inner.is_like(link))
                && let Some(Frame { call: Some(call), .. }) = frames.last()
            {
                frames.push(Frame { call: Some(Call { locals: link.locals, ..call.clone() }), anchor: link.anchor });
                continue;
            }
            let mut call = link.is_call.then(|| Call { locals: link.locals, ..Call::default() });
            if let Some(shown) = &mut call
                && let Some(entry) = self.codes.get(layout, link.code, snapshot, live, round)
                && let Some(index) = entry.instruction(layout, link, live)
            {
                shown.line = entry.line(index);
                shown.code = Some(entry.code.clone());
                if entry.code.arguments > 0 {
                    let class = classes::of(layout, self.cell_type, link.argument, snapshot);
                    shown.class_address = class.unwrap_or(0);
                    shown.class = class.and_then(|class| self.classes.name(layout, class, live, snapshot.time));
                }
                if !link.in_generator && !entry.has_begun(index) {
                    call = None;
                }
            }
            // An entry with no frames inside it anchors nothing. The one that ends every chain from 3.15 on is not
            // even on the stack.
            let is_empty = !link.is_call && frames.last().is_none_or(|inner: &Frame| inner.anchor.is_some());
            if !is_empty {
                frames.push(Frame { call, anchor: link.anchor });
            }
        }
        // A frame that has not begun may still name the caller of the last one in its place. On 3.11 a generator
        // that has stopped looks like a thread's first frame.
        let is_new = frames.first().is_some_and(|frame| frame.call.is_none());
        let is_stale = is_new && self.links.last().is_some_and(|outermost| outermost.in_generator);
        let ending = if is_stale && ending == Ending::Root { Ending::Torn } else { ending };
        const ACTIVE: u32 = 1 << 4;
        let gil = match layout.gil_holder {
            Some(holder) => snapshot.u64(self.address + holder) == Some(state.address),
            None => snapshot.u32(field(layout.thread_status))? & ACTIVE != 0,
        };
        let collecting = snapshot.u32(state.interpreter.wrapping_add(layout.gc_collecting));
        Some(Reading { frames, ending, gil, gc: gil && collecting.is_some_and(|flag| flag != 0) })
    }
}
