//! Where CPython keeps what is read from it. A version is data here, and nowhere else.

use crate::memory::Memory;

/// Offsets in bytes. A test checks each against the headers of every supported version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is the offset of the field that it names")]
pub struct Layout {
    pub minor: u8,
    pub free_threaded: bool,
    pub interpreters_head: u64,
    pub interpreter_next: u64,
    pub threads_head: u64,
    pub gc_collecting: u64,
    /// In the runtime, where a thread's state does not itself say that it holds the GIL.
    pub gil_holder: Option<u64>,
    pub thread_next: u64,
    pub thread_native_id: u64,
    pub thread_status: u64,
    /// Points to the innermost frame or, where there is a `cframe_frame`, to the innermost `_PyCFrame`.
    pub thread_frame: u64,
    pub cframe_frame: Option<u64>,
    pub cframe_previous: u64,
    pub frame_previous: u64,
    pub frame_code: u64,
    pub frame_instruction: u64,
    pub frame_owner: u64,
    /// Where a call from C is marked on the called frame, and not by a frame of its own.
    pub frame_is_entry: Option<u64>,
    /// Where each thread runs its own copy of the bytecode.
    pub frame_bytecode_copy: Option<u64>,
    pub frame_locals: u64,
    pub code_first_line: u64,
    pub code_arguments: u64,
    /// Where code objects are numbered, which tells apart two at one address.
    pub code_version: Option<u64>,
    pub code_local_names: u64,
    pub code_file: u64,
    pub code_qualname: u64,
    pub code_lines: u64,
    pub code_first_traceable: u64,
    pub code_bytecode: u64,
    pub code_bytecode_copies: u64,
    pub object_type: u64,
    pub object_size: u64,
    pub cell_value: u64,
    pub type_name: u64,
    pub tuple_items: u64,
    pub bytes_data: u64,
    pub str_state: u64,
    pub str_kind_shift: u32,
    pub str_ascii_data: u64,
    pub str_compact_data: u64,
}

const V3_11: Layout = Layout {
    minor: 11,
    free_threaded: false,
    interpreters_head: 40,
    interpreter_next: 0,
    threads_head: 16,
    gc_collecting: 848,
    gil_holder: Some(576),
    thread_next: 8,
    thread_native_id: 160,
    thread_status: 0,
    thread_frame: 56,
    cframe_frame: Some(8),
    cframe_previous: 16,
    frame_previous: 48,
    frame_code: 32,
    frame_instruction: 56,
    frame_owner: 69,
    frame_is_entry: Some(68),
    frame_bytecode_copy: None,
    frame_locals: 72,
    code_first_line: 72,
    code_arguments: 56,
    code_version: None,
    code_local_names: 96,
    code_file: 112,
    code_qualname: 128,
    code_lines: 136,
    code_first_traceable: 168,
    code_bytecode: 184,
    code_bytecode_copies: 0,
    object_type: 8,
    object_size: 16,
    cell_value: 16,
    type_name: 24,
    tuple_items: 24,
    bytes_data: 32,
    str_state: 32,
    str_kind_shift: 2,
    str_ascii_data: 48,
    str_compact_data: 72,
};

const V3_12: Layout = Layout {
    minor: 12,
    threads_head: 72,
    gc_collecting: 312,
    gil_holder: None,
    thread_native_id: 144,
    thread_status: 24,
    cframe_frame: Some(0),
    cframe_previous: 8,
    frame_previous: 8,
    frame_code: 0,
    frame_owner: 70,
    frame_is_entry: None,
    code_first_line: 68,
    code_arguments: 52,
    code_version: Some(92),
    code_first_traceable: 176,
    code_bytecode: 192,
    str_ascii_data: 40,
    str_compact_data: 56,
    ..V3_11
};

/// From 3.13 the runtime begins with `_Py_DebugOffsets`: a word for each of these, in this order. A field marked
/// `+N` is there from version 3.N on.
const PUBLISHED: &[(&str, &str)] = &[
    ("header", "cookie version free_threaded"),
    ("runtime", "size finalizing interpreters_head"),
    ("interpreter", "size id next threads_head threads_main+14 gc modules sysdict builtins ceval_gil gil"),
    ("interpreter", "gil_enabled gil_locked gil_holder code_generation+14 tlbc_generation+14"),
    ("thread", "size prev next interp current_frame base_frame+15 last_profiled+15 last_profiled_seq+15 id native_id"),
    ("thread", "datastack status holds_gil+15 gil_requested+15 exception+15 exc_state+15"),
    ("exception", "value+15"),
    ("frame", "size previous executable instr_ptr localsplus owner stackpointer+14 tlbc_index+14"),
    ("code", "size filename name qualname linetable firstlineno argcount localsplusnames kinds bytecode tlbc+14"),
    ("object", "size type"),
    ("type", "size name repr flags basicsize+15 dictoffset+15"),
    ("heap_type", "size+15 cached_keys+15"),
    ("tuple", "size items length"),
    ("list", "size items length"),
    ("set", "size+14 used+14 table+14 mask+14"),
    ("dict", "size keys values"),
    ("float", "size value"),
    ("int", "size tag digits"),
    ("bytes", "size length data"),
    ("str", "size state length ascii_size compact_size+15"),
    ("gc", "size collecting"),
];

/// The newest version that [`PUBLISHED`] describes.
const NEWEST_MINOR: u8 = 15;

/// How many of a frame's local variables are copied at the tick.
pub const COPIED_LOCALS: u64 = 8;

impl Layout {
    /// The layout of the interpreter with `PY_VERSION_HEX` `version`, whose `_PyRuntime` is at `runtime`.
    pub fn of(version: u32, runtime: u64, memory: &dyn Memory) -> Option<Self> {
        // Layouts still move between alphas and betas.
        let settled = (version >> 4) & 0xf >= 0xc;
        match version.to_be_bytes() {
            [3, 11, ..] if settled => Some(V3_11),
            [3, 12, ..] if settled => Some(V3_12),
            [3, minor @ 13..=NEWEST_MINOR, ..] if settled => Self::published(minor, runtime, memory),
            _ => None,
        }
    }

    fn published(minor: u8, runtime: u64, memory: &dyn Memory) -> Option<Self> {
        let all = PUBLISHED.iter().flat_map(|(group, fields)| fields.split(' ').map(move |field| (*group, field)));
        let present = all.filter_map(|(group, field)| match field.split_once('+') {
            Some((field, since)) => (since.parse::<u8>().ok()? <= minor).then_some((group, field)),
            None => Some((group, field)),
        });
        let names: Vec<_> = present.collect();
        let bytes = memory.bytes(runtime, names.len() * 8)?;
        let get = |group, field, below: u64| {
            let word = bytes.as_chunks().0[names.iter().position(|name| *name == (group, field))?];
            Some(u64::from_ne_bytes(word)).filter(|offset| *offset < below)
        };
        // The bounds keep what is copied at a tick small, whatever the target's memory says.
        let (far, near) = (|group, field| get(group, field, 1 << 20), |group, field| get(group, field, 256));
        let free_threaded = near("header", "free_threaded")? != 0;
        let copies = free_threaded && minor >= 14;
        let layout = Self {
            minor,
            free_threaded,
            interpreters_head: far("runtime", "interpreters_head")?,
            interpreter_next: far("interpreter", "next")?,
            threads_head: far("interpreter", "threads_head")?,
            gc_collecting: far("interpreter", "gc")? + far("gc", "collecting")?,
            thread_next: near("thread", "next")?,
            thread_native_id: near("thread", "native_id")?,
            thread_status: near("thread", "status")?,
            thread_frame: near("thread", "current_frame")?,
            frame_previous: near("frame", "previous")?,
            frame_code: near("frame", "executable")?,
            frame_instruction: near("frame", "instr_ptr")?,
            frame_owner: near("frame", "owner")?,
            frame_bytecode_copy: near("frame", "tlbc_index").filter(|_| copies),
            frame_locals: near("frame", "localsplus")?,
            code_first_line: near("code", "firstlineno")?,
            code_arguments: near("code", "argcount")?,
            code_version: Some(near("code", "localsplusnames")?.checked_sub(4)?),
            code_local_names: near("code", "localsplusnames")?,
            code_file: near("code", "filename")?,
            code_qualname: near("code", "qualname")?,
            code_lines: near("code", "linetable")?,
            code_first_traceable: near("code", "bytecode")?.checked_sub(if copies { 24 } else { 16 })?,
            code_bytecode: near("code", "bytecode")?,
            code_bytecode_copies: near("code", "tlbc").unwrap_or(0),
            object_type: near("object", "type")?,
            object_size: near("tuple", "length")?,
            cell_value: near("object", "size")?,
            type_name: near("type", "name")?,
            tuple_items: near("tuple", "items")?,
            bytes_data: near("bytes", "data")?,
            str_state: near("str", "state")?,
            str_kind_shift: if copies { 8 } else { 2 },
            str_ascii_data: near("str", "ascii_size")?,
            str_compact_data: near("str", "ascii_size")? + 16,
            ..Self::default()
        };
        let ordered = layout.code_first_line < layout.code_lines && layout.object_type < layout.cell_value;
        ordered.then_some(layout)
    }

    /// How much of a thread's state is copied at the tick.
    pub fn thread_size(&self) -> u64 {
        self.thread_native_id.max(self.thread_frame).max(self.thread_status).max(self.thread_next) + 8
    }

    /// How much of a `_PyCFrame` is copied.
    pub fn cframe_size(&self) -> u64 {
        self.cframe_previous + 8
    }

    /// The size of a frame up to and with its first `locals` variables.
    pub fn frame_size(&self, locals: u64) -> u64 {
        self.frame_locals + 8 * locals
    }

    /// The offset and size of the part of a code object that tells it from others.
    pub fn code_identity(&self) -> (u64, u64) {
        (self.code_first_line, self.code_lines + 8 - self.code_first_line)
    }

    /// The fields of a code object whose text is part of its identity too, since addresses alone are used again.
    pub fn code_identity_texts(&self) -> Vec<u64> {
        if self.code_version.is_some() { Vec::new() } else { vec![self.code_qualname, self.code_file] }
    }

    /// How much of such a text is copied, header and all.
    pub fn identity_text_size(&self) -> u64 {
        self.str_ascii_data + 48
    }

    /// The offset and size of the part of a first argument that is copied: its type and, for a cell, its content.
    pub fn argument_head(&self) -> (u64, u64) {
        (self.object_type, self.cell_value + 8 - self.object_type)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use support::{PYTHONS, Target, fixture, need, python, scratch};

    use crate::memory::Live;
    use crate::python::Runtime;
    use crate::space::{AddressSpace, Registry};

    #[test]
    fn every_offset_is_the_one_in_the_headers() {
        for name in PYTHONS {
            let code = "import sysconfig; print('up', sysconfig.get_path('include'), sep='\\n', flush=True); input()";
            let mut target = Target::start(Command::new(need!(python(name))).args(["-c", code]));
            let folder = scratch();
            let printer = folder.path().join("layout");
            let mut compile = Command::new("cc");
            compile.arg(fixture("sampling/layout.c")).args(["-I", &target.line(), "-o"]).arg(&printer);
            assert!(compile.status().unwrap().success());
            let headers = String::from_utf8(Command::new(printer).output().unwrap().stdout).unwrap();

            let live = Live { tid: target.child.id() as i32 };
            let runtime = Runtime::find(&AddressSpace::new(live, &mut Registry::default()), &live).unwrap().unwrap();
            let ours = format!("{:#?}", runtime.layout).replace(char::is_whitespace, "").replace("Some(", "");
            assert!(headers.lines().count() > 25);
            for line in headers.lines() {
                assert!(ours.contains(&format!(",{},", line.replace(' ', ":"))), "{name}: {line} is not in {ours}");
            }
        }
    }
}
