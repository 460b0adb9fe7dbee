//! Finding the address ranges that hold an address.

/// How many ranges may start inside another before that one is overlooked.
const MAX_NESTED: usize = 64;

/// A range of addresses and what is there.
#[derive(Clone, Copy)]
pub struct Span<T> {
    pub start: u64,
    pub size: u32,
    pub value: T,
}

impl<T> Span<T> {
    pub fn new(start: u64, size: u64, value: T) -> Self {
        Self { start, size: size.try_into().unwrap_or(u32::MAX), value }
    }
}

/// The spans that hold `address`, innermost first, from a list sorted by start.
pub fn holding<T>(sorted: &[Span<T>], address: u64) -> impl Iterator<Item = &Span<T>> {
    let before = &sorted[..sorted.partition_point(|span| span.start <= address)];
    before.iter().rev().take(MAX_NESTED).filter(move |span| address - span.start < span.size.into())
}
