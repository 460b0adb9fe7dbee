//! `firefox`: each thread's samples in time, in the Firefox Profiler's processed format, gzipped.

use std::io::{BufWriter, Write};

use anyhow::Result;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile, ReferenceTimestamp,
    SamplingInterval, StackHandle, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use super::flamegraph::LEGEND;
use super::{Report, gzipped};
use crate::profile::{Calls, Origin};

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let profile = report.profile;
    let threads = profile.by_time().by_thread();
    let first_sample_us = threads.iter().map(|(_, points)| points[0].at).filter(|&at| at != 0).min();
    let start_us = first_sample_us.into_iter().chain(profile.period().map(|period| period.start)).min().unwrap_or(0);
    // Folded text has no times, and its samples are laid out a millisecond apart.
    let tick_ns = profile.rate_hz().map_or(1_000_000, |rate| (1e9 / rate) as u64);
    let start = ReferenceTimestamp::from_millis_since_unix_epoch(start_us as f64 / 1e3);
    let mut builder =
        Builder::new(Profile::new(profile.subject(), start, SamplingInterval::from_nanos(tick_ns)), report);

    let mut processes = FxHashMap::default();
    for (thread, points) in threads {
        let info = &profile.threads()[thread as usize];
        let process = &profile.processes()[info.process as usize];
        let since_start = |at: u64| at.saturating_sub(start_us).saturating_mul(1000);
        let began = Timestamp::from_nanos_since_reference(since_start(points[0].at));
        let handle = *processes.entry(info.process).or_insert_with(|| {
            let name = if process.rank.is_some() { process.title() } else { process.program.clone() };
            builder.profile.add_process(&name, process.pid, Timestamp::from_nanos_since_reference(0))
        });
        let thread = builder.profile.add_thread(handle, info.tid, began, info.tid == process.pid);
        builder.profile.set_thread_name(thread, if info.name.is_empty() { &process.program } else { &info.name });
        let mut next_ns = 0;
        for point in points {
            let stack = builder.stack(thread, report.calls.node_of(point.stack));
            let mut time_ns = if point.at == 0 { next_ns } else { since_start(point.at) };
            let mut left = point.ticks as u64;
            while left > 0 {
                let ticks = left.min(i32::MAX as u64);
                // The track's graph is drawn from this, and would be flat without it.
                let counted = CpuDelta::from_nanos(ticks.saturating_mul(tick_ns));
                let time = Timestamp::from_nanos_since_reference(time_ns);
                builder.profile.add_sample(thread, time, stack, counted, ticks as i32);
                (left, time_ns) = (left - ticks, time_ns.saturating_add(ticks.saturating_mul(tick_ns)));
            }
            next_ns = time_ns;
        }
    }
    let profile = builder.profile;
    gzipped(out, |out| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        serde_json::to_writer(&mut out, &profile)?;
        Ok(out.flush()?)
    })
}

struct Builder<'a> {
    profile: Profile,
    calls: &'a Calls,
    categories: FxHashMap<Origin, CategoryHandle>,
    /// Each node's stack in the latest thread that used it.
    stacks: Vec<Option<(ThreadHandle, StackHandle)>>,
}

impl<'a> Builder<'a> {
    fn new(mut profile: Profile, report: &'a Report) -> Self {
        use CategoryColor::{Blue, Green, Orange, Purple, Yellow};
        let colours = LEGEND.iter().zip([Purple, Orange, Green, Yellow, Blue]);
        let categories =
            colours.map(|(&(origin, name, _), colour)| (origin, profile.add_category(name, colour))).collect();
        profile.set_symbolicated(true);
        Self { profile, calls: &report.calls, categories, stacks: vec![None; report.calls.nodes.len()] }
    }

    fn stack(&mut self, thread: ThreadHandle, mut node: u32) -> Option<StackHandle> {
        let known = |node: u32| self.stacks[node as usize].filter(|known| known.0 == thread).map(|known| known.1);
        let mut missing = Vec::new();
        while node != 0 && known(node).is_none() {
            missing.push(node);
            node = self.calls.nodes[node as usize].parent;
        }
        let mut stack = known(node);
        for node in missing.into_iter().rev() {
            let frame = self.calls.frame(node);
            let category = self.categories.get(&frame.origin).copied().unwrap_or(CategoryHandle::OTHER);
            let name = Frame::Label(self.profile.intern_string(&frame.text));
            let info = FrameInfo { frame: name, category_pair: category.into(), flags: FrameFlags::empty() };
            let frame = self.profile.intern_frame(thread, info);
            stack = Some(self.profile.intern_stack(thread, stack, frame));
            self.stacks[node as usize] = stack.map(|stack| (thread, stack));
        }
        stack
    }
}
