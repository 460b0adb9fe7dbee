//! Rounds: collecting and decoding what has been taken, and the chores that go with that.

use std::time::Duration;

use super::stops::SPIN_NS;
use super::{Session, close};
use crate::assign;
use crate::clock::now;
use crate::decode::Round;
use crate::event::{Event, Loss};
use crate::tree::{Fate, MOST_THREADS, Moment, Position, Process, files};

/// How long decoding may be put off while a thread is about to stop, which would then have to wait for it.
const LONGEST_ROUND_NS: u64 = 40_000_000;
const SEND_EVERY_NS: u64 = 100_000_000;
const CHORES_EVERY_NS: u64 = 250_000_000;
/// `auto` stops a thread to sample it when more of its time than this is out of sight in the kernel.
const MOST_UNSEEN_SHARE: f64 = 0.15;

impl Session {
    /// The work that is done less often than a look. `false` once nobody listens.
    pub(super) fn upkeep(&mut self, ticks: u32, time: u64) -> bool {
        // Most stops come within microseconds, and what follows may take far longer.
        if self.assigner.engines.tracer.is_holding() {
            self.assigner.engines.tracer.sleep(Duration::from_nanos(SPIN_NS));
            self.serve_stops();
        }
        let is_holding = self.assigner.engines.tracer.is_holding();
        let wait = self.pace().round_ns.max(if is_holding { LONGEST_ROUND_NS } else { 0 });
        // New threads and processes may be gone again before the next look.
        let can_wait = ticks == 1 && self.period_ns < wait as f64 / 2.0 && self.tree.grew_at < time;
        if can_wait && time - self.last.round < wait - wait / 5 {
            if !is_holding {
                self.drain();
            }
            return true;
        }
        if time >= self.last.sleeps + self.config.sleep_interval.as_nanos() as u64 {
            self.last.sleeps = time;
            self.count_sleeps();
        }
        if time >= self.last.chores + CHORES_EVERY_NS.max(40 * self.period_ns as u64) {
            self.chores(time);
        }
        self.round();
        if time < self.last.send + SEND_EVERY_NS.min(self.config.sleep_interval.as_nanos() as u64) {
            return true;
        }
        (self.last.send, self.outbox.threads) = (time, self.tree.processes().map(|process| process.followed()).sum());
        self.outbox.send(time)
    }

    pub(super) fn count_sleeps(&mut self) {
        self.tree.processes().for_each(Process::unshelve);
        self.tree.threads().for_each(|thread| thread.count_sleep(self.moment));
    }

    /// Reads what changes slowly: names, resident memory, and time that the kernel's tick does not see.
    fn chores(&mut self, time: u64) {
        let since = std::mem::replace(&mut self.last.chores, time);
        let clock_tick_ns = 1e9 / procfs::ticks_per_second() as f64;
        self.assigner.mind_throttle(&mut self.outbox);
        for process in self.tree.processes() {
            if process.followed() >= MOST_THREADS {
                let text = format!("only {MOST_THREADS} of the threads of process {} are sampled", process.info.pid);
                self.outbox.say(Event::Notice, text);
            }
            let mut has_run = false;
            for thread in process.threads.values_mut().filter(|thread| thread.last_ran.0 >= since) {
                let Some(stat) = files::stat(process.info.pid, thread.info.tid) else { continue };
                let is_blind = thread.ticking.as_ref().is_some_and(|ticking| !ticking.in_kernel);
                let earlier = std::mem::replace(&mut thread.kernel_time, is_blind.then_some(stat.stime));
                if let Some(earlier) = earlier.filter(|_| is_blind) {
                    let unseen_ns = stat.stime.saturating_sub(earlier) as f64 * clock_tick_ns;
                    let ticks = (unseen_ns / self.period_ns + fastrand::f64()) as u64;
                    self.outbox.lose(Some(&thread.info), Loss::InKernel, ticks);
                    if unseen_ns > MOST_UNSEEN_SHARE * (time - since) as f64 {
                        thread.demotion.renew(time);
                    }
                }
                thread.rename(stat.comm);
                has_run = true;
            }
            if let Some(kib) = has_run.then(|| process.resident_kib()).flatten() {
                self.outbox.push(Event::Resident(process.info.clone(), kib));
            }
        }
    }

    pub(super) fn round(&mut self) {
        self.last.round = self.moment.time;
        self.drain();
        self.decode();
        let shelves = self.tree.has_many_dormant(self.moment.time);
        for process in self.tree.processes() {
            process.find_thread_states(self.moment.time);
            let layout = process.program.layout();
            for thread in process.threads.values_mut() {
                self.assigner.steer(thread, layout, self.moment.time, &mut self.outbox);
            }
            if shelves {
                process.shelve(self.moment.time);
            }
        }
    }

    /// Collects what the kernel's ticks have taken.
    pub(super) fn drain(&mut self) {
        let members = &mut self.tree.members;
        let lost = self.assigner.engines.drain_bpf(|key, snapshot| {
            let (pid, tid) = assign::ids(key);
            let process = members.get_mut(&pid).and_then(|member| member.process.as_mut());
            if let Some(thread) =
                process.filter(|process| snapshot.time > process.since).and_then(|p| p.threads.get_mut(&tid))
            {
                thread.take_ticked(snapshot);
            }
        });
        self.outbox.lose(None, Loss::RingFull, lost);
        self.tree.threads().for_each(|thread| assign::drain(thread, &mut self.outbox));
    }

    pub(super) fn decode(&mut self) {
        let moment = Moment { time: now(), ..self.moment };
        for member in self.tree.members.values_mut() {
            let Some(process) = &mut member.process else { continue };
            if process.threads.values().all(|thread| thread.taken.is_empty() && thread.position != Position::Gone) {
                continue;
            }
            let fate = process.fate();
            if fate != Fate::Same {
                process.unshelve();
                process.threads.values_mut().for_each(|thread| thread.count_sleep(self.moment));
            }
            let (registry, outbox, native) = (&mut self.tree.registry, &mut self.outbox, &mut self.native);
            let (period_ns, probes) = (self.period_ns, self.config.probes.as_ref());
            if !(Round { moment, period_ns, registry, outbox, native, probes }).process(process, fate) {
                self.last.surprise = self.moment.time;
            }
            process.bury_threads(|mut thread| self.assigner.release(&mut thread, &mut self.outbox));
            if fate != Fate::Same || (process.threads.is_empty() && !process.find_threads(moment.time)) {
                member
                    .process
                    .take()
                    .into_iter()
                    .for_each(|process| close(process, &mut self.assigner, &mut self.outbox));
            }
        }
    }
}
