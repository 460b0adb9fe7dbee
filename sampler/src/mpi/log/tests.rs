use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::hostile::{memory, push, reader, shim_log};
use super::{Counts, MIXED, Reader};

#[test]
fn a_log_that_could_shrink_is_refused() {
    assert!(Reader::open(&memory(false), 0, 1).is_err());
}

#[test]
fn calls_are_counted_once_whether_logged_or_still_in_their_counter() {
    let mut reader = reader();
    let set = |reader: &Reader, iteration, calls| {
        let counter = &reader.memory.log().counters[0];
        counter.iteration.store(iteration, Relaxed);
        counter.totals[0].store(calls, Relaxed);
    };
    set(&reader, 1, 2);
    reader.read(2000).unwrap();
    push(&reader.memory.log().iterations, &[0, 1, 5, 0, 0]);
    set(&reader, 9 | MIXED, 12);
    reader.read(3000).unwrap();
    let update = reader.take().unwrap();
    let counts: Vec<_> =
        Counts::unpack(&update.counts[0].packed).map(|count| (count.iteration, count.amounts[0])).collect();
    assert_eq!(counts, [(Some(1), 2), (Some(1), 3), (None, 7)]);
    assert_eq!(update.wall_ns, 2000);
}

#[test]
fn a_record_is_whole_across_the_end_of_its_ring() {
    let mut reader = reader();
    let ring = &reader.memory.log().trace;
    reader.read[0] = size_of_val(&ring.bytes) as u64 - 2;
    ring.head.store(reader.read[0], Relaxed);
    push(ring, b"whole");
    reader.read(2000).unwrap();
    assert_eq!(reader.take().unwrap().trace, b"whole");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_log_is_read_or_called_damaged(
        definitions in prop::collection::vec(prop_oneof![9 => 0..7_u8, 1 => any::<u8>()], 0..40),
        iterations in prop::collection::vec(prop_oneof![0..2_u8, any::<u8>()], 0..40),
        words in any::<[u64; 7]>(),
        wild_head in prop::bool::weighted(0.1),
    ) {
        shim_log(&definitions, &iterations, words, wild_head);
    }
}
