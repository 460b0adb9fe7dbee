//! Decoding a rank's trace.

use sampler::mpi::layout::event;
use sampler::mpi::{Numbers, signed};

/// A call. Its times are nanoseconds since the rank's `MPI_Init` returned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call {
    /// The rank's threads are numbered from 0 in the order that they first call MPI.
    pub thread: u64,
    /// The rank's id for the site.
    pub site: u32,
    /// When it began.
    pub start: u64,
    /// When it returned.
    pub end: u64,
}

/// One end of a message.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The rank's number for the communicator.
    pub comm: usize,
    /// The world rank of the other end.
    pub peer: u32,
    /// Its tag.
    pub tag: u32,
    /// Its size.
    pub bytes: u64,
    /// 0 in a blocking call.
    pub request: u64,
}

/// A rank's part in a collective.
#[derive(Clone, Copy, Debug)]
pub struct Collective {
    /// The rank's number for the communicator.
    pub comm: usize,
    /// The world rank of the root.
    pub root: Option<u32>,
    /// Bytes sent and received.
    pub bytes: [u64; 2],
    /// 0 in a blocking call.
    pub request: u64,
}

/// Something that a call did.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// It sent a message, or began to.
    Send(Message),
    /// It received one, or completed the request that did.
    Receive(Message),
    /// It was a collective, or began one.
    Collective(Collective),
    /// It posted the receive with this request.
    Posted(u64),
    /// It completed this request, of a send or a collective.
    Completed(u64),
    /// It found this request cancelled.
    Cancelled(u64),
}

enum Record {
    Call(Call),
    Event(Event),
}

fn record(numbers: &mut Numbers, last_start: u64) -> Option<Record> {
    let message = |[comm, peer, tag, bytes, request]: [u64; 5]| Message {
        comm: comm as usize,
        peer: peer as u32,
        tag: tag as u32,
        bytes,
        request,
    };
    Some(Record::Event(match numbers.one()? {
        event::CALL => {
            let [thread, site, step, ns] = numbers.take()?;
            let start = last_start.checked_add_signed(signed(step))?;
            return Some(Record::Call(Call { thread, site: site as u32, start, end: start.checked_add(ns)? }));
        }
        event::SEND => Event::Send(message(numbers.take()?)),
        event::RECEIVE => Event::Receive(message(numbers.take()?)),
        event::COLLECTIVE => {
            let [comm, root, sent, received, request] = numbers.take()?;
            let root = root.checked_sub(1).map(|root| root as u32);
            Event::Collective(Collective { comm: comm as usize, root, bytes: [sent, received], request })
        }
        event::POSTED => Event::Posted(numbers.one()?),
        event::COMPLETED => Event::Completed(numbers.one()?),
        event::CANCELLED => Event::Cancelled(numbers.one()?),
        _ => return None,
    }))
}

/// Gives `visit` each call in `bytes` with its events, in the order that they returned, up to the first damage.
pub fn each_call(bytes: &[u8], mut visit: impl FnMut(Call, &[Event])) {
    let (mut numbers, mut call, mut events) = (Numbers::new(bytes), None::<Call>, Vec::new());
    loop {
        let next = match record(&mut numbers, call.map_or(0, |call| call.start)) {
            Some(Record::Event(event)) => {
                events.push(event);
                continue;
            }
            Some(Record::Call(next)) => Some(next),
            None => None,
        };
        call.inspect(|&call| visit(call, &events));
        events.clear();
        call = next;
        if call.is_none() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_bytes_give_calls_that_end_after_they_start(
            rest in prop::collection::vec(prop_oneof![4 => 0..8_u8, 1 => Just(0xff), 1 => any::<u8>()], 0..200),
        ) {
            let mut calls = Vec::new();
            each_call(&[&[1, 0, 0, 2, 3][..], &rest].concat(), |call, _| calls.push(call));
            prop_assert_eq!((calls[0].start, calls[0].end), (1, 4));
            prop_assert!(calls.iter().all(|call| call.start <= call.end));
        }
    }
}
