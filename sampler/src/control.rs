//! Orders to a running sampler, from other threads.

use std::thread::Thread;

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::access::Error;

pub(crate) enum Order {
    Stop,
    Pause(Pause),
    Add(i32, Sender<Result<(), Error>>),
    Remove(i32),
}

/// The sampler's side of a pause.
pub(crate) struct Pause {
    reached: Sender<()>,
    over: Receiver<()>,
}

impl Pause {
    /// Says that the pause has begun, and waits for its end.
    pub fn hold(self) {
        drop(self.reached);
        let _ = self.over.recv();
    }
}

pub(crate) struct Inbox(pub Receiver<Order>);

impl Inbox {
    pub fn next(&self) -> Option<Order> {
        self.0.try_recv().ok()
    }
}

/// Steers a running sampler. Orders to one that has ended do nothing.
#[derive(Clone)]
pub struct Control {
    pub(crate) orders: Sender<Order>,
    pub(crate) thread: Thread,
}

impl Control {
    fn send(&self, order: Order) {
        let _ = self.orders.send(order);
        self.thread.unpark();
    }

    /// Ends sampling. What has been taken is still delivered.
    pub fn stop(&self) {
        self.send(Order::Stop);
    }

    /// Runs `work` while no thread of any target is traced, so that it may stop this whole process.
    pub fn paused(&self, work: impl FnOnce()) {
        let ((reached, begun), (_end, over)) = (bounded(0), bounded::<()>(0));
        self.send(Order::Pause(Pause { reached, over }));
        let _ = begun.recv_timeout(std::time::Duration::from_secs(1));
        work();
    }

    /// Follows another process too.
    pub fn add(&self, pid: i32) -> Result<(), Error> {
        let (reply, result) = bounded(1);
        self.send(Order::Add(pid, reply));
        result.recv_timeout(std::time::Duration::from_secs(10)).unwrap_or(Err(Error::NoSuchProcess(pid)))
    }

    /// Stops following a process that was named or added, and its descendants.
    pub fn remove(&self, pid: i32) {
        self.send(Order::Remove(pid));
    }
}
