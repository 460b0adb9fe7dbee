//! Finding the process's libraries and their symbols.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;

use crate::sys;

/// The program, or a loaded library.
pub struct Object {
    /// As the loader knows it; empty for the program.
    pub name: CString,
    /// What the loader added to the file's addresses.
    pub bias: usize,
    pub span: Range<usize>,
}

/// Everything that is loaded, in the order of loading.
pub fn objects() -> Vec<Object> {
    extern "C" fn add(info: &sys::ObjectInfo, _size: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded object, and `list` is the vector below.
        let (name, segments, list) = unsafe {
            let segments = std::slice::from_raw_parts(info.segments, info.segment_count.into());
            (CStr::from_ptr(info.name), segments, &mut *list.cast::<Vec<Object>>())
        };
        let loaded = segments.iter().filter(|segment| segment.kind == sys::PT_LOAD);
        let start = loaded.clone().map(|segment| segment.address).min().unwrap_or(0);
        let end = loaded.map(|segment| segment.address + segment.size).max().unwrap_or(0);
        let span = info.bias.wrapping_add(start)..info.bias.wrapping_add(end);
        list.push(Object { name: name.into(), bias: info.bias, span });
        0
    }
    let mut list = Vec::<Object>::new();
    // SAFETY: `add` takes a pointer to just such a vector, which outlives the call.
    unsafe { sys::dl_iterate_phdr(add, (&raw mut list).cast()) };
    list
}

impl Object {
    pub fn is_shim(&self) -> bool {
        self.span.contains(&(objects as *const () as usize))
    }

    /// A symbol that this very object defines. The object then stays loaded.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the name is a C string, and with `RTLD_NOLOAD` nothing is loaded or run.
        let handle = unsafe { sys::dlopen(self.name.as_ptr(), sys::RTLD_LAZY_NOLOAD) };
        if handle == 0 {
            sys::dlerror();
            return None;
        }
        let found = look_up(handle, name).filter(|address| self.span.contains(address));
        if found.is_none() {
            // SAFETY: this gives back the reference taken above.
            unsafe { sys::dlclose(handle) };
        }
        found
    }
}

fn look_up(handle: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is the loader's, and the name is a C string.
    let address = unsafe { sys::dlsym(handle, name.as_ptr()) };
    // A failure of ours must not show in the program's next `dlerror`.
    sys::dlerror();
    (address != 0).then_some(address)
}

/// The definition that the program itself sees.
pub fn global(name: &CStr) -> Option<usize> {
    look_up(sys::RTLD_DEFAULT, name)
}

/// The definition that the shim hides. Python loads MPI with `RTLD_LOCAL`, where `RTLD_NEXT` does not look.
pub fn next(name: &CStr) -> Option<usize> {
    look_up(sys::RTLD_NEXT, name).or_else(|| {
        objects().iter().skip_while(|object| !object.is_shim()).skip(1).find_map(|object| object.symbol(name))
    })
}
