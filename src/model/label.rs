//! Puts labels such as `[agent] Sheep.step (shuffle_do)` into stacks, one frame at a time from the root.

use std::fmt;
use std::sync::Arc;

use super::rules::{Meaning, Origin, Role, Rule, Rules};
use crate::recording::schema::FunctionKind;

/// The label of the garbage collector.
pub const GC: &str = "[gc]";

/// The kind of operation in which the model's own code calls an agent's method.
pub const DIRECT: &str = "direct";

/// A frame of a recorded stack.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// What [`Rules::meaning`] gave for its function.
    pub meaning: &'a Meaning,
    /// The function's name.
    pub name: &'a str,
    /// The class of its first argument, or nothing.
    pub class: &'a str,
    /// Its notes, as keys and values.
    pub notes: &'a [(&'a str, &'a str)],
}

impl<'a> Frame<'a> {
    /// The note with this key.
    pub fn note(&self, key: &str) -> Option<&'a str> {
        self.notes.iter().find(|note| note.0 == key).map(|note| note.1)
    }

    /// The function's name without its class, namespace or parameters.
    pub fn short_name(&self) -> &'a str {
        split_name(self.name).1
    }

    /// The real class of `self`, else the class in the function's name, else that name.
    pub fn owner(&self) -> &'a str {
        [self.class, split_name(self.name).0].into_iter().find(|name| !name.is_empty()).unwrap_or(self.name)
    }
}

/// A qualified name's last part, after what qualifies it.
fn split_name(name: &str) -> (&str, &str) {
    let name = name.split_once('(').map(|parts| parts.0).filter(|start| !start.is_empty()).unwrap_or(name);
    name.rsplit_once("::").or_else(|| name.rsplit_once('.')).unwrap_or(("", name))
}

/// A frame of its own that goes directly above the code that it names. It prints as users see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// `Step`, `Iteration`, `Agent`, `Collect`, `Event`, `EntryPoint`, `Mpi` or `Gc`.
    pub role: Role,
    /// The text after the brackets; none for `Gc`.
    pub name: String,
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.role {
            Role::Gc => out.write_str(GC),
            Role::EntryPoint => write!(out, "[entry] {}", self.name),
            role => write!(out, "[{}] {}", role.name(), self.name),
        }
    }
}

/// What a stack's frames so far mean for the next one. The root's parent is the default.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    awaited: Option<Arc<Awaited>>,
    in_step: bool,
    in_gc: bool,
    in_mpi: bool,
    /// Inside an operation of the innermost step.
    in_operation: bool,
    in_collection: bool,
    /// Only the user's own code has run since the step began, so that another step is the same one, as by `super()`.
    at_step: bool,
    from_framework: bool,
}

/// A role that goes to a callee yet to come.
#[derive(Debug)]
struct Awaited {
    rule: usize,
    /// Python calls Python through native code, which is then not the callee.
    python: bool,
    kind: String,
    method: Option<String>,
}

impl Awaited {
    /// A loop also calls libraries for its own ends, and a signal's handler can run anywhere. A method that has another
    /// name than the loop asked for, as a decorated one has, is believed only of a class that a user could have written.
    /// Nor is a descriptor or an operator the callee, which Python calls unasked.
    fn rules_out(&self, callee: &Frame) -> bool {
        let name = callee.short_name();
        let is_implicit = name.starts_with("__") && name.ends_with("__") && !["__call__", "__init__"].contains(&name);
        const BUILT_IN: [&str; 9] = ["int", "float", "str", "tuple", "list", "dict", "set", "type", "NoneType"];
        let is_foreign = callee.meaning.origin == Origin::Python || callee.class.contains('.');
        match self.method.as_deref() {
            Some(method) if method == name => false,
            Some("") | None => is_implicit,
            Some(_) => {
                is_implicit || BUILT_IN.contains(&callee.class) || (is_foreign && !callee.name.contains("<locals>"))
            }
        }
    }

    /// A loop that was given a function, and not a method's name, has an empty note.
    fn method_of<'a>(&'a self, callee: &Frame<'a>) -> &'a str {
        match self.method.as_deref() {
            Some("") => callee.name,
            Some(method) => method,
            None => callee.short_name(),
        }
    }
}

/// The outcome of [`Scope::enter`].
#[derive(Debug)]
pub struct Entered<'r> {
    /// The scope for this frame's callees.
    pub scope: Scope,
    /// The label that goes above this frame.
    pub label: Option<Label>,
    /// The rule that applies to this frame.
    pub rule: Option<&'r Rule>,
    /// If a loop called this frame for an agent: what the label calls the method.
    pub method: Option<String>,
}

impl Scope {
    /// Whether the stack is inside a step, an iteration or an event.
    pub fn in_step(&self) -> bool {
        self.in_step
    }

    /// Whether the stack has a [`GC`] label. If not, a sample with the GC flag gets one under its last Python frame.
    pub fn in_gc(&self) -> bool {
        self.in_gc
    }

    /// Whether the stack is inside a call of MPI.
    pub fn in_mpi(&self) -> bool {
        self.in_mpi
    }

    /// Adds `frame` at the leaf end. Give it every recorded frame, also those that the view hides.
    pub fn enter<'r>(&self, rules: &'r Rules, frame: &Frame) -> Entered<'r> {
        let applies = |rule: &Rule| rule.only_if.is_none() || rule.role.is_some_and(|r| frame.note(r.name()).is_some());
        let index = frame.meaning.rules.iter().copied().find(|&index| applies(rules.rule(index)));
        let rule = index.map(|index| rules.rule(index));
        let (mut scope, mut has_own_role) = (self.clone(), false);
        let label = match (index, rule.and_then(|rule| rule.role)) {
            (_, Some(Role::Wrapper)) => return Entered { scope, label: None, rule, method: None },
            (Some(index), Some(role)) if role == Role::Loop || rules.rule(index).callee => {
                scope.await_callee(index, rules.rule(index), frame);
                None
            }
            (_, None | Some(Role::Reporter | Role::Run | Role::Setup)) => scope.as_callee(rules, frame),
            (_, Some(Role::Agent)) if scope.awaited.is_some() => scope.as_callee(rules, frame),
            (_, Some(role)) => {
                (scope.awaited, has_own_role) = (None, true);
                rule.and_then(|rule| scope.open(role, rule, rule.renamed(frame.name), frame))
            }
        };
        if frame.meaning.kind == FunctionKind::Python {
            scope.from_framework = frame.meaning.origin == Origin::Framework;
        }
        let from_loop = !has_own_role && label.as_ref().is_some_and(|label| label.role == Role::Agent);
        let method = self.awaited.as_ref().filter(|_| from_loop).map(|awaited| awaited.method_of(frame).to_owned());
        Entered { scope, label, rule, method }
    }

    fn await_callee(&mut self, index: usize, rule: &Rule, frame: &Frame) {
        if rule.role == Some(Role::Loop) {
            (self.in_operation, self.at_step) = (true, false);
        }
        self.awaited = Some(Arc::new(Awaited {
            rule: index,
            python: frame.meaning.kind == FunctionKind::Python,
            kind: loop_kind(rule, frame).to_owned(),
            method: frame.note("method").map(str::to_owned),
        }));
    }

    /// Gives `frame` the role that is waiting for a callee, if it can be that callee.
    fn as_callee(&mut self, rules: &Rules, frame: &Frame) -> Option<Label> {
        let awaited = self.awaited.clone()?;
        let rule = rules.rule(awaited.rule);
        let role = rule.role?;
        let fits = match frame.meaning.kind {
            // A decorator that takes `*args` does not show the agent or the model: the function inside it does.
            FunctionKind::Python => !frame.class.is_empty() || !matches!(role, Role::Loop | Role::Step),
            FunctionKind::Native => !awaited.python,
            FunctionKind::Interpreter | FunctionKind::Marker => false,
        };
        if !fits {
            return None;
        }
        self.awaited = None;
        if self.in_gc || awaited.rules_out(frame) {
            return None;
        }
        if role != Role::Loop {
            return self.open(role, rule, rule.name.as_deref(), frame);
        }
        let method = awaited.method_of(frame);
        Some(Label { role: Role::Agent, name: format!("{}.{method} ({})", frame.owner(), awaited.kind) })
    }

    /// Notes that `frame` has `role`, and gives its label, if that role has one here.
    fn open(&mut self, role: Role, rule: &Rule, given: Option<&str>, frame: &Frame) -> Option<Label> {
        let before = self.clone();
        let name = match role {
            Role::Step | Role::Iteration => {
                (self.in_step, self.at_step, self.in_operation, self.in_collection) = (true, true, false, false);
                if before.at_step {
                    return None;
                }
                given.unwrap_or(if role == Role::Step { frame.owner() } else { frame.name }).to_owned()
            }
            Role::Agent => {
                // A rule that only tests the class of `self` matches every method, so it names just the outermost,
                // and only where the model's own code made the call.
                if rule.only_if.is_some() && (before.in_operation || !before.in_step || before.from_framework) {
                    return None;
                }
                (self.in_operation, self.at_step) = (true, false);
                let kind = rule.kind.as_deref().unwrap_or(DIRECT);
                format!("{}.{} ({kind})", frame.owner(), given.unwrap_or(frame.short_name()))
            }
            Role::Collect => {
                (self.in_operation, self.in_collection, self.at_step) = (true, true, false);
                if before.in_collection {
                    return None;
                }
                match frame.meaning.kind {
                    FunctionKind::Python if !frame.class.is_empty() => {
                        format!("{}.{}", frame.class, given.unwrap_or(frame.short_name()))
                    }
                    _ => given.unwrap_or(frame.name).to_owned(),
                }
            }
            Role::Event | Role::EntryPoint => {
                (self.in_step, self.in_operation, self.at_step) = (true, true, false);
                given.unwrap_or(frame.name).to_owned()
            }
            Role::Mpi if !before.in_mpi => {
                self.in_mpi = true;
                mpi_name(given.unwrap_or(frame.name))
            }
            Role::Gc if !before.in_gc => {
                self.in_gc = true;
                String::new()
            }
            Role::Operation | Role::Driver => {
                (self.in_operation, self.at_step) = (before.in_operation || role == Role::Operation, false);
                return None;
            }
            _ => return None,
        };
        Some(Label { role, name })
    }
}

/// What a loop's operations are called in brackets, such as `shuffle_do`.
pub fn loop_kind<'a>(rule: &'a Rule, frame: &Frame<'a>) -> &'a str {
    rule.kind.as_deref().unwrap_or(frame.short_name())
}

/// The standard's spelling of an MPI function: `PMPI_Allreduce`, `mpi_allreduce_` and `allreduce` are `MPI_Allreduce`.
fn mpi_name(symbol: &str) -> String {
    let lower = symbol.to_ascii_lowercase();
    let stem = ["pmpi_", "mpi_"].iter().find_map(|prefix| lower.strip_prefix(prefix)).unwrap_or(&lower);
    let mut letters = stem.trim_end_matches('_').chars();
    let first = letters.next().map(|letter| letter.to_ascii_uppercase());
    "MPI_".chars().chain(first).chain(letters).collect()
}
