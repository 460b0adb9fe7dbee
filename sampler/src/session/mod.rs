//! The sampling loop, which is the same for every engine.
//!
//! At each *look* it finds out which threads run. Sleeping ones are read where they lie; running ones are stopped for
//! a moment, or left to the kernel's tick. Every few milliseconds a *round* decodes what has been taken.

mod look;
mod pace;
mod rounds;
mod stops;

use std::time::Duration;

use crate::access::{self, Error};
use crate::assign::Assigner;
use crate::clock::{Schedule, now};
use crate::control::{Inbox, Order};
use crate::engine::Engine;
use crate::event::Event;
use crate::outbox::Outbox;
use crate::tree::{Moment, Process, Thread, Tree, files};
use crate::{Config, unwind};

/// When each kind of work was last done.
#[derive(Default)]
struct Last {
    round: u64,
    send: u64,
    update: u64,
    chores: u64,
    sleeps: u64,
    ptrace: u64,
    /// When a thread fell asleep, or nothing ran.
    rest: u64,
    /// When a process was named, or a function was freed before it could be read.
    surprise: u64,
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
    native: [Vec<unwind::Frame>; 2],
}

impl Session {
    /// Attaches to `pids`, and gets ready what would hold up the first tick.
    pub fn new(config: Config, pids: &[i32], mut outbox: Outbox) -> Result<Self, Error> {
        let period_ns = 1e9 / config.rate_hz;
        let (mut tree, mut assigner) =
            (Tree::new(config.follow_children, period_ns), Assigner::new(config.engine, period_ns));
        for pid in pids {
            tree.add(*pid)?;
        }
        if config.follow_children && !files::lists_children() {
            let text = "child processes are not followed, since this kernel was built without CONFIG_PROC_CHILDREN";
            outbox.say(Event::Notice, text.into());
        }
        for process in tree.processes() {
            find_python(process, config.engine, &mut outbox);
            process.find_thread_states(now());
            let layout = process.program.layout();
            if assigner.prepare(layout, &mut outbox).map_err(Error::Engine)? == Engine::Ptrace {
                // Another profiler holds a thread only now and then.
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
        self.warm_up();
        let start = now();
        self.outbox.start = start;
        self.last = Last { round: start, send: start, chores: 0, sleeps: start, surprise: start, ..self.last };
        started(start);
        let end = self.config.duration.map_or(u64::MAX, |length| start.saturating_add(length.as_nanos() as u64));
        let mut schedule = Schedule::new(start, self.period_ns);
        loop {
            let ticks = self.stride();
            let ticks = ticks.min(schedule.left_before(end).max(1));
            let due = schedule.draw(ticks);
            if !self.wait(due.min(end), inbox) || due >= end {
                break;
            }
            let time = now();
            let missed = schedule.advance(ticks, time.min(end));
            self.look(ticks, missed, time);
            if !self.upkeep(ticks, time) || !(self.config.open_ended || self.tree.has_roots()) {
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

    /// Takes samples that count for nothing. They load unwind rules and names, and show what to copy and with which
    /// engine.
    fn warm_up(&mut self) {
        let deadline = now() + 20_000_000;
        self.look(0, 0, now());
        loop {
            self.settle();
            self.round();
            let is_known = |thread: &mut Thread| thread.ticking.is_none() || thread.deepest.is_some();
            if self.tree.threads().all(is_known) || now() > deadline {
                return;
            }
            std::thread::sleep(Duration::from_micros(300));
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
                    Order::Add(pid, reply) => {
                        self.last.surprise = now();
                        let _ = reply.send(self.tree.add(pid));
                    }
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
}

fn find_python(process: &mut Process, named: Option<Engine>, outbox: &mut Outbox) {
    process.program.find_python(outbox);
    if named == Some(Engine::Perf) && process.program.python.is_some() {
        process.program.ignore_python();
        outbox.say(Event::Notice, "the perf engine gives native stacks only; bpf and ptrace read Python frames".into());
    }
}

fn close(process: Process, assigner: &mut Assigner, outbox: &mut Outbox) {
    for mut thread in process.threads.into_values() {
        assigner.release(&mut thread, outbox);
    }
    assigner.engines.tracer.forget_the_gone();
    outbox.push(Event::Ended(process.info));
}
