//! Which MPI this is, and the local questions that the shim asks it. None of them sends a message.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use crate::export::{Arg, Kind};
use crate::link::{self, Object};

const UNDEFINED: c_int = -32766;

/// What differs between the ABIs.
pub struct Abi {
    /// Whether a handle is an `int` rather than a pointer.
    int_handles: bool,
    pub world: Arg,
    pub comm_null: Arg,
    byte: Arg,
    pub in_place: Arg,
    pub status_ignore: Arg,
    pub proc_null: c_int,
    pub root: c_int,
    /// The size of a status, in `int`s.
    pub status_ints: usize,
    /// Which of those is the source; the tag follows it.
    source_at: usize,
    /// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
    topologies: [c_int; 3],
}

const MPICH: Abi = Abi {
    int_handles: true,
    world: Arg(0x4400_0000),
    comm_null: Arg(0x0400_0000),
    byte: Arg(0x4c00_010d),
    in_place: Arg(usize::MAX),
    status_ignore: Arg(1),
    proc_null: -1,
    root: -3,
    status_ints: 5,
    source_at: 2,
    topologies: [2, 1, 3],
};

const STANDARD: Abi = Abi {
    int_handles: false,
    world: Arg(0x101),
    comm_null: Arg(0x100),
    byte: Arg(0x247),
    in_place: Arg(1),
    status_ignore: Arg(0),
    proc_null: -3,
    root: -4,
    status_ints: 8,
    source_at: 0,
    topologies: [211, 212, 213],
};

impl Abi {
    fn of(library: &Object) -> Option<Self> {
        // MPICH's ordinary library has this function too, and answers -1.
        if let Some(version) = library.symbol(c"PMPI_Abi_get_version").map(Query) {
            let [major, _minor] = version.ints(&[]);
            if major > 0 {
                return (major == 1).then_some(STANDARD);
            }
        }
        // A program may hold its own copy of one of Open MPI's handles, and that copy is then the one in use.
        let handle = |name| library.symbol(name).map(|own| Arg(link::global(name).unwrap_or(own)));
        if let Some(world) = handle(c"ompi_mpi_comm_world") {
            let (comm_null, byte) = (handle(c"ompi_mpi_comm_null")?, handle(c"ompi_mpi_byte")?);
            let topologies = [1, 2, 3];
            return Some(Self { world, comm_null, byte, proc_null: -2, status_ints: 6, topologies, ..STANDARD });
        }
        library.symbol(c"MPIR_Dup_fn").map(|_| MPICH)
    }
}

/// A function of the library that the shim calls for itself.
#[derive(Clone, Copy)]
struct Query(usize);

impl Query {
    /// Calls it with `inputs`, then a pointer to each of `N` results.
    #[inline]
    fn results<T: Copy + Default, const N: usize>(self, inputs: &[Arg]) -> [T; N] {
        let mut results = [T::default(); N];
        let mut args = [Arg(0); 5];
        let outputs = results.iter_mut().map(|result| Arg(result as *mut T as usize));
        args.iter_mut().zip(inputs.iter().copied().chain(outputs)).for_each(|(slot, arg)| *slot = arg);
        // SAFETY: each caller below passes what the standard declares for the function, with handles that a call has
        // just accepted. Words stand for all arguments, as in `export`.
        let function = unsafe { std::mem::transmute::<usize, extern "C" fn(Arg, Arg, Arg, Arg, Arg) -> c_int>(self.0) };
        function(args[0], args[1], args[2], args[3], args[4]);
        results
    }

    #[inline]
    fn ints<const N: usize>(self, inputs: &[Arg]) -> [c_int; N] {
        self.results(inputs)
    }

    #[inline]
    fn one<T: Copy + Default>(self, inputs: &[Arg]) -> T {
        self.results::<T, 1>(inputs)[0]
    }
}

/// A known MPI library.
pub struct Mpi {
    pub abi: Abi,
    comm_rank: Query,
    comm_size: Query,
    comm_remote_size: Query,
    comm_test_inter: Query,
    comm_group: Query,
    comm_remote_group: Query,
    group_size: Query,
    group_translate_ranks: Query,
    group_free: Query,
    type_size: Query,
    get_count: Query,
    get_elements: Query,
    test_cancelled: Query,
    topo_test: Query,
    cartdim_get: Query,
    graph_neighbors_count: Query,
    dist_graph_neighbors_count: Query,
}

impl Mpi {
    /// The process's MPI, once it is loaded, if the shim knows its ABI.
    pub fn get() -> Option<&'static Self> {
        static MPI: OnceLock<Option<Mpi>> = OnceLock::new();
        MPI.get_or_init(Self::detect).as_ref()
    }

    fn detect() -> Option<Self> {
        let init = link::next(c"PMPI_Init")?;
        let library = link::objects().into_iter().find(|object| object.span.contains(&init))?;
        let query = |name: &CStr| library.symbol(name).map(Query);
        Some(Self {
            abi: Abi::of(&library)?,
            comm_rank: query(c"PMPI_Comm_rank")?,
            comm_size: query(c"PMPI_Comm_size")?,
            comm_remote_size: query(c"PMPI_Comm_remote_size")?,
            comm_test_inter: query(c"PMPI_Comm_test_inter")?,
            comm_group: query(c"PMPI_Comm_group")?,
            comm_remote_group: query(c"PMPI_Comm_remote_group")?,
            group_size: query(c"PMPI_Group_size")?,
            group_translate_ranks: query(c"PMPI_Group_translate_ranks")?,
            group_free: query(c"PMPI_Group_free")?,
            type_size: query(c"PMPI_Type_size_c").or_else(|| query(c"PMPI_Type_size_x"))?,
            get_count: query(c"PMPI_Get_count")?,
            get_elements: query(c"PMPI_Get_elements_c").or_else(|| query(c"PMPI_Get_elements_x"))?,
            test_cancelled: query(c"PMPI_Test_cancelled")?,
            topo_test: query(c"PMPI_Topo_test")?,
            cartdim_get: query(c"PMPI_Cartdim_get")?,
            graph_neighbors_count: query(c"PMPI_Graph_neighbors_count")?,
            dist_graph_neighbors_count: query(c"PMPI_Dist_graph_neighbors_count")?,
        })
    }

    /// A handle passed by value, without whatever lies above an `int` in its slot.
    pub fn handle(&self, arg: Arg) -> Arg {
        if self.abi.int_handles { Arg(arg.0 as u32 as usize) } else { arg }
    }

    pub fn handle_at(&self, array: Arg, index: usize) -> Arg {
        Arg(if self.abi.int_handles { array.at::<u32>(index) as usize } else { array.at(index) })
    }

    pub fn rank(&self, comm: Arg) -> c_int {
        self.comm_rank.one(&[comm])
    }

    pub fn size(&self, comm: Arg) -> usize {
        self.comm_size.one::<c_int>(&[comm]) as usize
    }

    pub fn is_inter(&self, comm: Arg) -> bool {
        self.comm_test_inter.one::<c_int>(&[comm]) != 0
    }

    /// The world rank of each rank of a communicator's local or remote group; none for a process of another job.
    pub fn world_ranks(&self, comm: Arg, remote: bool) -> Vec<Option<u32>> {
        let group: Arg = if remote { self.comm_remote_group } else { self.comm_group }.one(&[comm]);
        let world: Arg = self.comm_group.one(&[self.abi.world]);
        let ranks: Vec<c_int> = (0..self.group_size.one(&[group])).collect();
        let mut translated = vec![UNDEFINED; ranks.len()];
        let (from, to) = (Arg::to(ranks.as_ptr()), Arg(translated.as_mut_ptr() as usize));
        self.group_translate_ranks.ints::<0>(&[group, Arg(ranks.len()), from, world, to]);
        for mut group in [group, world] {
            self.group_free.ints::<0>(&[Arg(&raw mut group as usize)]);
        }
        translated.into_iter().map(|rank| rank.try_into().ok()).collect()
    }

    /// How many elements an array of that kind has in a collective call on `comm`.
    pub fn array_length(&self, kind: Kind, comm: Arg) -> usize {
        let [cartesian, graph, distributed] = self.abi.topologies;
        let length: c_int = match kind {
            Kind::EachSource | Kind::EachDestination => match self.topo_test.one::<c_int>(&[comm]) {
                topology if topology == cartesian => 2 * self.cartdim_get.one::<c_int>(&[comm]),
                topology if topology == graph => self.graph_neighbors_count.one(&[comm, Arg(self.rank(comm) as usize)]),
                topology if topology == distributed => {
                    let [sources, destinations, _weighted] = self.dist_graph_neighbors_count.ints(&[comm]);
                    if kind == Kind::EachSource { sources } else { destinations }
                }
                _ => 0,
            },
            Kind::EachPeer if self.is_inter(comm) => self.comm_remote_size.one(&[comm]),
            _ => self.comm_size.one(&[comm]),
        };
        length.max(0) as usize
    }

    /// The size of `count` elements. With none, the type may be no type at all.
    #[inline]
    pub fn bytes(&self, count: u64, datatype: Arg) -> u64 {
        if count == 0 { 0 } else { count.wrapping_mul(self.type_size.one::<i64>(&[datatype]).max(0) as u64) }
    }

    /// The source, tag and bytes of the message that a status describes.
    #[inline]
    pub fn received(&self, status: Arg) -> (c_int, c_int, u64) {
        let bytes = match self.get_count.one(&[status, self.abi.byte]) {
            UNDEFINED => self.get_elements.one::<i64>(&[status, self.abi.byte]),
            bytes => bytes.into(),
        };
        (status.at(self.abi.source_at), status.at(self.abi.source_at + 1), bytes.max(0) as u64)
    }

    pub fn was_cancelled(&self, status: Arg) -> bool {
        self.test_cancelled.one::<c_int>(&[status]) != 0
    }
}
