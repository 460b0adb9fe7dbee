//! The one profile type, which every view reads. It is fed batch by batch, from files or from a live sampler.

mod analyses;
mod calls;
mod facts;
mod folded;
mod frames;
mod input;
pub mod names;
mod source;
mod stacks;
mod tables;
mod threads;
mod timeline;
mod tree;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result};

pub use analyses::{Analyses, Analysis, Seen};
pub use calls::{Calls, Edge, Frame, Node};
pub use frames::Origin;
pub use input::Input;
pub use source::Source;
pub use tables::{MAX_DEPTH, Tables};
pub use threads::{ProcessInfo, ThreadInfo};
pub use timeline::{Point, Timeline};
pub use view::{Filter, Timelines, View, Who};

use crate::recording::schema::{Batch, Run, Sample};
use source::Meanings;
use stacks::Stacks;
use threads::{Members, Threads};

/// More notices than this are counted and not kept: a job of a thousand ranks may have one for each.
const MOST_NOTICES: usize = 12;

/// One stream of batches, such as a file. Several can feed a profile in turns.
#[derive(Default)]
pub struct Feed {
    run: Option<(Source, Members)>,
    /// How long the run had lasted before the latest batch, and after it.
    batch_us: Range<u64>,
}

impl Feed {
    /// The run that the latest batch belonged to.
    pub fn source(&self) -> Option<&Source> {
        self.run.as_ref().map(|run| &run.0)
    }
}

/// What has been counted.
#[derive(Default)]
struct Counts {
    /// Ticks by stack, at the profile's rate.
    ticks: Vec<f64>,
    /// Ticks in the input, whether or not the view counts them.
    offered: u64,
    lost: BTreeMap<String, u64>,
    /// The period counted of each run, in microseconds since the Unix epoch.
    periods: BTreeMap<usize, Range<u64>>,
    by_time: Timeline,
    by_step: Timeline,
}

/// Samples added up under one [`View`].
#[derive(Default)]
pub struct Profile {
    view: View,
    stacks: Stacks,
    meanings: Meanings,
    threads: Threads,
    counts: Counts,
    analyses: Analyses,
    runs: usize,
    /// The lowest and the highest rate of any run.
    rates: Option<(f64, f64)>,
    engines: BTreeSet<String>,
    notices: Vec<String>,
    notices_left_out: usize,
}

impl Profile {
    /// An empty profile.
    pub fn new(view: View) -> Self {
        Self { view, ..Self::default() }
    }

    /// Takes the next batch of `feed`.
    pub fn add(&mut self, feed: &mut Feed, batch: &Batch) -> Result<()> {
        if let Some(run) = &batch.run {
            self.end(feed);
            feed.run = Some((self.start_run(run)?, Members::default()));
        }
        let (source, members) = feed.run.as_mut().context("it has samples before the start of a run")?;
        source.define(batch, &self.view, &mut self.stacks, &mut self.meanings)?;
        self.threads.define(members, &source.tables, &self.view, &mut self.stacks);
        source.wanted_processes.extend(members.processes[source.wanted_processes.len()..].iter().map(|it| it.1));
        self.engines.extend(batch.engines.iter().map(|engine| names::inert(engine).into_owned()));
        batch.notices.iter().for_each(|notice| self.notice(notice));
        feed.batch_us = feed.batch_us.end..feed.batch_us.end.max(batch.elapsed_us);
        self.count_again(feed, batch, feed.batch_us.start);
        Ok(())
    }

    /// Says that `feed` has no more batches.
    pub fn end(&mut self, feed: &mut Feed) {
        if let Some((source, _)) = std::mem::take(feed).run {
            self.analyses.wanted(&self.view).for_each(|analysis| analysis.end_run(&source));
        }
    }

    /// Forgets all samples and keeps all definitions, so that feeds can go on.
    pub fn reset(&mut self) {
        (self.counts, self.analyses) = Default::default();
        self.threads.threads.iter_mut().for_each(|thread| thread.ticks = 0.0);
    }

    /// Counts a batch of `feed`'s current run that has been added before. After [`Self::reset`], doing so with the
    /// latest batches gives a window. `from_us` is the `elapsed_us` of the batch before it.
    pub fn count_again(&mut self, feed: &mut Feed, batch: &Batch, from_us: u64) {
        let Some((source, members)) = &mut feed.run else { return };
        self.analyses.wanted(&self.view).for_each(|analysis| analysis.batch(source, batch, &self.view));
        let whole = source.tables.unix_us(from_us)..source.tables.unix_us(batch.elapsed_us);
        let period = self.view.filter.period.clone().unwrap_or(0..u64::MAX);
        let part = whole.start.max(period.start)..whole.end.min(period.end);
        if part.start <= part.end && members.any_counts() {
            let so_far = self.counts.periods.entry(source.tables.index).or_insert(part.clone());
            *so_far = so_far.start.min(part.start)..so_far.end.max(part.end);
            for loss in &batch.losses {
                let lost = self.counts.lost.entry(names::inert(&loss.cause).into_owned()).or_default();
                *lost = lost.saturating_add(loss.ticks);
            }
        }

        // Most of these miss the cache. In a loop this short the misses overlap, and below they would come in turn.
        let counts = batch.samples.iter().filter_map(|it| self.counts.ticks.get(source.shown(it.stack) as usize));
        std::hint::black_box(counts.fold(0, |all, ticks| all | ticks.to_bits()));
        for timeline in [&self.counts.by_time, &self.counts.by_step] {
            timeline.prefetch(batch.samples.iter().map(|it| source.shown(it.stack)));
        }

        let tick_s = 1.0 / source.tables.run.rate_hz;
        let worth = self.rate_hz().unwrap_or(0.0) / source.tables.run.rate_hz;
        for sample in &batch.samples {
            self.counts.offered += u64::from(sample.ticks);
            let Some(member) = members.thread(sample.thread) else { continue };
            let (first_us, ticks) = within(&self.view.filter, &source.tables, sample, tick_s * 1e6);
            let is_outside = self.view.filter.in_steps && !source.scope(sample.stack).in_step();
            if ticks == 0 || is_outside || !self.view.filter.has_step(sample.step) {
                continue;
            }
            let stack = source.resolve(sample, &self.view, &mut self.stacks);
            let counted =
                stack.map(|stack| if member.root == 0 { stack } else { self.stacks.graft(member.root, stack) });
            if let Some(stack) = counted {
                let point = Point { at: first_us, thread: member.index, stack, ticks: f64::from(ticks) * worth };
                self.count(point, sample.step);
            }
            let seen = Seen { sample, ticks, seconds: f64::from(ticks) * tick_s, counted };
            self.analyses.wanted(&self.view).for_each(|analysis| analysis.sample(source, seen));
        }
    }

    #[inline]
    fn count(&mut self, point: Point, step: Option<u64>) {
        if self.counts.ticks.len() <= point.stack as usize {
            self.counts.ticks.resize(self.stacks.tree.links.len(), 0.0);
        }
        self.counts.ticks[point.stack as usize] += point.ticks;
        self.threads.threads[point.thread as usize].ticks += point.ticks;
        if self.view.timelines.by_time {
            self.counts.by_time.push(point);
        }
        if self.view.timelines.by_step {
            self.counts.by_step.push(Point { at: step.map_or(0, |step| step.saturating_add(1)), ..point });
        }
    }

    /// Ticks are kept at the highest rate of any run, so that each stands for the same time.
    fn start_run(&mut self, run: &Run) -> Result<Source> {
        let source = Source::new(self.runs, run, &self.view, &mut self.meanings)?;
        self.runs += 1;
        let (lowest, highest) = self.rates.unwrap_or((run.rate_hz, run.rate_hz));
        self.rates = Some((lowest.min(run.rate_hz), highest.max(run.rate_hz)));
        if run.rate_hz > highest {
            let factor = run.rate_hz / highest;
            self.counts.ticks.iter_mut().for_each(|ticks| *ticks *= factor);
            self.threads.threads.iter_mut().for_each(|thread| thread.ticks *= factor);
            self.counts.by_time.scale(factor);
            self.counts.by_step.scale(factor);
        }
        Ok(source)
    }

    /// Adds something that the reader of a report should know.
    pub fn notice(&mut self, notice: &str) {
        let notice = names::inert(notice);
        if self.notices.iter().any(|known| *known == notice) {
            return;
        }
        if self.notices.len() < MOST_NOTICES {
            self.notices.push(notice.into_owned());
        } else {
            self.notices_left_out += 1;
            self.notices.truncate(MOST_NOTICES);
            self.notices.push(format!("and {} more like these", self.notices_left_out));
        }
    }

    /// The call tree, as the view asks for it. This takes time in proportion to the number of distinct stacks.
    pub fn calls(&self) -> Calls {
        self.calls_with(self.view.lines)
    }

    /// The same, with frames split by line or not whatever the view says.
    pub fn calls_with(&self, lines: bool) -> Calls {
        let (frames, frame_of) = self.stacks.frames.shown(lines);
        let mut rounder = Rounder::default();
        let mut ticks: Vec<u64> = self.counts.ticks.iter().map(|&ticks| rounder.whole(ticks)).collect();
        ticks.resize(self.stacks.tree.links.len(), 0);
        let calls = Calls::new(frames, &self.stacks.tree.links, &ticks, |site| frame_of[site as usize]).with_totals();
        if self.view.collapse_recursion { calls.without_recursion() } else { calls }
    }

    /// A [`Frame::function`], without a line.
    pub fn function(&self, function: u32) -> Frame {
        self.stacks.frames.whole(function)
    }

    /// What it was asked to count and show.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The model and MPI analyses.
    pub fn analyses(&self) -> &Analyses {
        &self.analyses
    }

    /// Every thread of every run.
    pub fn threads(&self) -> &[ThreadInfo] {
        &self.threads.threads
    }

    /// A thread and its process, in words.
    pub fn thread_title(&self, thread: u32) -> String {
        let thread = &self.threads()[thread as usize];
        let process = &self.processes()[thread.process as usize];
        if process.pid == 0 { process.program.clone() } else { format!("{}, {}", process.title(), thread.title()) }
    }

    /// Every process of every run.
    pub fn processes(&self) -> &[ProcessInfo] {
        &self.threads.processes
    }

    /// Samples by thread and time; empty unless the view asks for it.
    pub fn by_time(&self) -> &Timeline {
        &self.counts.by_time
    }

    /// Samples by thread and step; empty unless the view asks for it.
    pub fn by_step(&self) -> &Timeline {
        &self.counts.by_step
    }
}

/// The first of a sample's ticks that lies in the filter's period, and how many do.
fn within(filter: &Filter, tables: &Tables, sample: &Sample, tick_us: f64) -> (u64, u32) {
    let last_us = tables.unix_us(sample.time_us);
    // How many of the ticks are at or after a time.
    let from = |time_us: u64| match last_us.checked_sub(time_us) {
        Some(back_us) => sample.ticks.min(((back_us as f64 / tick_us) as u32).saturating_add(1)),
        None => 0,
    };
    let (started, ended) = filter.period.as_ref().map_or((sample.ticks, 0), |it| (from(it.start), from(it.end)));
    (last_us.saturating_sub((f64::from(started.saturating_sub(1)) * tick_us) as u64), started.saturating_sub(ended))
}

/// Makes whole numbers of ticks, carrying each remainder to the next so that sums stay right.
#[derive(Default)]
pub struct Rounder {
    carried: f64,
}

impl Rounder {
    /// `ticks` as a whole number, which is 0 only for 0.
    pub fn whole(&mut self, ticks: f64) -> u64 {
        if ticks == 0.0 {
            return 0;
        }
        let whole = (ticks + self.carried).round().max(1.0);
        self.carried += ticks - whole;
        whole as u64
    }
}
