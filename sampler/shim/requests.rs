//! Non-blocking and persistent requests, from the call that starts one to the wait or test that completes it.

use std::collections::VecDeque;
use std::ffi::c_int;

use crate::call::Call;
use crate::comms::Comm;
use crate::export::Arg;
use crate::hash::Map;
use crate::layout::event;
use crate::rank::lock;
use crate::writer::{Event, Message, Origin};

/// The most requests remembered under one handle, for a program that never waits for its sends.
const MAX_SHARING: usize = 1 << 16;

wrap! { call;
    "Start" (request) => if call.run() { call.start_persistent(request, 1) };
    "Startall" (count, requests) => if call.run() { call.start_persistent(requests, length(count)) };
    "Cancel" (request) => call.run();
    "Request_get_status" (request, done, status) => call.run();
    "Request_free" (request) => call.free(request);

    "Wait" (request, status) => call.complete(request, 1, 1, || Done::All);
    "Test" (request, done, status) => call.complete(request, 1, 1, || Done::all_if(done));
    "Waitall" (count, requests, statuses) => call.complete(requests, length(count), length(count), || Done::All);
    "Testall" (count, requests, done, statuses)
        => call.complete(requests, length(count), length(count), || Done::all_if(done));
    "Waitany" (count, requests, index, status) => call.complete(requests, length(count), 1, || Done::Listed(index, 1));
    "Testany" (count, requests, index, done, status)
        => call.complete(requests, length(count), 1, || Done::Listed(index, done.at::<c_int>(0).min(1)));
    "Waitsome" (count, requests, done, indices, statuses)
        => call.complete(requests, length(count), length(count), || Done::Listed(indices, done.at(0)));
    "Testsome" (count, requests, done, indices, statuses)
        => call.complete(requests, length(count), length(count), || Done::Listed(indices, done.at(0)));
}

fn length(count: Arg) -> usize {
    count.int().max(0) as usize
}

/// What a request does each time it is started.
#[derive(Clone)]
pub enum Plan {
    /// A message, if it goes to this job, and its size in any case.
    Send(Option<Message>, u64),
    Receive(Comm),
}

/// Which of a call's requests it completed.
enum Done {
    All,
    /// An array of their indices, and its length. Either may be `MPI_UNDEFINED`, which is negative.
    Listed(Arg, c_int),
}

impl Done {
    fn all_if(flag: Arg) -> Self {
        if flag.at::<c_int>(0) != 0 { Self::All } else { Self::Listed(Arg(0), 0) }
    }
}

struct Pending {
    id: u64,
    /// For a receive: its communicator, and the call that is credited with the bytes.
    receive: Option<(Comm, Origin)>,
    /// Sends and receives can be cancelled, and the status of nothing else is defined.
    cancellable: bool,
}

#[derive(Default)]
pub struct Requests {
    /// By handle, oldest first. Libraries give one shared handle to all sends that complete at once.
    pending: Map<usize, VecDeque<Pending>>,
    persistent: Map<usize, Plan>,
    /// The communicator of each message that has been probed and not yet received.
    pub matched: Map<usize, Comm>,
    last_id: u64,
}

impl Requests {
    fn add(&mut self, handle: Arg, receive: Option<(Comm, Origin)>, cancellable: bool) -> u64 {
        self.last_id += 1;
        let queue = self.pending.entry(handle.0).or_default();
        if queue.len() == MAX_SHARING {
            queue.pop_front();
        }
        queue.push_back(Pending { id: self.last_id, receive, cancellable });
        self.last_id
    }

    fn take(&mut self, handle: Arg) -> Option<Pending> {
        self.pending.get_mut(&handle.0)?.pop_front()
    }
}

impl Call<'_> {
    fn new_request(&self) -> Arg {
        self.mpi.handle_at(self.last(), 0)
    }

    /// Runs a call that starts a request.
    #[inline]
    pub fn post(&mut self, plan: impl FnOnce(&Self) -> Option<Plan>) {
        if let Some(plan) = self.run().then(|| plan(self)).flatten() {
            self.start(self.new_request(), plan);
        }
    }

    /// Runs a call that makes a persistent request.
    pub fn keep(&mut self, plan: fn(&Self) -> Option<Plan>) {
        if let Some(plan) = self.run().then(|| plan(self)).flatten() {
            lock(&self.rank.requests).persistent.insert(self.new_request().0, plan);
        }
    }

    /// Gives a number to the request of a non-blocking collective that has just run.
    pub fn track_collective(&self) -> u64 {
        lock(&self.rank.requests).add(self.new_request(), None, false)
    }

    fn start(&mut self, handle: Arg, plan: Plan) {
        match plan {
            Plan::Send(message, bytes) => {
                self.bytes += bytes;
                if let Some(message) = message {
                    // Only a trace cares when a send completes.
                    let id = if self.rank.tracing { lock(&self.rank.requests).add(handle, None, true) } else { 0 };
                    self.note(Event::Send(message, id));
                }
            }
            Plan::Receive(comm) => {
                let id = lock(&self.rank.requests).add(handle, Some((comm, self.origin)), true);
                self.note(Event::Request(event::POSTED, id));
            }
        }
    }

    fn start_persistent(&mut self, requests: Arg, count: usize) {
        for index in 0..count {
            let handle = self.mpi.handle_at(requests, index);
            let plan = lock(&self.rank.requests).persistent.get(&handle.0).cloned();
            if let Some(plan) = plan {
                self.start(handle, plan);
            }
        }
    }

    /// A request that is freed while active completes unseen. For a send, this is the last that the program knows.
    fn free(&mut self, request: Arg) {
        let handle = self.mpi.handle_at(request, 0);
        let mut requests = lock(&self.rank.requests);
        requests.persistent.remove(&handle.0);
        let pending = requests.take(handle);
        drop(requests);
        self.run();
        if let Some(Pending { id, receive: None, .. }) = pending {
            self.note(Event::Request(event::COMPLETED, id));
        }
    }

    /// Runs a wait or a test on `count` requests, which has room for `statuses`.
    #[inline]
    fn complete(&mut self, requests: Arg, count: usize, statuses: usize, done: impl FnOnce() -> Done) {
        let mpi = self.mpi;
        self.thread.requests.clear();
        self.thread.requests.extend((0..count).map(|index| mpi.handle_at(requests, index)));
        let Some(statuses) = self.run_for_statuses(statuses) else { return self.drop_failed(requests) };
        let status = |index: usize| Arg(statuses.0 + 4 * index * mpi.abi.status_ints);
        match done() {
            Done::All => (0..count).for_each(|index| self.completed(index, status(index))),
            Done::Listed(indices, length) => (0..length.max(0) as usize)
                .for_each(|index| self.completed(indices.at::<c_int>(index) as usize, status(index))),
        }
    }

    /// After an error, a request whose handle has changed is gone.
    #[cold]
    fn drop_failed(&self, requests: Arg) {
        let mut known = lock(&self.rank.requests);
        for (index, &handle) in self.thread.requests.iter().enumerate() {
            if self.mpi.handle_at(requests, index) != handle {
                known.take(handle);
            }
        }
    }

    fn completed(&mut self, index: usize, status: Arg) {
        let Some(&handle) = self.thread.requests.get(index) else { return };
        let Some(Pending { id, receive, cancellable }) = lock(&self.rank.requests).take(handle) else { return };
        if cancellable && self.mpi.was_cancelled(status) {
            return self.note(Event::Request(event::CANCELLED, id));
        }
        let Some((comm, poster)) = receive else { return self.note(Event::Request(event::COMPLETED, id)) };
        let (message, bytes) = comm.received(self, status);
        self.note(Event::Credit(poster, bytes));
        if let Some(message) = message {
            self.note(Event::Receive(message, id));
        }
    }
}
