//! Putting hosts on one clock: their time of day, corrected so that no message arrives before it was sent.

use rustc_hash::FxHashMap;

use super::{Channel, Trace};

/// Recorders on a host whose offsets are closer than this read the same monotonic clock.
const SAME_CLOCK_NS: u64 = 1_000_000_000;

pub fn align(trace: &mut Trace) {
    // Each recorder took the offset for itself. One offset for the host keeps its ranks exactly in step.
    let mut clocks: Vec<(String, i64)> = Vec::new();
    let mut clock_of = Vec::new();
    for process in &mut trace.processes {
        let own = process.clock_offset_ns;
        let same = |(host, offset): &(String, i64)| *host == process.host && offset.abs_diff(own) < SAME_CLOCK_NS;
        let clock = clocks.iter().position(same).unwrap_or_else(|| {
            clocks.push((process.host.clone(), own));
            clocks.len() - 1
        });
        process.began_ns = process.began_ns.saturating_add_signed(clocks[clock].1 - own);
        clock_of.push(clock);
    }
    if clocks.len() > 1 {
        let shifts = shifts(clocks.len(), &shortest_flights(trace, &clock_of));
        for (process, clock) in trace.processes.iter_mut().zip(clock_of) {
            process.began_ns = process.began_ns.saturating_add_signed(shifts[clock]);
        }
    }
}

/// The least time that a message seemed to take from one clock to another.
fn shortest_flights(trace: &Trace, clock_of: &[usize]) -> FxHashMap<(usize, usize), i64> {
    let mut times = FxHashMap::<Channel, [Vec<u64>; 2]>::default();
    trace.each_message(|channel, sent, time| {
        if clock_of[channel.1] != clock_of[channel.2] {
            times.entry(channel).or_default()[usize::from(!sent)].push(time);
        }
    });
    let mut flights = FxHashMap::default();
    for ((_, from, to, _), [sent, received]) in times {
        let shortest = flights.entry((clock_of[from], clock_of[to])).or_insert(i64::MAX);
        *shortest = sent.iter().zip(received).map(|(&sent, at)| at.wrapping_sub(sent) as i64).fold(*shortest, i64::min);
    }
    flights
}

/// The least that each clock must be put forward. Clocks that drift apart may have no such shifts, and then stay.
fn shifts(clocks: usize, flights: &FxHashMap<(usize, usize), i64>) -> Vec<i64> {
    let mut shifts = vec![0_i64; clocks];
    for _ in 0..=clocks {
        let before = shifts.clone();
        for (&(from, to), &flight) in flights {
            shifts[to] = shifts[to].max(shifts[from].saturating_sub(flight));
        }
        if shifts == before {
            return shifts;
        }
    }
    vec![0; clocks]
}
