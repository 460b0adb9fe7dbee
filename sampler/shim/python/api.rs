//! The part of CPython's public C API that the shim uses. It is the same from 3.11 on, so no offsets are needed.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use crate::link;

macro_rules! api {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        #[expect(non_snake_case, reason = "these are CPython's names")]
        struct Api {
            $($name: extern "C" fn($($parameter),*) $(-> $result)?,)*
            /// New in 3.12.
            PyFrame_GetVar: Option<extern "C" fn(usize, usize) -> usize>,
        }

        impl Api {
            fn find() -> Option<Self> {
                Some(Self {
                    $($name: function(concat!(stringify!($name), "\0"))?,)*
                    PyFrame_GetVar: function("PyFrame_GetVar\0"),
                })
            }
        }
    };
}

api! {
    Py_IsInitialized() -> c_int;
    Py_IncRef(usize);
    Py_DecRef(usize);
    PyGILState_Check() -> c_int;
    PyGILState_Ensure() -> c_int;
    PyGILState_Release(c_int);
    PyErr_Fetch(&mut usize, &mut usize, &mut usize);
    PyErr_Restore(usize, usize, usize);
    PyErr_Clear();
    PyEval_GetFrame() -> usize;
    PyFrame_GetBack(usize) -> usize;
    PyFrame_GetCode(usize) -> usize;
    PyFrame_GetGlobals(usize) -> usize;
    PyFrame_GetLasti(usize) -> c_int;
    PyFrame_GetLineNumber(usize) -> c_int;
    PyImport_GetModule(usize) -> usize;
    PyObject_GetAttr(usize, usize) -> usize;
    PyObject_GetItem(usize, usize) -> usize;
    PyObject_Type(usize) -> usize;
    PyType_IsSubtype(usize, usize) -> c_int;
    PyType_GetName(usize) -> usize;
    PyDict_Keys(usize) -> usize;
    PySequence_GetItem(usize, isize) -> usize;
    PyLong_AsLongLong(usize) -> i64;
    PyUnicode_FromStringAndSize(*const u8, usize) -> usize;
    PyUnicode_AsUTF8AndSize(usize, &mut usize) -> *const c_char;
}

fn function<F: Copy>(name: &str) -> Option<F> {
    let address = link::global(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)?;
    // SAFETY: `F` is a pointer to a function with CPython's signature for that name, with words for object pointers.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

fn api() -> Option<&'static Api> {
    static API: OnceLock<Option<Api>> = OnceLock::new();
    API.get_or_init(Api::find).as_ref()
}

/// Whether `object` holds the interpreter.
pub fn is_interpreter(object: &link::Object) -> bool {
    link::global(c"PyEval_EvalCode").is_some_and(|address| object.span.contains(&address))
}

/// Holds the GIL, and keeps the program's pending exception aside.
pub struct Gil {
    api: &'static Api,
    state: c_int,
    exception: [usize; 3],
}

impl Gil {
    /// Takes the GIL if the thread has it already, or if `anyway`.
    pub fn take(anyway: bool) -> Option<Self> {
        let api = api().filter(|api| (api.Py_IsInitialized)() != 0 && (anyway || (api.PyGILState_Check)() != 0))?;
        let mut gil = Self { api, state: (api.PyGILState_Ensure)(), exception: [0; 3] };
        let [kind, value, traceback] = &mut gil.exception;
        (api.PyErr_Fetch)(kind, value, traceback);
        Some(gil)
    }

    /// Takes a new reference, or clears the error that a null stands for.
    fn own(&self, pointer: usize) -> Option<Object<'_>> {
        if pointer == 0 {
            (self.api.PyErr_Clear)();
        }
        (pointer != 0).then(|| Object { gil: self, pointer })
    }

    pub fn string(&self, text: &str) -> Option<Object<'_>> {
        self.own((self.api.PyUnicode_FromStringAndSize)(text.as_ptr(), text.len()))
    }

    /// A module, if it has been imported.
    pub fn module(&self, name: &str) -> Option<Object<'_>> {
        self.own((self.api.PyImport_GetModule)(self.string(name)?.pointer))
    }

    /// The thread's frames, innermost first.
    pub fn frames(&self) -> impl Iterator<Item = Object<'_>> {
        let innermost = (self.api.PyEval_GetFrame)();
        (self.api.Py_IncRef)(innermost);
        std::iter::successors(self.own(innermost), |frame| self.own((self.api.PyFrame_GetBack)(frame.pointer)))
    }
}

impl Drop for Gil {
    fn drop(&mut self) {
        let [kind, value, traceback] = self.exception;
        (self.api.PyErr_Restore)(kind, value, traceback);
        (self.api.PyGILState_Release)(self.state);
    }
}

/// A reference to an object, which cannot outlive the GIL.
pub struct Object<'g> {
    gil: &'g Gil,
    pointer: usize,
}

/// A reference that is never given back, so that the object's address never comes to mean another.
#[derive(Clone, Copy)]
pub struct Kept(usize);

impl Drop for Object<'_> {
    fn drop(&mut self) {
        (self.gil.api.Py_DecRef)(self.pointer);
    }
}

impl<'g> Object<'g> {
    pub fn address(&self) -> usize {
        self.pointer
    }

    pub fn keep(&self) -> Kept {
        (self.gil.api.Py_IncRef)(self.pointer);
        Kept(self.pointer)
    }

    pub fn get(&self, attribute: Kept) -> Option<Self> {
        self.gil.own((self.gil.api.PyObject_GetAttr)(self.pointer, attribute.0))
    }

    pub fn attribute(&self, name: &str) -> Option<Self> {
        self.get(self.gil.string(name)?.as_name())
    }

    pub fn class(&self) -> Option<Self> {
        self.gil.own((self.gil.api.PyObject_Type)(self.pointer))
    }

    pub fn is_instance(&self, class: &Self) -> bool {
        self.class().is_some_and(|own| (self.gil.api.PyType_IsSubtype)(own.pointer, class.pointer) != 0)
    }

    /// The name of a class.
    pub fn class_name(&self) -> Option<Self> {
        self.gil.own((self.gil.api.PyType_GetName)(self.pointer))
    }

    /// The items of a tuple or a list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        // Naming the field would capture that alone, and let go of the list.
        (0..).map_while(move |index| self.gil.own((self.gil.api.PySequence_GetItem)(self.address(), index)))
    }

    /// The value of an integer that is not negative.
    pub fn number(&self) -> Option<u64> {
        let number = (self.gil.api.PyLong_AsLongLong)(self.pointer).try_into();
        number.inspect_err(|_| (self.gil.api.PyErr_Clear)()).ok()
    }

    /// The text of a string; empty for anything else.
    pub fn text(&self) -> &[u8] {
        let mut length = 0;
        let text = (self.gil.api.PyUnicode_AsUTF8AndSize)(self.pointer, &mut length);
        if text.is_null() {
            (self.gil.api.PyErr_Clear)();
            return b"";
        }
        // SAFETY: the string owns these bytes, and this reference keeps it alive.
        unsafe { std::slice::from_raw_parts(text.cast(), length) }
    }

    /// A frame's code object.
    pub fn code(&self) -> Option<Self> {
        self.gil.own((self.gil.api.PyFrame_GetCode)(self.pointer))
    }

    /// Where a frame is in its code.
    pub fn instruction(&self) -> usize {
        (self.gil.api.PyFrame_GetLasti)(self.pointer) as usize
    }

    /// A frame's line.
    pub fn line(&self) -> u32 {
        (self.gil.api.PyFrame_GetLineNumber)(self.pointer).max(0) as u32
    }

    /// A local variable of a frame.
    pub fn local(&self, name: Kept) -> Option<Self> {
        self.gil.own(self.gil.api.PyFrame_GetVar?(self.pointer, name.0))
    }

    fn globals(&self) -> Option<Self> {
        self.gil.own((self.gil.api.PyFrame_GetGlobals)(self.pointer))
    }

    /// A global variable of a frame.
    pub fn global(&self, name: Kept) -> Option<Self> {
        self.gil.own((self.gil.api.PyObject_GetItem)(self.globals()?.pointer, name.0))
    }

    /// The list of a frame's global names.
    pub fn global_names(&self) -> Option<Self> {
        self.gil.own((self.gil.api.PyDict_Keys)(self.globals()?.pointer))
    }

    /// The object as a name to look up, for as long as this reference lives.
    pub fn as_name(&self) -> Kept {
        Kept(self.pointer)
    }
}
