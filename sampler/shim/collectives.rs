//! Collective calls. Each is credited with the bytes in this rank's send buffer, and a broadcast with its buffer.
//!
//! An argument that the standard calls insignificant on this rank may be anything, and is never looked at.

use crate::call::Call;
use crate::export::{Arg, Kind};
use crate::writer::Event;
use Blocks::{Alike, Counted, Typed};

/// Wraps collectives in their blocking and non-blocking forms. `$volume` is evaluated once the call has succeeded.
macro_rules! collectives {
    ($on:ident; $($name:literal $nonblocking:literal $($large:ident)? ($($arg:ident $(: $kind:ident)?),*)
        => $volume:expr;)*) => {
        wrap! { call; $(
            $name $($large)? ($($arg $(: $kind)?,)* comm: Comm) => call.collective(comm, false, &|$on| $volume);
            $nonblocking $($large)? ($($arg $(: $kind)?,)* comm: Comm, request: Request)
                => call.collective(comm, true, &|$on| $volume);
        )* }
    };
}

collectives! { on;
    "Barrier" "Ibarrier" () => on.reduce_to_all(Alike(Arg(0), Arg(0)));
    "Bcast" "Ibcast" large (buffer, count: Count, datatype, root) => on.broadcast(Alike(count, datatype), root);
    "Reduce" "Ireduce" large (from, into, count: Count, datatype, op, root) => on.reduce(Alike(count, datatype), root);
    "Allreduce" "Iallreduce" large (from, into, count: Count, datatype, op) => on.reduce_to_all(Alike(count, datatype));
    "Scan" "Iscan" large (from, into, count: Count, datatype, op) => on.reduce_to_all(Alike(count, datatype));
    "Exscan" "Iexscan" large (from, into, count: Count, datatype, op) => on.reduce_to_all(Alike(count, datatype));
    "Reduce_scatter_block" "Ireduce_scatter_block" large (from, into, count: Count, datatype, op)
        => on.reduce_scatter(Alike(count, datatype));
    "Reduce_scatter" "Ireduce_scatter" large (from, into, counts: EachMember, datatype, op)
        => on.reduce_scatter(Counted(counts, datatype));

    "Gather" "Igather" large (from, count: Count, datatype, into, room: Count, as_type, root)
        => on.gather(from, Alike(count, datatype), Alike(room, as_type), root);
    "Gatherv" "Igatherv" large (from, count: Count, datatype, into, rooms: EachPeer, at: EachPeer, as_type, root)
        => on.gather(from, Alike(count, datatype), Counted(rooms, as_type), root);
    "Scatter" "Iscatter" large (from, count: Count, datatype, into, room: Count, as_type, root)
        => on.gather(into, Alike(room, as_type), Alike(count, datatype), root).reversed();
    "Scatterv" "Iscatterv" large (from, counts: EachPeer, at: EachPeer, datatype, into, room: Count, as_type, root)
        => on.gather(into, Alike(room, as_type), Counted(counts, datatype), root).reversed();
    "Allgather" "Iallgather" large (from, count: Count, datatype, into, room: Count, as_type)
        => on.gather_to_all(from, Alike(count, datatype), Alike(room, as_type));
    "Allgatherv" "Iallgatherv" large (from, count: Count, datatype, into, rooms: EachPeer, at: EachPeer, as_type)
        => on.gather_to_all(from, Alike(count, datatype), Counted(rooms, as_type));

    "Alltoall" "Ialltoall" large (from, count: Count, datatype, into, room: Count, as_type)
        => on.all_to_all(from, Alike(count, datatype), Alike(room, as_type));
    "Alltoallv" "Ialltoallv" large
        (from, counts: EachPeer, at: EachPeer, datatype, into, rooms: EachPeer, places: EachPeer, as_type)
        => on.all_to_all(from, Counted(counts, datatype), Counted(rooms, as_type));
    "Alltoallw" "Ialltoallw" large
        (from, counts: EachPeer, at: EachPeer, types, into, rooms: EachPeer, places: EachPeer, as_types)
        => on.all_to_all(from, Typed(counts, types), Typed(rooms, as_types));

    "Neighbor_allgather" "Ineighbor_allgather" large (from, count: Count, datatype, into, room: Count, as_type)
        => on.gather_from_neighbours(Alike(count, datatype), Alike(room, as_type));
    "Neighbor_allgatherv" "Ineighbor_allgatherv" large
        (from, count: Count, datatype, into, rooms: EachSource, at: EachSource, as_type)
        => on.gather_from_neighbours(Alike(count, datatype), Counted(rooms, as_type));
    "Neighbor_alltoall" "Ineighbor_alltoall" large (from, count: Count, datatype, into, room: Count, as_type)
        => on.swap_with_neighbours(Alike(count, datatype), Alike(room, as_type));
    "Neighbor_alltoallv" "Ineighbor_alltoallv" large
        (from, counts: EachDestination, at: EachDestination, datatype, into, rooms: EachSource, places: EachSource,
         as_type)
        => on.swap_with_neighbours(Counted(counts, datatype), Counted(rooms, as_type));
    "Neighbor_alltoallw" "Ineighbor_alltoallw" large
        (from, counts: EachDestination, at, types, into, rooms: EachSource, places, as_types)
        => on.swap_with_neighbours(Typed(counts, types), Typed(rooms, as_types));
}

/// How a buffer is divided among ranks.
#[derive(Clone, Copy)]
enum Blocks {
    /// One count and one type.
    Alike(Arg, Arg),
    /// An array of counts, and one type.
    Counted(Arg, Arg),
    /// Arrays of both.
    Typed(Arg, Arg),
}

/// What a collective moved on this rank.
#[derive(Default)]
struct Volume {
    sent: u64,
    received: u64,
    root: Option<Arg>,
    broadcast: bool,
}

impl Volume {
    fn new(sent: u64, received: u64) -> Self {
        Self { sent, received, ..Self::default() }
    }

    fn reversed(self) -> Self {
        Self { sent: self.received, received: self.sent, ..self }
    }
}

/// A collective call that has succeeded.
struct Collective<'a> {
    call: &'a Call<'a>,
    comm: Arg,
}

impl Collective<'_> {
    fn block(&self, blocks: Blocks, index: usize) -> u64 {
        let Self { call, .. } = self;
        match blocks {
            Alike(count, datatype) => call.size(count, datatype),
            Counted(counts, datatype) => call.mpi.bytes(call.count_at(counts, index), datatype),
            Typed(counts, types) => call.mpi.bytes(call.count_at(counts, index), call.mpi.handle_at(types, index)),
        }
    }

    fn own(&self, blocks: Blocks) -> u64 {
        self.block(blocks, self.call.mpi.rank(self.comm) as usize)
    }

    fn total(&self, blocks: Blocks, over: Kind) -> u64 {
        let Self { call, .. } = self;
        let ranks = 0..call.mpi.array_length(over, self.comm);
        match blocks {
            Alike(..) => self.block(blocks, 0).wrapping_mul(ranks.len() as u64),
            Counted(counts, datatype) => call.mpi.bytes(ranks.map(|rank| call.count_at(counts, rank)).sum(), datatype),
            Typed(..) => ranks.map(|rank| self.block(blocks, rank)).sum(),
        }
    }

    /// Whether this rank is the root, and whether it has a block of its own. In an intercommunicator only the ranks
    /// on the side away from the root have one.
    fn part(&self, root: Arg) -> (bool, bool) {
        let mpi = self.call.mpi;
        match root.int() {
            root if root < 0 => (root == mpi.abi.root, false),
            root => (root == mpi.rank(self.comm) && !mpi.is_inter(self.comm), true),
        }
    }

    fn in_place(&self, buffer: Arg) -> bool {
        buffer == self.call.mpi.abi.in_place
    }

    fn broadcast(&self, buffer: Blocks, root: Arg) -> Volume {
        let volume = match self.part(root) {
            (true, _) => Volume::new(self.block(buffer, 0), 0),
            (false, true) => Volume::new(0, self.block(buffer, 0)),
            (false, false) => Volume::default(),
        };
        Volume { root: Some(root), broadcast: true, ..volume }
    }

    fn reduce(&self, buffer: Blocks, root: Arg) -> Volume {
        let (is_root, has_block) = self.part(root);
        let size = |wanted| if wanted { self.block(buffer, 0) } else { 0 };
        Volume { root: Some(root), ..Volume::new(size(has_block), size(is_root)) }
    }

    fn reduce_to_all(&self, buffer: Blocks) -> Volume {
        let bytes = self.block(buffer, 0);
        Volume::new(bytes, bytes)
    }

    fn reduce_scatter(&self, blocks: Blocks) -> Volume {
        Volume::new(self.total(blocks, Kind::EachMember), self.own(blocks))
    }

    /// Each rank gives `one` block from `buffer`, and the root gets `all` of them.
    fn gather(&self, buffer: Arg, one: Blocks, all: Blocks, root: Arg) -> Volume {
        let volume = match self.part(root) {
            (true, true) => self.gather_to_all(buffer, one, all),
            (true, false) => Volume::new(0, self.total(all, Kind::EachPeer)),
            (false, true) => Volume::new(self.block(one, 0), 0),
            (false, false) => Volume::default(),
        };
        Volume { root: Some(root), ..volume }
    }

    fn gather_to_all(&self, buffer: Arg, one: Blocks, all: Blocks) -> Volume {
        let sent = if self.in_place(buffer) { self.own(all) } else { self.block(one, 0) };
        Volume::new(sent, self.total(all, Kind::EachPeer))
    }

    fn all_to_all(&self, buffer: Arg, out: Blocks, back: Blocks) -> Volume {
        let received = self.total(back, Kind::EachPeer);
        Volume::new(if self.in_place(buffer) { received } else { self.total(out, Kind::EachPeer) }, received)
    }

    fn gather_from_neighbours(&self, one: Blocks, all: Blocks) -> Volume {
        Volume::new(self.block(one, 0), self.total(all, Kind::EachSource))
    }

    fn swap_with_neighbours(&self, out: Blocks, back: Blocks) -> Volume {
        Volume::new(self.total(out, Kind::EachDestination), self.total(back, Kind::EachSource))
    }
}

impl Call<'_> {
    fn collective(&mut self, comm: Arg, nonblocking: bool, volume: &dyn Fn(&Collective) -> Volume) {
        if !self.run() {
            return;
        }
        let Volume { sent, received, root, broadcast } = volume(&Collective { call: self, comm });
        self.bytes = if broadcast { sent + received } else { sent };
        if self.rank.tracing {
            let comm = self.rank.comm(comm);
            let root = root.and_then(|root| comm.world_rank(root.int()));
            let request = if nonblocking { self.track_collective() } else { 0 };
            self.note(Event::Collective { comm: comm.id(), root, sent, received, request });
        }
    }
}
