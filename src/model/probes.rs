//! What the rules ask the sampler to read.

use std::sync::Arc;

use sampler::probe::{MEMBERS, Part, Probe, Probes, StatePaths};

use super::rules::{Role, Rule, Rules};
use crate::recording::schema::FunctionKind;

impl Probes for Rules {
    fn for_function(&self, file: &str, name: &str) -> Vec<Arc<Probe>> {
        let meaning = self.meaning(FunctionKind::Python, name, file);
        let shared = |&index: &usize| self.probes[index].get_or_init(|| Arc::new(probe(self.rule(index)))).clone();
        let mut probes: Vec<_> = meaning.rules.iter().map(shared).collect();
        // No rule after one that always applies is reached, and one that reads nothing matters only by coming first.
        probes.truncate(probes.iter().position(|probe| probe.only_if.is_none()).map_or(usize::MAX, |last| last + 1));
        probes.pop_if(|probe| {
            probe.part == Part::Other && probe.only_if.is_none() && probe.notes.is_empty() && probe.thread.is_none()
        });
        probes
    }
}

fn probe(rule: &Rule) -> Probe {
    let notes =
        [("method", &rule.method), (MEMBERS, &rule.members), ("reporter", &rule.reporter), ("point", &rule.point)];
    let state = &rule.state;
    Probe {
        part: match rule.role {
            Some(Role::Driver) => Part::Driver,
            Some(Role::Step | Role::Iteration) => Part::Step,
            Some(Role::Loop) => Part::Loop,
            Some(Role::Agent) => Part::Agent,
            Some(Role::Collect | Role::Event | Role::EntryPoint | Role::Operation) => Part::Operation,
            Some(Role::Run) => Part::Run,
            _ => Part::Other,
        },
        only_if: rule.role.map(Role::name).zip(rule.only_if.clone()),
        notes: notes.into_iter().filter_map(|(key, path)| Some((key, path.clone()?))).collect(),
        lasting: rule.lasting,
        model: rule.model.clone(),
        count: rule.count.clone(),
        agents: rule.agents.clone(),
        thread: rule.thread.clone(),
        state: Arc::new(StatePaths {
            time: state.time.clone(),
            agents: state.agents.clone(),
            created: state.created.clone(),
            classes: state.classes.clone(),
            class_size: state.class_size.clone(),
        }),
    }
}
