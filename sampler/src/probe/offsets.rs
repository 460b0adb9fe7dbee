//! Where CPython's objects keep their contents, beyond what the stack reader needs.

use crate::python::Layout;

// The same in every supported build.
pub const KEYS_LOG2_INDEX_BYTES: usize = 9;
pub const KEYS_KIND: usize = 10;
pub const KEYS_ENTRIES: usize = 24;
pub const KEYS_INDICES: usize = 32;
pub const MEMBER_SIZE: u64 = 40;

/// Offsets in bytes. A test checks each against the headers of every supported version.
#[derive(Clone, Copy, Debug)]
pub struct Offsets {
    /// The first field after an object's header: a size, a cell's content, a float, a method's function, a view's dict.
    pub body: u64,
    pub list_items: u64,
    pub int_digits: u64,
    pub set_used: u64,
    pub function_name: u64,
    pub dict_keys: u64,
    pub dict_values: u64,
    /// In the values of a split dict.
    pub values_items: u64,
    /// How far before an instance the pointer to its dict is.
    pub managed_dict: u64,
    pub type_basic_size: u64,
    pub type_flags: u64,
    pub type_members: u64,
    pub type_dict: u64,
    pub type_dict_offset: u64,
    pub type_mro: u64,
    pub type_shared_keys: u64,
}

impl Offsets {
    pub fn of(layout: &Layout) -> Self {
        let (body, name) = (layout.cell_value, layout.type_name);
        let shared_keys = match layout.minor {
            11 => 848,
            12..=14 => 856,
            _ => 864,
        };
        Self {
            body,
            list_items: body + 8,
            int_digits: body + 8,
            set_used: body + 8,
            function_name: body + 24,
            dict_keys: body + 16,
            dict_values: body + 24,
            values_items: if layout.minor >= 13 { 8 } else { 0 },
            managed_dict: if layout.free_threaded { 8 } else { 24 },
            type_basic_size: name + 8,
            type_flags: name + 144,
            type_members: name + 216,
            type_dict: name + 240,
            type_dict_offset: name + 264,
            type_mro: name + 320,
            type_shared_keys: name + shared_keys,
        }
    }
}
