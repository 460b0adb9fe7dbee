//! The few BPF instructions that the program needs, encoded as the kernel's `instruction-set.rst` says.

/// A register.
pub type Register = u8;

/// Results.
pub const R0: Register = 0;
/// The first argument of a call. Calls destroy it and the next four.
pub const R1: Register = 1;
/// The second.
pub const R2: Register = 2;
/// The third.
pub const R3: Register = 3;
/// The read-only pointer to the program's own stack.
pub const STACK: Register = 10;

/// The second operand of an instruction.
#[derive(Clone, Copy)]
pub enum Operand {
    /// A register.
    In(Register),
    /// A constant.
    Number(i32),
}

/// Arithmetic on 64 bits.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the instruction set's own names")]
pub enum Op {
    Add = 0x00,
    Sub = 0x10,
    And = 0x50,
    Move = 0xb0,
}

/// Unsigned comparisons.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the instruction set's own names")]
pub enum If {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    AnyBit = 0x40,
    NotEqual = 0x50,
    Below = 0xa0,
}

/// The width of a load or store.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "plain sizes")]
pub enum Width {
    U32 = 0x00,
    U16 = 0x08,
    U8 = 0x10,
    U64 = 0x18,
}

/// The kernel's helper functions, by their numbers in `linux/bpf.h`.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "described in bpf-helpers(7)")]
pub enum Helper {
    MapLookupElem = 1,
    KtimeGetNs = 5,
    TailCall = 12,
    ProbeReadUser = 112,
    ProbeReadKernel = 113,
    RingbufReserve = 131,
    RingbufSubmit = 132,
    GetCurrentTaskBtf = 158,
    GetAttachCookie = 174,
    TaskPtRegs = 175,
}

/// One encoded instruction.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// A place to jump to.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// A program being written.
#[derive(Default)]
pub struct Assembler {
    code: Vec<Instruction>,
    labels: Vec<usize>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, target: Register, source: Register, offset: i32, immediate: i32) {
        self.code.push(Instruction { opcode, registers: source << 4 | target, offset: offset as i16, immediate });
    }

    fn emit_with(&mut self, opcode: u8, target: Register, operand: Operand) {
        match operand {
            Operand::In(source) => self.emit(opcode | 0x08, target, source, 0, 0),
            Operand::Number(number) => self.emit(opcode, target, 0, 0, number),
        }
    }

    /// `target = target op operand`.
    pub fn op(&mut self, op: Op, target: Register, operand: Operand) {
        self.emit_with(0x07 | op as u8, target, operand);
    }

    /// `target = base + offset`.
    pub fn point(&mut self, target: Register, base: Register, offset: i32) {
        self.op(Op::Move, target, Operand::In(base));
        self.op(Op::Add, target, Operand::Number(offset));
    }

    /// `target = *(base + offset)`.
    pub fn load(&mut self, width: Width, target: Register, base: Register, offset: i32) {
        self.emit(0x61 | width as u8, target, base, offset, 0);
    }

    /// `*(base + offset) = value`.
    pub fn store(&mut self, width: Width, base: Register, offset: i32, value: Operand) {
        match value {
            Operand::In(source) => self.emit(0x63 | width as u8, base, source, offset, 0),
            Operand::Number(number) => self.emit(0x62 | width as u8, base, 0, offset, number),
        }
    }

    /// Atomically, `*base += amount`.
    pub fn atomic_add(&mut self, base: Register, amount: Register) {
        self.emit(0xc3 | Width::U64 as u8, base, amount, 0, 0);
    }

    /// `target` = the map with this descriptor.
    pub fn map(&mut self, target: Register, descriptor: i32) {
        const PSEUDO_MAP_FD: u8 = 1;
        self.emit(0x18, target, PSEUDO_MAP_FD, 0, descriptor);
        self.emit(0, 0, 0, 0, 0);
    }

    /// Calls a helper.
    pub fn call(&mut self, helper: Helper) {
        self.emit(0x85, 0, 0, 0, helper as i32);
    }

    /// Ends the program with `result`.
    pub fn exit(&mut self, result: i32) {
        self.op(Op::Move, R0, Operand::Number(result));
        self.emit(0x95, 0, 0, 0, 0);
    }

    /// A label that is yet to be placed.
    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    /// Puts `label` at the next instruction.
    pub fn place(&mut self, label: Label) -> Label {
        self.labels[label.0] = self.code.len();
        label
    }

    /// A label at the next instruction.
    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.place(label)
    }

    /// Jumps if `left` compares so with `right`.
    pub fn jump(&mut self, left: Register, test: If, right: Operand, label: Label) {
        self.jumps.push((self.code.len(), label));
        self.emit_with(0x05 | test as u8, left, right);
    }

    /// The finished program.
    pub fn finish(mut self) -> Vec<Instruction> {
        for (at, label) in self.jumps {
            self.code[at].offset = (self.labels[label.0] as isize - at as isize - 1) as i16;
        }
        self.code
    }
}
