//! Calls by site and iteration, packed: a fast job gives millions of rows a second. Recordings keep these bytes.
//!
//! A row is five numbers: the site, the iteration, calls, bytes and nanoseconds. The iteration is stored plus one,
//! with 0 for unknown, and then as its difference from that of the row before (zigzag).

use rustc_hash::FxHashSet;

use super::Numbers;
use super::layout::{put, zigzag};
use super::numbers::signed;

/// Calls from one site in one iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    /// The site, numbered from 0 in the order of definition.
    pub site: u32,
    /// The iteration; none if the profiler fell so far behind that several were mixed.
    pub iteration: Option<u64>,
    /// Calls, bytes and nanoseconds.
    pub amounts: [u64; 3],
}

/// Some rows.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// What [`Self::unpack`] takes.
    pub packed: Vec<u8>,
    /// The sites that they refer to.
    pub sites: FxHashSet<u32>,
    iteration: u64,
}

impl Counts {
    /// Adds a row.
    pub fn push(&mut self, Count { site, iteration, amounts }: Count) {
        let iteration = iteration.map_or(0, |iteration| iteration.wrapping_add(1));
        let step = iteration.wrapping_sub(std::mem::replace(&mut self.iteration, iteration));
        put(&mut self.packed, [site.into(), zigzag(step as i64)]);
        put(&mut self.packed, amounts);
        self.sites.insert(site);
    }

    /// The rows in `packed`, up to the first damage.
    pub fn unpack(packed: &[u8]) -> impl Iterator<Item = Count> {
        let (mut numbers, mut iteration) = (Numbers::new(packed), 0_u64);
        std::iter::from_fn(move || {
            let [site, step, amounts @ ..] = numbers.take::<5>()?;
            iteration = iteration.wrapping_add_signed(signed(step));
            Some(Count { site: site as u32, iteration: iteration.checked_sub(1), amounts })
        })
    }
}
