//! A rank's calls as OTF2 events.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Regions;
use super::encoding::Field::{Byte, Number};
use super::encoding::{EVENT_CHUNK, Field, Records, UNDEFINED, id};
use crate::mpi::trace::{Call, Channel, Collective, Event, Matches, Message, Trace, each_call};

const ENTER: u8 = 12;
const LEAVE: u8 = 13;
const SEND: u8 = 14;
const ISEND: u8 = 15;
const ISEND_COMPLETE: u8 = 16;
const IRECV_REQUEST: u8 = 17;
const RECV: u8 = 18;
const IRECV: u8 = 19;
pub const REQUEST_CANCELLED: u8 = 21;
const COLLECTIVE_BEGIN: u8 = 22;
const COLLECTIVE_END: u8 = 23;
const NONBLOCKING_COLLECTIVE_REQUEST: u8 = 85;
const NONBLOCKING_COLLECTIVE_COMPLETE: u8 = 86;

/// A request that has been written and has not completed.
enum Open {
    Send,
    Receive,
    Collective([Field<'static>; 5]),
}

/// Writes one process. It leaves out what the other ranks' traces cannot match, since readers stop at that.
pub struct Process<'a> {
    trace: &'a Trace,
    matches: &'a Matches,
    index: usize,
    /// How many messages have been written, by channel and by whether they were sent.
    messages: FxHashMap<(Channel, bool), u64>,
    /// How many collectives, by communicator.
    collectives: FxHashMap<usize, u64>,
    open: FxHashMap<u64, Open>,
    /// How many messages and collectives were left out.
    pub unmatched: u64,
}

impl<'a> Process<'a> {
    pub fn new(trace: &'a Trace, matches: &'a Matches, index: usize) -> Self {
        let (messages, collectives, open) = Default::default();
        Self { trace, matches, index, messages, collectives, open, unmatched: 0 }
    }

    /// The events of each of its threads, with times counted from `origin_ns`.
    pub fn threads(&mut self, regions: &Regions, origin_ns: u64) -> BTreeMap<u64, Records> {
        let process = &self.trace.processes[self.index];
        let mut threads = BTreeMap::from([(0, Records::new(EVENT_CHUNK))]);
        each_call(&process.events, |call, events| {
            let Some(&site) = process.sites.get(&call.site) else { return };
            let out = threads.entry(call.thread).or_insert_with(|| Records::new(EVENT_CHUNK));
            let [start, end] = [call.start, call.end].map(|time| time.saturating_add(process.began_ns - origin_ns));
            let (nested, operation) = regions.of_site[site];
            nested.iter().for_each(|&region| out.event(start, ENTER, &[id(region)]));
            for &event in events {
                let written = self.event(Call { start, end, ..call }, event, operation, out);
                self.unmatched += u64::from(written.is_none());
            }
            nested.iter().rev().for_each(|&region| out.event(end, LEAVE, &[id(region)]));
        });
        threads
    }

    fn event(&mut self, call: Call, event: Event, operation: Option<u8>, out: &mut Records) -> Option<()> {
        match event {
            Event::Send(message) => {
                let fields = self.message(&message, true)?;
                if message.request == 0 {
                    out.event(call.start, SEND, &fields[..4]);
                } else {
                    self.open.insert(message.request, Open::Send);
                    out.event(call.start, ISEND, &fields);
                }
            }
            Event::Posted(request) => {
                self.open.insert(request, Open::Receive);
                out.event(call.start, IRECV_REQUEST, &[Number(request)]);
            }
            Event::Receive(message) => {
                let posted = self.open.remove(&message.request).is_some();
                let fields = self.message(&message, false)?;
                if posted { out.event(call.end, IRECV, &fields) } else { out.event(call.end, RECV, &fields[..4]) }
            }
            Event::Collective(collective) => return self.collective(call, collective, operation, out),
            Event::Completed(request) => match self.open.remove(&request) {
                Some(Open::Send) => out.event(call.end, ISEND_COMPLETE, &[Number(request)]),
                Some(Open::Collective(fields)) => {
                    out.event(call.end, NONBLOCKING_COLLECTIVE_COMPLETE, &[&fields[..], &[Number(request)]].concat());
                }
                Some(Open::Receive) | None => {}
            },
            Event::Cancelled(request) => {
                if self.open.remove(&request).is_some() {
                    out.event(call.end, REQUEST_CANCELLED, &[Number(request)]);
                }
            }
        }
        Some(())
    }

    fn message(&mut self, message: &Message, sent: bool) -> Option<[Field<'static>; 5]> {
        let channel = self.trace.channel(self.index, message, sent)?;
        let [sends, receives] = *self.matches.messages.get(&channel)?;
        let count = self.messages.entry((channel, sent)).or_default();
        *count += 1;
        let (comm, peer) = self.trace.place(self.index, message.comm, message.peer)?;
        let fields = [id(peer), id(comm), Number(message.tag.into()), Number(message.bytes), Number(message.request)];
        (*count <= sends.min(receives)).then_some(fields)
    }

    fn collective(
        &mut self,
        call: Call,
        collective: Collective,
        operation: Option<u8>,
        out: &mut Records,
    ) -> Option<()> {
        let Collective { comm: own, root, bytes: [sent, received], request } = collective;
        let comm = *self.trace.processes[self.index].comms.get(own)?;
        let count = self.collectives.entry(comm).or_default();
        *count += 1;
        (*count <= self.matches.collectives[comm]).then_some(())?;
        // OTF2 has no neighbourhood collectives, which are then regions alone.
        let Some(operation) = operation else { return Some(()) };
        let root = root.and_then(|root| self.trace.place(self.index, own, root)).map_or(UNDEFINED, |place| id(place.1));
        let fields = [Byte(operation), id(comm), root, Number(sent), Number(received)];
        if request == 0 {
            out.event(call.start, COLLECTIVE_BEGIN, &[]);
            out.event(call.end, COLLECTIVE_END, &fields);
        } else {
            self.open.insert(request, Open::Collective(fields));
            out.event(call.start, NONBLOCKING_COLLECTIVE_REQUEST, &[Number(request)]);
        }
        Some(())
    }
}
