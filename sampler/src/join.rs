//! Puts Python frames among native ones, in their true order.
//!
//! Each run of Python frames has an anchor: an address inside the C frame that runs it. Comparing addresses needs no
//! names, so it works on stripped interpreters and whatever the compiler did to the eval loop.

use std::os::unix::ffi::OsStrExt;

use crate::event::Frame;
use crate::python::{self, Ending, Runtime};
use crate::unwind;

/// Whether `frame` is in the eval loop, and so runs Python frames.
pub fn runs_python(frame: &unwind::Frame, runtime: &Runtime) -> bool {
    is_interpreter(frame, runtime) && runtime.eval_loop.contains(&frame.address)
}

fn is_interpreter(frame: &unwind::Frame, runtime: &Runtime) -> bool {
    frame.binary.as_ref().is_some_and(|binary| binary.id == runtime.binary)
}

/// Whether `frame` is in a file that holds only start-up code for the interpreter.
fn is_start_up(frame: &unwind::Frame) -> bool {
    let name = frame.binary.as_ref().and_then(|binary| binary.path.file_name()).unwrap_or_default().as_bytes();
    ["python", "libc.", "libc-", "libpthread", "ld-"].iter().any(|start| name.starts_with(start.as_bytes()))
}

/// The stack of a thread with no Python frames, root first. `native` is innermost first.
pub fn native_only(native: &[unwind::Frame]) -> Vec<Frame> {
    let mut frames = Vec::with_capacity(native.len() + 1);
    if native.last().is_none_or(|outermost| outermost.gap_above) {
        frames.push(Frame::Truncated);
    }
    for frame in native.iter().rev() {
        push_native(&mut frames, frame, false);
    }
    frames
}

/// The whole stack, root first. `native` and `python` are innermost first.
pub fn join(mut native: &[unwind::Frame], python: Vec<python::Frame>, ending: Ending, runtime: &Runtime) -> Vec<Frame> {
    let mut frames = Vec::with_capacity(native.len() + python.len() + 1);
    let leaf_is_missing = native.is_empty();
    if ending == Ending::Cut {
        // The outermost run has no anchor. Native frames from its eval loop outwards have no place, and are left out.
        let anchor = python.iter().rev().find_map(|frame| frame.anchor).unwrap_or(0);
        let eval = native.iter().position(|frame| frame.bottom > anchor && runs_python(frame, runtime));
        native = &native[..eval.unwrap_or_else(|| native.partition_point(|frame| frame.bottom <= anchor))];
        frames.push(Frame::Truncated);
    }
    let mut python = python.into_iter().rev().peekable();
    let mut in_python = false;
    // Adds the next runs of Python frames, as long as they are anchored at `address` or above.
    let mut push_python = |frames: &mut Vec<Frame>, address: u64| {
        let is_due = |frame: &python::Frame| frame.anchor.is_none_or(|anchor| anchor >= address);
        while let Some(frame) = python.next_if(is_due) {
            in_python |= frame.call.is_some();
            frames.extend(frame.call.map(|call| match call.code {
                Some(code) => Frame::Python { code, line: call.line, class: call.class, notes: call.notes },
                None => Frame::Freed,
            }));
        }
        in_python
    };
    for frame in native.iter().rev() {
        let in_python = push_python(&mut frames, frame.top);
        let interpreter = is_interpreter(frame, runtime) || (!in_python && is_start_up(frame));
        push_native(&mut frames, frame, interpreter);
        push_python(&mut frames, frame.bottom);
    }
    push_python(&mut frames, 0);
    if leaf_is_missing {
        frames.push(Frame::Gap);
    }
    frames
}

fn push_native(frames: &mut Vec<Frame>, frame: &unwind::Frame, interpreter: bool) {
    if frame.gap_above && !matches!(frames.last(), Some(Frame::Truncated)) {
        frames.push(Frame::Gap);
    }
    frames.push(match frame.binary.clone() {
        Some(binary) => Frame::Native { binary, address: frame.address, function: frame.function, interpreter },
        None => Frame::Jit(frame.address),
    });
}
