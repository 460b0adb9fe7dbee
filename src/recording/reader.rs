//! Reading the batches of a recording, which may be cut short, damaged or still growing.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use zstd::bulk::Decompressor;

use super::chunk::{Chunk, FILE_HEADER_BYTES, MAGIC, MAX_EXPANSION, Scanner, VERSION, check_size};
use super::columns;
use super::definitions::{self, Lengths};
use super::schema::Batch;

/// The most definitions that may be missing from a file, both copies, before it counts as unreadable.
const MAX_MISSING_DEFINITIONS: u64 = 1 << 21;
/// A spare copy lies within this many bytes of its original, not counting a few large chunks.
const SPARE_REACH: u64 = 64 << 10;

fn first_bytes(file: &File) -> std::io::Result<Vec<u8>> {
    let mut header = vec![0; FILE_HEADER_BYTES];
    let length = file.read_at(&mut header, 0)?;
    header.truncate(length);
    Ok(header)
}

/// Whether `file` starts as a recording does, as far as it goes.
pub fn is_recording(file: &File) -> std::io::Result<bool> {
    let header = first_bytes(file)?;
    Ok(!header.is_empty() && header.iter().zip(MAGIC).all(|(&found, wanted)| found == wanted))
}

pub(super) fn check_header(file: &File) -> Result<()> {
    ensure!(file.metadata()?.len() == 0 || is_recording(file)?, "it is not a recording");
    if let Some(Ok(version)) = first_bytes(file)?.get(MAGIC.len()..).map(<[u8; 4]>::try_from) {
        let version = u32::from_le_bytes(version);
        ensure!(version == VERSION, "it has format version {version}, and this release reads version {VERSION}");
    }
    Ok(())
}

/// What a reader has found to be missing so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// Bytes between chunks that could not be read.
    pub bytes: u64,
    /// How much sampling the missing batches held.
    pub lost_us: u64,
    /// Where the first of that lies in its run.
    pub first_lost_us: Option<u64>,
    /// Definitions of which neither copy was found.
    pub definitions: u64,
    /// Runs without a last batch.
    pub unfinished_runs: u64,
    /// How long the last of those had lasted.
    pub unfinished_us: u64,
}

/// The run being read.
#[derive(Default)]
struct Current {
    id: u32,
    start_unix_us: u64,
    sequence: u64,
    elapsed_us: u64,
    finished: bool,
    defined: Lengths,
}

/// Reads a recording from its start.
pub struct Reader {
    file: File,
    path: PathBuf,
    length: u64,
    scanner: Scanner,
    decompressor: Decompressor<'static>,
    buffer: Vec<u8>,
    run: Option<Current>,
    /// Spares up to here have been looked at ahead of their turn.
    searched: u64,
    ready: VecDeque<Batch>,
    period: Range<u64>,
    with_states: bool,
    damage: Damage,
}

impl Reader {
    /// Opens the recording at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::on(File::open(path).with_context(|| format!("cannot read {}", path.display()))?, path)
    }

    /// Reads an open file. `path` is for messages.
    pub fn on(file: File, path: &Path) -> Result<Self> {
        check_header(&file).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            length: file.metadata()?.len(),
            file,
            path: path.to_owned(),
            scanner: Scanner::at(FILE_HEADER_BYTES as u64),
            decompressor: Decompressor::new()?,
            buffer: Vec::new(),
            run: None,
            searched: 0,
            ready: VecDeque::new(),
            period: 0..u64::MAX,
            with_states: true,
            damage: Damage::default(),
        })
    }

    /// Batches wholly outside this period, in microseconds since the Unix epoch, will have their definitions alone.
    pub fn only(&mut self, period: Range<u64>) {
        self.period = period;
    }

    /// Samples will come without their model's state, which is slow to decode.
    pub fn skip_states(&mut self) {
        self.with_states = false;
    }

    /// The next batch. After `None`, a file that is still being written may give more.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.fill().with_context(|| format!("cannot read {}", self.path.display()))?;
        Ok(self.ready.pop_front())
    }

    /// How many bytes of the file have been read.
    pub fn position(&self) -> u64 {
        self.scanner.position
    }

    /// What is missing from the part that has been read.
    pub fn damage(&self) -> Damage {
        let mut damage = self.damage.clone();
        if let Some(run) = self.run.as_ref().filter(|run| !run.finished) {
            damage.unfinished_runs += 1;
            damage.unfinished_us = run.elapsed_us;
        }
        damage
    }

    /// The same in words, for a reader that has reached the end.
    pub fn notices(&self) -> Vec<String> {
        let (damage, path) = (self.damage(), self.path.display());
        let seconds = |us: u64| format!("{:.1} s", us as f64 / 1e6);
        let mut notices = Vec::new();
        if let Some(first) = damage.first_lost_us {
            let (lost, first) = (seconds(damage.lost_us), seconds(first));
            notices.push(format!("{path} is damaged: {lost} of samples are missing, the first {first} into the run"));
        } else if damage.bytes > 0 {
            notices.push(format!("{path} is damaged: {} bytes could not be read", damage.bytes));
        }
        if damage.definitions > 0 {
            notices.push(format!("{path} has lost the names of some frames, which are shown as [damaged]"));
        }
        if damage.unfinished_runs > 0 {
            notices.push(format!(
                "{path} has a run that stops after {} without its end: it is still being recorded, its recorder was \
                 killed, or the file was cut short; anything later is missing",
                seconds(damage.unfinished_us)
            ));
        } else if self.run.is_none() {
            notices.push(format!("{path} is cut short before its first samples"));
        } else if self.length > self.scanner.position {
            notices.push(format!("{path} ends in {} bytes that are cut short", self.length - self.scanner.position));
        }
        notices
    }

    /// From the start of the earliest run to the end of the latest, in microseconds since the Unix epoch.
    /// Where the file holds one run, only its two ends are read.
    pub fn extent(mut self) -> Result<Option<Range<u64>>> {
        let context = format!("cannot read {}", self.path.display());
        self.only(0..0);
        let mut extent: Option<Range<u64>> = None;
        while self.next_batch()?.is_some() {
            let Some(run) = &self.run else { continue };
            let last_us = if extent.is_none() { self.end_of(run.id).context(context.clone())? } else { None };
            let end = run.start_unix_us.saturating_add(last_us.unwrap_or(run.elapsed_us));
            let so_far = extent.unwrap_or(run.start_unix_us..end);
            extent = Some(so_far.start.min(run.start_unix_us)..so_far.end.max(end));
            if last_us.is_some() {
                break;
            }
        }
        Ok(extent)
    }

    /// How long run `id` lasted, if the file ends with it.
    fn end_of(&self, id: u32) -> Result<Option<u64>> {
        let mut reach = SPARE_REACH;
        loop {
            let (mut scanner, mut last) = (Scanner::at(self.length.saturating_sub(reach)), None);
            while let Some((chunk, _)) = scanner.next(&self.file, self.length)? {
                if chunk.run != id {
                    return Ok(None);
                }
                last = if chunk.is_spare() { last } else { Some(chunk.elapsed_us.saturating_add(chunk.after_us)) };
            }
            if last.is_some() || reach >= self.length {
                return Ok(last);
            }
            reach *= 8;
        }
    }

    fn fill(&mut self) -> Result<()> {
        while self.ready.is_empty() {
            if let Some((chunk, skipped)) = self.scanner.next(&self.file, self.length)? {
                self.damage.bytes += skipped;
                self.take(chunk)?;
                continue;
            }
            let length = self.file.metadata()?.len();
            if length <= self.length {
                break;
            }
            self.length = length;
        }
        Ok(())
    }

    fn current(&mut self, chunk: &Chunk) -> Option<&mut Current> {
        self.run.as_mut().filter(|run| run.id == chunk.run)
    }

    fn take(&mut self, chunk: Chunk) -> Result<()> {
        if chunk.is_spare() {
            return self.take_spare(&chunk);
        }
        let expected = self.current(&chunk).map_or(1, |run| run.sequence.saturating_add(1));
        if chunk.sequence == 1 && expected > 1 {
            // The same run again, in files that were joined.
            self.damage = self.damage();
            self.run = None;
        } else if chunk.sequence != expected {
            self.search_spares(chunk.run)?;
            let from = self.current(&chunk).map_or(0, |run| run.elapsed_us);
            let lost_us = chunk.elapsed_us.saturating_sub(chunk.before_us).saturating_sub(from);
            if self.current(&chunk).is_some() {
                self.damage.lost_us = self.damage.lost_us.saturating_add(lost_us);
            }
            self.damage.first_lost_us.get_or_insert(from);
        }
        let mut new = self.define(&chunk)?;
        let (period, with_states) = (self.period.clone(), self.with_states);
        let Some(run) = self.current(&chunk) else { return Ok(()) };
        (run.sequence, run.elapsed_us, run.finished) = (chunk.sequence, chunk.elapsed_us, chunk.finished);
        let now = run.start_unix_us.saturating_add(chunk.elapsed_us);
        let wanted =
            now.saturating_add(chunk.after_us) >= period.start && now.saturating_sub(chunk.before_us) < period.end;
        let mut batch = match wanted && !chunk.events.is_empty() {
            true => columns::decode(self.decompress(&chunk.events)?, chunk.elapsed_us, with_states)?,
            false => Batch::default(),
        };
        definitions::exchange(&mut batch, &mut new);
        (batch.elapsed_us, batch.finished) = (chunk.elapsed_us, chunk.finished);
        if self.damage.first_lost_us.is_some() {
            self.pad_for_samples(&mut batch)?;
        }
        self.ready.push_back(batch);
        Ok(())
    }

    /// Uses a spare, if a batch is missing whose definitions it may hold.
    fn take_spare(&mut self, spare: &Chunk) -> Result<()> {
        if self.damage.first_lost_us.is_some() && self.scanner.position > self.searched {
            self.define_from(spare)?;
        }
        Ok(())
    }

    fn define_from(&mut self, spare: &Chunk) -> Result<()> {
        let new = self.define(spare)?;
        if let Some(run) = self.current(spare) {
            let elapsed_us = run.elapsed_us;
            self.ready.push_back(Batch { elapsed_us, ..new });
        }
        Ok(())
    }

    /// Reads ahead for the spares of definitions that a missing batch may have held.
    fn search_spares(&mut self, id: u32) -> Result<()> {
        let mut ahead = Scanner::at(self.scanner.position.max(self.searched));
        let mut beyond = 0;
        while beyond < 4 {
            let Some((chunk, _)) = ahead.next(&self.file, self.length)?.filter(|(chunk, _)| chunk.run == id) else {
                break;
            };
            self.searched = ahead.position;
            if chunk.is_spare() {
                self.define_from(&chunk)?;
            } else if ahead.position > self.scanner.position + SPARE_REACH {
                beyond += 1;
            }
        }
        Ok(())
    }

    /// The definitions in `chunk` that are new, behind empty ones for any that were lost.
    fn define(&mut self, chunk: &Chunk) -> Result<Batch> {
        if chunk.definitions.is_empty() {
            return Ok(Batch::default());
        }
        let before = chunk.defined.first_chunk().context("a chunk does not number its definitions")?;
        let mut new = definitions::decode(self.decompress(&chunk.definitions)?, before)?;
        if self.current(chunk).is_some() {
            new.run = None;
        } else if let Some(run) = &new.run {
            self.damage = self.damage();
            self.run = Some(Current { id: chunk.run, start_unix_us: run.start_unix_us, ..Current::default() });
        }
        let Some(run) = self.run.as_mut().filter(|run| run.id == chunk.run) else { return Ok(Batch::default()) };
        for ((table, known), before) in definitions::tables(&mut new).into_iter().zip(&mut run.defined).zip(before) {
            table.drop_first(known.saturating_sub(*before) as usize);
            table.pad(count_missing(&mut self.damage, before.saturating_sub(*known))?);
            *known = known.saturating_add(table.len() as u32);
        }
        Ok(new)
    }

    /// Adds empty definitions for the stacks and threads of `batch` that only a lost chunk defined.
    fn pad_for_samples(&mut self, batch: &mut Batch) -> Result<()> {
        let Some(Current { defined: [_, _, _, stacks, _, threads], .. }) = &mut self.run else { return Ok(()) };
        for sample in &batch.samples {
            let missing = count_missing(&mut self.damage, sample.stack.saturating_sub(*stacks))?;
            batch.stacks.resize(batch.stacks.len() + missing, Default::default());
            let missing = count_missing(&mut self.damage, sample.thread.saturating_sub(*threads))?;
            batch.threads.resize(batch.threads.len() + missing, Default::default());
            (*stacks, *threads) = (sample.stack.max(*stacks), sample.thread.max(*threads));
        }
        Ok(())
    }

    fn decompress(&mut self, frame: &[u8]) -> Result<&[u8]> {
        let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
        let size = size.ok_or_else(|| anyhow!("a chunk does not state its size"))? as usize;
        check_size(size)?;
        ensure!(size <= MAX_EXPANSION * frame.len(), "a chunk expands over the limit of {MAX_EXPANSION} times");
        self.buffer.resize(size, 0);
        let filled = self.decompressor.decompress_to_buffer(frame, &mut self.buffer[..])?;
        ensure!(filled == size, "a chunk is shorter than it states");
        Ok(&self.buffer)
    }
}

fn count_missing(damage: &mut Damage, count: u32) -> Result<usize> {
    damage.definitions += u64::from(count);
    ensure!(damage.definitions <= MAX_MISSING_DEFINITIONS, "it is damaged beyond reading");
    Ok(count as usize)
}
