//! Finding the model among a call's Python frames, and reading its step.

use std::env;

use super::api::{Gil, Kept, Object};
use crate::layout::STEPS_VARIABLE;

/// A variable of one of the frames, which are counted from the innermost.
#[derive(Clone, Copy)]
struct Variable {
    frame: usize,
    name: Kept,
    global: bool,
}

impl Variable {
    fn value<'g>(self, frames: &[Object<'g>]) -> Option<Object<'g>> {
        let frame = frames.get(self.frame)?;
        if self.global { frame.global(self.name) } else { frame.local(self.name) }
    }
}

/// How to read the step at one call site.
pub struct Steps {
    model: Variable,
    counter: Vec<Kept>,
    /// 1 inside a step that is counted only when it ends.
    ahead: u64,
}

impl Steps {
    pub fn find(gil: &Gil, frames: &[Object]) -> Option<Self> {
        env::var(STEPS_VARIABLE).ok()?.split(';').find_map(|kind| {
            let [module, class, counter, function] = kind.split(',').collect::<Vec<_>>().try_into().ok()?;
            let model = find_instance(frames, &gil.module(module)?.attribute(class)?)?;
            let counter = counter.split('.').map(|name| Some(gil.string(name)?.keep())).collect::<Option<_>>()?;
            let mut names = frames.iter().filter_map(|frame| frame.code()?.attribute("co_qualname"));
            let ahead = !function.is_empty() && names.any(|name| name.text().ends_with(function.as_bytes()));
            Some(Self { model, counter, ahead: ahead.into() }).filter(|steps| steps.read(frames).is_some())
        })
    }

    pub fn read(&self, frames: &[Object]) -> Option<u64> {
        let counter = self.counter.iter().try_fold(self.model.value(frames)?, |object, &name| object.get(name))?;
        Some(counter.number()? + self.ahead)
    }
}

/// The outermost `self` that is a `class`. Between steps there is none, and then any variable will do, provided that
/// just one such object is in sight.
fn find_instance(frames: &[Object], class: &Object) -> Option<Variable> {
    let mut found: Vec<(usize, Variable)> = Vec::new();
    for (index, frame) in frames.iter().enumerate().rev() {
        let locals = frame.code()?.attribute("co_varnames")?.items().map(|name| (name, false));
        for (name, global) in locals.chain(frame.global_names()?.items().map(|name| (name, true))) {
            let variable = Variable { frame: index, name: name.as_name(), global };
            let Some(value) = variable.value(frames).filter(|value| value.is_instance(class)) else { continue };
            let variable = Variable { name: name.keep(), ..variable };
            if name.text() == b"self" {
                return Some(variable);
            }
            found.push((value.address(), variable));
        }
    }
    let &(first, variable) = found.first()?;
    found.iter().all(|&(address, _)| address == first).then_some(variable)
}
