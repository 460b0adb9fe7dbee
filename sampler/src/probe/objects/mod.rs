//! Reads CPython's objects. They may be changing or freed, so every size is bounded and every failure is `None`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::offsets::Offsets;
use crate::memory::Memory;
use crate::python::{Layout, is_referenced, text};

/// The most entries that are read from one dict, list or tuple. Taking a length has no limit.
const MOST_ITEMS: u64 = 1024;
const MOST_BASES: u64 = 64;
const MOST_REMEMBERED: usize = 20_000;

/// Set for the types that are written in C, whether on the heap or not.
const IMMUTABLE_TYPE: u64 = 1 << 8;
const HEAP_TYPE: u64 = 1 << 9;

/// The built-in type that a class is, or derives from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    None,
    Bool,
    Int,
    /// One of numpy's 64-bit integers.
    Word,
    /// An `itertools.count`, which stands for the number that it will give next.
    Count,
    Float,
    Str,
    Tuple,
    List,
    Set,
    Dict,
    DictView,
    Cell,
    Function,
    Method,
    Type,
    Other,
}

impl Shape {
    fn of_built_in(name: &str) -> Option<Self> {
        Some(match name {
            "NoneType" => Self::None,
            "bool" => Self::Bool,
            "int" => Self::Int,
            "numpy.int64" => Self::Word,
            "itertools.count" => Self::Count,
            "float" => Self::Float,
            "str" => Self::Str,
            "tuple" => Self::Tuple,
            "list" => Self::List,
            "set" | "frozenset" => Self::Set,
            "dict" => Self::Dict,
            "dict_keys" | "dict_values" | "dict_items" => Self::DictView,
            "cell" => Self::Cell,
            "function" => Self::Function,
            "method" => Self::Method,
            "type" => Self::Type,
            _ => return None,
        })
    }
}

/// A Python class.
#[derive(Debug)]
pub struct Class {
    pub name: Arc<str>,
    pub shape: Shape,
    /// The addresses of the class and of all that it derives from.
    bases: Vec<u64>,
    flags: u64,
    basic_size: u64,
    dict_offset: u64,
    shared_keys: u64,
}

/// One entry of a dict.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub key: u64,
    pub value: u64,
    /// Where the pointer to the value is.
    pub slot: u64,
}

/// One attribute of an instance.
#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: Arc<str>,
    pub value: u64,
    /// Where the pointer to the value is.
    pub slot: u64,
}

/// A Python number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

/// The names and offsets of the `__slots__` that one class adds.
type Slots = Arc<[(Arc<str>, u64)]>;

/// What was read about classes and the names of their attributes, which outlast instances.
#[derive(Default)]
pub struct Classes {
    classes: FxHashMap<u64, Arc<Class>>,
    full_names: FxHashMap<u64, Arc<str>>,
    slots: FxHashMap<u64, Slots>,
    attribute_names: FxHashMap<u64, Arc<str>>,
}

/// The value for `key` in `table`, which `read` supplies the first time that it can.
macro_rules! remembered {
    ($table:expr, $key:expr, $read:expr) => {
        match $table.get(&$key) {
            Some(known) => Some(known.clone()),
            None => $read.map(|read| remember(&mut $table, $key, read)),
        }
    };
}

// After the macro, which it uses.
mod attributes;

fn remember<T: Clone>(table: &mut FxHashMap<u64, T>, key: u64, value: T) -> T {
    if table.len() >= MOST_REMEMBERED {
        table.clear();
    }
    table.insert(key, value.clone());
    value
}

/// What was read about objects. It goes stale, so its owner replaces it every few samples.
#[derive(Default)]
pub struct Recent {
    classes: FxHashMap<u64, Arc<Class>>,
    attributes: FxHashMap<u64, Arc<[Attribute]>>,
    entries: FxHashMap<u64, Arc<[Entry]>>,
    strings: FxHashMap<u64, Arc<str>>,
}

/// The objects of one process.
pub struct Objects<'a> {
    pub layout: &'a Layout,
    pub offsets: &'a Offsets,
    pub live: &'a dyn Memory,
    pub classes: &'a mut Classes,
    pub recent: Recent,
}

impl Objects<'_> {
    /// The word at `offset` in `object`, as it is now.
    pub fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.live.u64(object.wrapping_add(offset))
    }

    fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.live.bytes(address, 8 * count as usize)?;
        Some(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    }

    /// Whether `object` has not been freed.
    pub fn is_alive(&self, object: u64) -> bool {
        object < 1 << 62 && is_referenced(self.layout, object, self.live) == Some(true)
    }

    /// The class of `object`.
    pub fn class_of(&mut self, object: u64) -> Option<Arc<Class>> {
        remembered!(
            self.recent.classes,
            object,
            self.field(object, self.layout.object_type).and_then(|at| self.class(at))
        )
    }

    /// The class at `address`.
    pub fn class(&mut self, address: u64) -> Option<Arc<Class>> {
        remembered!(self.classes.classes, address, self.read_class(address).map(Arc::new))
    }

    fn read_class(&self, address: u64) -> Option<Class> {
        let offsets = self.offsets;
        let flags = self.field(address, offsets.type_flags)?;
        let bases = self.tuple(self.field(address, offsets.type_mro)?, MOST_BASES)?;
        bases.contains(&address).then_some(())?;
        let built_in = |&base: &u64| {
            (self.field(base, offsets.type_flags)? & IMMUTABLE_TYPE != 0).then_some(())?;
            Shape::of_built_in(&self.class_name(base)?)
        };
        Some(Class {
            name: self.class_name(address)?.into(),
            shape: bases.iter().find_map(built_in).unwrap_or(Shape::Other),
            flags,
            basic_size: self.field(address, offsets.type_basic_size)?,
            dict_offset: self.field(address, offsets.type_dict_offset)?,
            shared_keys: if flags & HEAP_TYPE == 0 { 0 } else { self.field(address, offsets.type_shared_keys)? },
            bases,
        })
    }

    /// The name of the class at `address`, without its module if it is written in Python.
    pub fn class_name(&self, address: u64) -> Option<String> {
        text::c_string(self.field(address, self.layout.type_name)?, self.live)
    }

    /// Whether `class` is or derives from the class that `full_name` gives as `module.Class`.
    pub fn derives_from(&mut self, class: &Class, full_name: &str) -> bool {
        class.bases.iter().any(|&base| match self.classes.full_names.get(&base) {
            Some(name) => **name == *full_name,
            None => self
                .read_full_name(base)
                .is_some_and(|it| *remember(&mut self.classes.full_names, base, it) == *full_name),
        })
    }

    fn read_full_name(&mut self, class: u64) -> Option<Arc<str>> {
        let name = self.class_name(class)?;
        if self.field(class, self.offsets.type_flags)? & HEAP_TYPE == 0 {
            return Some(name.into());
        }
        let entries = self.read_entries(self.field(class, self.offsets.type_dict)?).unwrap_or_default();
        let module = entries.iter().find(|entry| self.attribute_name(entry.key).as_deref() == Some("__module__"));
        let module = module.and_then(|entry| self.string(entry.value)).filter(|_| !name.contains('.'));
        Some(module.map_or(name.as_str().into(), |module| format!("{module}.{name}").into()))
    }

    /// The text of `object`, if it is a string.
    pub fn string(&mut self, object: u64) -> Option<Arc<str>> {
        remembered!(self.recent.strings, object, self.read_string(object))
    }

    fn read_string(&mut self, object: u64) -> Option<Arc<str>> {
        (self.class_of(object)?.shape == Shape::Str).then_some(())?;
        text::string(self.layout, object, self.live).filter(|_| self.is_alive(object)).map(Arc::from)
    }

    fn attribute_name(&mut self, key: u64) -> Option<Arc<str>> {
        remembered!(self.classes.attribute_names, key, text::string(self.layout, key, self.live).map(Arc::from))
    }

    /// The value of `object`, as `memory` has it, if it is a number that fits.
    pub fn number(&mut self, object: u64, memory: &dyn Memory) -> Option<Number> {
        let shape = self.class(memory.u64(object.wrapping_add(self.layout.object_type))?)?.shape;
        let word = memory.u64(object.wrapping_add(self.offsets.body))?;
        let (digits, negative) = match shape {
            Shape::Float => return Some(Number::Float(f64::from_bits(word))),
            Shape::Word => return Some(Number::Int(word as i64)),
            // The largest word marks one that counts in objects, by another step than 1.
            Shape::Count => return (word as i64 != i64::MAX).then_some(Number::Int(word as i64)),
            Shape::Int | Shape::Bool if self.layout.minor == 11 => ((word as i64).unsigned_abs(), (word as i64) < 0),
            Shape::Int | Shape::Bool => (word >> 3, word & 3 == 2),
            _ => return None,
        };
        (digits <= 2).then_some(())?;
        let digit = |index| memory.u32(object.wrapping_add(self.offsets.int_digits + 4 * index)).map(i64::from);
        let size = (0..digits).try_fold(0, |sum, index| Some(sum | (digit(index)? & 0x3fff_ffff) << (30 * index)))?;
        Some(Number::Int(if negative { -size } else { size }))
    }

    /// Where a built-in container keeps its length.
    pub fn length_at(&mut self, object: u64) -> Option<u64> {
        match self.class_of(object)?.shape {
            Shape::Tuple | Shape::List | Shape::Dict => Some(object.wrapping_add(self.offsets.body)),
            Shape::Set => Some(object.wrapping_add(self.offsets.set_used)),
            _ => None,
        }
    }

    fn tuple(&self, tuple: u64, most: u64) -> Option<Vec<u64>> {
        self.words(tuple.wrapping_add(self.layout.tuple_items), self.field(tuple, self.offsets.body)?.min(most))
    }

    /// The first items of a list or a tuple.
    pub fn items(&mut self, object: u64) -> Option<Vec<u64>> {
        match self.class_of(object)?.shape {
            Shape::Tuple => self.tuple(object, MOST_ITEMS),
            Shape::List => {
                let length = self.field(object, self.offsets.body)?.min(MOST_ITEMS);
                self.words(self.field(object, self.offsets.list_items)?, length)
            }
            _ => None,
        }
    }
}
