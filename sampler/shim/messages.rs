//! Point-to-point calls and probes.

use crate::call::Call;
use crate::comms::Comm;
use crate::export::Arg;
use crate::rank::lock;
use crate::requests::Plan;
use crate::writer::{Event, Message};

wrap! { call;
    "Send" large (buffer, count: Count, datatype, peer, tag, comm) => call.send();
    "Bsend" large (buffer, count: Count, datatype, peer, tag, comm) => call.send();
    "Ssend" large (buffer, count: Count, datatype, peer, tag, comm) => call.send();
    "Rsend" large (buffer, count: Count, datatype, peer, tag, comm) => call.send();
    "Recv" large (buffer, count: Count, datatype, peer, tag, comm, status) => call.receive(comm);
    "Sendrecv" large (buffer, count: Count, datatype, peer, tag, into, room: Count, as_type, from, from_tag, comm, status)
        => call.exchange(comm);
    "Sendrecv_replace" large (buffer, count: Count, datatype, peer, tag, from, from_tag, comm, status)
        => call.exchange(comm);

    "Isend" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.post(Call::plan_send);
    "Ibsend" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.post(Call::plan_send);
    "Issend" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.post(Call::plan_send);
    "Irsend" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.post(Call::plan_send);
    "Irecv" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.post(Call::plan_receive);

    "Send_init" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.keep(Call::plan_send);
    "Bsend_init" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.keep(Call::plan_send);
    "Ssend_init" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.keep(Call::plan_send);
    "Rsend_init" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.keep(Call::plan_send);
    "Recv_init" large (buffer, count: Count, datatype, peer, tag, comm, request) => call.keep(Call::plan_receive);

    "Probe" (peer, tag, comm, status) => call.run();
    "Iprobe" (peer, tag, comm, found, status) => call.run();
    "Mprobe" (peer, tag, comm, message, status) => if call.run() { call.matched(message, comm) };
    "Improbe" (peer, tag, comm, found, message, status)
        => if call.run() && found.at::<u32>(0) != 0 { call.matched(message, comm) };
    "Mrecv" large (buffer, count: Count, datatype, message, status) => {
        let comm = call.take_matched(message);
        if let Some(status) = call.run_for_statuses(1) { call.note_received(&comm.unwrap_or_default(), status) }
    };
    "Imrecv" large (buffer, count: Count, datatype, message, request) => {
        let comm = call.take_matched(message);
        call.post(|_| comm.map(Plan::Receive))
    };
}

impl Comm {
    /// The message that a receive on this communicator got, if it came from this job, and its size in any case.
    #[inline]
    pub fn received(&self, call: &Call, status: Arg) -> (Option<Message>, u64) {
        let (source, tag, bytes) = call.mpi.received(status);
        (self.world_rank(source).map(|peer| Message { comm: self.id(), peer, tag: tag as u32, bytes }), bytes)
    }
}

impl Call<'_> {
    /// What the first five arguments, which all sends share, say to send.
    #[inline]
    fn outgoing(&self, comm: &Comm) -> (Option<Message>, u64) {
        let [_, count, datatype, peer, tag, ..] = self.args;
        let bytes = if peer.int() == self.mpi.abi.proc_null { 0 } else { self.size(count, datatype) };
        (comm.world_rank(peer.int()).map(|peer| Message { comm: comm.id(), peer, tag: tag.int() as u32, bytes }), bytes)
    }

    #[inline]
    fn note_sent(&mut self, comm: &Comm) {
        let (message, bytes) = self.outgoing(comm);
        self.bytes += bytes;
        if let Some(message) = message {
            self.note(Event::Send(message, 0));
        }
    }

    #[inline]
    fn note_received(&mut self, comm: &Comm, status: Arg) {
        let (message, bytes) = comm.received(self, status);
        self.bytes += bytes;
        if let Some(message) = message {
            self.note(Event::Receive(message, 0));
        }
    }

    fn send(&mut self) {
        if self.run() {
            self.note_sent(&self.rank.comm(self.last()));
        }
    }

    fn receive(&mut self, comm: Arg) {
        if let Some(status) = self.run_for_statuses(1) {
            self.note_received(&self.rank.comm(comm), status);
        }
    }

    fn exchange(&mut self, comm: Arg) {
        if let Some(status) = self.run_for_statuses(1) {
            let comm = self.rank.comm(comm);
            self.note_sent(&comm);
            self.note_received(&comm, status);
        }
    }

    fn plan_send(&self) -> Option<Plan> {
        let [_, _, _, _, _, comm, ..] = self.args;
        let (message, bytes) = self.outgoing(&self.rank.comm(comm));
        Some(Plan::Send(message, bytes))
    }

    fn plan_receive(&self) -> Option<Plan> {
        let [_, _, _, peer, _, comm, ..] = self.args;
        (peer.int() != self.mpi.abi.proc_null).then(|| Plan::Receive(self.rank.comm(comm)))
    }

    /// Remembers the communicator of a probed message, which the receive is not told.
    fn matched(&mut self, message: Arg, comm: Arg) {
        if self.args[0].int() != self.mpi.abi.proc_null {
            let comm = self.rank.comm(comm);
            lock(&self.rank.requests).matched.insert(self.mpi.handle_at(message, 0).0, comm);
        }
    }

    fn take_matched(&self, message: Arg) -> Option<Comm> {
        lock(&self.rank.requests).matched.remove(&self.mpi.handle_at(message, 0).0)
    }
}
