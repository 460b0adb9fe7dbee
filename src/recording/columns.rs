//! What happened during a batch, with the samples stored as columns of small numbers.

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::schema::{Batch, ModelState, Population, Sample};

/// A batch without its definitions. A column's last value repeats to the end, and an empty column is all zeros.
/// An optional number is stored plus 1, or as 0 for none.
#[derive(Message)]
struct Events {
    /// Everything that has no column.
    #[prost(message, required, tag = "1")]
    rest: Batch,
    /// Each less the one before and less `mean_gap`; the first counts from the batch's `elapsed_us`.
    /// This column is always whole.
    #[prost(sint64, repeated, tag = "2")]
    times: Vec<i64>,
    #[prost(uint32, repeated, tag = "3")]
    threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    stacks: Vec<u32>,
    /// Less 1.
    #[prost(uint32, repeated, tag = "5")]
    ticks: Vec<u32>,
    #[prost(uint32, repeated, tag = "6")]
    flags: Vec<u32>,
    /// Each less the one before.
    #[prost(sint64, repeated, tag = "7")]
    steps: Vec<i64>,
    #[prost(uint32, repeated, tag = "8")]
    models: Vec<u32>,
    /// A [`States`] message, or nothing. Many views need not decode it.
    #[prost(bytes = "vec", tag = "9")]
    states: Vec<u8>,
    #[prost(sint64, tag = "10")]
    mean_gap: i64,
    /// Times are in milliseconds, not microseconds.
    #[prost(bool, tag = "11")]
    coarse: bool,
    #[prost(uint32, repeated, tag = "12")]
    agent_sets: Vec<u32>,
    /// Each less the one before.
    #[prost(sint64, repeated, tag = "13")]
    set_sizes: Vec<i64>,
}

/// The models' states, which only some samples have.
#[derive(Message)]
struct States {
    /// The row of each one's sample, less the one before. This column is always whole.
    #[prost(sint64, repeated, tag = "1")]
    rows: Vec<i64>,
    /// The clock's bits, exclusive-or those before, with the bytes reversed: round numbers end in zeros.
    #[prost(uint64, repeated, tag = "2")]
    clocks: Vec<u64>,
    /// Each less the one before.
    #[prost(sint64, repeated, tag = "3")]
    agents: Vec<i64>,
    /// Each less the one before.
    #[prost(sint64, repeated, tag = "4")]
    created: Vec<i64>,
    /// How many classes each has.
    #[prost(uint32, repeated, tag = "5")]
    class_counts: Vec<u32>,
    /// The classes of all, each less the latest in the same place of a state's list.
    #[prost(sint64, repeated, tag = "6")]
    classes: Vec<i64>,
    /// Their agents, likewise. This column is always whole.
    #[prost(sint64, repeated, tag = "7")]
    class_agents: Vec<i64>,
    /// Each less the one before.
    #[prost(sint64, repeated, tag = "8")]
    later_steps: Vec<i64>,
}

fn column<T: Copy + Default + PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<T> = values.collect();
    while values.last().is_some_and(|&last| last == values.iter().rev().nth(1).copied().unwrap_or_default()) {
        values.pop();
    }
    values
}

fn at<T: Copy + Default>(column: &[T], row: usize) -> T {
    column.get(row).or(column.last()).copied().unwrap_or_default()
}

fn differences(mut last: u64, values: impl Iterator<Item = u64>) -> impl Iterator<Item = i64> {
    values.map(move |value| value.wrapping_sub(std::mem::replace(&mut last, value)) as i64)
}

fn optional_differences(values: impl Iterator<Item = Option<u64>>) -> Vec<i64> {
    column(differences(0, values.map(|value| value.map_or(0, |value| value.wrapping_add(1)))))
}

/// Undoes [`optional_differences`], for rows in order.
fn optional_sums(column: &[i64]) -> impl FnMut(usize) -> Option<u64> {
    let mut sum = 0u64;
    move |row| {
        sum = sum.wrapping_add_signed(at(column, row));
        sum.checked_sub(1)
    }
}

fn time_unit_us(coarse: bool) -> u64 {
    if coarse { 1000 } else { 1 }
}

/// Encodes `batch`, whose definitions have been taken out. Gives nothing where nothing happened.
/// With `coarse`, the times of samples are cut to the millisecond.
pub fn encode(mut batch: Batch, elapsed_us: u64, coarse: bool) -> Vec<u8> {
    if batch == Batch::default() {
        return Vec::new();
    }
    let (samples, unit) = (std::mem::take(&mut batch.samples), time_unit_us(coarse));
    let each = || samples.iter();
    let gaps = || differences(elapsed_us / unit, each().map(|sample| sample.time_us / unit));
    let mean_gap = gaps().skip(1).fold(0, i64::wrapping_add) / (samples.len() as i64 - 1).max(1);
    Events {
        rest: batch,
        times: gaps().map(|gap| gap.wrapping_sub(mean_gap)).collect(),
        threads: column(each().map(|sample| sample.thread)),
        stacks: column(each().map(|sample| sample.stack)),
        ticks: column(each().map(|sample| sample.ticks.wrapping_sub(1))),
        flags: column(each().map(|sample| sample.flags)),
        steps: optional_differences(each().map(|sample| sample.step)),
        models: column(each().map(|sample| sample.model)),
        states: States::of(&samples).encode_to_vec(),
        mean_gap,
        coarse,
        agent_sets: column(each().map(|sample| sample.agent_set)),
        set_sizes: optional_differences(each().map(|sample| sample.set_size.map(u64::from))),
    }
    .encode_to_vec()
}

/// The batch that [`encode`] was given.
pub fn decode(bytes: &[u8], elapsed_us: u64, with_states: bool) -> Result<Batch> {
    let mut events = Events::decode(bytes)?;
    let (mut batch, unit) = (std::mem::take(&mut events.rest), time_unit_us(events.coarse));
    let (mut time, mut step, mut set_size) =
        (elapsed_us / unit, optional_sums(&events.steps), optional_sums(&events.set_sizes));
    let sample = |(row, gap): (usize, &i64)| {
        time = time.wrapping_add_signed(gap.wrapping_add(events.mean_gap));
        Sample {
            thread: at(&events.threads, row),
            time_us: time.saturating_mul(unit),
            stack: at(&events.stacks, row),
            ticks: at(&events.ticks, row).wrapping_add(1),
            flags: at(&events.flags, row),
            step: step(row),
            model: at(&events.models, row),
            agent_set: at(&events.agent_sets, row),
            set_size: set_size(row).map(|size| size as u32),
            state: None,
        }
    };
    batch.samples = events.times.iter().enumerate().map(sample).collect();
    if with_states {
        States::decode(&events.states[..])?.give_to(&mut batch.samples)?;
    }
    Ok(batch)
}

/// Stands for no clock. It is the bits of a NaN.
const NO_CLOCK: u64 = u64::MAX;

impl States {
    fn of(samples: &[Sample]) -> Self {
        let each = || samples.iter().filter_map(|sample| sample.state.as_deref());
        let rows = samples.iter().zip(0..).filter_map(|(sample, row)| sample.state.as_ref().map(|_| row));
        let (clocks, mut last) = (each().map(|state| state.time.map_or(NO_CLOCK, f64::to_bits)), 0);
        let by_class = |value: fn(&Population) -> u64| {
            let mut latest = vec![0; each().map(|state| state.classes.len()).max().unwrap_or(0)];
            let values = each().flat_map(|state| state.classes.iter().map(value).enumerate());
            values
                .map(|(place, it)| it.wrapping_sub(std::mem::replace(&mut latest[place], it)) as i64)
                .collect::<Vec<_>>()
        };
        Self {
            rows: differences(0, rows).collect(),
            clocks: column(clocks.map(|bits| (bits ^ std::mem::replace(&mut last, bits)).swap_bytes())),
            agents: optional_differences(each().map(|state| state.agents)),
            created: optional_differences(each().map(|state| state.created)),
            class_counts: column(each().map(|state| state.classes.len() as u32)),
            classes: column(by_class(|it| it.class.into()).into_iter()),
            class_agents: by_class(|it| it.agents),
            later_steps: optional_differences(each().map(|state| state.later_step)),
        }
    }

    fn give_to(&self, samples: &mut [Sample]) -> Result<()> {
        let (mut row, mut clock) = (0u64, 0);
        let (mut agents, mut created) = (optional_sums(&self.agents), optional_sums(&self.created));
        let mut later_step = optional_sums(&self.later_steps);
        let (mut changes, mut latest) = (self.class_agents.iter().enumerate(), Vec::new());
        for (index, &gap) in self.rows.iter().enumerate() {
            row = row.wrapping_add_signed(gap);
            clock ^= at(&self.clocks, index).swap_bytes();
            let count = at(&self.class_counts, index) as usize;
            ensure!(count <= changes.len(), "a model's state lacks its classes");
            latest.resize(latest.len().max(count), Population::default());
            for (population, (row, &agents)) in latest[..count].iter_mut().zip(&mut changes) {
                population.class = population.class.wrapping_add(at(&self.classes, row) as u32);
                population.agents = population.agents.wrapping_add_signed(agents);
            }
            samples.get_mut(row as usize).context("a model's state has no sample")?.state =
                Some(Box::new(ModelState {
                    time: (clock != NO_CLOCK).then(|| f64::from_bits(clock)),
                    agents: agents(index),
                    created: created(index),
                    classes: latest[..count].to_vec(),
                    later_step: later_step(index),
                }));
        }
        Ok(())
    }
}
