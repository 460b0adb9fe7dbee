//! Rule files: what a runtime's functions mean. `docs/rules.md` describes the language.

mod syntax;

use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Context, Result, bail};
use sampler::probe::Probe;

pub use syntax::{Category, Role, Rule, RuleFile};

use crate::recording::schema::FunctionKind;

/// A rule file is a few kilobytes, and is copied into every recording.
const MAX_FILE_BYTES: u64 = 1 << 20;

static BUILT_IN: LazyLock<Vec<RuleFile>> = LazyLock::new(|| {
    [
        include_str!("modelly.toml"),
        include_str!("mesa.toml"),
        include_str!("python.toml"),
        include_str!("mpi.toml"),
        include_str!("arcane.toml"),
    ]
    .iter()
    .map(|text| RuleFile::parse(text).expect("the built-in rules are valid"))
    .collect()
});

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The modeller's own Python.
    User,
    /// The Python code of a runtime that has rules.
    Framework,
    /// Any other Python: the standard library and installed packages.
    Python,
    /// Machine code.
    Native,
}

/// What the rules say about one function, wherever it is called from.
#[derive(Clone, Debug)]
pub struct Meaning {
    /// Whose code it is.
    pub origin: Origin,
    /// What kind of code it is.
    pub kind: FunctionKind,
    /// The kind of work that it does for the model.
    pub category: Option<Category>,
    /// The rules with a role that match it, as indices for [`Rules::rule`]. The first that applies to a frame wins.
    pub rules: Vec<usize>,
}

/// The rules in force: the user's, then the built-in ones.
#[derive(Clone, Debug)]
pub struct Rules {
    rules: Vec<Rule>,
    /// Each rule's probe, made once: a program can make new functions for as long as it runs.
    pub(super) probes: Vec<OnceLock<Arc<Probe>>>,
    framework: Vec<String>,
    user: Vec<String>,
}

impl Default for Rules {
    fn default() -> Self {
        Self::from_files(Vec::new())
    }
}

impl Rules {
    /// The built-in rules, after those in `texts`: what [`Rules::read_file`] gave, or a recording kept.
    pub fn new(texts: &[String]) -> Result<Self> {
        Ok(Self::from_files(texts.iter().map(|text| RuleFile::parse(text)).collect::<Result<_>>()?))
    }

    /// The text of the rule file at `path`, once it is known to be valid.
    pub fn read_file(path: &Path) -> Result<String> {
        let read = || {
            let text = std::io::read_to_string(std::io::Read::take(std::fs::File::open(path)?, MAX_FILE_BYTES + 1))?;
            if text.len() as u64 > MAX_FILE_BYTES {
                bail!("it is larger than 1 MiB");
            }
            RuleFile::parse(&text)?;
            Ok(text)
        };
        read().with_context(|| format!("cannot use the rules in {}", path.display()))
    }

    fn from_files(files: Vec<RuleFile>) -> Self {
        let mut all = Self { rules: Vec::new(), probes: Vec::new(), framework: Vec::new(), user: Vec::new() };
        for file in files.into_iter().chain(BUILT_IN.iter().cloned()) {
            all.rules.extend(file.rules);
            all.framework.extend(file.framework);
            all.user.extend(file.user);
        }
        all.probes.resize_with(all.rules.len(), OnceLock::new);
        all
    }

    /// A rule that a [`Meaning`] names.
    pub fn rule(&self, index: usize) -> &Rule {
        &self.rules[index]
    }

    /// Looks a function up. This tries every rule, so keep the result.
    pub fn meaning(&self, kind: FunctionKind, name: &str, path: &str) -> Meaning {
        let origin = if kind == FunctionKind::Python { self.python_origin(path) } else { Origin::Native };
        let mut meaning = Meaning { origin, kind, category: None, rules: Vec::new() };
        for (index, rule) in self.rules.iter().enumerate().filter(|(_, rule)| rule.matches(kind, name, path)) {
            meaning.category = meaning.category.or(rule.category);
            // A rule that names no file asks about the class of `self`, and is meant for the classes that users write.
            let is_users = origin != Origin::Framework || rule.only_if.is_none() || !rule.file.is_empty();
            if rule.role.is_some() && is_users {
                meaning.rules.push(index);
            }
        }
        meaning
    }

    fn python_origin(&self, path: &str) -> Origin {
        let within = |places: &[String]| places.iter().any(|place| syntax::is_at(path, place));
        let installed = ["/site-packages/", "/dist-packages/", "/lib/python3.", "/lib64/python3.", "<frozen "];
        if within(&self.user) {
            Origin::User
        } else if within(&self.framework) {
            Origin::Framework
        } else if installed.iter().any(|part| path.contains(part)) {
            Origin::Python
        } else {
            Origin::User
        }
    }
}
