//! The part of a batch that later batches depend on, which is therefore stored twice.

use std::mem::swap;

use anyhow::{Result, ensure};
use prost::Message;

use super::schema::{Batch, Stack};

/// The lengths of a run's tables, in the order of [`tables`].
pub type Lengths = [u32; 6];

const STACKS: usize = 3;

/// One of the lists of a batch whose entries are numbered.
pub trait Table {
    fn len(&self) -> usize;
    fn drop_first(&mut self, count: usize);
    /// Puts empty entries in front, to keep the numbers of the rest.
    fn pad(&mut self, count: usize);
}

impl<T: Default> Table for Vec<T> {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn drop_first(&mut self, count: usize) {
        self.drain(..count.min(Vec::len(self)));
    }

    fn pad(&mut self, count: usize) {
        self.splice(..0, std::iter::repeat_with(T::default).take(count));
    }
}

pub fn tables(batch: &mut Batch) -> [&mut dyn Table; 6] {
    let Batch { strings, functions, frames, stacks, processes, threads, .. } = batch;
    [strings, functions, frames, stacks, processes, threads]
}

/// Exchanges the definitions of two batches.
pub fn exchange(one: &mut Batch, other: &mut Batch) {
    swap(&mut one.run, &mut other.run);
    swap(&mut one.engines, &mut other.engines);
    swap(&mut one.strings, &mut other.strings);
    swap(&mut one.functions, &mut other.functions);
    swap(&mut one.frames, &mut other.frames);
    swap(&mut one.stacks, &mut other.stacks);
    swap(&mut one.processes, &mut other.processes);
    swap(&mut one.threads, &mut other.threads);
}

/// Definitions as they are stored. Two in a row, joined as bytes, read as one.
#[derive(Message)]
struct Definitions {
    /// All but the stacks.
    #[prost(message, required, tag = "1")]
    rest: Batch,
    /// Each stack's id less its parent's, which is mostly 1.
    #[prost(uint32, repeated, tag = "2")]
    parents: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    frames: Vec<u32>,
}

fn stack_ids(defined: &Lengths) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(defined[STACKS]), |id| Some(id.wrapping_add(1))).skip(1)
}

/// Encodes a batch of definitions alone, which follow those counted in `defined`.
pub fn encode(mut batch: Batch, defined: &Lengths) -> Vec<u8> {
    if batch == Batch::default() {
        return Vec::new();
    }
    let stacks = std::mem::take(&mut batch.stacks);
    let parents = stacks.iter().zip(stack_ids(defined)).map(|(stack, id)| id.wrapping_sub(stack.parent)).collect();
    Definitions { rest: batch, parents, frames: stacks.iter().map(|stack| stack.frame).collect() }.encode_to_vec()
}

/// The batch that [`encode`] was given.
pub fn decode(bytes: &[u8], defined: &Lengths) -> Result<Batch> {
    let Definitions { rest: mut batch, parents, frames } = Definitions::decode(bytes)?;
    ensure!(parents.len() == frames.len(), "its columns differ in length");
    let stacks = parents.into_iter().zip(frames).zip(stack_ids(defined));
    batch.stacks = stacks.map(|((back, frame), id)| Stack { parent: id.wrapping_sub(back), frame }).collect();
    Ok(batch)
}
