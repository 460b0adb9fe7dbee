//! Adds samples up in a model's terms, one at a time and in bounded memory. [`Analysis::models`] gives the results.

pub(super) mod hints;
mod operations;
mod places;
mod sizes;
mod summary;
mod tally;
mod tick;
mod timeline;
mod track;

use rustc_hash::FxHashMap;

use super::results::Model;
use super::rules::Category;
use crate::profile::{self, Seen, Source, View};
use crate::recording::schema::{Batch, flag};
use places::{ByStack, Name, Phase, Place, Places};
use tally::Tally;
use tick::Tick;
use track::{Start, Track};

/// Up to this many threads that run models of one class get a table each.
const MOST_APART: usize = 4;
/// Beyond this many models, those that were seen longest ago are taken to have ended.
const MOST_TRACKS: usize = 4096;
/// Stands for the class of a model whose rules know its events and nothing around them.
const EVENTS_ALONE: &str = "events";

/// The models in the samples so far.
#[derive(Default)]
pub struct Analysis {
    places: Places,
    /// By [`profile::Tables::index`].
    runs: FxHashMap<usize, Run>,
    tracks: FxHashMap<TrackKey, Track>,
    classes: FxHashMap<Name, Class>,
    tallies: Vec<Tally>,
    keeps_every_step: bool,
}

/// How many steps the samples span, summed over all models.
#[derive(Default)]
pub struct StepCount {
    /// A step that was sampled in part counts as that part.
    pub steps: f64,
    /// The time that was sampled, whether or not the view counts it.
    pub seconds: f64,
    /// How many separate runs of a model that time is in.
    pub runs: u64,
}

/// A model: its host, its process and its number there. Where models cannot be told apart, a thread stands for one.
type TrackKey = (Name, u32, Result<u32, u32>);

/// The tallies for the models of one class.
struct Class {
    together: usize,
    /// One for each thread, by its name and its place among the run's threads of that name; none once there are too many.
    apart: Option<Vec<((Name, usize), usize)>>,
}

#[derive(Default)]
struct Run {
    host: Name,
    places: ByStack,
    /// Whether the latest batch lost enough ticks for a gap between two samples to mean that.
    is_losing: bool,
    threads: Vec<Thread>,
    processes: Vec<Process>,
    /// The threads that have run each class of model, by the thread's name.
    runners: FxHashMap<(Name, Name), Vec<u32>>,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    seen: bool,
    last_us: u64,
    is_of_pool: bool,
    has_started_up: bool,
    /// Whether it has built a model after running another.
    builds_models: bool,
    /// The model that it ran last.
    model: Option<TrackKey>,
}

#[derive(Clone, Copy, Default)]
struct Process {
    /// The model that it ran last.
    model: Option<TrackKey>,
    startup_s: f64,
    import_s: f64,
    resident_kib: u64,
}

impl profile::Analysis for Analysis {
    fn batch(&mut self, source: &Source, batch: &Batch, view: &View) {
        self.keeps_every_step = view.timelines.by_step;
        let run = self.runs.entry(source.tables.index).or_default();
        run.host = self.places.name(&source.tables.run.host);
        run.threads.resize(source.tables.threads.len(), Thread::default());
        run.processes.resize(source.tables.processes.len(), Process::default());
        run.places.warm(batch.samples.iter().map(|sample| sample.stack));
        let lost = batch.losses.iter().fold(0u64, |sum, loss| sum.saturating_add(loss.ticks));
        run.is_losing = lost > batch.samples.len() as u64 / 50 && view.filter.steps.is_none();
        for resident in &batch.memory {
            run.processes[resident.process as usize].resident_kib = resident.kib;
        }
    }

    fn sample(&mut self, source: &Source, seen: Seen) {
        let (sample, tables) = (seen.sample, &source.tables);
        let Some(run) = self.runs.get_mut(&tables.index) else { return };
        let mut place_number = self.places.of_stack(source, &mut run.places, sample.stack);
        let recorded = &tables.threads[sample.thread as usize];
        let (thread, process) =
            (&mut run.threads[sample.thread as usize], &mut run.processes[recorded.process as usize]);
        let was_seen = std::mem::replace(&mut thread.seen, true);
        let since_us = sample.time_us.saturating_sub(std::mem::replace(&mut thread.last_us, sample.time_us));
        // Hand-written kernels cannot be unwound, so their stacks do not show that they are the pool's.
        match self.places.places[place_number].spinning {
            Some(_) => thread.is_of_pool = true,
            None if thread.is_of_pool && thread.model.is_none() => place_number = self.places.pool_work(),
            None => {}
        }
        let mut place = self.places.places[place_number];

        thread.has_started_up |=
            place.phase == Phase::Setup || (place.model == 0 && place.category == Some(Category::Import));
        thread.builds_models |= place.phase == Phase::Setup && thread.model.is_some();
        if place.in_event && place.model == 0 && thread.model.is_none() {
            place.model = self.places.name(EVENTS_ALONE);
        }
        let key = if place.model != 0 {
            let number = if sample.model == 0 { Err(recorded.tid) } else { Ok(sample.model) };
            (run.host, tables.processes[recorded.process as usize].pid, number)
        } else if let Some(key) = if place.spinning.is_some() { process.model } else { thread.model } {
            key
        } else {
            let is_working = seen.counted.is_some() && sample.flags & (flag::RUNNING | flag::RAN_LAST) != 0;
            if is_working && process.model.is_none() && place.spinning.is_none() {
                process.startup_s += seen.seconds;
                process.import_s += if place.category == Some(Category::Import) { seen.seconds } else { 0.0 };
            }
            return;
        };
        let mut tick = Tick::new(source, seen, place_number, place, process.resident_kib);
        if run.is_losing && was_seen {
            tick.missed_s = since_us as f64 / 1e6 - seen.seconds;
        }
        if place.model != 0 {
            let startup = (std::mem::take(&mut process.startup_s), std::mem::take(&mut process.import_s));
            let left = thread.model.replace(key).filter(|left| *left != key);
            process.model = Some(key);
            let start = match was_seen {
                false => Start::BeforeTheSamples,
                true if place.in_run || thread.builds_models => Start::OneOfMany,
                true if thread.has_started_up => Start::AfterStartUp,
                true => Start::InView,
            };
            if let Some(track) = left.and_then(|left| self.tracks.get_mut(&left)) {
                track.count_early_steps(None, &mut self.tallies);
            }
            if !self.tracks.get(&key).is_some_and(|track| track.continues_with(&tick)) {
                self.start_track(key, source, &tick, start);
                for tally in self.tracks[&key].tallies() {
                    self.tallies[tally].startup_s += startup.0;
                    self.tallies[tally].import_s += startup.1;
                }
            }
        }
        if let Some(track) = self.tracks.get_mut(&key) {
            track.add(&tick, source, &mut self.places, &mut self.tallies);
        }
    }

    fn end_run(&mut self, source: &Source) {
        if self.runs.remove(&source.tables.index).is_some_and(|run| run.threads.iter().any(|it| it.model.is_some())) {
            let mut ended: Vec<_> = self.tracks.values_mut().filter(|it| it.run == source.tables.index).collect();
            ended.sort_by_key(|track| track.last_seen_us);
            ended.into_iter().for_each(|track| track.interrupt(&mut self.tallies));
        }
    }
}

impl Analysis {
    fn start_track(&mut self, key: TrackKey, source: &Source, tick: &Tick, start: Start) {
        if self.tracks.len() >= MOST_TRACKS {
            let mut times: Vec<_> = self.tracks.values().map(|track| track.last_seen_us).collect();
            let middle = *times.select_nth_unstable(MOST_TRACKS / 2).1;
            let ended = self.tracks.extract_if(|_, track| track.last_seen_us <= middle);
            ended.for_each(|(_, mut track)| track.interrupt(&mut self.tallies));
        }
        let (together, apart) = self.tallies_for(source, tick.sample.thread, &tick.place);
        if let Some(mut replaced) = self.tracks.insert(key, Track::new(together, apart, tick, start, &mut self.tallies))
        {
            replaced.interrupt(&mut self.tallies);
        }
    }

    /// The tally of all models of a class, and that of those on one thread while there are few enough.
    fn tallies_for(&mut self, source: &Source, thread: u32, place: &Place) -> (usize, Option<usize>) {
        let (tallies, every_step) = (&mut self.tallies, self.keeps_every_step);
        let mut new_tally = |thread: Option<String>| {
            tallies.push(Tally::new(place.model, thread, every_step));
            tallies.len() - 1
        };
        let class = self.classes.entry(place.model);
        let class = class.or_insert_with(|| Class { together: new_tally(None), apart: Some(Vec::new()) });
        let (Some(apart), Some(run)) = (&mut class.apart, self.runs.get_mut(&source.tables.index)) else {
            return (class.together, None);
        };
        let recorded = &source.tables.threads[thread as usize];
        let name = self.places.name(&recorded.name);
        let runners = run.runners.entry((place.model, name)).or_default();
        if !runners.contains(&recorded.tid) {
            runners.push(recorded.tid);
        }
        let lane = (name, runners.iter().take_while(|tid| **tid != recorded.tid).count());
        let known = apart.iter().find(|known| known.0 == lane).map(|known| known.1);
        if place.point != 0 || (known.is_none() && apart.len() == MOST_APART) {
            class.apart = None;
            return (class.together, None);
        }
        let own = known.unwrap_or_else(|| {
            let own = new_tally(Some(format!("{} ({})", self.places.names[name], recorded.tid)));
            apart.push((lane, own));
            own
        });
        (class.together, Some(own))
    }

    /// Every model that was seen in a step or an event, the costliest first, without [`Model::steps`]. The time that
    /// this takes does not grow with the recording.
    pub fn models(&self) -> Vec<Model> {
        self.results(false)
    }

    /// The same with their steps.
    pub fn models_with_steps(&self) -> Vec<Model> {
        self.results(true)
    }

    /// For costs that are to be given for one step.
    pub fn step_count(&self) -> StepCount {
        let mut count = StepCount::default();
        for tally in self.classes.values().map(|class| &self.tallies[class.together]) {
            count.steps += summary::steps_sampled(tally, &self.places);
            count.seconds += tally.seen_s;
            count.runs += tally.runs;
        }
        count
    }

    fn results(&self, with_steps: bool) -> Vec<Model> {
        let shown = self.classes.values().flat_map(|class| match &class.apart {
            Some(apart) if apart.len() > 1 && !self.tallies[class.together].is_sweep() => {
                apart.iter().map(|it| it.1).collect()
            }
            _ => vec![class.together],
        });
        let mut models: Vec<_> =
            shown.filter_map(|tally| summary::of(&self.tallies[tally], &self.places, with_steps)).collect();
        models.sort_by(|one, other| {
            other.profiled_wall_s.total_cmp(&one.profiled_wall_s).then(one.model.cmp(&other.model))
        });
        models
    }
}

impl Phase {
    /// Whether time here is part of what shares are taken of.
    fn is_profiled(self) -> bool {
        matches!(self, Self::Step | Self::Beside)
    }
}
