//! What a rule file can say, and which functions a rule matches.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use regex::Regex;
use sampler::probe::Expression;
use serde::de::{Deserializer, Error};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::recording::schema::FunctionKind;

/// What a function does for a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// One step of a model.
    Step,
    /// One turn of a solver's time loop.
    Iteration,
    /// Calls a method of each agent in a set.
    Loop,
    /// The work of one agent.
    Agent,
    /// Collects data.
    Collect,
    /// Works for one reporter of a collection.
    Reporter,
    /// An event's callback.
    Event,
    /// A named stage of an iteration.
    EntryPoint,
    /// Any other work that has a row in the model's table.
    Operation,
    /// A call of MPI.
    Mpi,
    /// The garbage collector.
    Gc,
    /// Advances a model's clock, and so runs its steps and events.
    Driver,
    /// Builds a model.
    Setup,
    /// One run of a sweep.
    Run,
    /// Where a pool's thread waits for work by spinning.
    Spin,
    /// Passes a call on: the callee is further in.
    Wrapper,
    /// Bookkeeping of a loop or an event queue: there is no callee further in.
    Internal,
}

impl Role {
    /// Its name in rule files. The note on a frame that passed a rule's `only_if` has this key.
    pub fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Iteration => "iteration",
            Self::Loop => "loop",
            Self::Agent => "agent",
            Self::Collect => "collect",
            Self::Reporter => "reporter",
            Self::Event => "event",
            Self::EntryPoint => "entry-point",
            Self::Operation => "operation",
            Self::Mpi => "mpi",
            Self::Gc => "gc",
            Self::Driver => "driver",
            Self::Setup => "setup",
            Self::Run => "run",
            Self::Spin => "spin",
            Self::Wrapper => "wrapper",
            Self::Internal => "internal",
        }
    }
}

/// A kind of work, by which a model's time is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    /// The modeller's own code.
    User,
    /// Moving in space and asking about it.
    Space,
    /// Random numbers.
    Rng,
    /// Selecting, sorting and aggregating sets of agents.
    Query,
    /// Signals and observables.
    Signal,
    /// Births and deaths.
    Lifecycle,
    /// The framework's part in collecting data.
    Collection,
    /// The rest of the framework.
    Framework,
    /// Other libraries.
    Library,
    /// Importing modules.
    Import,
    /// The garbage collector.
    Gc,
}

/// One `[[rule]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// What the matching functions do.
    pub role: Option<Role>,
    /// What kind of work they are.
    pub category: Option<Category>,
    /// Python source files: the end of a path, or a folder if it ends in `/`.
    #[serde(default, deserialize_with = "one_or_many")]
    pub file: Vec<String>,
    /// Binaries, by the start of their file name.
    #[serde(default, deserialize_with = "one_or_many")]
    pub library: Vec<String>,
    /// Qualified names.
    #[serde(default, deserialize_with = "one_or_many")]
    pub function: Vec<String>,
    /// A pattern for qualified names. Its first group that took part, if any, is the name to show.
    #[serde(default, deserialize_with = "parsed")]
    pub matches: Option<Regex>,
    /// The role belongs to the function that this one calls.
    #[serde(default)]
    pub callee: bool,
    /// The name to show instead of the function's.
    pub name: Option<String>,
    /// What to call this kind of operation.
    pub kind: Option<String>,
    /// A test of the frame's variables, made while recording.
    #[serde(default, deserialize_with = "parsed")]
    pub only_if: Option<Expression>,
    /// The model that a step or a driver belongs to.
    #[serde(default, deserialize_with = "parsed")]
    pub model: Option<Expression>,
    /// The number of the step.
    #[serde(default, deserialize_with = "parsed")]
    pub count: Option<Expression>,
    /// The name of the method that a loop calls.
    #[serde(default, deserialize_with = "parsed")]
    pub method: Option<Expression>,
    /// The class whose agents a loop visits, or `'*'` for all of the model's.
    #[serde(default, deserialize_with = "parsed")]
    pub members: Option<Expression>,
    /// How many agents a loop visits.
    #[serde(default, deserialize_with = "parsed")]
    pub agents: Option<Expression>,
    /// The name of the reporter being run.
    #[serde(default, deserialize_with = "parsed")]
    pub reporter: Option<Expression>,
    /// The parameters of a run.
    #[serde(default, deserialize_with = "parsed")]
    pub point: Option<Expression>,
    /// Those parameters stay in memory after the run, and so can be read late.
    #[serde(default)]
    pub lasting: bool,
    /// The name of the thread.
    #[serde(default, deserialize_with = "parsed")]
    pub thread: Option<Expression>,
    /// The `[state]` of the file that the rule is in.
    #[serde(skip)]
    pub state: Arc<State>,
}

/// Where a runtime's models keep their state.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// The model's clock.
    #[serde(default, deserialize_with = "parsed")]
    pub time: Option<Expression>,
    /// How many agents there are.
    #[serde(default, deserialize_with = "parsed")]
    pub agents: Option<Expression>,
    /// How many agents there have ever been.
    #[serde(default, deserialize_with = "parsed")]
    pub created: Option<Expression>,
    /// A dict from each class to its agents.
    #[serde(default, deserialize_with = "parsed")]
    pub classes: Option<Expression>,
    /// How many agents one of that dict's values, `group`, holds.
    #[serde(default, deserialize_with = "parsed")]
    pub class_size: Option<Expression>,
}

/// One rule file.
#[derive(Clone, Debug)]
pub struct RuleFile {
    /// Where the runtime's Python code is.
    pub framework: Vec<String>,
    /// Places that hold models, even if they are inside the runtime or installed.
    pub user: Vec<String>,
    /// The rules, in order.
    pub rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default, deserialize_with = "one_or_many")]
    framework: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    user: Vec<String>,
    #[serde(default)]
    state: State,
    #[serde(default)]
    rule: Vec<Spanned<Rule>>,
}

impl RuleFile {
    /// Reads a rule file's text. An error gives the line and the cause.
    pub fn parse(text: &str) -> Result<Self> {
        let at = |offset: usize, cause: &str| {
            anyhow!("line {}: {cause}", text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1)
        };
        let document: Document =
            toml::from_str(text).map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        let state = Arc::new(document.state);
        let rules = document.rule.into_iter().map(|rule| match rule.get_ref().fault() {
            Some(cause) => Err(at(rule.span().start, &cause)),
            None => Ok(Rule { state: state.clone(), ..rule.into_inner() }),
        });
        Ok(Self { rules: rules.collect::<Result<_>>()?, framework: document.framework, user: document.user })
    }
}

impl Rule {
    /// What keeps this rule from having any effect, or the effect that it seems to ask for.
    fn fault(&self) -> Option<String> {
        if self.role.is_none() && self.category.is_none() {
            return Some("a rule needs a `role` or a `category`".into());
        }
        if self.file.is_empty() && self.library.is_empty() && self.function.is_empty() && self.matches.is_none() {
            return Some("a rule needs `function`, `matches`, `file` or `library`, to say what it is about".into());
        }
        if !self.file.is_empty() && !self.library.is_empty() {
            return Some("`file` is for Python and `library` for native code: write a rule for each".into());
        }
        if self.count.is_some() && self.model.is_none() && self.only_if.is_none() {
            return Some("`count` needs `model`, to say whose steps it counts".into());
        }
        let keys: [(&str, bool, &[Role]); 10] = [
            ("callee", self.callee, &[Role::Step, Role::Iteration, Role::Event, Role::EntryPoint, Role::Loop]),
            ("model", self.model.is_some(), &[Role::Step, Role::Driver]),
            ("count", self.count.is_some(), &[Role::Step, Role::Driver]),
            ("method", self.method.is_some(), &[Role::Loop]),
            ("members", self.members.is_some(), &[Role::Loop]),
            ("agents", self.agents.is_some(), &[Role::Loop]),
            ("reporter", self.reporter.is_some(), &[Role::Collect, Role::Reporter]),
            ("point", self.point.is_some(), &[Role::Run]),
            ("lasting", self.lasting, &[Role::Run]),
            ("thread", self.thread.is_some(), &[Role::Wrapper]),
        ];
        let misplaced = |given: bool, roles: &[Role]| given && !self.role.is_some_and(|role| roles.contains(&role));
        let (key, _, roles) = keys.into_iter().find(|&(_, given, roles)| misplaced(given, roles))?;
        let roles: Vec<_> = roles.iter().map(|role| role.name()).collect();
        Some(format!("`{key}` needs one of these roles: {}", roles.join(", ")))
    }

    pub(super) fn matches(&self, kind: FunctionKind, name: &str, path: &str) -> bool {
        let in_place = match kind {
            FunctionKind::Python => {
                self.library.is_empty() && (self.file.is_empty() || self.file.iter().any(|place| is_at(path, place)))
            }
            FunctionKind::Native | FunctionKind::Interpreter => {
                let binary = path.rsplit('/').next().unwrap_or(path);
                self.file.is_empty()
                    && self.only_if.is_none()
                    && (self.library.is_empty() || self.library.iter().any(|start| binary.starts_with(start)))
            }
            FunctionKind::Marker => false,
        };
        in_place
            && ((self.function.is_empty() && self.matches.is_none())
                || self.function.iter().any(|function| is_named(name, function))
                || self.matches.as_ref().is_some_and(|pattern| pattern.is_match(name)))
    }

    /// The name that the rule gives to `function`, if it gives one.
    pub fn renamed<'a>(&'a self, function: &'a str) -> Option<&'a str> {
        self.name.as_deref().or_else(|| {
            let groups = self.matches.as_ref()?.captures(function)?;
            Some(groups.iter().skip(1).flatten().next()?.as_str())
        })
    }
}

/// Whether `name` is `function`, perhaps with a parameter list or a compiler's suffix such as `.part.0`.
fn is_named(name: &str, function: &str) -> bool {
    const SUFFIXES: [&str; 7] = ["(", " [clone", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm."];
    name.strip_prefix(function)
        .is_some_and(|rest| rest.is_empty() || rest == ".cold" || SUFFIXES.iter().any(|start| rest.starts_with(start)))
}

/// Whether `path` ends in the file `place`, or is inside the folder `place/`. Only whole names match.
pub(super) fn is_at(path: &str, place: &str) -> bool {
    let starts_a_name = |at: usize| at == 0 || place.starts_with('/') || path[..at].ends_with('/');
    if place.ends_with('/') {
        path.match_indices(place).any(|(at, _)| starts_a_name(at))
    } else {
        path.ends_with(place) && starts_a_name(path.len() - place.len())
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Strings::deserialize(deserializer)? {
        Strings::One(one) => vec![one],
        Strings::Many(many) => many,
    })
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<Option<T>, D::Error> {
    String::deserialize(deserializer)?.parse().map(Some).map_err(D::Error::custom)
}
