//! What a track follows beside steps: the population, the sets that loops visit, and the collector's pauses.

use super::{RowState, Track};
use crate::model::analysis::places::{Phase, Places};
use crate::model::analysis::tally::{Cost, Group, Tally, Visits};
use crate::model::analysis::tick::Tick;
use crate::profile::Source;
use crate::recording::schema::{ModelState, Sample};

impl Track {
    pub(super) fn read_state(
        &mut self,
        state: &ModelState,
        tick: &Tick,
        source: &Source,
        places: &mut Places,
        tallies: &mut [Tally],
    ) {
        if tick.sample.step == Some(self.row.step) && self.row.chains.is_empty() {
            (self.row.time, self.row.agents, self.row.created) = (state.time, state.agents, state.created);
        }
        if let Some(step) = state.later_step.filter(|_| self.row_state == RowState::Unnumbered) {
            // Between steps, the reading may be of one that ended long ago.
            let first = step.saturating_add(u64::from(tick.place.phase != Phase::Step));
            self.later_steps = Some((self.later_steps.map_or(first, |later| later.0), step));
        }
        let (agents_before, turnover_before) = (self.agents, self.turnover);
        self.agents = state.agents.or(self.agents);
        // A reading made after its tick can be ahead of the next tick's, and the births between them count once.
        let is_later = |now: &(u64, u64)| turnover_before.is_none_or(|before| now.0 >= before.0);
        self.turnover = state.created.zip(state.agents).filter(is_later).or(self.turnover);
        if let Some(agents) = state.agents {
            self.resize(Group::All, agents, tallies);
        }
        if !state.classes.is_empty() {
            self.resize(Group::Classes, 1, tallies);
            for population in &state.classes {
                self.resize(
                    Group::Class(places.name(source.tables.string(population.class))),
                    population.agents,
                    tallies,
                );
            }
        }
        self.each(tallies, |tally| {
            if let Some(time) = state.time {
                tally.times = Some(tally.times.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
            }
            match (agents_before, state.agents) {
                (None, Some(agents)) => [&mut tally.agents_first, &mut tally.agents_last]
                    .into_iter()
                    .for_each(|it| it.add(agents as f64, 1.0)),
                (Some(before), Some(agents)) => tally.agents_last.sum += agents as f64 - before as f64,
                (_, None) => {}
            }
            if let Some((now, before)) = self.turnover.zip(turnover_before.or(self.turnover)) {
                let (births, growth) = tally.turnover.unwrap_or_default();
                let births = births.saturating_add(now.0.saturating_sub(before.0));
                tally.turnover = Some((births, growth.wrapping_add(now.1.wrapping_sub(before.1) as i64)));
            }
        });
    }

    fn resize(&mut self, group: Group, size: u64, tallies: &mut [Tally]) {
        if self.sizes.set(group, size) {
            self.each(tallies, |tally| _ = tally.sizes.insert(group, size));
        }
    }

    pub(super) fn follow_set(&mut self, site: u32, sample: &Sample, tallies: &mut [Tally]) {
        if let Some(size) = sample.set_size {
            self.resize(Group::Set(site), size.into(), tallies);
        }
        let before = std::mem::replace(&mut self.visit, sample.step.map(|step| (site, sample.agent_set, step)));
        let same_step = before.filter(|before| before.0 == site && Some(before.2) == sample.step);
        self.each(tallies, |tally| {
            let visits = tally.visits.entry(site).or_default();
            if visits.different.len() < Visits::MANY && !visits.different.contains(&sample.agent_set) {
                visits.different.push(sample.agent_set);
            }
            match same_step {
                Some((_, set, _)) if set == sample.agent_set => visits.agreed += 1,
                Some(_) => visits.differed += 1,
                None => {}
            }
        });
    }

    pub(super) fn follow_pause(&mut self, tick: &Tick, tallies: &mut [Tally]) {
        // The collector's own frames differ from tick to tick, but not the line that set it off.
        let (line, step) = (tick.place.line, tick.sample.step);
        let so_far = self.pause.take().filter(|pause| (pause.0, pause.1) == (line, step));
        if tick.cost.gc_s > 0.0 && tick.place.phase.is_profiled() {
            let mut cost = so_far.map_or(Cost::default(), |pause| pause.2);
            cost += tick.cost;
            self.pause = Some((line, step, cost));
            self.each(tallies, |tally| {
                if cost.wall_s > tally.longest_gc.wall_s {
                    tally.longest_gc = cost;
                }
            });
        }
    }
}
