//! The messages that hold counted MPI calls. Each stands alone, so a damaged chunk costs only its own second.

/// What one rank did since its message before.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Rank {
    /// Tells the run's ranks apart, where a script starts several jobs.
    #[prost(uint32, tag = "1")]
    pub log: u32,
    /// Its process.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// Its rank in `MPI_COMM_WORLD`.
    #[prost(uint32, tag = "3")]
    pub rank: u32,
    /// The size of that.
    #[prost(uint32, tag = "4")]
    pub ranks: u32,
    /// The time that this message covers, of that between `MPI_Init` and `MPI_Finalize`.
    #[prost(uint64, tag = "5")]
    pub wall_ns: u64,
    /// How much of it was spent in MPI, by the thread that has spent most.
    #[prost(uint64, tag = "6")]
    pub mpi_ns: u64,
    /// A [`Marker`].
    #[prost(enumeration = "Marker", tag = "7")]
    pub marker: i32,
    /// The latest iteration.
    #[prost(uint64, tag = "8")]
    pub iteration: u64,
    /// The sites that are new, or that `counts` refers to.
    #[prost(message, repeated, tag = "9")]
    pub sites: Vec<Site>,
    /// Calls by site and iteration, as [`sampler::mpi::Counts`] packs them.
    #[prost(bytes = "vec", tag = "10")]
    pub counts: Vec<u8>,
    /// Three numbers for each receiver: its world rank, messages and bytes.
    #[prost(uint64, repeated, tag = "11")]
    pub sent: Vec<u64>,
    /// The next part of its trace.
    #[prost(message, optional, tag = "12")]
    pub trace: Option<Trace>,
}

/// What counts a rank's iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Marker {
    /// Nothing, so far.
    None = 0,
    /// Calls of a function.
    Function = 1,
    /// Calls of `MPI_Pcontrol`.
    Pcontrol = 2,
    /// A model's steps.
    Model = 3,
}

/// An MPI function called from one stack.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Site {
    /// Its number, which holds for all of the rank's messages.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// String: the function.
    #[prost(uint32, tag = "2")]
    pub function: u32,
    /// The stack of its callers.
    #[prost(uint32, tag = "3")]
    pub stack: u32,
}

/// Part of the list of a rank's calls.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Trace {
    /// Counts the parts from 0. A trace ends at the first that is missing.
    #[prost(uint64, tag = "1")]
    pub part: u64,
    /// When `MPI_Init` returned, by the host's monotonic clock.
    #[prost(uint64, tag = "2")]
    pub began_ns: u64,
    /// What to add to that clock for nanoseconds since the Unix epoch.
    #[prost(sint64, tag = "3")]
    pub clock_offset_ns: i64,
    /// New communicators, numbered from 0.
    #[prost(message, repeated, tag = "4")]
    pub comms: Vec<Comm>,
    /// The next bytes of the records that [`sampler::mpi::layout::event`] describes.
    #[prost(bytes = "vec", tag = "5")]
    pub events: Vec<u8>,
}

/// A communicator.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Comm {
    /// The world rank of each member.
    #[prost(uint32, repeated, tag = "1")]
    pub members: Vec<u32>,
}
