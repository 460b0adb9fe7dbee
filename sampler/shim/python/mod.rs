//! The Python frames of a call, and the step of the model that made it.
//!
//! This needs the GIL, so it is done after the call and only where that is harmless: the thread holds the GIL anyway,
//! or the caller is mpi4py, which is about to take it.

mod api;
mod steps;

use std::hash::Hasher;

pub use api::is_interpreter;
use api::{Gil, Kept, Object};
use steps::Steps;

use crate::hash::{Map, WordHasher};
use crate::layout::{MAX_FRAMES, MAX_SITES};
use crate::rank::{Rank, lock};
use crate::stack::Stack;
use crate::writer::Frame;

/// The variables of a code object that tell its callers' operations apart.
#[derive(Clone, Copy, Default)]
struct Variables {
    first_argument: Option<Kept>,
    /// In a loop over agents, the name of the method that it calls.
    method: Option<Kept>,
}

impl Variables {
    fn of(code: &Object) -> Option<Self> {
        code.keep();
        let names: Vec<_> = code.attribute("co_varnames")?.items().collect();
        let arguments = names.get(..code.attribute("co_argcount")?.number()? as usize)?;
        let method = arguments.iter().find(|name| name.text() == b"method");
        Some(Self { first_argument: arguments.first().map(Object::keep), method: method.map(Object::keep) })
    }

    fn class<'g>(self, frame: &Object<'g>) -> Option<Object<'g>> {
        frame.local(self.first_argument?)?.class()
    }

    fn method<'g>(self, frame: &Object<'g>) -> Option<Object<'g>> {
        frame.local(self.method?)
    }
}

#[derive(Default)]
pub struct Cache {
    variables: Map<usize, Variables>,
    /// The logged stack and the way to the step, by the native stack and four words a frame.
    sites: Map<Vec<usize>, (u32, Option<Steps>)>,
    key: Vec<usize>,
}

impl Cache {
    /// The number of the caller's stack with its Python frames, and the model's step.
    #[inline]
    pub fn find(&mut self, rank: &Rank, native: &Stack) -> Option<(u32, Option<u64>)> {
        self.walk(rank, native, native.under_python.as_ref()?)
    }

    fn walk(&mut self, rank: &Rank, native: &Stack, callees: &[Frame]) -> Option<(u32, Option<u64>)> {
        let gil = Gil::take(native.from_mpi4py)?;
        let frames: Vec<_> = gil.frames().take(MAX_FRAMES - callees.len()).collect();
        frames.first()?;
        self.key.clear();
        self.key.push(native.id as usize);
        for frame in &frames {
            let code = frame.code()?;
            let variables = self.variables(&code)?;
            let mut method = WordHasher::default();
            variables.method(frame).inspect(|name| method.write(name.text()));
            let class = variables.class(frame).map_or(0, |class| class.address());
            self.key.extend([code.address(), frame.instruction(), class, method.finish() as usize]);
        }
        if !self.sites.contains_key(&self.key) && self.sites.len() < MAX_SITES {
            let mut stack = callees.to_vec();
            for frame in &frames {
                stack.push(self.describe(rank, frame)?);
            }
            let id = lock(&rank.writer).stack(&stack);
            self.sites.insert(self.key.clone(), (id, Steps::find(&gil, &frames)));
        }
        let (stack, steps) = self.sites.get(&self.key)?;
        Some((*stack, steps.as_ref().and_then(|steps| steps.read(&frames))))
    }

    fn variables(&mut self, code: &Object) -> Option<Variables> {
        match self.variables.get(&code.address()) {
            Some(&known) => Some(known),
            None if self.variables.len() >= MAX_SITES => None,
            None => Some(*self.variables.entry(code.address()).or_insert(Variables::of(code).unwrap_or_default())),
        }
    }

    fn describe(&mut self, rank: &Rank, frame: &Object) -> Option<Frame> {
        let code = frame.code()?;
        let variables = self.variables(&code)?;
        let class = variables.class(frame).inspect(|class| _ = class.keep()).and_then(|class| class.class_name());
        let texts = [code.attribute("co_qualname"), code.attribute("co_filename"), class, variables.method(frame)];
        let [name, file, class, method] = texts.map(|text| {
            let text = text.as_ref().map_or(&[][..], Object::text);
            lock(&rank.writer).text(text)
        });
        let first_line = code.attribute("co_firstlineno")?.number()? as u32;
        Some(Frame::Python { name, file, class, method, first_line, line: frame.line() })
    }
}
