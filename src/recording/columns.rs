//! What happened during a batch, with the samples stored as columns of small numbers.

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::schema::{Batch, ModelState, Sample};

/// A batch without its definitions. A column that would hold only zeros is left out.
#[derive(Message)]
struct Events {
    /// Everything that has no column.
    #[prost(message, required, tag = "1")]
    rest: Batch,
    /// Each less the one before; the first less the batch's `elapsed_us`.
    #[prost(sint64, repeated, tag = "2")]
    times: Vec<i64>,
    /// Each less the one before.
    #[prost(sint64, repeated, tag = "3")]
    threads: Vec<i64>,
    #[prost(uint32, repeated, tag = "4")]
    stacks: Vec<u32>,
    /// Less 1.
    #[prost(uint32, repeated, tag = "5")]
    ticks: Vec<u32>,
    #[prost(uint32, repeated, tag = "6")]
    flags: Vec<u32>,
    /// The step plus 1, or 0 for none; each less the one before.
    #[prost(sint64, repeated, tag = "7")]
    steps: Vec<i64>,
    #[prost(uint32, repeated, tag = "8")]
    models: Vec<u32>,
    /// Each less the one before.
    #[prost(sint64, repeated, tag = "9")]
    agent_sets: Vec<i64>,
    /// As the steps.
    #[prost(sint64, repeated, tag = "10")]
    set_sizes: Vec<i64>,
    /// The rows of the samples that have a state.
    #[prost(uint32, repeated, tag = "11")]
    state_rows: Vec<u32>,
    #[prost(message, repeated, tag = "12")]
    states: Vec<ModelState>,
}

fn column<T: Default + PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    let values: Vec<T> = values.collect();
    if values.iter().all(|value| *value == T::default()) { Vec::new() } else { values }
}

fn differences(mut last: u64, values: impl Iterator<Item = u64>) -> impl Iterator<Item = i64> {
    values.map(move |value| value.wrapping_sub(std::mem::replace(&mut last, value)) as i64)
}

fn at<T: Copy + Default>(column: &[T], row: usize) -> T {
    column.get(row).copied().unwrap_or_default()
}

/// Encodes `batch`, whose definitions have been taken out. Gives nothing where nothing happened.
pub fn encode(mut batch: Batch, elapsed_us: u64) -> Vec<u8> {
    if batch == Batch::default() {
        return Vec::new();
    }
    let samples = std::mem::take(&mut batch.samples);
    let each = || samples.iter();
    Events {
        rest: batch,
        times: differences(elapsed_us, each().map(|sample| sample.time_us)).collect(),
        threads: column(differences(0, each().map(|sample| sample.thread.into()))),
        stacks: column(each().map(|sample| sample.stack)),
        ticks: column(each().map(|sample| sample.ticks.wrapping_sub(1))),
        flags: column(each().map(|sample| sample.flags)),
        steps: column(differences(0, each().map(|sample| sample.step.map_or(0, |step| step.wrapping_add(1))))),
        models: column(each().map(|sample| sample.model)),
        agent_sets: column(differences(0, each().map(|sample| sample.agent_set.into()))),
        set_sizes: column(differences(0, each().map(|sample| sample.set_size.map_or(0, |size| u64::from(size) + 1)))),
        state_rows: each().zip(0..).filter_map(|(sample, row)| sample.state.as_ref().map(|_| row)).collect(),
        states: each().filter_map(|sample| sample.state.as_deref().cloned()).collect(),
    }
    .encode_to_vec()
}

/// The batch that [`encode`] was given.
pub fn decode(bytes: &[u8], elapsed_us: u64) -> Result<Batch> {
    let Events {
        rest: mut batch,
        times,
        threads,
        stacks,
        ticks,
        flags,
        steps,
        models,
        agent_sets,
        set_sizes,
        state_rows,
        states,
    } = Events::decode(bytes)?;
    let lengths = [
        threads.len(),
        stacks.len(),
        ticks.len(),
        flags.len(),
        steps.len(),
        models.len(),
        agent_sets.len(),
        set_sizes.len(),
    ];
    ensure!(lengths.iter().all(|&length| length == 0 || length == times.len()), "its columns differ in length");
    let (mut time_us, mut thread, mut step, mut set, mut size) = (elapsed_us, 0u64, 0u64, 0u64, 0u64);
    batch.samples = (0..times.len())
        .map(|row| {
            time_us = time_us.wrapping_add_signed(times[row]);
            thread = thread.wrapping_add_signed(at(&threads, row));
            step = step.wrapping_add_signed(at(&steps, row));
            set = set.wrapping_add_signed(at(&agent_sets, row));
            size = size.wrapping_add_signed(at(&set_sizes, row));
            Sample {
                thread: thread as u32,
                time_us,
                stack: at(&stacks, row),
                ticks: at(&ticks, row).wrapping_add(1),
                flags: at(&flags, row),
                step: step.checked_sub(1),
                model: at(&models, row),
                agent_set: set as u32,
                set_size: size.checked_sub(1).map(|size| size as u32),
                state: None,
            }
        })
        .collect();
    for (row, state) in state_rows.into_iter().zip(states) {
        batch.samples.get_mut(row as usize).context("a model's state has no sample")?.state = Some(Box::new(state));
    }
    Ok(batch)
}
