//! The exported functions, and how they reach the real ones.
//!
//! On 64-bit Linux an `int`, a handle and a pointer each fill one argument slot, and a function ignores slots beyond
//! its own. So one signature made of words serves every ABI.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::call::Call;
use crate::{link, narrow};

/// The most parameters of a wrapped function.
pub const MAX_ARGS: usize = 13;
/// An error code in every ABI, for a call that cannot be passed on.
pub const FAILURE: c_int = 1;

/// An argument of an MPI call. Where it is read as a pointer, the MPI standard requires the caller to have made it
/// valid, and the library itself reads or writes the same place.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Arg(pub usize);

pub type Args = [Arg; MAX_ARGS];

impl Arg {
    pub fn int(self) -> c_int {
        self.0 as c_int
    }

    /// Element `index` of the array that this points to; the default for a null pointer.
    pub fn at<T: Copy + Default>(self, index: usize) -> T {
        // SAFETY: see the type. Callers read only what the standard calls significant in the call at hand.
        if self.0 == 0 { T::default() } else { unsafe { (self.0 as *const T).add(index).read_unaligned() } }
    }

    pub fn to<T>(place: *const T) -> Self {
        Self(place as usize)
    }
}

/// What a parameter is, where that matters to the large-count (`_c`) form of a function.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Comm,
    Request,
    Count,
    /// An array of counts or displacements, one for each rank of the remote group.
    EachPeer,
    /// The same, for each rank of the local group.
    EachMember,
    /// The same, for each neighbour that sends to this rank.
    EachSource,
    /// The same, for each neighbour that this rank sends to.
    EachDestination,
}

/// An MPI function, under all its names.
pub struct Function {
    pub name: &'static str,
    pub parameters: &'static [Kind],
    /// Runs the call and notes what it did.
    pub observe: fn(&mut Call),
}

/// One exported name.
pub struct Export {
    pub function: &'static Function,
    /// Ends in a NUL.
    pub symbol: &'static str,
    /// The real function: 0 until it has been looked for, and [`ABSENT`] if there is none.
    pub real: AtomicUsize,
    /// What a large-count function falls back to.
    pub small: Option<&'static Export>,
}

const ABSENT: usize = 1;

impl Export {
    /// Passes a call to the definition that this one hides.
    #[inline]
    pub fn forward(&self, args: &Args) -> c_int {
        let mut real = self.real.load(Relaxed);
        if real == 0 {
            real = self.find();
        }
        match self.small {
            _ if real != ABSENT => invoke(real, args),
            Some(small) => narrow::forward(small, args),
            None => FAILURE,
        }
    }

    #[cold]
    fn find(&self) -> usize {
        let found = CStr::from_bytes_with_nul(self.symbol.as_bytes()).ok().and_then(link::next);
        // MPI may yet be loaded, unless the small form shows that it is here and has no large one.
        if found.is_some() || self.small.is_some_and(|small| small.find() != ABSENT) {
            self.real.store(found.unwrap_or(ABSENT), Relaxed);
        }
        found.unwrap_or(ABSENT)
    }
}

#[inline]
fn invoke(function: usize, args: &Args) -> c_int {
    type Any = extern "C-unwind" fn(Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg) -> c_int;
    // SAFETY: it is the MPI function that the caller meant to call with these words; see the module.
    let function = unsafe { std::mem::transmute::<usize, Any>(function) };
    let [a, b, c, d, e, f, g, h, i, j, k, l, m] = *args;
    function(a, b, c, d, e, f, g, h, i, j, k, l, m)
}

#[inline]
pub fn pad<const N: usize>(given: [Arg; N]) -> Args {
    std::array::from_fn(|index| given.get(index).copied().unwrap_or_default())
}

/// Exports functions as `MPI_X` and `PMPI_X`, and those marked `large` as `MPI_X_c` and `PMPI_X_c` too.
///
/// Programs probe for newer functions through weak symbols, so nothing may be exported that an MPI-3 library lacks,
/// unless [`narrow`] can stand in for it. The same goes for `MPI_Get_version`, by which mpi4py finds the library.
macro_rules! wrap {
    ($call:ident; $($name:literal $($large:ident)? ($($arg:ident $(: $kind:ident)?),*) => $observe:expr;)*) => {$(
        const _: () = {
            static FUNCTION: $crate::export::Function = $crate::export::Function {
                name: concat!("MPI_", $name),
                parameters: &[$(wrap!(@kind $($kind)?)),*],
                observe: |$call| {
                    #[allow(unused_variables, reason = "every parameter is named, for the reader")]
                    let [$($arg,)* ..] = $call.args;
                    $observe;
                },
            };
            wrap!(@prefix "MPI_", $name, ($($arg),*) $($large)?);
            wrap!(@prefix "PMPI_", $name, ($($arg),*) $($large)?);
        };
    )*};
    (@kind) => { $crate::export::Kind::Plain };
    (@kind $kind:ident) => { $crate::export::Kind::$kind };
    (@prefix $prefix:literal, $name:literal, $args:tt $($large:ident)?) => {
        const _: () = {
            wrap!(@export SMALL, concat!($prefix, $name), None, $args);
            $(wrap!(@$large concat!($prefix, $name, "_c"), $args);)?
        };
    };
    (@large $symbol:expr, $args:tt) => { wrap!(@export LARGE, $symbol, Some(&SMALL), $args); };
    (@export $export:ident, $symbol:expr, $small:expr, ($($arg:ident),*)) => {
        static $export: $crate::export::Export = $crate::export::Export {
            function: &FUNCTION,
            symbol: concat!($symbol, "\0"),
            real: std::sync::atomic::AtomicUsize::new(0),
            small: $small,
        };
        const _: () = {
            #[unsafe(export_name = $symbol)]
            extern "C-unwind" fn exported($($arg: $crate::export::Arg),*) -> std::ffi::c_int {
                $crate::call::intercept(&$export, &$crate::export::pad([$($arg),*]))
            }
        };
    };
}
