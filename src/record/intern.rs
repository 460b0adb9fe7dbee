//! Gives strings, functions, frames and stacks their ids in a run, defining each in the batch that first uses it.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::recording::schema::{Batch, Frame, Function, Stack};

/// A table forgets what it has defined past this many entries, so that memory levels off in a long run. What comes
/// again is then defined again, which readers allow.
const MOST_REMEMBERED: usize = 900_000;

/// A map that starts again when it is full.
pub struct Cache<K, V>(FxHashMap<K, V>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    /// The value of `key`, if it is remembered.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: std::borrow::Borrow<Q>,
    {
        self.0.get(key).cloned()
    }

    /// Remembers `value`, and gives it back.
    pub fn set(&mut self, key: K, value: V) -> V {
        if self.0.len() >= MOST_REMEMBERED {
            self.0.clear();
        }
        self.0.insert(key, value.clone());
        value
    }
}

#[derive(Default)]
struct Table<T> {
    ids: Cache<T, u32>,
    count: u32,
}

impl<T: Hash + Eq + Clone> Table<T> {
    fn id(&mut self, value: T, definitions: &mut Vec<T>) -> u32 {
        self.ids.get(&value).unwrap_or_else(|| {
            self.count += 1;
            definitions.push(value.clone());
            self.ids.set(value, self.count)
        })
    }
}

/// The tables of one run, and the batch that is being filled.
#[derive(Default)]
pub struct Interner {
    /// What has been added since it was last taken.
    pub batch: Batch,
    strings: Table<String>,
    functions: Table<Function>,
    frames: Table<Frame>,
    stacks: Table<Stack>,
}

impl Interner {
    /// The id of a string.
    pub fn string(&mut self, text: &str) -> u32 {
        match text {
            "" => 0,
            _ => self.strings.ids.get(text).unwrap_or_else(|| self.strings.id(text.into(), &mut self.batch.strings)),
        }
    }

    /// The id of a function.
    pub fn function(&mut self, function: Function) -> u32 {
        self.functions.id(function, &mut self.batch.functions)
    }

    /// The id of a frame.
    pub fn frame(&mut self, frame: Frame) -> u32 {
        self.frames.id(frame, &mut self.batch.frames)
    }

    /// The id of the stack `parent` with `frame` called from it.
    pub fn stack(&mut self, parent: u32, frame: u32) -> u32 {
        self.stacks.id(Stack { parent, frame }, &mut self.batch.stacks)
    }
}
