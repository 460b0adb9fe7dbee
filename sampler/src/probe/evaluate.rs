//! Evaluates an [`Expression`] against one stack.
//!
//! A frame's variables are those of the tick. The objects between them and a value are read later, and remembered.
//! A number that changes as the model runs is watched, so that from the next tick on it is the tick's too.

use std::sync::Arc;

use super::expression::{Builtin, Expression};
use super::objects::{Class, Number, Objects, Shape};
use super::watches::Watches;
use crate::memory::{Layered, Memory};
use crate::python::{Call, Frame};
use crate::snapshot::Watch;

/// For how many samples a watch outlasts its last use. A frame comes back with each step; a model may be gone.
const FRAME_WATCH_SAMPLES: u64 = 512;
const NUMBER_WATCH_SAMPLES: u64 = 24;
/// How many frames up `caller.name` looks, and how many down `argument()` does.
const REACH: usize = 4;
/// From 3.14 the low bits of a frame's variable say how it is counted.
const TAG_BITS: u64 = 3;

/// What an expression gives.
#[derive(Clone, Debug)]
pub enum Value {
    /// An object, and where the pointer to it is if that may change.
    Object {
        address: u64,
        slot: Option<u64>,
    },
    /// The length of a container, as where it is kept.
    Length(u64),
    /// The keys of a dict.
    Keys(u64),
    Number(Number),
    Text(Arc<str>),
    Truth(bool),
}

impl Value {
    fn object(address: u64) -> Self {
        Self::Object { address, slot: None }
    }
}

/// One stack, and the means to read what its variables refer to.
pub struct Evaluator<'a> {
    pub objects: Objects<'a>,
    pub tick: &'a dyn Memory,
    /// Innermost first.
    pub frames: &'a [Frame],
    /// The frame whose variables names refer to.
    pub at: usize,
    /// What `model` stands for.
    pub model: Option<u64>,
    /// What `group` stands for.
    pub group: Option<u64>,
    /// Where to ask for numbers to be watched; without it they are only read.
    pub watches: Option<&'a mut Watches>,
    /// Set when a number had to be read after the tick.
    pub late: bool,
}

impl Evaluator<'_> {
    /// The address of the object that `expression` gives.
    pub fn object(&mut self, expression: &Expression) -> Option<u64> {
        match self.evaluate(expression)? {
            Value::Object { address, .. } => Some(address),
            _ => None,
        }
    }

    /// Whether `expression` can be read and is not false, zero or `None`.
    pub fn holds(&mut self, expression: &Expression) -> bool {
        self.truth(expression) == Some(true)
    }

    fn truth(&mut self, expression: &Expression) -> Option<bool> {
        let value = self.evaluate(expression)?;
        let shape = match value {
            Value::Truth(truth) => return Some(truth),
            // Only an object that has been freed has no class, and the false ones never are.
            Value::Object { address, .. } => self.objects.class_of(address).map_or(Shape::Other, |class| class.shape),
            Value::Length(_) | Value::Number(_) => Shape::Int,
            Value::Keys(_) | Value::Text(_) => Shape::Other,
        };
        Some(match shape {
            Shape::Bool | Shape::Int => self.as_number(value)? != Number::Int(0),
            shape => shape != Shape::None,
        })
    }

    /// The value of `expression` as text.
    pub fn text(&mut self, expression: &Expression) -> Option<Arc<str>> {
        match self.evaluate(expression)? {
            Value::Text(text) => Some(text),
            Value::Object { address, .. } => self.objects.describe(address, &[]),
            value => match self.as_number(value)? {
                Number::Int(number) => Some(number.to_string().into()),
                Number::Float(number) => Some(number.to_string().into()),
            },
        }
    }

    /// The value of `expression`, if it is a finite number.
    pub fn real(&mut self, expression: &Expression) -> Option<f64> {
        let value = self.evaluate(expression)?;
        match self.as_number(value)? {
            Number::Int(number) => Some(number as f64),
            Number::Float(number) => number.is_finite().then_some(number),
        }
    }

    /// The value of `expression`, if it is a whole number and not negative.
    pub fn count(&mut self, expression: &Expression) -> Option<u64> {
        let value = self.evaluate(expression)?;
        match self.as_number(value)? {
            Number::Int(number) => number.try_into().ok(),
            Number::Float(_) => None,
        }
    }

    fn as_number(&mut self, value: Value) -> Option<Number> {
        let (tick, live) = (self.tick, self.objects.live);
        match value {
            Value::Number(number) => Some(number),
            Value::Length(address) => {
                self.watch(address, 0, NUMBER_WATCH_SAMPLES);
                self.late |= tick.u64(address).is_none();
                // No container holds more items than there are addresses to give them.
                Layered(tick, live).u64(address).filter(|length| *length < 1 << 40).map(|n| Number::Int(n as i64))
            }
            Value::Object { address, slot: None } => self.objects.number(address, &Layered(tick, live)),
            Value::Object { slot: Some(slot), .. } => {
                self.watch(slot, self.objects.offsets.int_digits + 8, NUMBER_WATCH_SAMPLES);
                tick.u64(slot).and_then(|object| self.objects.number(object, tick)).or_else(|| {
                    self.late = true;
                    // The number is freed when the slot gets another, and its memory is soon used again.
                    let object = live.u64(slot)?;
                    self.objects.number(object, live).filter(|_| live.u64(slot) == Some(object))
                })
            }
            _ => None,
        }
    }

    fn watch(&mut self, address: u64, follow: u64, samples: u64) {
        if let Some(watches) = &mut self.watches {
            watches.missed |= self.tick.u64(address).is_none();
            watches.keep(Watch { address, length: 8, follow: follow as u32 }, samples);
        }
    }

    fn evaluate(&mut self, expression: &Expression) -> Option<Value> {
        match expression {
            Expression::Number(number) => Some(Value::Number(Number::Int(*number))),
            Expression::Text(text) => Some(Value::Text(text.as_str().into())),
            Expression::Name(name) => match name.as_str() {
                "model" => self.model,
                "group" if self.group.is_some() => self.group,
                "self" => self.first_argument(self.at),
                name => self.variable(self.at, name),
            }
            .map(Value::object),
            Expression::Attribute(owner, name) if matches!(&**owner, Expression::Name(it) if it == "caller") => {
                let frame = self.callers().find(|&frame| self.index_of(frame, name).is_some())?;
                self.variable(frame, name).map(Value::object)
            }
            Expression::Attribute(owner, name) => {
                let owner = self.object(owner)?;
                let attributes = self.objects.attributes(owner)?;
                let found = attributes.iter().find(|attribute| *attribute.name == **name)?;
                Some(Value::Object { address: found.value, slot: Some(found.slot) })
            }
            Expression::Item(container, index) => self.item(container, index),
            Expression::Plus(number, amount) => {
                let value = self.evaluate(number)?;
                Some(Value::Number(match self.as_number(value)? {
                    Number::Int(number) => Number::Int(number.checked_add(*amount)?),
                    Number::Float(number) => Number::Float(number + *amount as f64),
                }))
            }
            Expression::Is(left, right) => Some(Value::Truth(self.object(left)? == self.object(right)?)),
            Expression::Not(test) => Some(Value::Truth(!self.holds(test))),
            Expression::Or(first, second) => {
                let first = self.evaluate(first).filter(|value| !matches!(value, Value::Truth(false)));
                first.or_else(|| self.evaluate(second))
            }
            Expression::If(parts) => {
                let [then, test, otherwise] = &**parts;
                let chosen = if self.holds(test) { then } else { otherwise };
                self.evaluate(chosen)
            }
            Expression::Call(function, arguments) => self.apply(*function, arguments),
        }
    }

    fn item(&mut self, container: &Expression, index: &Expression) -> Option<Value> {
        match (self.evaluate(container)?, index) {
            (Value::Object { address, .. }, key) if self.objects.entries(address).is_some() => {
                let entries = self.objects.entries(address)?;
                let found = match key {
                    Expression::Text(key) => {
                        entries.iter().find(|it| self.objects.string(it.key).as_deref() == Some(key))
                    }
                    key => self.object(key).and_then(|key| entries.iter().find(|it| it.key == key)),
                }?;
                Some(Value::Object { address: found.value, slot: Some(found.slot) })
            }
            (Value::Object { address, .. }, _) => {
                let index = self.count(index)? as usize;
                self.objects.items(address)?.get(index).copied().map(Value::object)
            }
            (Value::Keys(dict), _) => {
                let index = self.count(index)? as usize;
                self.objects.entries(dict)?.get(index).map(|entry| Value::object(entry.key))
            }
            _ => None,
        }
    }

    fn apply(&mut self, function: Builtin, arguments: &[Expression]) -> Option<Value> {
        match (function, arguments) {
            (Builtin::Argument, _) => {
                let callee = (self.at.saturating_sub(REACH)..self.at).rfind(|&frame| self.call(frame).is_some())?;
                self.first_argument(callee).map(Value::object)
            }
            (Builtin::Position, _) => self.position().map(|count| Value::Number(Number::Int(count as i64))),
            (Builtin::IsInstance, [value, Expression::Text(name)]) => {
                let class = self.class_of(value)?;
                Some(Value::Truth(self.objects.derives_from(&class, name)))
            }
            (_, [first, rest @ ..]) => {
                let object = self.object(first)?;
                match (function, rest) {
                    (Builtin::Len, _) => self.objects.length_at(object).map(Value::Length),
                    (Builtin::Str, _) if self.objects.class_of(object)?.shape == Shape::Str => {
                        Some(Value::object(object))
                    }
                    (Builtin::Str, _) => Some(Value::Text("".into())),
                    (Builtin::Keys, _) => Some(Value::Keys(object)),
                    (Builtin::Key, [value]) => {
                        let value = self.object(value)?;
                        let entries = self.objects.entries(object)?;
                        entries.iter().find(|entry| entry.value == value).map(|entry| Value::object(entry.key))
                    }
                    (Builtin::Without, keys) => {
                        let omitted: Vec<_> = keys.iter().filter_map(Expression::as_text).collect();
                        self.objects.describe(object, &omitted).map(Value::Text)
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The class of a value. That of `self` is the tick's, and costs no read.
    fn class_of(&mut self, expression: &Expression) -> Option<Arc<Class>> {
        if matches!(expression, Expression::Name(name) if name == "self") {
            return self.objects.class(self.call(self.at).map(|call| call.class_address).filter(|at| *at != 0)?);
        }
        let object = self.object(expression)?;
        self.objects.class_of(object)
    }

    /// An inlined list comprehension keeps its result second on its frame's value stack, after the variable it hides.
    fn position(&mut self) -> Option<u64> {
        let caller = self.call(self.callers().next()?)?;
        let slot = caller.locals.wrapping_add(8 * (caller.code.as_ref()?.local_names.len() as u64 + 1));
        let body = self.objects.offsets.body;
        self.watch(slot, body + 8, FRAME_WATCH_SAMPLES);
        let list = self.tick.u64(slot)? & !TAG_BITS;
        let class = self.objects.class(self.tick.u64(list.wrapping_add(self.objects.layout.object_type))?)?;
        self.tick.u64(list.wrapping_add(body)).filter(|_| class.shape == Shape::List)
    }

    fn call(&self, frame: usize) -> Option<&Call> {
        self.frames.get(frame)?.call.as_ref()
    }

    /// The frames that called this one, nearest first.
    fn callers(&self) -> impl Iterator<Item = usize> {
        (self.at + 1..self.frames.len()).filter(|&frame| self.call(frame).is_some()).take(REACH)
    }

    fn index_of(&self, frame: usize, name: &str) -> Option<usize> {
        self.call(frame)?.code.as_ref()?.local_names.iter().position(|local| local == name)
    }

    /// The object in a frame's first argument.
    pub fn first_argument(&mut self, frame: usize) -> Option<u64> {
        let call = self.call(frame).filter(|call| call.class_address != 0)?;
        let object = self.tick.u64(call.locals)? & !TAG_BITS;
        let is_itself = self.tick.u64(object.wrapping_add(self.objects.layout.object_type)) == Some(call.class_address);
        if is_itself { Some(object) } else { self.out_of_cell(object) }
    }

    fn variable(&mut self, frame: usize, name: &str) -> Option<u64> {
        let index = self.index_of(frame, name)?;
        let slot = self.call(frame)?.locals.wrapping_add(8 * index as u64);
        if index as u64 >= crate::python::COPIED_LOCALS {
            self.watch(slot, 0, FRAME_WATCH_SAMPLES);
        }
        let object = Some(self.tick.u64(slot)? & !TAG_BITS).filter(|object| *object != 0)?;
        self.out_of_cell(object)
    }

    /// A variable that an inner function uses is kept in a cell.
    fn out_of_cell(&mut self, object: u64) -> Option<u64> {
        let class = match self.tick.u64(object.wrapping_add(self.objects.layout.object_type)) {
            Some(class) => self.objects.class(class),
            None => self.objects.class_of(object),
        };
        if class.is_none_or(|class| class.shape != Shape::Cell) {
            return Some(object);
        }
        let content = object.wrapping_add(self.objects.offsets.body);
        let read_late = || self.objects.live.u64(content).filter(|_| self.objects.is_alive(object));
        self.tick.u64(content).or_else(read_late).filter(|content| *content != 0)
    }

    /// Whether a frame has its first variable, and its caller its instruction, as at the tick. What was read since
    /// then from short-lived objects belongs to this call if so, or to another made in the same way.
    pub fn is_still_in(&self, frame: usize) -> bool {
        let unchanged =
            |address| self.tick.u64(address).is_some_and(|then| self.objects.live.u64(address) == Some(then));
        let layout = self.objects.layout;
        let instruction =
            |call: &Call| call.locals.wrapping_sub(layout.frame_locals).wrapping_add(layout.frame_instruction);
        let caller = (frame + 1..self.frames.len()).find_map(|frame| self.call(frame));
        self.call(frame).is_some_and(|call| unchanged(call.locals))
            && caller.is_none_or(|call| unchanged(instruction(call)))
    }
}
