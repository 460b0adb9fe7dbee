//! Reading an image by offset. Files are never mapped: mapped pages count as our memory, and touching one after the
//! file has been truncated would kill the process.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use crate::Image;

impl Image {
    /// The length and, for a file, when it was last written.
    pub(crate) fn stamp(&self) -> io::Result<(u64, Option<SystemTime>)> {
        match self {
            Self::File(file) => file.metadata().map(|status| (status.len(), status.modified().ok())),
            Self::Bytes(bytes) => Ok((bytes.len() as u64, None)),
        }
    }

    /// A stream from `position` on, which leaves the shared descriptor's own position alone.
    pub(crate) fn stream(&self, position: u64) -> Stream {
        Stream { image: self.clone(), position }
    }
}

pub struct Stream {
    image: Image,
    position: u64,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.image {
            Image::File(file) => file.read_at(buffer, self.position)?,
            Image::Bytes(bytes) => bytes.get(self.position as usize..).unwrap_or_default().read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.image.stamp()?.0.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
