//! A look: finding out which threads run, and sampling them.

use nix::errno::Errno;
use rustc_hash::FxHashMap;

use super::pace::ROUND_NS;
use super::{Session, find_python};
use crate::access;
use crate::arch::Registers;
use crate::capture::capture;
use crate::clock::own_cpu;
use crate::event::{Activity, Event, Loss};
use crate::tree::{Moment, Position, Process};

/// How long it usually takes at most for the kernel's counters to show that a thread has begun to run.
const NOTICED_WITHIN_NS: f64 = 10e6;

impl Session {
    /// One look at `time`, which stands for `ticks`, after `missed` for which there was none.
    pub(super) fn look(&mut self, ticks: u32, missed: u64, time: u64) {
        // The kernel's ticks went on while we were late, and a thread that has not woken since slept through them.
        let is_ptrace = self.is_recent(self.last.ptrace);
        let before = self.moment;
        self.moment = Moment { tick: before.tick + u64::from(ticks) + if is_ptrace { 0 } else { missed }, time };
        if is_ptrace && missed > 0 {
            for thread in self.tree.threads().filter(|thread| thread.would_miss_ticks()) {
                self.outbox.lose(Some(&thread.info), Loss::Late, missed);
            }
        }
        self.serve_stops();
        // A tree that has stopped growing is seldom worth a look at every tick.
        let is_eager = self.is_recent(self.tree.grew_at.max(self.last.surprise).max(self.last.rest));
        if (is_eager && !self.assigner.engines.tracer.is_holding()) || time > self.last.update + ROUND_NS {
            self.last.update = time;
            self.tree.update(time, &mut self.outbox);
        }

        let few_dormant = !self.tree.has_many_dormant(time);
        let may_sweep = time >= self.sweep_at;
        let (mut moved, mut sweeping) = (Vec::new(), 0);
        for process in self.tree.processes() {
            find_python(process, self.config.engine, &mut self.outbox);
            process.find_thread_states(time);
            let cpu_ns = (!few_dormant && may_sweep).then(|| process.cpu_ns()).flatten();
            let mut observe = |process: &mut Process, dormant: bool| {
                if dormant {
                    process.unshelve();
                }
                for (tid, thread) in process.threads.iter_mut().filter(|(_, thread)| thread.is_dormant(time) == dormant)
                {
                    // Without exact counters, a process's clock would not show whether a dormant thread has run.
                    if (few_dormant && thread.still_runs(time)) || thread.observe(before, time, self.period_ns) {
                        moved.push((process.info.pid, *tid));
                    }
                }
            };
            // Those that wake here count as active from then on, so they come second.
            observe(process, false);
            if few_dormant {
                observe(process, true);
            } else if may_sweep && cpu_ns.is_none_or(|cpu_ns| process.unexplained(cpu_ns) > 0) {
                let started = own_cpu();
                observe(process, true);
                process.explain(cpu_ns.unwrap_or(0));
                sweeping += own_cpu() - started;
            }
        }
        if may_sweep {
            self.sweep_at = time + (20 * sweeping).max(ROUND_NS / 2);
        }

        self.assigner.running = self.tree.threads().filter(|thread| thread.position == Position::Running).count();
        if self.assigner.running == 0 {
            self.last.rest = time;
        }
        for (pid, tid) in moved {
            self.take(pid, tid, ticks, time);
        }

        self.mark_who_ran_last(before);
    }

    /// In each named process's tree in which nothing runs, marks the sleep of the thread that ran last.
    fn mark_who_ran_last(&mut self, from: Moment) {
        let mut latest = FxHashMap::default();
        for process in self.tree.processes() {
            let alive = process.threads.iter().filter(|(_, thread)| thread.position != Position::Gone);
            let own = alive.map(|(tid, thread)| (thread.position == Position::Running, thread.last_ran, *tid)).max();
            let of_tree = latest.entry(process.info.root).or_insert(None);
            *of_tree = own.max(*of_tree);
        }
        for process in self.tree.processes() {
            let last = latest[&process.info.root].map(|(_, _, tid)| tid);
            for (tid, thread) in &mut process.threads {
                thread.set_sleep(if Some(*tid) == last { Activity::RanLast } else { Activity::Asleep }, from);
            }
        }
    }

    /// Samples a thread that is running, or has been.
    fn take(&mut self, pid: i32, tid: i32, ticks: u32, time: u64) {
        let Some(process) = self.tree.members.get_mut(&pid).and_then(|member| member.process.as_mut()) else { return };
        let Some(thread) = process.threads.get_mut(&tid) else { return };
        let layout = process.program.layout();
        // A thread that has just stopped for us looks asleep.
        if thread.position != Position::Gone && self.assigner.engines.tracer.holds(tid) {
            thread.position = Position::Running;
        }
        // Time before a new or dormant thread is noticed has no ticks. A little is put down to what it does next.
        let unwatched = (thread.unwatched_ns as f64 / self.period_ns - 1.0).max(0.0);
        let credited = if thread.position == Position::Running { NOTICED_WITHIN_NS / self.period_ns } else { 0.0 };
        if ticks > 0 && unwatched > 0.0 {
            thread.owed_ticks += unwatched.min(credited);
            self.outbox.lose(Some(&thread.info), Loss::Unnoticed, (unwatched - credited).max(0.0).round() as u64);
        }
        let position = thread.position;
        match position {
            Position::Gone => {
                process.unshelve();
                self.assigner.engines.tracer.forget_the_gone();
            }
            Position::Still(sp, pc) => {
                // One that only wakes for a timer, as a progress thread does, is no reason to look more often.
                if thread.last_ran.1 > ROUND_NS / 10 {
                    self.last.rest = time;
                }
                self.outbox.using(self.assigner.usual(layout));
                let registers = Registers::from_sp_and_pc(sp, pc);
                let snapshot = capture(&mut process.program, thread, &mut self.tree.registry, time, registers);
                thread.forecast.learn();
                if thread.has_held_still() {
                    thread.fall_asleep(snapshot, self.moment.tick - u64::from(ticks));
                } else {
                    self.outbox.lose(Some(&thread.info), Loss::Woke, ticks.into());
                }
            }
            Position::Running if self.assigner.cover(thread, layout, ticks, time, &mut self.outbox) => {
                self.last.ptrace = time;
                match self.assigner.engines.tracer.interrupt(pid, tid, ticks) {
                    Ok(true) => self.await_stop(tid),
                    Err(Errno::EPERM) => {
                        self.outbox.lose(Some(&thread.info), Loss::Traced, ticks.into());
                        if let Some(reason) = (time >= thread.retry_at).then(|| access::other_tracer(tid)).flatten() {
                            thread.retry_at = time + 1_000_000_000;
                            self.outbox.say(Event::Notice, format!("process {pid} cannot be sampled while {reason}"));
                        }
                    }
                    Ok(false) | Err(_) => {}
                }
            }
            Position::Running => {}
        }
        self.serve_held_stops();
    }
}
