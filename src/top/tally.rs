//! The profile that `top` shows: recordings that have ended are read once, and those that grow are followed.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::profile::{Feed, Input, Profile, View};
use crate::record::Progress;
use crate::recording::Reader;
use crate::recording::schema::{Batch, flag};

/// An unfinished recording that has not grown for this long is taken to have lost its recorder.
const QUIET: Duration = Duration::from_secs(15);
const SCAN_EVERY: Duration = Duration::from_secs(2);

/// Which part of the recordings counts.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// What counts, and how it is shown.
    pub view: View,
    /// How long the recent window is.
    pub window: Duration,
    /// Whether only that window counts.
    pub recent: bool,
}

/// A recording that may grow.
struct Followed {
    path: PathBuf,
    reader: Reader,
    feed: Feed,
    /// The current run's start, in microseconds since the Unix epoch, and its rate.
    run: (u64, f64),
    elapsed_us: u64,
    finished: bool,
    grew: Instant,
    /// The batches of the window, each with the time at which it began.
    latest: VecDeque<(u64, Batch)>,
}

/// A profile that keeps up with its files.
#[derive(Default)]
pub struct Tally {
    /// The samples that count, as of the last [`Tally::catch_up`].
    pub profile: Profile,
    /// Takes effect at the next [`Tally::reload`].
    pub choice: Choice,
    /// The recordings. Those that are read once come first.
    pub inputs: Vec<Input>,
    /// Where this process writes the one input: something that is gone once it has stopped.
    recorder: Option<Weak<()>>,
    folders: Vec<PathBuf>,
    /// The length of each input that was read once.
    lengths: Vec<Option<u64>>,
    followed: Vec<Followed>,
    /// The times of the last reset, of a pause and of the latest batch, in microseconds since the Unix epoch.
    reset_us: Option<u64>,
    paused_us: Option<u64>,
    latest_us: u64,
    next_scan: Option<Instant>,
}

fn length(input: &Input) -> Option<u64> {
    input.path().metadata().ok().filter(|found| found.is_file()).map(|found| found.len())
}

/// How long ago a file was written. The clock of a file server may be ahead of ours.
fn age(path: &Path) -> Option<Duration> {
    let modified = path.metadata().ok().filter(|found| found.is_file())?.modified().ok()?;
    Some(modified.elapsed().unwrap_or_else(|ahead| ahead.duration()))
}

impl Tally {
    /// Reads `inputs` as far as they go. `paths` are what named them.
    pub fn new(paths: &[PathBuf], inputs: Vec<Input>, choice: Choice, recorder: Option<Weak<()>>) -> Result<Self> {
        let folders = paths.iter().filter(|path| path.is_dir()).cloned().collect();
        let mut tally = Self { choice, inputs, recorder, folders, ..Self::default() };
        tally.reload()?;
        Ok(tally)
    }

    /// Reads everything again, under [`Tally::choice`].
    pub fn reload(&mut self) -> Result<()> {
        // A daemon deletes its oldest files.
        let deleted = |input: &Input| input.open().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        self.inputs.retain(|input| !deleted(input));
        if self.choice.recent && !self.is_paused() {
            self.latest_us = self.clamped(Input::extent(&self.inputs)?.map_or(0, |extent| extent.end));
        }
        let (mut settled, mut growing, mut followed) = (Vec::new(), Vec::new(), Vec::new());
        for input in std::mem::take(&mut self.inputs) {
            let recent = self.is_own() || age(input.path()).is_some_and(|age| age < QUIET);
            match recent.then(|| self.follow(&input)).flatten() {
                Some(file) => {
                    growing.push(input);
                    followed.push(file);
                }
                None => settled.push(input),
            }
        }
        self.lengths = settled.iter().map(length).collect();
        self.inputs = settled.into_iter().chain(growing).collect();
        self.profile = Profile::default();
        self.followed.clear();
        self.profile = Profile::read(&self.inputs[..self.lengths.len()], self.view())?;
        self.followed = followed;
        self.read_on().map(drop)
    }

    /// Folded text is not followed, and a file that cannot be opened gets its error from being read once.
    fn follow(&self, input: &Input) -> Option<Followed> {
        let mut reader = input.reader().ok()??;
        self.view().filter.period.into_iter().for_each(|period| reader.only(period));
        Some(Followed {
            path: input.path().to_owned(),
            reader,
            feed: Feed::default(),
            run: (0, 0.0),
            elapsed_us: 0,
            finished: false,
            grew: Instant::now(),
            latest: VecDeque::new(),
        })
    }

    fn clamped(&self, time_us: u64) -> u64 {
        let until_us = self.choice.view.filter.period.as_ref().map(|period| period.end);
        until_us.into_iter().chain(self.paused_us).fold(time_us, u64::min)
    }

    fn window_start_us(&self) -> u64 {
        self.latest_us.saturating_sub(self.choice.window.as_micros() as u64)
    }

    /// The chosen view, kept to the time that counts.
    fn view(&self) -> View {
        let mut view = self.choice.view.clone();
        let start = self.reset_us.max(self.choice.recent.then(|| self.window_start_us()));
        if start.is_some() || self.is_paused() {
            let given = view.filter.period.unwrap_or(0..u64::MAX);
            view.filter.period =
                Some(given.start.max(start.unwrap_or(0))..given.end.min(self.paused_us.unwrap_or(u64::MAX)));
        }
        view
    }

    /// Takes in what has been written since the last call, and says whether there was anything.
    pub fn catch_up(&mut self) -> Result<bool> {
        if self.is_paused() {
            return Ok(false);
        }
        let changed = self.read_on()?;
        if self.is_own() || self.next_scan.is_some_and(|due| Instant::now() < due) {
            return Ok(changed);
        }
        Ok(self.scan()? || changed)
    }

    /// Looks for new files in the folders, and for old ones that have begun to grow again.
    pub fn scan(&mut self) -> Result<bool> {
        let began = Instant::now();
        let known: rustc_hash::FxHashSet<_> = self.inputs.iter().map(|input| input.path().to_owned()).collect();
        // A file that is deleted during the search fails it, and the next one will do.
        let found = Input::find(&self.folders).unwrap_or_default();
        let grown = self.inputs.iter().zip(&self.lengths).any(|(input, was)| length(input) > *was);
        self.next_scan = Some(Instant::now() + SCAN_EVERY.max(began.elapsed() * 500));
        for input in found.into_iter().filter(|input| !known.contains(input.path())) {
            if let Some(file) = self.follow(&input) {
                self.followed.push(file);
                self.inputs.push(input);
            }
        }
        if grown { self.reload().map(|()| true) } else { self.read_on() }
    }

    fn read_on(&mut self) -> Result<bool> {
        let (mut changed, window_us) = (false, self.choice.window.as_micros() as u64);
        let mut latest_us = self.latest_us;
        for file in &mut self.followed {
            while let Some(batch) = file.reader.next_batch()? {
                let added = self.profile.add(&mut file.feed, &batch);
                added.with_context(|| format!("cannot read {}", file.path.display()))?;
                // The window is counted again and again, which takes the run's definitions.
                if batch.finished && !self.choice.recent {
                    self.profile.end(&mut file.feed);
                }
                file.keep(batch, window_us);
                latest_us = latest_us.max(file.run.0.saturating_add(file.elapsed_us));
                changed = true;
            }
            if self.recorder.is_none() && !file.is_live() {
                file.reader.notices().iter().for_each(|notice| self.profile.notice(notice));
            }
        }
        self.latest_us = self.clamped(latest_us);
        if changed && self.choice.recent && !self.is_paused() && (self.is_own() || self.is_live()) {
            self.count_window();
        }
        Ok(changed)
    }

    fn count_window(&mut self) {
        let start_us = self.window_start_us();
        self.profile.reset();
        for file in &mut self.followed {
            for (from_us, batch) in &file.latest {
                // Whole batches count: those that lie mostly in the window.
                if file.run.0.saturating_add(from_us.midpoint(batch.elapsed_us)) >= start_us {
                    self.profile.count_again(&mut file.feed, batch, *from_us);
                }
            }
        }
    }

    /// Whether more samples are to be expected.
    pub fn is_live(&self) -> bool {
        self.recorder.as_ref().map_or_else(|| self.followed.iter().any(Followed::is_live), |it| it.strong_count() > 0)
    }

    /// Whether the samples are taken by this process.
    pub fn is_own(&self) -> bool {
        self.recorder.is_some()
    }

    /// Whether it stands still while sampling goes on.
    pub fn is_paused(&self) -> bool {
        self.paused_us.is_some()
    }

    /// Stands still, or goes on and catches up.
    pub fn toggle_pause(&mut self) -> Result<()> {
        let Some(end) = self.paused_us.take() else {
            self.paused_us = Some(self.latest_us);
            return Ok(());
        };
        let reloaded_meanwhile = self.profile.view().filter.period.as_ref().is_some_and(|period| period.end <= end);
        if reloaded_meanwhile { self.reload() } else { self.read_on().map(drop) }
    }

    /// Counts from now on.
    pub fn reset(&mut self) -> Result<()> {
        self.paused_us = None;
        self.read_on()?;
        self.reset_us = Some(self.latest_us);
        self.reload()
    }

    /// Whether earlier samples have been left out by a reset.
    pub fn was_reset(&self) -> bool {
        self.reset_us.is_some()
    }

    /// The rate at which ticks have lately given samples.
    pub fn achieved_hz(&self) -> Option<f64> {
        let mut progress = Progress::default();
        for file in self.followed.iter().filter(|file| file.is_live()) {
            progress.rate_hz = progress.rate_hz.max(file.run.1);
            for (_, batch) in &file.latest {
                let taken = batch.samples.iter().filter(|it| it.flags & (flag::RUNNING | flag::RAN_LAST) != 0);
                progress.samples += taken.map(|sample| u64::from(sample.ticks)).sum::<u64>();
                progress.lost += batch.losses.iter().map(|loss| loss.ticks.min(u32::MAX.into())).sum::<u64>();
            }
        }
        progress.achieved_hz()
    }

    /// The same samples as are shown, read afresh with a change to the view.
    pub fn copy_with(&self, change: impl FnOnce(View) -> View) -> Result<Profile> {
        let mut view = self.view();
        if let Some(shown) = self.profile.period().filter(|_| self.choice.recent) {
            view.filter.period = Some(shown);
        }
        let view = change(view);
        if !self.is_own() {
            return Profile::read(&self.inputs, view);
        }
        // Read as a file, our own recording would be reported as cut short.
        let (mut profile, mut feed) = (Profile::new(view), Feed::default());
        self.each_own_batch(|batch| profile.add(&mut feed, batch))?;
        Ok(profile)
    }

    /// Visits the batches of our own recording so far, with an end put to it.
    pub fn each_own_batch(&self, mut visit: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        let mut reader = self.inputs[0].reader()?.context("nothing has been sampled yet")?;
        let mut last = reader.next_batch()?.context("nothing has been sampled yet")?;
        while let Some(next) = reader.next_batch()? {
            visit(&std::mem::replace(&mut last, next))?;
        }
        visit(&Batch { finished: true, ..last })
    }
}

impl Followed {
    fn is_live(&self) -> bool {
        !self.finished && self.grew.elapsed() < QUIET
    }

    fn keep(&mut self, batch: Batch, window_us: u64) {
        if let Some(run) = &batch.run {
            (self.run, self.elapsed_us) = ((run.start_unix_us, run.rate_hz), 0);
            self.latest.clear();
        }
        let from_us = self.elapsed_us;
        (self.elapsed_us, self.finished, self.grew) = (from_us.max(batch.elapsed_us), batch.finished, Instant::now());
        self.latest.push_back((from_us, batch));
        while self.latest.front().is_some_and(|(_, it)| it.elapsed_us.saturating_add(window_us) < self.elapsed_us) {
            self.latest.pop_front();
        }
    }
}
