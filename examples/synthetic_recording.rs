//! Writes a recording of a model that never ran, of any size, for benchmarks.

use std::path::PathBuf;

use clap::Parser;
use modelly_spy::recording::schema::{
    Batch, Frame, Function, FunctionKind, ModelState, Population, Process, Resident, Run, Sample, Stack, Thread, flag,
};
use modelly_spy::recording::{Existing, Writer};

const FUNCTIONS: u32 = 3000;
const LINES_EACH: u32 = 4;
const MOST_DEPTH: usize = 48;
const CLASSES: [&str; 3] = ["Wolf", "Sheep", "GrassPatch"];

#[derive(Parser)]
struct Args {
    output: PathBuf,
    #[arg(long, default_value_t = 100_000)]
    samples: u64,
    /// How many distinct stacks are sampled
    #[arg(long, default_value_t = 1000)]
    stacks: usize,
    #[arg(long, default_value_t = 997)]
    rate: u64,
    #[arg(long, default_value_t = 1)]
    threads: u32,
    /// How much each batch holds
    #[arg(long, default_value_t = 1)]
    batch_seconds: u64,
    /// When it starts, in seconds since the Unix epoch
    #[arg(long, default_value_t = 1_770_000_000)]
    start: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// The run, its functions and frames, and its threads.
fn first_batch(args: &Args) -> Batch {
    let run = Run { start_unix_us: args.start * 1_000_000, rate_hz: args.rate as f64, ..Run::default() };
    let strings = CLASSES.map(String::from).to_vec();
    let mut batch = Batch { run: Some(run), engines: vec!["bpf".into()], strings, ..Batch::default() };
    for id in 1..=FUNCTIONS {
        let (kind, name, path) = match id % 3 {
            0 => (FunctionKind::Native, format!("solver::Kernel{}::apply_{id}", id % 40), "/lib/libsolver.so.1".into()),
            1 => {
                (FunctionKind::Python, format!("Agent{}.method_{id}", id % 50), format!("/home/sim/part{}.py", id % 30))
            }
            _ => (FunctionKind::Python, format!("helper_{id}"), format!("/env/site-packages/lib/m{}.py", id % 200)),
        };
        batch.strings.extend([name, path]);
        let path = batch.strings.len() as u32;
        batch.functions.push(Function {
            kind: kind.into(),
            name: path - 1,
            path,
            first_line: id,
            ..Function::default()
        });
        batch.frames.extend((1..=LINES_EACH).map(|line| Frame { function: id, line: id + line, ..Frame::default() }));
    }
    let command = vec!["python".into(), "synthetic.py".into()];
    batch.processes.push(Process { pid: 1000, name: "python".into(), command, ..Process::default() });
    batch.threads.extend((0..args.threads).map(|id| Thread { process: 1, tid: 1000 + id, name: format!("t{id}") }));
    batch
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut random = fastrand::Rng::with_seed(args.seed);
    let mut writer = Writer::open(&args.output, Existing::Replace)?;
    let mut batch = first_batch(&args);
    // Each stack's parent and depth, and the stacks that are sampled.
    let (mut links, mut leaves) = (vec![(0, 0)], Vec::new());
    let (mut step, mut agents, mut created, mut kib) = (1, [800, 3000, 10_000], 13_800, 200_000);
    let tick_us = 1_000_000 / args.rate;
    let per_second = args.rate * u64::from(args.threads);
    for index in 0..args.samples {
        // New stacks turn up all through the first half. Each branches off an old one and adds up to nine frames.
        let stack =
            if leaves.len() < args.stacks && leaves.len() as u64 * args.samples <= 2 * index * args.stacks as u64 {
                let mut parent = if leaves.is_empty() { 0 } else { leaves[random.usize(..leaves.len())] };
                while links[parent].1 > 1 && (links[parent].1 > MOST_DEPTH - 9 || random.u8(..4) > 0) {
                    parent = links[parent].0;
                }
                for _ in 0..random.u8(1..10) {
                    batch.stacks.push(Stack { parent: parent as u32, frame: random.u32(1..=FUNCTIONS * LINES_EACH) });
                    links.push((parent, links[parent].1 + 1));
                    parent = links.len() - 1;
                }
                leaves.push(parent);
                parent
            } else {
                // Early stacks are the hot ones.
                leaves[(random.f64().powi(4) * leaves.len() as f64) as usize]
            };
        step += u64::from(random.u64(..per_second) < 5);
        let state = (index % 8 == 0).then(|| {
            let births = random.u64(..40);
            created += births;
            agents[..2].iter_mut().for_each(|count| *count = (*count + births / 2).saturating_sub(random.u64(..20)));
            let classes = agents.iter().zip(1..).map(|(&agents, class)| Population { class, agents }).collect();
            let (time, agents) = (Some(step as f64), Some(agents.iter().sum()));
            Box::new(ModelState { time, agents, created: Some(created), classes, later_step: None })
        });
        batch.samples.push(Sample {
            thread: 1 + (index % u64::from(args.threads)) as u32,
            time_us: index / u64::from(args.threads) * 1_000_000 / args.rate + random.u64(..tick_us),
            stack: stack as u32,
            ticks: 1,
            flags: flag::RUNNING | flag::GIL,
            step: Some(step),
            model: 1,
            agent_set: stack as u32 % 3,
            state,
            ..Sample::default()
        });
        if (index + 1) % (per_second * args.batch_seconds) == 0 || index + 1 == args.samples {
            batch.elapsed_us = (index + 1) * 1_000_000 / per_second;
            batch.finished = index + 1 == args.samples;
            kib += 4 * random.u64(..3);
            batch.memory.push(Resident {
                process: 1,
                time_us: batch.elapsed_us - random.u64(..1000).min(batch.elapsed_us),
                kib,
            });
            writer.write(&std::mem::take(&mut batch))?;
        }
    }
    Ok(())
}
