//! Naming the place that an MPI call came from.

use rustc_hash::FxHashMap;

use crate::Numbered;
use crate::model::rules::Role;
use crate::profile::Source;
use crate::profile::names::{base_name, inert};
use crate::recording::mpi;
use crate::recording::schema::{Frame, FunctionKind};

/// What stands for a name that is not known.
const UNKNOWN: &str = "[unknown]";

/// The rule that `--entry-point` stands for. A rule shows a pattern's first group, so the whole name is made that.
pub fn entry_point_rule(pattern: &str) -> String {
    format!("[[rule]]\nrole = \"entry-point\"\nmatches = {}\n", toml::Value::from(format!("^(.*?(?:{pattern}).*)$")))
}

/// An MPI function and where it was called from. Its texts are safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// Such as `MPI_Send`.
    pub function: String,
    /// The entry point or the model's operation that a rule names, else the caller.
    pub entry_point: String,
    /// The function that called MPI, with its file and line where they are known.
    pub caller: String,
    /// Whether a rule's iteration is among the callers.
    pub(super) in_time_loop: bool,
    /// Whether a rule named the entry point.
    pub(super) named: bool,
}

impl Site {
    /// The site of a counted call.
    pub(super) fn counted(source: &Source, site: &mpi::Site) -> Self {
        let stack = if (site.stack as usize) < source.tables.stacks.len() { site.stack } else { 0 };
        Self { function: inert(source.tables.string(site.function)).into(), ..Self::of(source, stack) }
    }

    /// The site that a valid stack shows. The function is that of its MPI label, if it has one.
    pub(super) fn of(source: &Source, mut stack: u32) -> Self {
        let tables = &source.tables;
        let mut site = Self::default();
        let (mut entry_point, mut operation, mut event, mut caller) = (None, None, None, None);
        while stack != 0 {
            let (link, entered) = (tables.stacks[stack as usize], source.entered(stack));
            let frame = &tables.frames[link.frame as usize];
            let is_code = matches!(tables.function_of(frame).kind(), FunctionKind::Native | FunctionKind::Python);
            if is_code && !entered.scope.in_mpi() && entered.rule.is_none_or(|rule| rule.role != Some(Role::Wrapper)) {
                caller.get_or_insert(frame);
            }
            if let Some(label) = entered.label {
                match label.role {
                    Role::Mpi => site.function = inert(&label.name).into(),
                    Role::Iteration => site.in_time_loop = true,
                    Role::EntryPoint => _ = entry_point.get_or_insert(label.name),
                    Role::Agent | Role::Collect => operation = Some(label.name),
                    // The shim cannot tell a model's default step from its other recurring events, but by name.
                    Role::Event if !label.name.ends_with(".step") => event = Some(label.name),
                    _ => {}
                }
            }
            stack = link.parent;
        }
        site.named = entry_point.is_some();
        let name = caller.map_or(UNKNOWN, |frame| tables.string(tables.function_of(frame).name));
        site.entry_point = inert(entry_point.or(operation).or(event).as_deref().unwrap_or(name)).into();
        site.caller =
            caller.map_or(UNKNOWN.into(), |frame| inert(&format!("{name} ({})", place(source, frame))).into());
        site
    }
}

/// A frame's source file and line, else its binary.
fn place(source: &Source, frame: &Frame) -> String {
    let path = if frame.file == 0 { source.tables.function_of(frame).path } else { frame.file };
    let file = base_name(source.tables.string(path));
    if frame.line == 0 { file.into() } else { format!("{file}:{}", frame.line) }
}

/// The sites of all ranks and runs. Those that read alike are one.
#[derive(Default)]
pub struct Sites {
    /// Each distinct site.
    pub all: Numbered<Site>,
    /// By run, stack, and for a counted call the function's string.
    known: FxHashMap<(usize, u32, Option<u32>), usize>,
}

impl Sites {
    /// The number of each of a message's sites, by the rank's id for it.
    pub(super) fn counted(&mut self, source: &Source, message: &mpi::Rank) -> FxHashMap<u32, usize> {
        let mut number = |site: &mpi::Site| {
            let known = self.known.entry((source.tables.index, site.stack, Some(site.function)));
            *known.or_insert_with(|| self.all.insert_full(Site::counted(source, site)).0)
        };
        message.sites.iter().map(|site| (site.id, number(site))).collect()
    }

    /// The number of the site of a sample inside MPI.
    pub(super) fn sampled(&mut self, source: &Source, stack: u32) -> usize {
        let known = self.known.entry((source.tables.index, stack, None));
        *known.or_insert_with(|| self.all.insert_full(Site::of(source, stack)).0)
    }

    /// Forgets the ids of a run that has ended.
    pub(super) fn end_run(&mut self, source: &Source) {
        self.known.retain(|key, _| key.0 != source.tables.index);
    }
}
