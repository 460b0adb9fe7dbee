//! Serving the threads that `ptrace` has told to stop. Each waits for us from the moment that it does.

use std::time::Duration;

use super::Session;
use crate::capture::capture;
use crate::clock::now;
use crate::engine::Stop;
use crate::tree::Taken;

/// How long to spin for a thread to stop. Sleeping would add our own wake-up to its wait.
pub(super) const SPIN_NS: u64 = 40_000;

impl Session {
    /// Gives the threads that were told to stop a moment to do so, so that none is left waiting for us.
    pub(super) fn settle(&mut self) {
        let deadline = now() + 250_000_000;
        while self.assigner.engines.tracer.is_holding() && now() < deadline {
            self.assigner.engines.tracer.sleep(Duration::from_millis(1));
            self.serve_stops();
        }
    }

    /// Spins until thread `tid` stops, unless it seems to need our core for that, or to be waiting for another.
    pub(super) fn await_stop(&mut self, tid: i32) {
        if let Some(fewer) = self.no_spin.checked_sub(1) {
            self.no_spin = fewer;
            return;
        }
        let deadline = now() + SPIN_NS;
        while now() < deadline {
            if let Some(stop) = self.assigner.engines.tracer.next_stop() {
                let is_awaited = stop.tid == tid;
                self.serve(stop);
                if is_awaited {
                    return;
                }
            }
        }
        self.no_spin = 8;
    }

    pub(super) fn serve_held_stops(&mut self) {
        if self.assigner.engines.tracer.is_holding() {
            self.serve_stops();
        }
    }

    pub(super) fn serve_stops(&mut self) {
        while let Some(stop) = self.assigner.engines.tracer.next_stop() {
            self.serve(stop);
        }
    }

    /// Copies a stopped thread and lets it go.
    fn serve(&mut self, stop: Stop) {
        let Some((held, registers)) = stop.held.zip(stop.registers) else { return };
        let process = self.tree.members.get_mut(&held.pid).and_then(|member| member.process.as_mut());
        if let Some(process) = process
            && let Some(thread) = process.threads.get_mut(&stop.tid)
        {
            let snapshot = capture(&mut process.program, thread, &mut self.tree.registry, now(), registers);
            drop(stop);
            thread.forecast.learn();
            thread.taken.push(Taken::Running(snapshot, held.ticks));
        }
    }
}
