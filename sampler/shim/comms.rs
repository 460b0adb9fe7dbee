//! Communicators, as world ranks.
//!
//! All members create their communicators in the same order, so a reader can tell that the n-th with given members is
//! the same one on each, and no message is needed to agree on a name.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use crate::export::Arg;
use crate::hash::Map;
use crate::rank::{Rank, lock};
use crate::writer::Writer;

/// A communicator. The default is `MPI_COMM_WORLD`, which costs nothing to find or copy.
#[derive(Clone, Default)]
pub struct Comm(Option<Arc<Derived>>);

struct Derived {
    id: u64,
    /// The world rank of each rank that can be sent to.
    peers: Vec<Option<u32>>,
}

impl Comm {
    /// Its number in the trace.
    pub fn id(&self) -> u64 {
        self.0.as_ref().map_or(0, |derived| derived.id)
    }

    /// The world rank of a peer; none for `MPI_PROC_NULL` and for a process of another job.
    #[inline]
    pub fn world_rank(&self, peer: c_int) -> Option<u32> {
        let peer = u32::try_from(peer).ok()?;
        self.0.as_ref().map_or(Some(peer), |derived| *derived.peers.get(peer as usize)?)
    }
}

/// The communicators in use, by handle.
pub struct Comms(Mutex<Map<usize, Comm>>);

impl Comms {
    pub fn new(ranks: u32, trace: Option<&mut Writer>) -> Self {
        if let Some(writer) = trace {
            writer.comm(0..ranks);
        }
        Self(Mutex::default())
    }
}

impl Rank {
    /// The communicator with a handle that is known to be valid.
    #[inline]
    pub fn comm(&self, handle: Arg) -> Comm {
        let handle = self.mpi.handle(handle);
        if handle == self.mpi.abi.world {
            return Comm::default();
        }
        let known = lock(&self.comms.0).get(&handle.0).cloned();
        known.unwrap_or_else(|| self.learn_comm(handle))
    }

    #[cold]
    fn learn_comm(&self, handle: Arg) -> Comm {
        let local = self.mpi.world_ranks(handle, false);
        let remote = self.mpi.is_inter(handle).then(|| self.mpi.world_ranks(handle, true));
        let mut members: Vec<u32> = local.iter().chain(remote.iter().flatten()).flatten().copied().collect();
        if remote.is_some() {
            // Both sides of an intercommunicator must list it alike.
            members.sort_unstable();
        }
        let mut comms = lock(&self.comms.0);
        let comm = comms.entry(handle.0).or_insert_with(|| {
            let id = if self.tracing { lock(&self.writer).comm(members.into_iter()) } else { 0 };
            Comm(Some(Arc::new(Derived { id, peers: remote.unwrap_or(local) })))
        });
        comm.clone()
    }

    /// Forgets the communicator whose handle is at `place`, since the handle may come to mean another.
    pub fn forget_comm(&self, place: Arg) {
        lock(&self.comms.0).remove(&self.mpi.handle_at(place, 0).0);
    }

    /// Notes the communicator that has just been created at `place`.
    pub fn add_comm(&self, place: Arg) {
        self.forget_comm(place);
        let handle = self.mpi.handle_at(place, 0);
        if self.tracing && handle != self.mpi.abi.comm_null {
            self.comm(handle);
        }
    }
}
