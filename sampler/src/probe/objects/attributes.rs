//! Reads the entries of dicts and the attributes of instances, in each of the ways that CPython keeps them.

use std::sync::Arc;

use super::{Attribute, Class, Entry, HEAP_TYPE, IMMUTABLE_TYPE, MOST_ITEMS, Objects, Shape, Slots, remember};
use crate::probe::offsets::{KEYS_ENTRIES, KEYS_INDICES, KEYS_KIND, KEYS_LOG2_INDEX_BYTES, MEMBER_SIZE};
use crate::python::text;

const MOST_SLOTS: u64 = 128;
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;

impl Objects<'_> {
    /// The first entries of a dict, or of the dict behind a view, in order.
    pub fn entries(&mut self, object: u64) -> Option<Arc<[Entry]>> {
        let dict = match self.class_of(object)?.shape {
            Shape::Dict => object,
            Shape::DictView => self.field(object, self.offsets.body)?,
            _ => return None,
        };
        remembered!(self.recent.entries, dict, self.read_entries(dict).map(Arc::from))
    }

    pub(super) fn read_entries(&self, dict: u64) -> Option<Vec<Entry>> {
        let tables = self.words(dict.wrapping_add(self.offsets.dict_keys), 2)?;
        debug_assert_eq!(self.offsets.dict_values, self.offsets.dict_keys + 8);
        self.read_table(tables[0], tables[1])
    }

    /// The entries of a table of keys. A split table has its `values` apart; otherwise that is 0.
    fn read_table(&self, keys: u64, values: u64) -> Option<Vec<Entry>> {
        let header = self.live.bytes(keys, KEYS_INDICES)?;
        let count = u64::from_ne_bytes(*header[KEYS_ENTRIES..].first_chunk()?).min(MOST_ITEMS);
        let indices = 1u64.checked_shl(header[KEYS_LOG2_INDEX_BYTES].into())?;
        let table = keys.wrapping_add(KEYS_INDICES as u64).wrapping_add(indices);
        // Only a table with keys of any type keeps their hashes, before each key.
        let width = if header[KEYS_KIND] == 0 { 3 } else { 2 };
        let words = self.words(table, count * width)?;
        let split_at = values.wrapping_add(self.offsets.values_items);
        let split = if values == 0 { Vec::new() } else { self.words(split_at, count)? };
        let entries = words.chunks(width as usize).zip(0..).map(|(entry, index)| {
            let (key, value) = (entry[width as usize - 2], entry[width as usize - 1]);
            match split.get(index as usize) {
                Some(&value) => Entry { key, value, slot: split_at.wrapping_add(8 * index) },
                None => Entry { key, value, slot: table.wrapping_add(8 * (width * (index + 1) - 1)) },
            }
        });
        Some(entries.filter(|entry| entry.key != 0 && entry.value != 0).collect())
    }

    /// The attributes that an instance holds itself: those of its class, and properties, are not among them.
    /// A class has those that it inherits too, after its own.
    pub fn attributes(&mut self, object: u64) -> Option<Arc<[Attribute]>> {
        remembered!(self.recent.attributes, object, self.read_attributes(object))
    }

    fn read_attributes(&mut self, object: u64) -> Option<Arc<[Attribute]>> {
        let class = self.class_of(object).filter(|_| self.is_alive(object))?;
        let mut attributes = Vec::new();
        let is_class = class.shape == Shape::Type;
        for entry in if is_class { self.class_entries(object) } else { self.instance_entries(object, &class) }? {
            let named = |name| Attribute { name, value: entry.value, slot: entry.slot };
            attributes.extend(self.attribute_name(entry.key).map(named));
        }
        for &base in &class.bases {
            for (name, offset) in remembered!(self.classes.slots, base, self.read_slots(base))?.iter() {
                let named = |value| Attribute { name: name.clone(), value, slot: object.wrapping_add(*offset) };
                attributes.extend(self.field(object, *offset).filter(|value| *value != 0).map(named));
            }
        }
        Some(attributes.into())
    }

    /// The entries of a class's `__dict__`, and then of those of its bases that are written in Python.
    fn class_entries(&mut self, class: u64) -> Option<Vec<Entry>> {
        let mut entries = Vec::new();
        for &base in &self.class(class)?.bases {
            if entries.len() < MOST_ITEMS as usize && self.field(base, self.offsets.type_flags)? & IMMUTABLE_TYPE == 0 {
                entries.extend(self.read_entries(self.field(base, self.offsets.type_dict)?)?);
            }
        }
        Some(entries)
    }

    /// The entries of an instance's `__dict__`, which the interpreter builds only when it has to.
    fn instance_entries(&self, object: u64, class: &Class) -> Option<Vec<Entry>> {
        let in_dict = |dict| if dict == 0 { Some(Vec::new()) } else { self.read_entries(dict) };
        if class.flags & MANAGED_DICT == 0 {
            let has_dict = (class.dict_offset as i64) > 0;
            return in_dict(if has_dict { self.field(object, class.dict_offset)? } else { 0 });
        }
        if self.layout.minor >= 13 && class.flags & INLINE_VALUES != 0 {
            let values = object.wrapping_add(class.basic_size);
            let [_capacity, _size, _embedded, valid] = self.live.u32(values)?.to_ne_bytes();
            if valid != 0 {
                return self.read_table(class.shared_keys, values);
            }
        }
        let dict_at = object.wrapping_sub(self.offsets.managed_dict);
        match (self.layout.minor, self.live.u64(dict_at)?) {
            (11, 0) => match self.live.u64(dict_at.wrapping_sub(8))? {
                0 => Some(Vec::new()),
                values => self.read_table(class.shared_keys, values),
            },
            (12, tagged) if tagged & 1 == 1 => self.read_table(class.shared_keys, tagged.wrapping_add(1)),
            (_, dict) => in_dict(dict),
        }
    }

    fn read_slots(&self, class: u64) -> Option<Slots> {
        const OBJECT_MEMBER: u64 = 16;
        let is_heap_type = self.field(class, self.offsets.type_flags)? & HEAP_TYPE != 0;
        let count = if is_heap_type { self.field(class, self.offsets.body)?.min(MOST_SLOTS) } else { 0 };
        let members = self.field(class, self.offsets.type_members)?;
        let slot = |index| match self.words(members.wrapping_add(index * MEMBER_SIZE), 3)?[..] {
            [name, kind, offset] if kind & 0xffff_ffff == OBJECT_MEMBER => {
                Some((text::c_string(name, self.live)?.into(), offset))
            }
            _ => None,
        };
        Some((0..count).filter_map(slot).collect())
    }
}
