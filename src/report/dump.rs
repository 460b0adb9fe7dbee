//! What `dump` prints: every thread's stack once, with identical stacks put together.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::profile::names::{inert, program};
use crate::profile::{Feed, Profile, View};
use crate::recording::schema::{Batch, Sample, flag};

/// How many threads of a group the text lists by name.
const MOST_LISTED: usize = 8;

/// One moment of a process tree.
#[derive(Serialize)]
pub struct Dump {
    version: u32,
    /// The rarest first: in a job that hangs, that is the one to look at.
    stacks: Vec<Group>,
}

#[derive(Serialize)]
struct Group {
    threads: Vec<Thread>,
    /// Innermost first.
    frames: Vec<Frame>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Frame {
    text: String,
    name: String,
    path: Option<String>,
    line: Option<u32>,
}

#[derive(Serialize)]
struct Thread {
    pid: u32,
    program: String,
    rank: Option<u32>,
    tid: u32,
    name: String,
    state: &'static str,
    gil: bool,
    model: Option<Model>,
}

#[derive(Serialize)]
struct Model {
    model: Option<String>,
    step: Option<u64>,
    time: Option<f64>,
    agents: Option<u64>,
}

impl Dump {
    /// The `shown` ones of `samples`, whose definitions are all in `batch`.
    pub fn new(
        batch: &Batch,
        samples: &[Sample],
        shown: impl Iterator<Item = usize>,
        view: View,
        is_stopped: impl Fn(u32) -> bool,
    ) -> Result<Self> {
        let (mut profile, mut feed) = (Profile::new(view), Feed::default());
        profile.add(&mut feed, batch)?;
        let mut groups = BTreeMap::<Vec<Frame>, Vec<Thread>>::new();
        for index in shown {
            let sample = &samples[index];
            profile.reset();
            profile.count_again(&mut feed, &Batch { samples: vec![sample.clone()], ..Batch::default() }, 0);
            let calls = profile.calls();
            let frames =
                calls.nodes[1..].iter().rev().map(|node| &calls.frames[node.frame as usize]).map(|frame| Frame {
                    text: frame.text.clone(),
                    name: frame.name.to_string(),
                    path: (!frame.path.is_empty()).then(|| frame.path.to_string()),
                    line: (frame.line > 0).then_some(frame.line),
                });
            // A model's state is recorded only when it changes.
            let earlier = samples[..=index].iter().rev().filter(|it| it.model == sample.model);
            let of_process = |it: &&Sample| process_of(batch, it) == process_of(batch, sample);
            let states = || earlier.clone().filter(of_process).filter_map(|it| it.state.as_deref());
            let model = (sample.model != 0).then(|| Model {
                model: profile.analyses().model.models().pop().map(|model| model.model),
                step: sample.step,
                time: states().find_map(|state| state.time),
                agents: states().find_map(|state| state.agents),
            });
            let (thread, process) =
                (&batch.threads[sample.thread as usize - 1], &batch.processes[process_of(batch, sample)]);
            let still = if is_stopped(thread.tid) { "stopped" } else { "asleep" };
            groups.entry(frames.collect()).or_default().push(Thread {
                pid: process.pid,
                program: inert(program(&process.name, &process.command)).into_owned(),
                rank: process.rank,
                tid: thread.tid,
                name: inert(&thread.name).into_owned(),
                state: if sample.flags & flag::RUNNING != 0 { "running" } else { still },
                gil: sample.flags & flag::GIL != 0,
                model,
            });
        }
        let mut stacks = Vec::from_iter(groups.into_iter().map(|(frames, threads)| Group { threads, frames }));
        stacks.iter_mut().for_each(|group| group.threads.sort_by_key(|thread| (thread.rank, thread.tid)));
        stacks.sort_by_key(|group| (group.threads.len(), group.threads[0].tid));
        Ok(Self { version: 1, stacks })
    }

    /// Writes it as JSON.
    pub fn json(&self, out: &mut dyn Write) -> Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        Ok(writeln!(out)?)
    }

    /// Writes it for a person.
    pub fn text(&self, out: &mut dyn Write) -> Result<()> {
        for (index, group) in self.stacks.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            if group.threads.len() > 1 {
                writeln!(out, "{} threads with one stack:", group.threads.len())?;
            }
            for thread in group.threads.iter().take(MOST_LISTED) {
                writeln!(out, "{thread}")?;
            }
            if group.threads.len() > MOST_LISTED {
                writeln!(out, "and {} more, which --json lists", group.threads.len() - MOST_LISTED)?;
            }
            for run in group.frames.chunk_by(|one, next| one == next) {
                let times = if run.len() > 1 { format!("  ({} times)", run.len()) } else { String::new() };
                writeln!(out, "    {}{times}", run[0].text)?;
            }
        }
        Ok(())
    }
}

fn process_of(batch: &Batch, sample: &Sample) -> usize {
    batch.threads[sample.thread as usize - 1].process as usize - 1
}

impl std::fmt::Display for Thread {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let rank = self.rank.map_or(String::new(), |rank| format!("rank {rank}, "));
        write!(
            out,
            "{rank}process {} ({}), thread {} ({}): {}",
            self.pid, self.program, self.tid, self.name, self.state
        )?;
        if self.gil {
            write!(out, ", holds the GIL")?;
        }
        let Some(model) = &self.model else { return Ok(()) };
        let facts = [
            model.step.map(|step| format!("step {step}")),
            model.time.map(|time| format!("model time {time}")),
            model.agents.map(|agents| format!("{agents} agents")),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
        write!(out, "\n  {}: {facts}", model.model.as_deref().unwrap_or("model"))
    }
}
