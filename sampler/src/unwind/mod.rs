//! Walks a native stack by call-frame information. It reads only the memory that it is given.

mod cfi;
mod infer;
mod state;

use std::sync::Arc;

pub use cfi::{Cfi, Functions, Rule, Sections};
use cfi::{Formula, Saved};
pub use infer::MOST_FUNCTION_BYTES;
pub use state::State;

use crate::arch::{self, FP, PC, RETURN_SLOT, Registers, SP};
use crate::memory::Memory;
use crate::space::{Binary, Lookup};

/// The most frames of each kind, native and Python, in one stack.
pub const MOST_FRAMES: usize = 50_000;

/// One native frame.
#[derive(Clone, Debug)]
pub struct Frame {
    /// `None` for code made at run time.
    pub binary: Option<Arc<Binary>>,
    /// An address inside the instruction being run: in the file if there is one, else in the process.
    pub address: u64,
    /// Where the function starts, in the same terms, if its unwind rules say.
    pub function: Option<u64>,
    /// The frame's lowest address on the stack.
    pub bottom: u64,
    /// Where it ends; `bottom` if that is unknown.
    pub top: u64,
    /// Whether frames may be missing between this one and the next.
    pub gap_above: bool,
    /// Its program counter, if that and its stack pointer alone say where its return address is, or that it has none.
    settled_by: Option<u64>,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It reached the thread's first frame.
    Root,
    /// The stack goes on beyond the memory given.
    OutOfMemory,
    /// There was no way to find the next frame.
    Lost,
}

/// Fills `frames`, innermost first. `stack` is the memory at the time of `registers`; `code` may be from later.
/// `earlier` is another stack of the thread from the same round, whose outer frames need not be walked again.
pub fn unwind(
    registers: &Registers,
    stack: &dyn Memory,
    code: &dyn Memory,
    modules: &mut Lookup<'_>,
    earlier: &[Frame],
    frames: &mut Vec<Frame>,
) -> End {
    frames.clear();
    let mut unchanged = unchanged(earlier, stack);
    let mut walk = Walk { state: State::new(registers, stack), code, interrupted: true };
    loop {
        if let Err(end) = walk.step(modules, frames) {
            if let Some(last) = frames.last_mut() {
                last.gap_above = end != End::Root;
            }
            return end;
        }
        let sp = walk.state.get(SP).unwrap_or(0);
        unchanged = &unchanged[unchanged.iter().take_while(|frame| frame.bottom < sp).count()..];
        let is_current = |frame: &Frame| frame.bottom == sp && frame.settled_by == walk.state.get(PC).ok();
        if !walk.interrupted
            && unchanged.first().is_some_and(is_current)
            && frames.len() + unchanged.len() <= MOST_FRAMES
        {
            frames.extend_from_slice(unchanged);
            return End::Root;
        }
    }
}

/// The outer frames of `earlier` that a walk of `stack` is sure to find again, once it has come to one of them.
fn unchanged<'a>(earlier: &'a [Frame], stack: &dyn Memory) -> &'a [Frame] {
    if earlier.last().is_none_or(|root| root.gap_above || root.settled_by.is_none()) {
        return &[];
    }
    let still_returns = |pair: &&[Frame]| {
        pair[0].settled_by.is_some() && stack.u64(pair[0].top.wrapping_add_signed(RETURN_SLOT)) == pair[1].settled_by
    };
    &earlier[earlier.len() - 1 - earlier.windows(2).rev().take_while(still_returns).count()..]
}

struct Walk<'a> {
    state: State<'a>,
    code: &'a dyn Memory,
    /// Whether the program counter is where the frame was interrupted, and not where a call will return to.
    interrupted: bool,
}

impl Walk<'_> {
    /// Adds the current frame and moves to its caller.
    fn step(&mut self, modules: &mut Lookup<'_>, frames: &mut Vec<Frame>) -> Result<(), End> {
        let (pc, sp) = (self.state.get(PC)?, self.state.get(SP)?);
        if frames.len() == MOST_FRAMES {
            return Err(End::Lost);
        }
        if pc == 0 && !frames.is_empty() {
            return Err(End::Root);
        }
        // A return address may already belong to the next line, or the next function.
        let inside = pc.wrapping_sub(u64::from(!self.interrupted));
        let module = modules.module(inside).ok_or(End::Lost)?;
        let (binary, bias) = (module.binary.clone(), module.bias);
        let address = inside.wrapping_sub(bias);
        let rule = match &binary {
            Some(binary) => binary.rule(address),
            None => modules.space.compiled.rule(address, self.code),
        };
        let function = rule.as_ref().map(|rule| rule.function);
        // A handler returns to the very start of the kernel's trampoline, which no call comes before.
        let address = if rule.as_ref().is_some_and(|rule| rule.signal) { pc.wrapping_sub(bias) } else { address };
        let settled_by = rule.as_ref().is_some_and(|rule| !self.interrupted && rule.is_plain()).then_some(pc);
        frames.push(Frame { binary, address, function, bottom: sp, top: sp, gap_above: false, settled_by });
        let frame = frames.last_mut().ok_or(End::Lost)?;

        match (&rule, &frame.binary) {
            (Some(rule), _) => {
                if rule.saved.contains(&(PC, Saved::Undefined)) {
                    return Err(End::Root);
                }
                self.recover_frame_pointer(rule, bias, modules)?;
                self.state.apply(rule)?;
                // Such code can be replaced without notice.
                let slot = self.state.get(SP)?.wrapping_add_signed(RETURN_SLOT);
                if frame.binary.is_none() && !self.holds_return_address(slot, modules) {
                    return Err(End::Lost);
                }
            }
            (None, Some(binary)) if binary.is_entry(address) => return Err(End::Root),
            (None, Some(binary)) if binary.is_stub(address) => self.leave_unruled(sp, modules)?,
            (None, binary) => {
                // Code that does not keep the frame pointer leaves an outer frame's in it, which skips the callers
                // in between. Compilers at run time do keep it, from the moment that they make a call.
                frame.gap_above = binary.is_some() || self.interrupted;
                let saved =
                    self.state.get(FP).ok().filter(|saved| saved.wrapping_sub(sp) < 8 << 20).ok_or(End::Lost)?;
                self.leave_unruled(saved.wrapping_add(8), modules)?;
                self.state.forget_preserved();
                self.state.set_saved(FP, saved);
            }
        }
        let top = self.state.get(SP)?;
        let signal = rule.is_some_and(|rule| rule.signal);
        // A handler may run on a stack of its own, and `vfork` holds its return address in a register.
        if !(top > sp || signal || (top == sp && self.interrupted)) {
            return Err(End::Lost);
        }
        if !frame.gap_above {
            frame.top = top.max(sp);
        }
        self.interrupted = signal;
        Ok(())
    }

    fn holds_return_address(&self, slot: u64, modules: &mut Lookup<'_>) -> bool {
        let is_return = |address| modules.module(address).is_some() && arch::follows_call(address, self.code);
        self.state.stack.u64(slot).is_some_and(is_return)
    }

    /// Leaves a frame that has no rule through the return address that `slot` should hold.
    fn leave_unruled(&mut self, slot: u64, modules: &mut Lookup<'_>) -> Result<(), End> {
        if !self.holds_return_address(slot, modules) {
            return Err(End::Lost);
        }
        self.state.set_saved(PC, slot);
        self.state.set(SP, slot.wrapping_add(8));
        Ok(())
    }

    /// The kernel does not show a sleeping thread's frame pointer. Where a rule needs it before any callee has saved
    /// it, the function's prologue gives the size of its frame.
    fn recover_frame_pointer(&mut self, rule: &Rule, bias: u64, modules: &mut Lookup<'_>) -> Result<(), End> {
        if rule.frame != Formula::Register(FP, 16) || self.state.get(FP) != Err(End::Lost) {
            return Ok(());
        }
        let offsets = rule.saved.iter().filter_map(|saved| match saved {
            (_, Saved::At(Formula::Frame(offset))) => Some(offset.unsigned_abs().min(1024)),
            _ => None,
        });
        let pushed = offsets.max().unwrap_or(0).saturating_sub(16);
        let start = rule.function.wrapping_add(bias);
        let candidates = arch::frame_pointer_candidates(start, self.state.get(SP)?, pushed, self.code);
        let fits =
            |pointer: &u64| pointer.is_multiple_of(16) && self.holds_return_address(pointer.wrapping_add(8), modules);
        let pointer = candidates.into_iter().find(fits).ok_or(End::Lost)?;
        self.state.set(FP, pointer);
        Ok(())
    }
}
