//! Deleting this host's recordings when they are too old or take too much room.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use super::store::{Folder, Stored};
use super::worker::Order;
use super::{Shared, Trouble, lock};
use crate::recording::is_recording;

const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Goes through the store now and then, and at once when it has grown too large.
#[derive(Default)]
pub struct Sweeper {
    last: Option<Instant>,
    trouble: Trouble,
}

/// One user's recordings.
struct Share {
    folder: Folder,
    /// Those that are finished, newest first.
    closed: Vec<Stored>,
    bytes: u64,
}

impl Sweeper {
    pub fn sweep_if_due(&mut self, shared: &Shared) {
        let (settings, store) = (&shared.settings, &shared.store);
        let is_due = self.last.is_none_or(|last| last.elapsed() >= (settings.retain / 20).min(LONGEST_PAUSE));
        if !is_due && store.bytes.load(Ordering::Relaxed) <= settings.max_size {
            return;
        }
        self.last = Some(Instant::now());
        store.bytes.store(0, Ordering::Relaxed);
        let mut shares = Vec::from_iter(store.host.children().into_iter().map(|folder| Share::of(folder, shared)));
        let is_old =
            |file: &Stored| SystemTime::now().duration_since(file.modified).is_ok_and(|age| age > settings.retain);
        for share in &mut shares {
            while let Some(file) = share.closed.pop_if(|file| is_old(file)) {
                self.delete(share, &file);
            }
        }

        let total = |shares: &[Share]| shares.iter().fold(0u64, |sum, share| sum.saturating_add(share.bytes));
        // Some room is made, so that the next write does not call for another sweep.
        let most = settings.max_size - if total(&shares) > settings.max_size { settings.max_size / 10 } else { 0 };
        while total(&shares) > most {
            // Whoever has most gives way, so that no user can crowd the others out.
            let largest = shares.iter_mut().max_by_key(|share| share.bytes);
            let Some((file, share)) = largest.and_then(|share| Some((share.closed.pop()?, share))) else {
                lock(&shared.workers).values().for_each(|worker| worker.send(Order::Rotate));
                break;
            };
            self.delete(share, &file);
        }
        store.bytes.fetch_add(total(&shares).min(u64::MAX / 2), Ordering::Relaxed);
    }

    fn delete(&mut self, share: &mut Share, file: &Stored) {
        let (folder, name) = (&share.folder, file.name.to_string());
        share.bytes = share.bytes.saturating_sub(file.bytes);
        let is_ours = folder.read(&name).is_ok_and(|opened| file.bytes == 0 || is_recording(&opened).unwrap_or(false));
        if is_ours && let Err(error) = folder.owner.act(|| folder.remove(&name)).flatten() {
            self.trouble.note(format!("cannot delete old recordings in {}: {error}", folder.path.display()));
        }
    }
}

impl Share {
    fn of(folder: Folder, shared: &Shared) -> Self {
        let mut closed = folder.recordings();
        let bytes = closed.iter().fold(0u64, |sum, file| sum.saturating_add(file.bytes));
        let open = lock(&shared.store.open).clone();
        closed.retain(|file| !open.contains(&file.name.to_string()));
        closed.sort_by_key(|file| std::cmp::Reverse(file.modified));
        Self { folder, closed, bytes }
    }
}
