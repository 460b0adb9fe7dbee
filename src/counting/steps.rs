//! Turns the running totals that Python logs after each step into that step's counts.

use anyhow::{Context, Result};

use crate::recording::counts::{Calls, Counts, Operation, Step};

/// How many numbers an operation's totals are.
const TOTALS: usize = 6;

/// The counts of one run, on their way into batches.
pub struct Steps {
    operations: Vec<Known>,
    batch: Counts,
    rows: usize,
}

struct Known {
    operation: Operation,
    totals: [f64; TOTALS],
    /// Its place in the batch being filled.
    place: Option<u32>,
}

fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

/// Python gives NaN for what the model does not have.
fn known(number: f64) -> Option<f64> {
    number.is_finite().then_some(number)
}

impl Steps {
    pub fn new(batch: Counts) -> Self {
        Self { operations: Vec::new(), batch, rows: 0 }
    }

    pub fn size(&self) -> Option<u64> {
        self.batch.size
    }

    /// How many steps and calls are waiting to be taken.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn add(&mut self, operations: Vec<Operation>, mut numbers: &[f64]) -> Result<()> {
        let new = operations.into_iter().map(|operation| Known { operation, totals: [0.0; TOTALS], place: None });
        self.operations.extend(new);
        while !numbers.is_empty() {
            numbers = self.add_step(numbers).context("Python sent a part of a step")?;
        }
        Ok(())
    }

    /// Adds the step that `numbers` begin with, and gives the rest.
    fn add_step<'a>(&mut self, numbers: &'a [f64]) -> Option<&'a [f64]> {
        let (head, rest) = numbers.split_first_chunk()?;
        let [step, time, agents, created, wall, cpu, inside, agents_after, created_after, covered, operations] = *head;
        let (totals, rest) = rest.split_at_checked((operations as usize).checked_mul(TOTALS)?)?;
        let mut all_calls = Vec::new();
        for (known, totals) in self.operations.iter_mut().zip(totals.as_chunks::<TOTALS>().0) {
            let before = std::mem::replace(&mut known.totals, *totals);
            let [calls, agents, wall_alone, _, wall, cpu] = std::array::from_fn(|index| totals[index] - before[index]);
            if calls + agents + wall_alone + wall > 0.0 {
                let operation = *known.place.get_or_insert_with(|| {
                    self.batch.operations.push(known.operation.clone());
                    self.batch.operations.len() as u32 - 1
                });
                all_calls.push(Calls {
                    operation,
                    calls: calls as u64,
                    agents: agents as u64,
                    wall_ns: nanoseconds(wall_alone + wall),
                    cpu_ns: (wall_alone == 0.0).then(|| nanoseconds(cpu.min(wall))),
                });
            }
        }
        self.rows += 1 + all_calls.len();
        let whole = |number| known(number).map(|number| number as u64);
        self.batch.steps.push(Step {
            step: step as u64,
            time: known(time),
            agents: whole(agents),
            agents_after: whole(agents_after),
            births: whole(created_after - created),
            wall_ns: nanoseconds(wall),
            // The CPU clock is read outside the other, so that reading it is no part of the wall time.
            cpu_ns: nanoseconds(cpu.min(wall)),
            inside_ns: nanoseconds(inside),
            beside_ns: nanoseconds(covered - inside),
            calls: all_calls,
        });
        Some(rest)
    }

    /// What has been added since the last call.
    pub fn take(&mut self) -> Counts {
        self.operations.iter_mut().for_each(|known| known.place = None);
        self.rows = 0;
        let (operations, steps) = (std::mem::take(&mut self.batch.operations), std::mem::take(&mut self.batch.steps));
        Counts { operations, steps, ..self.batch.clone() }
    }
}
