//! Tells a process's models apart, although a new one may be at the address of an old one.

use std::sync::Arc;

use super::objects::Recent;
use super::{Note, Probe, Sighting};

/// More models than this taking turns in one process count as new each time.
const MOST: usize = 64;
/// For how many samples what was read about a model is trusted. A young model still gains attributes, which moves them.
const FIRST_TRUST: u64 = 4;
const LONGEST_TRUST: u64 = 32;
/// At high rates it is trusted for as long as that takes at the usual one.
const LONGEST_TRUST_NS: f64 = 150e6;

/// What a stack shows of which model it is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub address: u64,
    pub class: u64,
    /// Differs between the runs of a sweep; 0 outside one.
    pub run: u64,
}

/// One model.
#[derive(Default)]
pub struct Instance {
    pub number: u32,
    pub identity: Identity,
    /// The probe that found it.
    pub anchor: Arc<Probe>,
    pub recent: Recent,
    /// The notes of its run, once they have been read.
    pub run_notes: Option<Vec<Note>>,
    pub samples: u64,
    trusted_until: u64,
    /// The number of the process's newest model when this one was last seen.
    newest_then: u32,
    /// The furthest that it was seen to get, in steps and in agents created.
    progress: (u64, u64),
    /// The address of an object that it keeps for life, and whether another has been found in its place.
    keepsake: Option<u64>,
    is_replaced: bool,
}

impl Instance {
    /// Counts a sample. Gives `true`, and forgets what was read, when it is time to read again.
    /// What is known of a process that has ended is kept.
    pub fn renew(&mut self, has_ended: bool, period_ns: f64) -> bool {
        self.samples += 1;
        let due = self.samples >= self.trusted_until && !has_ended;
        if due {
            self.recent = Recent::default();
            let longest = ((LONGEST_TRUST_NS / period_ns) as u64).min(self.samples / 8).max(LONGEST_TRUST);
            self.trusted_until = self.samples + self.samples.clamp(FIRST_TRUST, longest);
        }
        due
    }

    /// Whether `sighting` can be a later state of this model, and not of another that took its place.
    pub fn can_reach(&self, sighting: &Sighting) -> bool {
        // The count of a step that has begun is one more than that of the steps that have ended.
        !self.is_replaced
            && sighting.step.is_none_or(|step| step + 1 >= self.progress.0)
            && sighting.created.is_none_or(|created| created >= self.progress.1)
    }

    /// Notes an object that a model keeps for life. It tells models apart that end before a tick can read their counter.
    pub fn keeps(&mut self, object: u64) {
        self.is_replaced |= *self.keepsake.get_or_insert(object) != object;
    }

    /// Notes how far it has got, by values that were the tick's.
    pub fn reached(&mut self, sighting: &Sighting) {
        self.progress = (sighting.step.unwrap_or(self.progress.0), sighting.created.unwrap_or(self.progress.1));
    }
}

/// The models that a process ran lately, the last one last.
#[derive(Default)]
pub struct Instances {
    known: Vec<Instance>,
    newest: u32,
}

impl Instances {
    /// Takes out a model that is known.
    pub fn take(&mut self, identity: Identity) -> Option<Instance> {
        let mut instance = self.known.remove(self.known.iter().rposition(|known| known.identity == identity)?);
        if instance.newest_then != self.newest {
            if identity.run != 0 && self.known.iter().any(|it| it.identity.run != 0 && it.number > instance.number) {
                // Runs follow each other: this is a later one, at the same addresses.
                return None;
            }
            instance.trusted_until = 0;
        }
        Some(instance)
    }

    /// A model that was not seen before.
    pub fn create(&mut self, identity: Identity, anchor: Arc<Probe>) -> Instance {
        self.newest = self.newest.checked_add(1).unwrap_or(1);
        Instance { number: self.newest, identity, anchor, ..Instance::default() }
    }

    /// Puts a model back.
    pub fn put(&mut self, mut instance: Instance) {
        if self.known.len() >= MOST {
            self.known.remove(0);
        }
        instance.newest_then = self.newest;
        self.known.push(instance);
    }
}
