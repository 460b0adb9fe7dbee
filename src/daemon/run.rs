//! One process with its descendants, written as one recording after another.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sampler::{Engine, Event};

use super::metrics::{Meter, Series};
use super::store::{Folder, is_removed};
use super::{Shared, lock, log};
use crate::record::names::Names;
use crate::record::recorder::{Recorder, describe_run};
use crate::recording::name::RunName;
use crate::recording::schema::{Batch, flag};
use crate::recording::{Existing, Writer};

/// A recording ends at this part of `--max-size`, so that making room does not take all of a run's past.
const LARGEST_PART: u64 = 8;

/// What the runs of one worker share.
pub struct Scene<'a> {
    pub shared: &'a Shared,
    pub names: Names,
    /// The engines that the sampler has used.
    pub engines: Vec<Engine>,
    /// The sampler's time of the last batch that has been dealt out.
    pub elapsed_ns: u64,
    started_ns: u64,
    cannot_write: bool,
}

impl<'a> Scene<'a> {
    pub fn new(shared: &'a Shared, names: Names, started_ns: u64) -> Self {
        Self { shared, names, engines: Vec::new(), elapsed_ns: 0, started_ns, cannot_write: false }
    }

    /// A time of the sampler's, by the clock as it is set now. That may have been stepped, or the host suspended.
    fn by_the_clock(&self, elapsed_ns: u64) -> SystemTime {
        SystemTime::now() - Duration::from_nanos((sampler::now() - self.started_ns).saturating_sub(elapsed_ns))
    }
}

/// One recording. Its file is made when there is something to write.
struct Part {
    name: String,
    recorder: Recorder,
    from_ns: u64,
    writer: Option<Writer>,
    /// The processes whose resident memory this batch has. Once a batch is enough over hours.
    weighed: BTreeSet<u64>,
}

/// A run that is being sampled.
pub struct Run {
    name: RunName,
    folder: Arc<Folder>,
    part: Option<Part>,
    meter: Option<Meter>,
}

impl Run {
    pub fn start(name: RunName, folder: Arc<Folder>, scene: &Scene) -> Self {
        log(&format!("following {} ({}) of {}", name.pid, name.program, folder.name()));
        let meter = scene.shared.settings.listen.map(|_| Meter::new(&name, folder.name()));
        Self { name, folder, part: None, meter }
    }

    /// Takes an event of a batch that was sent at `elapsed_ns`.
    pub fn add(&mut self, event: &Event, elapsed_ns: u64, scene: &mut Scene) {
        let rotate_ns = scene.shared.settings.rotate.as_nanos() as u64;
        if self.part.as_ref().is_some_and(|part| scene.elapsed_ns >= part.from_ns + rotate_ns) {
            self.flush(scene, true);
        }
        if self.part.is_none() && matches!(event, Event::Ended(_) | Event::Engine(_)) {
            return;
        }
        let part = self.part.get_or_insert_with(|| Part::new(&self.name, scene));
        if !matches!(event, Event::Resident(process, _) if !part.weighed.insert(process.id)) {
            part.recorder.add(event, elapsed_ns, &mut scene.names);
        }
    }

    /// Writes what has been added. With `finish`, or after a failure, what comes later goes to a new recording.
    pub fn flush(&mut self, scene: &mut Scene, finish: bool) {
        let (Some(part), shared) = (&mut self.part, scene.shared) else { return };
        let finish = finish || part.bytes() > shared.settings.max_size / LARGEST_PART || part.is_removed();
        let batch = part.recorder.take(scene.elapsed_ns, finish);
        part.weighed.clear();
        self.meter.iter_mut().for_each(|meter| meter.add(&batch));
        let written = part.write(&batch, &self.folder, shared);
        match (&written, std::mem::replace(&mut scene.cannot_write, written.is_err())) {
            (Err(error), false) => log(&format!("{error:#}; samples are dropped until writing works again")),
            (Ok(()), true) => log(&format!("writing to {} works again", self.folder.path.display())),
            _ => {}
        }
        if written.is_err() {
            let working = batch.samples.iter().filter(|it| it.flags & (flag::RUNNING | flag::RAN_LAST) != 0);
            lock(&shared.totals).lose("not written", working.map(|sample| u64::from(sample.ticks)).sum());
        }
        if let Some(part) = self.part.take_if(|_| finish || written.is_err()) {
            part.close(written.is_ok(), shared);
        }
    }

    /// Its figures so far.
    pub fn measure(&mut self) -> Vec<Series> {
        self.meter.as_mut().map(Meter::read).unwrap_or_default()
    }

    pub fn end(mut self, scene: &mut Scene) {
        self.flush(scene, true);
        log(&format!("{} ({}) has ended", self.name.pid, self.name.program));
    }
}

impl Part {
    fn new(run: &RunName, scene: &Scene) -> Self {
        let (settings, from_ns) = (&scene.shared.settings, scene.elapsed_ns);
        let (from, options) = (scene.by_the_clock(from_ns), &settings.options);
        let mut recorder = Recorder::new(describe_run(from, options.sampling.rate_hz, options.rules.clone()), from_ns);
        recorder.tables.batch.engines.extend(scene.engines.iter().map(|engine| engine.name().to_owned()));
        let name = run.file(from, settings.rotate).to_string();
        Self { name, recorder, from_ns, writer: None, weighed: BTreeSet::new() }
    }

    fn bytes(&self) -> u64 {
        self.writer.as_ref().map_or(0, Writer::bytes)
    }

    fn is_removed(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| is_removed(writer.file()))
    }

    fn write(&mut self, batch: &Batch, folder: &Folder, shared: &Shared) -> Result<()> {
        let (before, path) = (self.bytes(), folder.path.join(&self.name));
        let failed = || format!("cannot write {}", path.display());
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                lock(&shared.store.open).insert(self.name.clone());
                let file = folder.create(&self.name).with_context(failed)?;
                let start = |mut writer: Writer| writer.write(batch).map(|()| writer);
                // A file without its first batch says nothing, and a full disk would get a new one at every try.
                let writer = Writer::on(file, &path, Existing::Refuse).and_then(start);
                self.writer.insert(writer.inspect_err(|_| drop(folder.remove(&self.name)))?)
            }
        };
        if before > 0 {
            writer.write(batch)?;
        }
        shared.store.bytes.fetch_add(writer.bytes() - before, Ordering::Relaxed);
        writer.file().sync_data().with_context(failed)
    }

    fn close(self, is_whole: bool, shared: &Shared) {
        if let Some(writer) = self.writer.filter(|_| !is_whole) {
            // What a failed write left behind would read as damage.
            let (file, bytes) = (writer.file().try_clone(), writer.bytes());
            drop(writer);
            let _ = file.and_then(|file| file.set_len(bytes));
        }
        lock(&shared.store.open).remove(&self.name);
    }
}
