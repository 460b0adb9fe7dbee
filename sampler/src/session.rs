//! The sampling loop, which is the same for every engine.
//!
//! At each *look* it finds out which threads run. Sleeping ones are read where they lie; running ones are stopped for
//! a moment, or left to the kernel's tick. Every few milliseconds a *round* decodes what has been taken.

use std::time::Duration;

use nix::errno::Errno;

use crate::access::{self, Error};
use crate::arch::Registers;
use crate::assign::{self, Assigner};
use crate::capture::capture;
use crate::clock::{Schedule, now};
use crate::control::{Inbox, Order};
use crate::decode::Round;
use crate::engine::{Engine, Stop};
use crate::event::{Activity, Event, Loss};
use crate::outbox::Outbox;
use crate::tree::{Fate, Moment, Position, Process, Taken, Tree, files};
use crate::{Config, unwind};

/// How often to decode, and to look when the kernel does the ticking.
const ROUND_NS: u64 = 5_000_000;
/// How long decoding may be put off while a thread is about to stop, which would then have to wait for it.
const LONGEST_ROUND_NS: u64 = 40_000_000;
const SEND_EVERY_NS: u64 = 100_000_000;
const CHORES_EVERY_NS: u64 = 250_000_000;
/// How long to spin for a thread to stop. Sleeping would add our own wake-up to its wait.
const SPIN_NS: u64 = 40_000;
/// With no more sleepers than this, each is looked at on every tick.
const FEW_DORMANT: usize = 8;
/// `auto` stops a thread to sample it when more of its time than this is out of sight in the kernel.
const MOST_UNSEEN_SHARE: f64 = 0.15;

/// When each kind of work was last done.
#[derive(Default)]
struct Last {
    round: u64,
    send: u64,
    chores: u64,
    sleeps: u64,
    ptrace: u64,
}

/// A running sampler.
pub struct Session {
    config: Config,
    period_ns: f64,
    tree: Tree,
    assigner: Assigner,
    outbox: Outbox,
    moment: Moment,
    last: Last,
    /// Dormant threads are not gone through again before this.
    sweep_at: u64,
    /// For how many more stops not to spin, after one for which spinning was in vain.
    no_spin: u32,
    native: Vec<unwind::Frame>,
}

impl Session {
    /// Attaches to `pids`, and gets ready what would hold up the first tick.
    pub fn new(config: Config, pids: &[i32], mut outbox: Outbox) -> Result<Self, Error> {
        let period_ns = 1e9 / config.rate_hz;
        let (mut tree, mut assigner) = (Tree::new(config.follow_children), Assigner::new(config.engine, period_ns));
        for pid in pids {
            tree.add(*pid)?;
        }
        for process in tree.processes() {
            find_python(process, config.engine, &mut outbox);
            let layout = process.program.python.as_ref().map(|python| &*python.layout);
            if assigner.prepare(layout, &mut outbox).map_err(Error::Engine)? == Engine::Ptrace {
                // Another sampler like us holds a thread only now and then.
                let tracer = |_| {
                    access::other_tracer(process.info.pid).inspect(|_| std::thread::sleep(Duration::from_millis(1)))
                };
                if let Some(reason) = (0..8).map(tracer).collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()) {
                    return Err(Error::Refused { pid: process.info.pid, reason });
                }
            }
        }
        let (moment, last, native) = Default::default();
        Ok(Self { config, period_ns, tree, assigner, outbox, moment, last, sweep_at: 0, no_spin: 0, native })
    }

    /// Samples until told to stop, the duration is over or the named processes have exited. `started` gets the time.
    pub fn run(mut self, inbox: &Inbox, started: impl FnOnce(u64)) {
        // A look that counts for nothing loads the unwind rules and names, and starts the kernel's ticks.
        self.look(0, 0, now());
        self.settle();
        self.round();
        let start = now();
        (self.outbox.start, self.moment.time) = (start, start);
        self.last = Last { round: start, send: start, chores: 0, sleeps: start, ptrace: self.last.ptrace };
        started(start);
        let end = self.config.duration.map_or(u64::MAX, |length| start.saturating_add(length.as_nanos() as u64));
        let mut schedule = Schedule::new(start, self.period_ns);
        loop {
            let ticks = self.stride();
            let due = schedule.draw(ticks);
            if !self.wait(due.min(end), inbox) || due >= end {
                break;
            }
            let time = now();
            let missed = schedule.advance(ticks, time.min(end));
            self.look(ticks, missed, time);
            if !self.upkeep(time) || !(self.config.open_ended || self.tree.has_roots()) {
                break;
            }
        }
        let time = now().min(end);
        self.settle();
        self.count_sleeps();
        self.drain();
        for thread in self.tree.threads() {
            self.assigner.release(thread, &mut self.outbox);
        }
        self.decode();
        self.outbox.close(time);
    }

    /// How many ticks the next look stands for. Only `ptrace`, and threads that come and go, need a look a tick.
    fn stride(&self) -> u32 {
        let is_recent = |time| self.moment.time < time + 1_000_000_000;
        let ticks = (ROUND_NS as f64 / self.period_ns) as u32;
        match (is_recent(self.last.ptrace), is_recent(self.tree.grew_at)) {
            (true, _) => 1,
            (false, true) => (ticks / 5).max(1),
            (false, false) => ticks.clamp(1, 20),
        }
    }

    /// Sleeps until `deadline`, serving threads that stop and orders that come. `false` if one is to stop.
    fn wait(&mut self, deadline: u64, inbox: &Inbox) -> bool {
        loop {
            while let Some(order) = inbox.next() {
                match order {
                    Order::Stop => return false,
                    Order::Pause(pause) => {
                        self.settle();
                        pause.hold();
                    }
                    Order::Add(pid, reply) => drop(reply.send(self.tree.add(pid))),
                    Order::Remove(root) => {
                        self.settle();
                        self.count_sleeps();
                        self.round();
                        for pid in self.tree.family(root) {
                            let process = self.tree.members.remove(&pid).and_then(|member| member.process);
                            process
                                .into_iter()
                                .for_each(|process| close(process, &mut self.assigner, &mut self.outbox));
                        }
                    }
                }
            }
            let Some(left) = deadline.checked_sub(now()).map(Duration::from_nanos) else { return true };
            if self.assigner.engines.tracer.is_holding() {
                self.assigner.engines.tracer.sleep(left.min(Duration::from_millis(20)));
                self.serve_stops();
            } else {
                std::thread::park_timeout(left);
            }
        }
    }

    /// Gives the threads that were told to stop a moment to do so, so that none is left waiting for us.
    fn settle(&mut self) {
        let deadline = now() + 250_000_000;
        while self.assigner.engines.tracer.is_holding() && now() < deadline {
            self.assigner.engines.tracer.sleep(Duration::from_millis(1));
            self.serve_stops();
        }
    }

    /// One look at `time`, which stands for `ticks`, after `missed` for which there was none.
    fn look(&mut self, ticks: u32, missed: u64, time: u64) {
        // The kernel's ticks went on while we were late, and a thread that has not woken since slept through them.
        let is_ptrace = time < self.last.ptrace + 1_000_000_000;
        let before = self.moment;
        self.moment = Moment { tick: before.tick + u64::from(ticks) + if is_ptrace { 0 } else { missed }, time };
        if is_ptrace {
            self.outbox.lose(Loss::Late, missed * self.assigner.running as u64);
        }
        self.serve_stops();
        if !self.assigner.engines.tracer.is_holding() || time > self.last.round + ROUND_NS {
            self.tree.update(time, &mut self.outbox);
        }

        let few_dormant = self.tree.threads().filter(|thread| thread.is_dormant(time)).count() <= FEW_DORMANT;
        let may_sweep = time >= self.sweep_at;
        let (mut moved, mut sweeping) = (Vec::new(), 0);
        for process in self.tree.processes() {
            find_python(process, self.config.engine, &mut self.outbox);
            process.find_thread_states(time);
            let cpu_ns = (!few_dormant && may_sweep).then(|| process.cpu_ns()).flatten();
            let mut observe = |process: &mut Process, dormant: bool| {
                for (tid, thread) in process.threads.iter_mut().filter(|(_, thread)| thread.is_dormant(time) == dormant)
                {
                    if thread.observe(before, time, self.period_ns) {
                        moved.push((process.info.pid, *tid));
                    }
                }
            };
            // Those that wake here count as active from then on, so they come second.
            observe(process, false);
            if few_dormant {
                observe(process, true);
            } else if may_sweep && cpu_ns.is_none_or(|cpu_ns| process.unexplained(cpu_ns) > 0) {
                let started = now();
                observe(process, true);
                process.explain(cpu_ns.unwrap_or(0));
                sweeping += now() - started;
            }
        }
        if may_sweep {
            self.sweep_at = time + (20 * sweeping).max(ROUND_NS / 2);
        }

        self.assigner.running = self.tree.threads().filter(|thread| thread.position == Position::Running).count();
        let any_running = self.assigner.running > 0;
        self.assigner.running = self.assigner.running.max(1);
        for (pid, tid) in moved {
            self.take(pid, tid, ticks, time);
        }

        let awake = self.tree.threads().filter(|thread| !any_running && thread.position != Position::Gone);
        let ran_last = awake.max_by_key(|thread| thread.last_ran).map(|thread| thread.info.tid);
        for thread in self.tree.threads() {
            let activity = if Some(thread.info.tid) == ran_last { Activity::RanLast } else { Activity::Asleep };
            thread.set_sleep(activity, before);
        }
    }

    /// Samples a thread that is running, or has been.
    fn take(&mut self, pid: i32, tid: i32, ticks: u32, time: u64) {
        let Some(process) = self.tree.members.get_mut(&pid).and_then(|member| member.process.as_mut()) else { return };
        let Some(thread) = process.threads.get_mut(&tid) else { return };
        let layout = process.program.python.as_ref().map(|python| &*python.layout);
        let position = thread.position;
        match position {
            Position::Gone => self.assigner.engines.tracer.forget(tid),
            Position::Still(sp, pc) => {
                self.outbox.using(self.assigner.usual(layout));
                let registers = Registers::from_sp_and_pc(sp, pc);
                let snapshot = capture(&mut process.program, thread, &mut self.tree.registry, time, registers);
                if thread.has_held_still() {
                    thread.fall_asleep(snapshot, self.moment.tick - u64::from(ticks));
                } else {
                    self.outbox.lose(Loss::Woke, ticks.into());
                }
            }
            Position::Running if self.assigner.cover(thread, layout, ticks, time, &mut self.outbox) => {
                self.last.ptrace = time;
                match self.assigner.engines.tracer.interrupt(pid, tid, ticks) {
                    Ok(true) => self.await_stop(tid),
                    Err(Errno::EPERM) => {
                        self.outbox.lose(Loss::Traced, ticks.into());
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

    /// Spins until thread `tid` stops, unless it seems to need our core for that, or to be waiting for another.
    fn await_stop(&mut self, tid: i32) {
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

    fn serve_held_stops(&mut self) {
        if self.assigner.engines.tracer.is_holding() {
            self.serve_stops();
        }
    }

    fn serve_stops(&mut self) {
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
            thread.taken.push(Taken::Running(snapshot, held.ticks));
        }
    }

    /// The work that is done less often than a look. `false` once nobody listens.
    fn upkeep(&mut self, time: u64) -> bool {
        // Most stops come within microseconds, and what follows may take far longer.
        if self.assigner.engines.tracer.is_holding() {
            self.assigner.engines.tracer.sleep(Duration::from_nanos(SPIN_NS));
            self.serve_stops();
        }
        let wait = if self.assigner.engines.tracer.is_holding() { LONGEST_ROUND_NS } else { ROUND_NS };
        if time - self.last.round < wait - ROUND_NS / 5 && self.stride() == 1 && self.period_ns < wait as f64 / 2.0 {
            return true;
        }
        if time >= self.last.sleeps + self.config.sleep_interval.as_nanos() as u64 {
            self.last.sleeps = time;
            self.count_sleeps();
        }
        if time >= self.last.chores + CHORES_EVERY_NS {
            self.chores(time);
        }
        self.round();
        if time < self.last.send + SEND_EVERY_NS.min(self.config.sleep_interval.as_nanos() as u64) {
            return true;
        }
        self.last.send = time;
        self.outbox.send(time)
    }

    fn count_sleeps(&mut self) {
        self.tree.threads().for_each(|thread| thread.count_sleep(self.moment));
    }

    /// Reads what changes slowly: names, resident memory, and time that the kernel's tick does not see.
    fn chores(&mut self, time: u64) {
        let since = std::mem::replace(&mut self.last.chores, time);
        let clock_tick_ns = 1e9 / procfs::ticks_per_second() as f64;
        for process in self.tree.processes() {
            let mut has_run = false;
            for thread in process.threads.values_mut().filter(|thread| thread.last_ran.0 >= since) {
                let Some(stat) = files::stat(process.info.pid, thread.info.tid) else { continue };
                let is_blind = thread.ticking.as_ref().is_some_and(|ticking| !ticking.in_kernel);
                let earlier = std::mem::replace(&mut thread.kernel_time, is_blind.then_some(stat.stime));
                if let Some(earlier) = earlier.filter(|_| is_blind) {
                    let unseen_ns = stat.stime.saturating_sub(earlier) as f64 * clock_tick_ns;
                    self.outbox.lose(Loss::InKernel, (unseen_ns / self.period_ns + fastrand::f64()) as u64);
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

    fn round(&mut self) {
        self.last.round = self.moment.time;
        self.drain();
        self.decode();
        for process in self.tree.processes() {
            process.find_thread_states(self.moment.time);
            let layout = process.program.python.as_ref().map(|python| &*python.layout);
            for thread in process.threads.values_mut() {
                self.assigner.steer(thread, layout, self.moment.time, &mut self.outbox);
            }
        }
    }

    /// Collects what the kernel's ticks have taken.
    fn drain(&mut self) {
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
        self.outbox.lose(Loss::RingFull, lost);
        self.tree.threads().for_each(|thread| assign::drain(thread, &mut self.outbox));
    }

    fn decode(&mut self) {
        let moment = Moment { time: now(), ..self.moment };
        for member in self.tree.members.values_mut() {
            let Some(process) = &mut member.process else { continue };
            if process.threads.values().all(|thread| thread.taken.is_empty() && thread.position != Position::Gone) {
                continue;
            }
            let fate = process.fate();
            if fate != Fate::Same {
                process.threads.values_mut().for_each(|thread| thread.count_sleep(self.moment));
            }
            let (registry, outbox, native) = (&mut self.tree.registry, &mut self.outbox, &mut self.native);
            Round { moment, registry, outbox, native, probes: self.config.probes.as_ref() }.process(process, fate);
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

fn find_python(process: &mut Process, named: Option<Engine>, outbox: &mut Outbox) {
    process.program.find_python(outbox);
    if named == Some(Engine::Perf) && process.program.python.is_some() {
        process.program.ignore_python();
        outbox.say(Event::Notice, "the perf engine gives native stacks only; bpf and ptrace read Python frames".into());
    }
}

fn close(process: Process, assigner: &mut Assigner, outbox: &mut Outbox) {
    for (tid, mut thread) in process.threads {
        assigner.release(&mut thread, outbox);
        if thread.position == Position::Gone {
            assigner.engines.tracer.forget(tid);
        }
    }
    outbox.push(Event::Ended(process.info));
}
