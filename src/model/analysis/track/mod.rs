//! Follows one model from sample to sample, and turns the moves of its counter into steps of known length.
//!
//! When the counter goes from `a` to `b`, the samples since it became `a` stand for `b - a` steps. That is exact in the
//! count whether a step outlasts many ticks or a tick many steps, and unbiased in the time.

mod state;

use super::places::{Line, Name, Phase, Place, Places, Sort};
use super::sizes::Sizes;
use super::tally::{Cost, Row, Tally};
use super::tick::Tick;
use crate::profile::Source;

/// One model.
#[derive(Default)]
pub struct Track {
    pub run: usize,
    pub last_seen_us: u64,
    together: usize,
    apart: Option<usize>,
    model: Name,
    point: Name,
    start: Start,
    /// The first and the last reading of its counter that came after a tick, before one could be made at a tick.
    later_steps: Option<(u64, u64)>,
    /// The step under way. Until the counter is first read, it gathers the samples for step 0.
    row: Row,
    row_state: RowState,
    /// The time of the ticks that were lost in it.
    missed_s: f64,
    /// The time since it was last seen to run. It counts against its steps a second only if it runs again.
    away_s: f64,
    /// The highest step that has been counted.
    counted_to: Option<u64>,
    agents: Option<u64>,
    /// Agents created and agents alive, at the last reading of both.
    turnover: Option<(u64, u64)>,
    sizes: Sizes,
    /// The site, the set and the step of the last sample in a loop.
    visit: Option<(u32, u32, u64)>,
    /// The line and the step of the collection of garbage under way, and its time so far.
    pause: Option<(Line, Option<u64>, Cost)>,
}

/// What is known of when a model began.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Start {
    /// It was running at its thread's first sample.
    #[default]
    BeforeTheSamples,
    /// Its thread did something else first.
    InView,
    /// Its thread imported modules or built a model first, so it is new unless it was loaded from a checkpoint.
    AfterStartUp,
    /// Its thread builds one model after another, so it began at step 1 just now.
    OneOfMany,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum RowState {
    /// The counter has not been read.
    #[default]
    Unnumbered,
    /// The step began before the samples did.
    Partial,
    /// It has all of its samples; `after_gap` if the step before it had none.
    Whole { after_gap: bool },
    /// It stands for all the steps before the counter was read.
    Early,
    /// The thread has left the model, and the step has been added to the tallies.
    Closed,
}

impl Track {
    pub fn new(together: usize, apart: Option<usize>, tick: &Tick, start: Start, tallies: &mut [Tally]) -> Self {
        let Place { model, point, .. } = tick.place;
        let track = Self { together, apart, model, point, start, run: tick.run, ..Self::default() };
        track.each(tallies, |tally| {
            tally.runs += 1;
            tally.expects_agents |= tick.place.expects_agents;
            tally.points.entry(point).or_default().runs += 1;
        });
        track
    }

    pub fn tallies(&self) -> impl Iterator<Item = usize> + use<> {
        [self.together].into_iter().chain(self.apart)
    }

    fn each(&self, tallies: &mut [Tally], mut change: impl FnMut(&mut Tally)) {
        self.tallies().for_each(|tally| change(&mut tallies[tally]));
    }

    /// Whether `tick` is of this model, and not of another with the same number in a later recording.
    pub fn continues_with(&self, tick: &Tick) -> bool {
        tick.place.model == self.model && tick.sample.step.is_none_or(|step| step.saturating_add(1) >= self.row.step)
    }

    pub fn add(&mut self, tick: &Tick, source: &Source, places: &mut Places, tallies: &mut [Tally]) {
        let (place, sample) = (&tick.place, tick.sample);
        let is_counting = place.spinning.is_none() && self.row_state != RowState::Unnumbered;
        self.away_s += if is_counting { tick.time_us.saturating_sub(self.last_seen_us) as f64 / 1e6 } else { 0.0 };
        let is_in_model = place.phase.is_profiled() || place.phase == Phase::Between;
        let since_s = if is_in_model { std::mem::take(&mut self.away_s) } else { 0.0 };
        if place.spinning.is_none() {
            (self.run, self.last_seen_us) = (tick.run, tick.time_us);
        }
        self.each(tallies, |tally| {
            *tally.costs.entry(tick.place_number).or_default() += tick.cost;
            tally.tick_s = tally.tick_s.max(tick.tick_s);
            tally.watched_s += since_s;
            tally.seen_s += tick.seen_s;
        });
        if place.spinning.is_some() {
            return;
        }
        if self.point == 0 && place.point != 0 {
            self.point = place.point;
            self.each(tallies, |tally| {
                tally.points.entry(0).or_default().runs -= 1;
                tally.points.entry(place.point).or_default().runs += 1;
            });
        }
        self.missed_s += if place.phase.is_profiled() { tick.missed_s } else { 0.0 };
        // Just after a step has been counted, the frame that ran it already shows the number of the next.
        match (sample.step, place.phase, self.counted_to) {
            (Some(step), Phase::Between, Some(counted)) if self.row_state != RowState::Unnumbered => {
                self.count(counted, step.saturating_sub(1), tallies);
            }
            (None, ..) | (_, Phase::Between, _) => {}
            (Some(step), ..) => self.move_to(step, tick, tallies),
        }
        if let Some(state) = &sample.state {
            self.read_state(state, tick, source, places, tallies);
        }
        self.follow_pause(tick, tallies);
        if !place.phase.is_profiled() {
            return;
        }
        if sample.agent_set != 0 {
            // The prober speaks of the outermost loop or agent, which an event or a grouping may be around.
            let mut sites = places.chains[place.chain].iter().map(|link| link.site);
            if let Some(site) = sites.find(|&site| matches!(places.sites[site].sort, Sort::Loop | Sort::Direct)) {
                self.follow_set(site, sample, tallies);
            }
        }
        if place.phase == Phase::Step {
            self.row.cost += tick.cost;
            let step = sample.step.or(sample.state.as_ref().and_then(|state| state.later_step));
            let is_doubtful = step.is_none_or(|step| step > self.row.step.max(1));
            self.row.doubtful_looks += if is_doubtful { tick.cost.looks } else { 0 };
        }
        match self.row.chains.iter_mut().find(|known| known.0 == place.chain) {
            Some(known) => known.1 += tick.cost,
            None => self.row.chains.push((place.chain, tick.cost)),
        }
        self.each(tallies, |tally| {
            let period = tally.timeline.at(tick.time_us);
            *period.sampled.entry(place.chain).or_default() += tick.cost;
            period.resident_kib = period.resident_kib.max(tick.resident_kib);
        });
    }

    fn move_to(&mut self, step: u64, tick: &Tick, tallies: &mut [Tally]) {
        let in_step = tick.place.phase == Phase::Step;
        if self.row_state == RowState::Unnumbered {
            self.number_first(step, in_step, tallies);
        } else if step > self.row.step {
            let (passed, state) = (step - self.row.step, tick.sample.state.as_deref());
            if let Some((state, created)) = state.zip(self.row.created).filter(|_| passed == 1) {
                let births = state.created.and_then(|now| now.checked_sub(created));
                let deaths = || births?.checked_add(self.row.agents?)?.checked_sub(state.agents?);
                self.row.turnover = births.zip(deaths());
            }
            self.close(passed, tallies);
            self.row_state = RowState::Whole { after_gap: passed > 1 || !in_step };
            (self.row.step, self.row.time, self.row.agents, self.row.created) = (step, None, None, None);
        }
        self.count(self.counted_to.unwrap_or(step.saturating_sub(u64::from(in_step))), step, tallies);
        // A thread that has left a model and not come back has run all of its last step.
        if tick.place.model == 0 && tick.place.phase != Phase::Beside && self.row.cost.looks > 1 {
            self.close(1, tallies);
            self.row_state = RowState::Closed;
        }
    }

    /// Counts the steps after `counted`, up to `step`.
    fn count(&mut self, counted: u64, step: u64, tallies: &mut [Tally]) {
        self.counted_to = Some(counted.max(step));
        if step > counted {
            self.each(tallies, |tally| {
                tally.steps_run = tally.steps_run.saturating_add(step - counted);
                let (first, last) = tally.steps.unwrap_or((u64::MAX, 0));
                tally.steps = Some((first.min(counted + 1), last.max(step)));
            });
        }
    }

    /// Has the samples so far stand for the first `steps` of a new model, or for as many as it was seen to reach.
    /// Without this, the shortest runs of a sweep would be missing from the mean.
    pub fn count_early_steps(&mut self, steps: Option<u64>, tallies: &mut [Tally]) {
        let (ends_at_a_tick, steps) = (steps.is_some(), steps.unwrap_or(self.later_steps.map_or(0, |later| later.1)));
        if self.start == Start::OneOfMany && self.counted_to.is_none() && steps > 0 {
            self.count(0, steps, tallies);
            self.row_state = RowState::Early;
            // From its start to the tick that read the counter, there was on average half a tick more than its samples.
            let sampled = self.row.cost.ticks as f64;
            let part = if ends_at_a_tick { sampled / (sampled + 0.5) } else { 1.0 };
            self.close((steps as f64 * part).round() as u64, tallies);
            self.row_state = RowState::Unnumbered;
        }
    }

    /// The counter has been read for the first time, some samples after the model was first seen.
    fn number_first(&mut self, step: u64, in_step: bool, tallies: &mut [Tally]) {
        let is_first_recording = self.counted_to.is_none();
        let (earlier, early_s) = (step.saturating_sub(u64::from(in_step)), self.row.cost.wall_s);
        // Samples that were read to be further on are of an earlier model at the same address.
        let is_first_step = step <= 1 && self.later_steps.is_none_or(|later| later.1 <= 1);
        if is_first_recording && self.start != Start::BeforeTheSamples && is_first_step {
            (self.row_state, self.counted_to) = (RowState::Whole { after_gap: false }, Some(0));
        } else {
            self.count_early_steps(Some(earlier), tallies);
            (self.row, self.row_state) = (Row::default(), RowState::Partial);
            // It had been sampled by the time of the first late reading. What it did before that was not watched.
            let unwatched = self.later_steps.map_or(earlier, |later| earlier.min(later.0.saturating_sub(1)));
            self.counted_to = self.counted_to.max(Some(unwatched));
            if is_first_recording && self.start == Start::AfterStartUp {
                self.each(tallies, |tally| tally.unseen_start = Some((unwatched, early_s)));
            }
        }
        self.row.step = step;
    }

    /// Stretches the row's samples over the ticks that were lost in it. `false` if too few are left to stand for it.
    fn make_up_for_lost_ticks(&mut self, tick_s: f64) -> bool {
        const MOST_STRETCH: f64 = 4.0;
        let missed_s = std::mem::take(&mut self.missed_s);
        if missed_s < 0.75 * tick_s {
            return true;
        }
        let stretch = 1.0 + missed_s / self.row.chains.iter().map(|chain| chain.1.wall_s).sum::<f64>();
        let costs = self.row.chains.iter_mut().map(|chain| &mut chain.1).chain([&mut self.row.cost]);
        for cost in costs.filter(|_| stretch <= MOST_STRETCH) {
            *cost =
                Cost { wall_s: cost.wall_s * stretch, cpu_s: cost.cpu_s * stretch, gc_s: cost.gc_s * stretch, ..*cost };
        }
        stretch <= MOST_STRETCH
    }

    /// Ends the row, whose samples stand for `steps` steps.
    fn close(&mut self, mut steps: u64, tallies: &mut [Tally]) {
        if !self.make_up_for_lost_ticks(tallies[self.together].tick_s) {
            (self.row_state, steps) = (RowState::Partial, 0);
        }
        let (state, time_us) = (self.row_state, self.last_seen_us);
        let is_one_step = 4 * std::mem::take(&mut self.row.doubtful_looks) <= self.row.cost.looks;
        self.row.resolved = match state {
            RowState::Whole { after_gap } => is_one_step && (self.row.cost.looks > 1 || (!after_gap && steps == 1)),
            _ => false,
        };
        // The first sample of a short step is as good as any other; that of a long one leaves out its start.
        let steps = match state {
            RowState::Whole { .. } if self.row.step > 0 => steps,
            RowState::Early => steps,
            RowState::Partial if steps > 1 && self.row.cost.looks <= 1 => steps,
            _ => 0,
        };
        let sizes = if steps > 0 { self.sizes.current() } else { Vec::new() };
        let row = &self.row;
        self.each(tallies, |tally| {
            if row.step > 0 && !row.chains.is_empty() && state != RowState::Closed {
                tally.keep_row(row);
            }
            let is_partial = state == RowState::Partial && row.cost.looks > 1 && is_one_step;
            if (row.resolved || is_partial) && tally.slowest.is_none_or(|slowest| row.cost.wall_s > slowest.1.wall_s) {
                tally.slowest = Some((row.step, row.cost, is_partial));
            }
            if steps == 0 {
                return;
            }
            let micros = (row.cost.wall_s * 1e6).round() as u64;
            // How the early time was spread over its steps is not known.
            for (micros, count) in [(micros, 1), (0, steps - 1)].into_iter().filter(|_| state != RowState::Early) {
                let known = tally.durations.entry(micros).or_default();
                *known = known.saturating_add(count);
            }
            let point = tally.points.entry(self.point).or_default();
            point.counted_steps = point.counted_steps.saturating_add(steps);
            point.counted_s += row.cost.wall_s;
            let period = tally.timeline.at(time_us);
            period.steps = period.steps.saturating_add(steps);
            period.widen(if state == RowState::Early { (1, steps) } else { (row.step, row.step) });
            period.in_steps += row.cost;
            row.chains.iter().for_each(|(chain, cost)| *period.chains.entry(*chain).or_default() += *cost);
            sizes.iter().for_each(|(group, size)| period.sizes.entry(*group).or_default().add(*size, steps as f64));
        });
        self.row.chains.clear();
        (self.row.cost, self.row.turnover) = (Cost::default(), None);
    }

    /// The recording has ended, or the model has.
    pub fn interrupt(&mut self, tallies: &mut [Tally]) {
        self.count_early_steps(None, tallies);
        if matches!(self.row_state, RowState::Partial | RowState::Whole { .. }) {
            self.row_state = RowState::Partial;
            self.close(0, tallies);
        }
        (self.row_state, self.turnover, self.pause, self.later_steps) = (RowState::Unnumbered, None, None, None);
        self.away_s = 0.0;
    }
}
