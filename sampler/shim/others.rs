//! Starting and ending, iterations, communicators, one-sided calls and files.
//!
//! Libraries build some of these from calls of their own to the public functions, which must not be taken for the
//! program's.

use crate::call::Call;
use crate::export::{Arg, Args, Function};
use crate::rank::Rank;

wrap! { call;
    // Counting begins when one of these two returns, so they are observed only if called a second time.
    "Init" (argc, argv) => call.pass();
    "Init_thread" (argc, argv, required, provided) => call.pass();
    "Finalize" () => {
        Rank::end();
        call.pass()
    };
    // Its further arguments are for whichever tool comes next.
    "Pcontrol" (level, second, third, fourth, fifth, sixth) => {
        if level.int() > 0 { call.rank.next_iteration() }
        call.pass()
    };

    "Comm_dup" (comm, new) => call.create();
    "Comm_dup_with_info" (comm, info, new) => call.create();
    "Comm_create" (comm, group, new) => call.create();
    "Comm_create_group" (comm, group, tag, new) => call.create();
    "Comm_split" (comm, colour, key, new) => call.create();
    "Comm_split_type" (comm, kind, key, info, new) => call.create();
    "Cart_create" (comm, dimensions, sizes, periodic, reorder, new) => call.create();
    "Cart_sub" (comm, kept, new) => call.create();
    "Graph_create" (comm, nodes, index, edges, reorder, new) => call.create();
    "Dist_graph_create" (comm, count, sources, degrees, destinations, weights, info, reorder, new) => call.create();
    "Dist_graph_create_adjacent" (comm, ins, sources, weights, outs, destinations, out_weights, info, reorder, new)
        => call.create();
    "Intercomm_create" (comm, leader, bridge, remote_leader, tag, new) => call.create();
    "Intercomm_merge" (comm, high, new) => call.create();
    "Comm_idup" (comm, new, request) => call.run();
    "Comm_spawn" (command, argv, count, info, root, comm, new, errors) => call.run();
    "Comm_free" (comm) => call.destroy(comm);
    "Comm_disconnect" (comm) => call.destroy(comm);

    "Win_create" large (base, size, unit: Count, info, comm, window) => call.run();
    "Win_allocate" large (size, unit: Count, info, comm, base, window) => call.run();
    "Win_allocate_shared" large (size, unit: Count, info, comm, base, window) => call.run();
    "Win_create_dynamic" (info, comm, window) => call.run();
    "Win_free" (window) => call.run();
    "Win_fence" (assertion, window) => call.run();
    "Win_post" (group, assertion, window) => call.run();
    "Win_start" (group, assertion, window) => call.run();
    "Win_complete" (window) => call.run();
    "Win_wait" (window) => call.run();
    "Win_test" (window, done) => call.run();
    "Win_lock" (kind, peer, assertion, window) => call.run();
    "Win_unlock" (peer, window) => call.run();
    "Win_lock_all" (assertion, window) => call.run();
    "Win_unlock_all" (window) => call.run();
    "Win_flush" (peer, window) => call.run();
    "Win_flush_all" (window) => call.run();
    "Win_flush_local" (peer, window) => call.run();
    "Win_flush_local_all" (window) => call.run();
    "Put" large (buffer, count: Count, datatype, peer, at, room: Count, as_type, window) => call.access(peer);
    "Get" large (buffer, count: Count, datatype, peer, at, room: Count, as_type, window) => call.access(peer);
    "Rput" large (buffer, count: Count, datatype, peer, at, room: Count, as_type, window, request) => call.access(peer);
    "Rget" large (buffer, count: Count, datatype, peer, at, room: Count, as_type, window, request) => call.access(peer);
    "Accumulate" large (buffer, count: Count, datatype, peer, at, room: Count, as_type, op, window) => call.access(peer);
    "Raccumulate" large (buffer, count: Count, datatype, peer, at, room: Count, as_type, op, window, request)
        => call.access(peer);
    "Get_accumulate" large
        (buffer, count: Count, datatype, into, wanted: Count, into_type, peer, at, room: Count, as_type, op, window)
        => call.transfer(wanted, into_type);
    "Fetch_and_op" (buffer, into, datatype, peer, at, op, window) => call.transfer(Arg(1), datatype);
    "Compare_and_swap" (buffer, expected, into, datatype, peer, at, window) => call.transfer(Arg(1), datatype);

    "File_open" (comm, name, mode, info, file) => call.run();
    "File_close" (file) => call.run();
    "File_sync" (file) => call.run();
    "File_set_size" (file, size) => call.run();
    "File_preallocate" (file, size) => call.run();
    "File_set_info" (file, info) => call.run();
    "File_set_atomicity" (file, atomic) => call.run();
    "File_seek_shared" (file, offset, whence) => call.run();
    "File_set_view" (file, offset, element, layout, representation, info) => call.run();
}

/// Wraps reads and writes, which end in a status or a request.
macro_rules! file_transfers {
    ($($name:literal)*; $($name_at:literal)*) => {
        wrap! { call;
            $($name large (file, buffer, count: Count, datatype, last) => call.transfer(count, datatype);)*
            $($name_at large (file, offset, buffer, count: Count, datatype, last) => call.transfer(count, datatype);)*
        }
    };
}

file_transfers! {
    "File_read" "File_read_all" "File_read_shared" "File_read_ordered" "File_iread" "File_iread_shared"
    "File_write" "File_write_all" "File_write_shared" "File_write_ordered" "File_iwrite" "File_iwrite_shared";
    "File_read_at" "File_read_at_all" "File_iread_at" "File_write_at" "File_write_at_all" "File_iwrite_at"
}

/// A callback that runs inside MPI, such as an attribute's destructor, may free a communicator of the program's.
pub fn note_nested(function: &Function, args: &Args) {
    if let ("MPI_Comm_free", Some(rank)) = (function.name, Rank::get()) {
        rank.forget_comm(args[0]);
    }
}

impl Call<'_> {
    fn create(&mut self) {
        if self.run() {
            self.rank.add_comm(self.last());
        }
    }

    fn destroy(&mut self, comm: Arg) {
        self.rank.forget_comm(comm);
        self.run();
    }

    fn transfer(&mut self, count: Arg, datatype: Arg) {
        if self.run() {
            self.bytes = self.size(count, datatype);
        }
    }

    /// A one-sided call whose first arguments describe the local buffer.
    fn access(&mut self, peer: Arg) {
        let [_, count, datatype, ..] = self.args;
        self.transfer(if peer.int() == self.mpi.abi.proc_null { Arg(0) } else { count }, datatype);
    }
}
