//! Appending batches to a recording.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions, Permissions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use zstd::bulk::Compressor;

use super::chunk::{Chunk, FILE_HEADER_BYTES, MAX_CHUNK_BYTES, MAX_EXPANSION, check_size, file_header};
use super::definitions::{self, Lengths};
use super::schema::{Batch, Run};
use super::{columns, reader};

/// How far a spare copy lies from its original while a run goes on, so that one bad disk block cannot take both.
const SPARE_DISTANCE: u64 = 4096;

/// With ticks at least this long, the microseconds of a sample's time would be a fifth of the file and tell nothing.
const COARSE_TICK_US: f64 = 20_000.0;
/// Starts a zstd frame that decoders step over (RFC 8878, 3.1.2).
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;

/// What to do about a file that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    /// Fail, and leave it alone.
    Refuse,
    /// Empty it.
    Replace,
    /// Add runs to it. It must be a recording.
    Append,
}

/// Definitions of which the file holds one copy so far.
struct Unspared {
    defined: Lengths,
    encoded: Vec<u8>,
    /// Where the first copy ends.
    end: u64,
}

/// Writes a recording. Each batch reaches the kernel before [`Writer::write`] returns.
pub struct Writer {
    file: File,
    path: PathBuf,
    length: u64,
    compressor: Compressor<'static>,
    run: Option<Run>,
    run_id: u32,
    sequence: u64,
    elapsed_us: u64,
    defined: Lengths,
    unspared: VecDeque<Unspared>,
}

impl Writer {
    /// Opens `path`. A file that this creates or replaces is readable by its owner alone.
    pub fn open(path: &Path, existing: Existing) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).create_new(existing == Existing::Refuse).mode(0o600);
        match options.open(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(Self::refusal(path)),
            opened => Self::on(opened.with_context(|| format!("cannot write {}", path.display()))?, path, existing),
        }
    }

    /// What to say of a recording that is in the way.
    pub fn refusal(path: &Path) -> String {
        format!("{} exists; add to it with --append, or replace it with --force", path.display())
    }

    /// Takes a file opened for reading and appending. `path` is for messages.
    pub fn on(file: File, path: &Path, existing: Existing) -> Result<Self> {
        let failed = || format!("cannot write {}", path.display());
        // Some cluster file systems have no locks, which is no reason to stop.
        ensure!(
            !matches!(file.try_lock(), Err(TryLockError::WouldBlock)),
            "another recorder is writing {}",
            path.display()
        );
        let mut length = file.metadata().with_context(failed)?.len();
        if length > 0 && existing != Existing::Replace {
            reader::check_header(&file).with_context(|| format!("cannot append to {}", path.display()))?;
        }
        if length > 0 && (existing == Existing::Replace || length < FILE_HEADER_BYTES as u64) {
            file.set_len(0).with_context(failed)?;
            // The file may be another user's, or on a file system without modes.
            let _ = file.set_permissions(Permissions::from_mode(0o600));
            length = 0;
        }
        let mut writer = Self {
            file,
            path: path.to_owned(),
            length,
            compressor: Compressor::new(3)?,
            run: None,
            run_id: 0,
            sequence: 0,
            elapsed_us: 0,
            defined: Lengths::default(),
            unspared: VecDeque::new(),
        };
        if length == 0 {
            writer.append(&file_header())?;
        }
        Ok(writer)
    }

    /// The file, to change its owner or to sync it.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Where it writes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How long the file is.
    pub fn bytes(&self) -> u64 {
        self.length
    }

    /// Adds a batch. After a failure, such as a full disk, the file still opens and later batches may still be added.
    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        if let Some(run) = &batch.run {
            self.write_spares(0)?;
            self.run = Some(Run { rules: Vec::new(), ..run.clone() });
            self.run_id = RandomState::new().hash_one(run.start_unix_us) as u32;
            (self.sequence, self.elapsed_us, self.defined) = (0, 0, Lengths::default());
        }
        let tick_us = 1e6 / self.run.as_ref().context("the first batch of a recording must start a run")?.rate_hz;
        let (mut earliest, mut latest) = (self.elapsed_us.min(batch.elapsed_us), batch.elapsed_us);
        for sample in &batch.samples {
            earliest = earliest.min(sample.time_us.saturating_sub((f64::from(sample.ticks) * tick_us) as u64));
            latest = latest.max(sample.time_us);
        }
        self.sequence += 1;
        self.elapsed_us = batch.elapsed_us;

        let (mut events, mut new) = (Batch { elapsed_us: 0, finished: false, ..batch.clone() }, Batch::default());
        definitions::exchange(&mut events, &mut new);
        let defined = self.defined;
        for (length, table) in self.defined.iter_mut().zip(definitions::tables(&mut new)) {
            *length += table.len() as u32;
        }
        let encoded = definitions::encode(new, &defined);
        let chunk = Chunk {
            run: self.run_id,
            sequence: self.sequence,
            elapsed_us: batch.elapsed_us,
            before_us: batch.elapsed_us - earliest,
            after_us: latest - batch.elapsed_us,
            finished: batch.finished,
            defined: if encoded.is_empty() { Vec::new() } else { defined.to_vec() },
            definitions: self.compress(&encoded)?,
            events: self.compress(&columns::encode(events, batch.elapsed_us, tick_us >= COARSE_TICK_US))?,
        };
        let written = self.append(&chunk.framed()?);
        if !encoded.is_empty() {
            self.unspared.push_back(Unspared { defined, encoded, end: self.length });
        }
        written?;

        if batch.finished {
            self.write_spares(0)?;
        } else if self.unspared.front().is_some_and(|oldest| self.length - oldest.end >= 2 * SPARE_DISTANCE) {
            self.write_spares(SPARE_DISTANCE)?;
        }
        Ok(())
    }

    /// Writes again the definitions that lie at least `distance` back.
    fn write_spares(&mut self, distance: u64) -> Result<()> {
        let limit = self.length.saturating_sub(distance);
        while let Some(first) = self.unspared.front().filter(|first| first.end <= limit) {
            // With the run in every spare, even the loss of both first copies leaves the rest readable.
            let defined = first.defined;
            let mut encoded = definitions::encode(Batch { run: self.run.clone(), ..Batch::default() }, &defined);
            let mut count = 0;
            for next in self.unspared.iter().take_while(|next| next.end <= limit) {
                if count > 0 && encoded.len() + next.encoded.len() > MAX_CHUNK_BYTES / 4 {
                    break;
                }
                encoded.extend_from_slice(&next.encoded);
                count += 1;
            }
            let definitions = self.compress(&encoded)?;
            let spare = Chunk { run: self.run_id, defined: defined.to_vec(), definitions, ..Chunk::default() };
            self.append(&spare.framed()?)?;
            self.unspared.drain(..count);
        }
        Ok(())
    }

    fn compress(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        check_size(bytes.len())?;
        let mut frame = if bytes.is_empty() { Vec::new() } else { self.compressor.compress(bytes)? };
        let padding = bytes.len().div_ceil(MAX_EXPANSION).saturating_sub(frame.len());
        if padding > 0 {
            frame.extend([SKIPPABLE_FRAME, padding as u32].into_iter().flat_map(u32::to_le_bytes));
            frame.resize(frame.len() + padding, 0);
        }
        Ok(frame)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes);
        self.length += if written.is_ok() { bytes.len() as u64 } else { 0 };
        let full = matches!(&written, Err(error)
            if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge));
        written.with_context(|| match full {
            true => format!("there is no room for more of {} (what was written still opens)", self.path.display()),
            false => format!("cannot write {}", self.path.display()),
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // The file is whole without them.
        let _ = self.write_spares(0);
    }
}
