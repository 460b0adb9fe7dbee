//! Large-count calls on a library that has only the `int` forms.
//!
//! mpi4py calls `MPI_Send_c` and the like wherever the symbol exists, and with the shim loaded it always does.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use crate::abi::Mpi;
use crate::export::{Arg, Args, Export, FAILURE, Kind};
use crate::rank::lock;

/// The arrays given to non-blocking calls, by request. A request's handle is used again only after it has completed.
static IN_USE: Mutex<BTreeMap<usize, Vec<Vec<c_int>>>> = Mutex::new(BTreeMap::new());

/// Calls `small` with the counts of a large-count call, or fails if one does not fit.
pub fn forward(small: &Export, args: &Args) -> c_int {
    let kinds = small.function.parameters;
    let find = |wanted| kinds.iter().position(|&kind| kind == wanted).map(|index| args[index]);
    let mut narrowed = *args;
    let mut arrays = Vec::new();
    for (arg, &kind) in narrowed.iter_mut().zip(kinds) {
        match kind {
            Kind::Plain | Kind::Comm | Kind::Request => {}
            Kind::Count if c_int::try_from(arg.0 as i64).is_err() => return FAILURE,
            Kind::Count => {}
            _ if arg.0 == 0 => {}
            _ => {
                let (Some(mpi), Some(comm)) = (Mpi::get(), find(Kind::Comm)) else { return FAILURE };
                let array: Result<Vec<_>, _> =
                    (0..mpi.array_length(kind, comm)).map(|index| c_int::try_from(arg.at::<i64>(index))).collect();
                let Ok(array) = array else { return FAILURE };
                *arg = Arg::to(array.as_ptr());
                arrays.push(array);
            }
        }
    }
    let result = small.forward(&narrowed);
    if let (0, false, Some(mpi), Some(request)) = (result, arrays.is_empty(), Mpi::get(), find(Kind::Request)) {
        lock(&IN_USE).insert(mpi.handle_at(request, 0).0, arrays);
    }
    result
}
