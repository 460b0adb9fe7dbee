//! The program that runs at a tick. It copies memory into the ring and knows nothing else.
//!
//! One tick writes a `HEAD` record, any number of `BLOCKS` records and an `END` record. Each starts with the thread's
//! key and its kind. A block is an address, a length, the room that it takes, the copy's result, and the bytes.

use super::asm::Operand::{In, Number};
use super::asm::Width::{U8, U16, U32, U64};
use super::asm::{Assembler, Helper, If, Instruction, Label, Op, Operand, R0, R1, R2, R3, Register, STACK};
use crate::arch::{PT_REGS_SIZE, PT_REGS_SP};
use crate::python::{COPIED_LOCALS, Layout, OWNED_BY_C};
use crate::snapshot::Watch;

/// A record of the time, the thread state's address and the registers.
pub const HEAD: i32 = 1;
/// A record of blocks.
pub const BLOCKS: i32 = 2;
/// The record that says a tick is complete.
pub const END: i32 = 3;
/// The size of the start of a record, and of a block.
pub const HEADER: i32 = 16;

/// The most native stack that is copied.
pub const MOST_STACK_BYTES: u64 = 256 << 10;
/// The most interpreter frames that are copied: the kernel allows 32 tail calls.
pub const MOST_FRAMES: usize = 32 * FRAMES_A_CALL as usize;
/// The verifier walks every turn of a loop, so a short one that calls itself loads much sooner than a long one.
const FRAMES_A_CALL: i32 = 160;
/// Never crosses a page, so that one that is not resident costs only itself.
const STACK_PIECE: i32 = 2048;

/// A thread's entry in the map of plans is this many words: three addresses, then two words a watch.
pub const PLAN_WORDS: usize = 3 + 2 * Watch::MOST;
const PLAN_STACK_END: i32 = 0;
const PLAN_THREAD_STATE: i32 = 8;
const PLAN_CELL_TYPE: i32 = 16;
const PLAN_WATCHES: i32 = 24;

/// What one part of the program leaves for the next on the same processor: the next frame and the cell type.
pub const CURSOR_BYTES: u32 = 16;

const KEY: Register = 6;
const PLAN: Register = 7;
const TURN: Register = 7;
const RECORD: Register = 8;
const NEXT: Register = 9;

// The program's own stack.
const CONTEXT: i32 = -8;
const MAP_KEY: i32 = -16;
const SPARE: i32 = -24;
const COUNT: i32 = -32;
const LAST_CODE: i32 = -40;
const LAST_ARGUMENT: i32 = -48;

/// The descriptors of the maps.
#[derive(Clone, Copy)]
pub struct Maps {
    /// The ring of records.
    pub ring: i32,
    /// Plans by key.
    pub plans: i32,
    /// One counter of ticks that did not fit the ring.
    pub lost: i32,
    /// One cursor a processor.
    pub cursor: i32,
}

/// Where a block is in its record, and the room for its bytes.
#[derive(Clone, Copy)]
struct Block {
    at: i32,
    room: i32,
}

impl Block {
    fn field(self, offset: u64) -> i32 {
        self.at + HEADER + offset as i32
    }
}

struct Writer {
    asm: Assembler,
    maps: Maps,
    ring_full: Label,
    give_up: Label,
}

/// The program that the tick runs: registers, native stack and watches. It goes on into the one in the array `frames`.
pub fn tick(maps: Maps, python: Option<(&Layout, i32)>) -> Vec<Instruction> {
    let mut w = Writer::new(maps);
    let end = w.asm.label();
    w.look_up(maps.plans, In(KEY));
    w.asm.op(Op::Move, PLAN, In(R0));
    w.head();
    w.native_stack();
    w.watches();
    if let Some((layout, frames)) = python {
        w.thread_state(layout, end);
        w.asm.load(U64, R1, PLAN, PLAN_CELL_TYPE);
        w.asm.store(U64, STACK, SPARE, In(R1));
        w.hand_on(frames);
    }
    w.finish(end)
}

/// The program that follows the chain of interpreter frames. It is to be put in the array `frames`.
pub fn frames(maps: Maps, layout: &Layout, frames: i32) -> Vec<Instruction> {
    let mut w = Writer::new(maps);
    let end = w.asm.label();
    w.look_up(maps.cursor, Number(0));
    w.asm.load(U64, NEXT, R0, 0);
    w.asm.load(U64, R1, R0, 8);
    w.asm.store(U64, STACK, SPARE, In(R1));
    // No code or argument is at the address of a frame. A constant here would cost the verifier a turn of its own.
    w.asm.store(U64, STACK, LAST_CODE, In(NEXT));
    w.asm.store(U64, STACK, LAST_ARGUMENT, In(NEXT));
    w.asm.op(Op::Move, TURN, Number(0));
    let again = w.asm.here();
    w.asm.jump(NEXT, If::Equal, Number(0), end);
    w.frame(layout);
    w.asm.op(Op::Add, TURN, Number(1));
    w.asm.jump(TURN, If::Below, Number(FRAMES_A_CALL), again);
    w.hand_on(frames);
    w.finish(end)
}

impl Writer {
    fn new(maps: Maps) -> Self {
        let mut asm = Assembler::default();
        asm.store(U64, STACK, CONTEXT, In(R1));
        asm.call(Helper::GetAttachCookie);
        asm.op(Op::Move, KEY, In(R0));
        Self { ring_full: asm.label(), give_up: asm.label(), asm, maps }
    }

    fn finish(mut self, end: Label) -> Vec<Instruction> {
        self.asm.place(end);
        self.reserve(END, HEADER);
        self.submit();
        // Any other result would keep the kernel from counting the tick against an event that is to fire once.
        self.asm.exit(1);
        self.asm.place(self.ring_full);
        self.look_up(self.maps.lost, Number(0));
        self.asm.op(Op::Move, R1, Number(1));
        self.asm.atomic_add(R0, R1);
        self.asm.place(self.give_up);
        self.asm.exit(1);
        self.asm.finish()
    }

    /// Leaves the map's value for `key` in `R0`.
    fn look_up(&mut self, map: i32, key: Operand) {
        self.asm.store(U64, STACK, MAP_KEY, key);
        self.asm.map(R1, map);
        self.asm.point(R2, STACK, MAP_KEY);
        self.asm.call(Helper::MapLookupElem);
        self.asm.jump(R0, If::Equal, Number(0), self.give_up);
    }

    fn reserve(&mut self, kind: i32, size: i32) {
        self.asm.map(R1, self.maps.ring);
        self.asm.op(Op::Move, R2, Number(size));
        self.asm.op(Op::Move, R3, Number(0));
        self.asm.call(Helper::RingbufReserve);
        self.asm.jump(R0, If::Equal, Number(0), self.ring_full);
        self.asm.op(Op::Move, RECORD, In(R0));
        self.asm.store(U64, RECORD, 0, In(KEY));
        self.asm.store(U64, RECORD, 8, Number(kind));
    }

    /// Reserves a record of blocks with these sizes, each marked as not copied.
    fn reserve_blocks(&mut self, sizes: &[u64]) -> Vec<Block> {
        let mut size = HEADER;
        let place = |room: &u64| {
            let block = Block { at: size, room: room.next_multiple_of(8) as i32 };
            size += HEADER + block.room;
            block
        };
        let blocks: Vec<_> = sizes.iter().map(place).collect();
        self.reserve(BLOCKS, size);
        for block in &blocks {
            self.asm.store(U64, RECORD, block.at + 8, Number(block.room << 16));
        }
        blocks
    }

    fn submit(&mut self) {
        const NO_WAKEUP: i32 = 1;
        self.asm.op(Op::Move, R1, In(RECORD));
        self.asm.op(Op::Move, R2, Number(NO_WAKEUP));
        self.asm.call(Helper::RingbufSubmit);
    }

    /// Copies `length` bytes from the address in `R3` into `block`, and leaves 0 in `R0` if that worked.
    fn copy(&mut self, block: Block, length: Operand) {
        self.asm.op(Op::Move, R2, length);
        self.asm.store(U64, RECORD, block.at, In(R3));
        self.asm.store(U16, RECORD, block.at + 8, In(R2));
        self.asm.point(R1, RECORD, block.field(0));
        self.asm.call(Helper::ProbeReadUser);
        self.asm.store(U32, RECORD, block.at + 12, In(R0));
    }

    /// Copies `length` bytes at `offset` in the object that the record points to at `pointer`, or jumps to `skip`.
    fn copy_object(&mut self, block: Block, pointer: i32, (offset, length): (u64, u64), skip: Label) {
        self.asm.load(U64, R3, RECORD, pointer);
        self.asm.jump(R3, If::AnyBit, Number(6), skip);
        self.asm.op(Op::And, R3, Number(!1));
        self.asm.jump(R3, If::Equal, Number(0), skip);
        self.asm.op(Op::Add, R3, Number(offset as i32));
        self.copy(block, Number(length as i32));
    }

    /// Jumps to `skip` if the record has the same pointer at `pointer` as the frame before, which left it in `last`.
    fn skip_repeat(&mut self, pointer: i32, last: i32, skip: Label) {
        self.asm.load(U64, R1, RECORD, pointer);
        self.asm.load(U64, R2, STACK, last);
        self.asm.store(U64, STACK, last, In(R1));
        self.asm.op(Op::Sub, R1, In(R2));
        self.asm.jump(R1, If::Equal, Number(0), skip);
    }

    /// Leaves the stack pointer in `NEXT`. The context's registers are the kernel's if the tick fell in a system call.
    fn head(&mut self) {
        let registers = HEADER + 16;
        self.reserve(HEAD, registers + PT_REGS_SIZE as i32);
        self.asm.call(Helper::KtimeGetNs);
        self.asm.store(U64, RECORD, HEADER, In(R0));
        self.asm.load(U64, R1, PLAN, PLAN_THREAD_STATE);
        self.asm.store(U64, RECORD, HEADER + 8, In(R1));
        self.asm.call(Helper::GetCurrentTaskBtf);
        self.asm.op(Op::Move, R1, In(R0));
        self.asm.call(Helper::TaskPtRegs);
        self.asm.op(Op::Move, R3, In(R0));
        self.asm.op(Op::Move, R2, Number(PT_REGS_SIZE as i32));
        self.asm.point(R1, RECORD, registers);
        self.asm.call(Helper::ProbeReadKernel);
        self.asm.load(U64, NEXT, RECORD, registers + PT_REGS_SP as i32);
        self.submit();
    }

    /// Copies from `NEXT` up to the stack's end, or as much as may be if the end is unknown or is another stack's.
    fn native_stack(&mut self) {
        let done = self.asm.label();
        self.asm.op(Op::And, NEXT, Number(-STACK_PIECE));
        self.asm.op(Op::Move, R1, Number(0));
        self.asm.store(U64, STACK, COUNT, In(R1));
        let again = self.asm.here();
        let piece = self.reserve_blocks(&[STACK_PIECE as u64])[0];
        self.asm.op(Op::Move, R3, In(NEXT));
        self.copy(piece, Number(STACK_PIECE));
        self.submit();
        self.asm.load(U64, R1, PLAN, PLAN_STACK_END);
        self.asm.op(Op::Sub, R1, In(NEXT));
        self.asm.jump(R1, If::Below, Number(STACK_PIECE + 1), done);
        self.asm.op(Op::Add, NEXT, Number(STACK_PIECE));
        self.asm.load(U64, R1, STACK, COUNT);
        self.asm.op(Op::Add, R1, Number(STACK_PIECE));
        self.asm.store(U64, STACK, COUNT, In(R1));
        self.asm.jump(R1, If::Below, Number(MOST_STACK_BYTES as i32), again);
        self.asm.place(done);
    }

    fn watches(&mut self) {
        let done = self.asm.label();
        for watch in (0..Watch::MOST as i32).map(|index| PLAN_WATCHES + 16 * index) {
            let copied = self.asm.label();
            self.asm.load(U64, NEXT, PLAN, watch);
            self.asm.jump(NEXT, If::Equal, Number(0), done);
            for (block, length) in self.reserve_blocks(&[Watch::MOST_BYTES.into(); 2]).into_iter().zip([8, 12]) {
                self.asm.load(U32, R2, PLAN, watch + length);
                self.asm.jump(R2, If::Equal, Number(0), copied);
                self.asm.jump(R2, If::Above, Number(Watch::MOST_BYTES as i32), copied);
                self.asm.jump(NEXT, If::Equal, Number(0), copied);
                self.asm.op(Op::Move, R3, In(NEXT));
                self.copy(block, In(R2));
                self.asm.load(U64, NEXT, RECORD, block.field(0));
            }
            self.asm.place(copied);
            self.submit();
        }
        self.asm.place(done);
    }

    /// Leaves the innermost frame in `NEXT`. A failed copy gives zeroes, which end every chain.
    fn thread_state(&mut self, layout: &Layout, end: Label) {
        self.asm.load(U64, NEXT, PLAN, PLAN_THREAD_STATE);
        self.asm.jump(NEXT, If::Equal, Number(0), end);
        let cframe = layout.cframe_frame.map(|offset| (layout.cframe_size(), offset));
        for (size, next) in [(layout.thread_size(), layout.thread_frame)].into_iter().chain(cframe) {
            let block = self.reserve_blocks(&[size])[0];
            self.asm.op(Op::Move, R3, In(NEXT));
            self.copy(block, Number(size as i32));
            self.asm.load(U64, NEXT, RECORD, block.field(next));
            self.submit();
        }
    }

    /// Copies the frame at `NEXT`, with its code's identity and its first argument's type, and moves to its caller.
    fn frame(&mut self, layout: &Layout) {
        let (identity, head, texts) = (layout.code_identity(), layout.argument_head(), layout.code_identity_texts());
        let mut sizes = vec![layout.frame_size(COPIED_LOCALS), identity.1, head.1, 8];
        sizes.extend(texts.iter().map(|_| layout.identity_text_size()));
        let blocks = self.reserve_blocks(&sizes);
        let (frame, code, argument, content) = (blocks[0], blocks[1], blocks[2], blocks[3]);
        let (read, has_code, done) = (self.asm.label(), self.asm.label(), self.asm.label());

        // A frame with fewer variables may end just before the end of its mapping.
        for locals in [COPIED_LOCALS, 1] {
            self.asm.op(Op::Move, R3, In(NEXT));
            self.copy(frame, Number(layout.frame_size(locals) as i32));
            self.asm.jump(R0, If::Equal, Number(0), read);
        }
        self.asm.place(read);
        self.asm.load(U64, NEXT, RECORD, frame.field(layout.frame_previous));
        self.asm.load(U8, R1, RECORD, frame.field(layout.frame_owner));
        self.asm.jump(R1, If::AtLeast, Number(OWNED_BY_C.into()), done);

        self.skip_repeat(frame.field(layout.frame_code), LAST_CODE, has_code);
        self.copy_object(code, frame.field(layout.frame_code), identity, done);
        for (field, block) in texts.iter().zip(&blocks[4..]) {
            self.copy_object(*block, code.field(field - identity.0), (0, layout.identity_text_size()), done);
        }
        self.asm.place(has_code);
        self.skip_repeat(frame.field(layout.frame_locals), LAST_ARGUMENT, done);
        self.copy_object(argument, frame.field(layout.frame_locals), head, done);
        self.asm.load(U64, R1, RECORD, argument.field(0));
        self.asm.load(U64, R2, STACK, SPARE);
        self.asm.jump(R1, If::NotEqual, In(R2), done);
        self.copy_object(content, argument.field(layout.cell_value - head.0), (layout.object_type, 8), done);
        self.asm.place(done);
        self.submit();
    }

    /// Goes on in the program in the array `frames`, with `NEXT` and `SPARE`. Falls through if that is not allowed.
    fn hand_on(&mut self, frames: i32) {
        self.look_up(self.maps.cursor, Number(0));
        self.asm.store(U64, R0, 0, In(NEXT));
        self.asm.load(U64, R1, STACK, SPARE);
        self.asm.store(U64, R0, 8, In(R1));
        self.asm.load(U64, R1, STACK, CONTEXT);
        self.asm.map(R2, frames);
        self.asm.op(Op::Move, R3, Number(0));
        self.asm.call(Helper::TailCall);
    }
}
