//! What a stack means for a model, boiled down to a [`Place`]. A program has few of those, however many stacks it has.

use std::hash::Hash;
use std::ops::Index;

use sampler::probe::MEMBERS;

use crate::Numbered;
use crate::model::label::{self, Entered, Frame};
use crate::model::rules::{Category, Origin, Role, Rule};
use crate::profile::Source;
use crate::profile::names::{base_name, inert, installed_path};
use crate::recording::schema::FunctionKind;

/// Operations nested deeper than this many different ones count as part of those.
const MOST_NESTED: usize = 16;
/// Calls of these are made by the interpreter as much as by any library.
const SYSTEM_LIBRARIES: [&str; 7] = ["libc.", "libc-", "libm.", "libm-", "libpthread", "ld-", "["];

/// Numbers values. The default value is number 0.
pub struct Interner<T>(Numbered<T>);

impl<T: Default + Eq + Hash> Default for Interner<T> {
    fn default() -> Self {
        Self(Numbered::from_iter([T::default()]))
    }
}

impl<T: Eq + Hash> Interner<T> {
    fn number(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.0[number as usize]
    }
}

/// A number in [`Places::names`]; 0 is the empty name.
pub type Name = u32;

/// Where a thread is in the life of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Outside,
    /// Building a model.
    Setup,
    /// Advancing its clock, between steps and events.
    Between,
    Step,
    /// In an event, a collection or a checkpoint that is no part of a step.
    Beside,
}

/// What sort of operation a [`Site`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sort {
    Loop,
    /// An agent's method that the model calls itself.
    Direct,
    Collect,
    Event,
    #[default]
    Other,
}

/// An operation, as far as one stack can tell. A loop's classes are known only from all of its stacks together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    pub sort: Sort,
    pub kind: Name,
    pub owner: Name,
    pub name: Name,
    /// The line that it is called from, where that is needed to tell it from others.
    pub caller: Line,
}

/// An operation on a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// A number in [`Places::sites`].
    pub site: u32,
    /// The class or the reporter that it is working for.
    pub part: Name,
    /// The function that it called for that class.
    pub callee: Name,
    /// Whether the same operation is further in as well.
    pub recurs: bool,
}

/// A line of the user's code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line {
    pub function: Name,
    pub file: Name,
    pub number: u32,
}

/// All that the analysis needs of a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub phase: Phase,
    /// The class of the outermost model.
    pub model: Name,
    /// Whether it is in a run of a sweep, and that run's parameters.
    pub in_run: bool,
    pub point: Name,
    /// The operations, outermost first, as a number in [`Places::chains`].
    pub chain: u32,
    pub category: Option<Category>,
    /// The innermost line of the user's code.
    pub line: Line,
    /// Whether a thread of a library's pool is spinning (`true`) or working.
    pub spinning: Option<bool>,
    /// Whether the framework called an agent from a function that no rule knows.
    pub unexplained: bool,
    /// Whether it is an event that put it beside the steps.
    pub in_event: bool,
    /// Whether the model's rules say where its agents are.
    pub expects_agents: bool,
    /// Whether it has a Python frame outside any step.
    has_python: bool,
    /// The package or the binary that the model's step is in, which is the user's even if it is installed.
    home: Name,
    /// The link that is waiting to hear which class or reporter it is working for, counted from 1.
    open_link: u8,
}

/// The tables that places refer to.
#[derive(Default)]
pub struct Places {
    pub names: Interner<String>,
    pub sites: Interner<Site>,
    pub chains: Interner<Vec<Link>>,
    pub places: Interner<Place>,
}

/// The number of each stack's place, for one run.
#[derive(Default)]
pub struct ByStack(Vec<Option<u32>>);

impl ByStack {
    /// Brings the entries of `stacks` into the processor's cache. In a loop as tight as this, the misses overlap.
    pub fn warm(&self, stacks: impl Iterator<Item = u32>) {
        std::hint::black_box(stacks.filter(|&stack| matches!(self.0.get(stack as usize), Some(Some(_)))).count());
    }
}

impl Places {
    pub fn name(&mut self, text: &str) -> Name {
        let text = inert(text);
        self.names.0.get_index_of(&*text).map_or_else(|| self.names.number(text.into_owned()), |known| known as u32)
    }

    /// The number of a stack's place. Each stack is looked at once, and only if a sample needs it.
    pub fn of_stack(&mut self, source: &Source, known: &mut ByStack, stack: u32) -> u32 {
        if let Some(&Some(place)) = known.0.get(stack as usize) {
            return place;
        }
        known.0.resize(source.tables.stacks.len(), None);
        known.0[0] = Some(0);
        let (mut unknown, mut id) = (Vec::new(), stack);
        let mut place = loop {
            match known.0[id as usize] {
                Some(place) => break place,
                None => unknown.push(id),
            }
            id = source.tables.stacks[id as usize].parent;
        };
        for id in unknown.into_iter().rev() {
            let frame = source.tables.stacks[id as usize].frame;
            let entered = source.with_frame(frame, |view| self.enter(self.places[place], source, id, view));
            place = self.places.number(entered);
            known.0[id as usize] = Some(place);
        }
        place
    }

    fn enter(&mut self, mut place: Place, source: &Source, stack: u32, frame: &Frame) -> Place {
        let link = source.tables.stacks[stack as usize];
        let entered = source.scope(link.parent).enter(&source.rules, frame);
        let recorded = &source.tables.frames[link.frame as usize];
        let path = source.tables.string(source.tables.function_of(recorded).path);
        let home = installed_path(path).map_or(path, |inside| inside.split('/').next().unwrap_or(inside));

        self.follow_phase(&mut place, frame, &entered, home);
        if place.phase == Phase::Step || place.phase == Phase::Beside {
            self.follow_operations(&mut place, frame, &entered);
        } else {
            follow_outside(&mut place, frame, entered.rule, path);
            return place;
        }
        let origin = frame.meaning.origin;
        let is_users = origin == Origin::User || (origin != Origin::Framework && self.names[place.home] == home);
        place.category = next_category(place.category, frame, &entered, is_users, path);
        if is_users && frame.meaning.kind != FunctionKind::Interpreter {
            let files =
                [recorded.file, source.tables.function_of(recorded).short_path].map(|id| source.tables.string(id));
            let file = files.into_iter().find(|file| !file.is_empty()).unwrap_or(path);
            place.line =
                Line { function: self.name(frame.name), file: self.name(base_name(file)), number: recorded.line };
        }
        place
    }

    fn follow_phase(&mut self, place: &mut Place, frame: &Frame, entered: &Entered, home: &str) {
        let in_model = matches!(place.phase, Phase::Step | Phase::Beside);
        let role = entered.rule.and_then(|rule| rule.role);
        place.expects_agents |= entered.rule.is_some_and(|rule| rule.model.is_some() && rule.state.agents.is_some());
        match (entered.label.as_ref().map(|label| (label.role, &label.name)), role) {
            (Some((Role::Step | Role::Iteration, name)), _) if in_model => {
                let site = Site {
                    kind: self.name("model"),
                    owner: self.name(name),
                    name: self.name("step"),
                    ..Site::default()
                };
                self.open(place, site);
            }
            (Some((Role::Step | Role::Iteration, name)), _) => {
                (place.phase, place.model, place.home) = (Phase::Step, self.name(name), self.name(home));
                place.category = None;
            }
            _ if in_model => {}
            (Some((Role::Event, _)), _) => (place.phase, place.category, place.in_event) = (Phase::Beside, None, true),
            (_, Some(Role::Driver)) => (place.phase, place.model) = (Phase::Between, self.name(frame.owner())),
            (_, Some(Role::Setup)) => place.phase = Phase::Setup,
            (_, Some(Role::Run)) => (place.in_run, place.point) = (true, self.name(frame.note("point").unwrap_or(""))),
            (_, Some(Role::Collect | Role::Operation)) if place.phase != Phase::Setup => {
                let is_checkpoint = entered.rule.is_some_and(|rule| rule.kind.as_deref() == Some("checkpoint"));
                if role == Some(Role::Collect) || is_checkpoint {
                    (place.phase, place.category) = (Phase::Beside, None);
                }
            }
            _ => {}
        }
    }

    fn follow_operations(&mut self, place: &mut Place, frame: &Frame, entered: &Entered) {
        let (rule, label) = (entered.rule, entered.label.as_ref());
        let role = rule.and_then(|rule| rule.role);
        let given = rule.and_then(|rule| rule.renamed(frame.name));
        let kind = rule.and_then(|rule| rule.kind.as_deref());
        let mut site = |sort, kind: &str, owner: &str, name: &str, caller| {
            Some(Site { sort, kind: self.name(kind), owner: self.name(owner), name: self.name(name), caller })
        };
        let opened = match (label.map(|label| label.role), role, rule) {
            (_, Some(Role::Loop), Some(rule)) => {
                let (members, method) = (frame.note(MEMBERS), frame.note("method").filter(|it| !it.is_empty()));
                let caller = if members.is_some() && method.is_some() { Line::default() } else { place.line };
                site(Sort::Loop, label::loop_kind(rule, frame), members.unwrap_or(""), method.unwrap_or(""), caller)
            }
            (Some(Role::Agent), ..) if entered.method.is_some() => None,
            (Some(Role::Agent), ..) => {
                let (kind, name) = (kind.unwrap_or(label::DIRECT), given.unwrap_or(frame.short_name()));
                site(Sort::Direct, kind, frame.owner(), name, place.line)
            }
            (Some(Role::Collect), ..) => label.and_then(|label| {
                let (owner, name) = label.name.rsplit_once('.').unwrap_or(("", &label.name));
                site(Sort::Collect, "collect", owner, name, Line::default())
            }),
            (Some(Role::Event), ..) => label.and_then(|it| site(Sort::Event, "event", "", &it.name, Line::default())),
            (Some(Role::EntryPoint), ..) => {
                label.and_then(|it| site(Sort::Other, "entry", "", &it.name, Line::default()))
            }
            (_, Some(Role::Operation), _) => {
                let owner = if given.is_some() { "" } else { frame.owner() };
                let (owner, name) = if owner == frame.name { ("", frame.name) } else { (owner, frame.short_name()) };
                site(Sort::Other, kind.unwrap_or("operation"), owner, given.unwrap_or(name), Line::default())
            }
            _ => None,
        };
        if let Some(site) = opened {
            self.open(place, site);
        } else if let Some(method) = entered.method.as_ref().filter(|_| self.open_sort(place) == Some(Sort::Loop)) {
            self.name_part(place, frame.owner(), method);
        }
        place.unexplained |= role == Some(Role::Agent) && label.is_none() && place.chain == 0;
        if let Some(reporter) = frame.note("reporter")
            && self.open_sort(place) == Some(Sort::Collect)
        {
            self.name_part(place, reporter, "");
        }
    }

    fn open_sort(&self, place: &Place) -> Option<Sort> {
        let link = self.chains[place.chain].get(usize::from(place.open_link).checked_sub(1)?)?;
        Some(self.sites[link.site].sort)
    }

    fn open(&mut self, place: &mut Place, site: Site) {
        let (site, mut chain) = (self.sites.number(site), self.chains[place.chain].clone());
        place.open_link = 0;
        if let Some(link) = chain.iter_mut().find(|link| link.site == site) {
            link.recurs = true;
        } else if chain.len() < MOST_NESTED {
            chain.push(Link { site, part: 0, callee: 0, recurs: false });
            place.open_link = chain.len() as u8;
        }
        place.chain = self.chains.number(chain);
    }

    fn name_part(&mut self, place: &mut Place, part: &str, callee: &str) {
        let mut chain = self.chains[place.chain].clone();
        let link = &mut chain[usize::from(place.open_link) - 1];
        (link.part, link.callee) = (self.name(part), self.name(callee));
        place.chain = self.chains.number(chain);
        // A frame further in knows better which reporter is running, but not which agent.
        if self.open_sort(place) == Some(Sort::Loop) {
            place.open_link = 0;
        }
    }

    /// The number of the place of a pool's thread that is at work.
    pub fn pool_work(&mut self) -> u32 {
        self.places.number(Place { spinning: Some(false), ..Place::default() })
    }

    /// A line as hints show it.
    pub fn show(&self, line: Line) -> String {
        match line.number {
            0 => self.names[line.file].clone(),
            number => format!("{}:{number}", self.names[line.file]),
        }
    }
}

fn is_system(path: &str) -> bool {
    SYSTEM_LIBRARIES.iter().any(|start| base_name(path).starts_with(start))
}

/// Outside steps and events, only imports and the threads of pools are told apart.
fn follow_outside(place: &mut Place, frame: &Frame, rule: Option<&Rule>, path: &str) {
    if frame.meaning.category == Some(Category::Import) {
        place.category = Some(Category::Import);
    }
    // The thread that hands out the work runs the same functions.
    place.has_python |= frame.meaning.kind == FunctionKind::Python;
    if rule.is_some_and(|rule| rule.role == Some(Role::Spin)) && !place.has_python {
        place.spinning = Some(true);
    } else if place.spinning.is_some() && !is_system(path) {
        place.spinning = Some(false);
    }
}

/// Time goes to what the user's code called: a query of space that draws a random number is still a query of space.
fn next_category(
    before: Option<Category>,
    frame: &Frame,
    entered: &Entered,
    is_users: bool,
    path: &str,
) -> Option<Category> {
    let own = frame.meaning.category;
    let starts_afresh =
        matches!(entered.rule.and_then(|rule| rule.role), Some(Role::Loop | Role::Driver | Role::Collect));
    Some(match (before, frame.meaning.origin) {
        (Some(Category::Import | Category::Gc), _) => return before,
        _ if entered.scope.in_gc() => Category::Gc,
        _ if own == Some(Category::Import) => Category::Import,
        _ if frame.meaning.kind == FunctionKind::Interpreter || frame.meaning.kind == FunctionKind::Marker => {
            return before;
        }
        _ if starts_afresh && !is_users => {
            own.filter(|own| *own == Category::Collection).unwrap_or(Category::Framework)
        }
        _ if is_users => own.unwrap_or(Category::User),
        (None | Some(Category::User), Origin::Framework) => own.unwrap_or(Category::Framework),
        (None | Some(Category::User), _) if !is_system(path) => own.unwrap_or(Category::Library),
        (Some(Category::Framework), _) => own.unwrap_or(Category::Framework),
        (Some(Category::Collection), _) if own == Some(Category::Space) => Category::Space,
        _ => return before,
    })
}
