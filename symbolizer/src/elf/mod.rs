//! One ELF file: its sections and what it says about its debug files.

mod bytes;
mod inflate;
pub mod plt;
mod reader;
pub mod symtab;

use std::cell::Cell;
use std::io::{self, Read};
use std::ops::Range;
use std::rc::Rc;
use std::time::SystemTime;

use gimli::Reader as _;
use object::read::elf::{FileHeader as _, SectionHeader as _};
use object::{LittleEndian as LE, ReadCache, elf};

use crate::Image;
use crate::error::{Error, Result};
use inflate::{Inflater, Spill};
use reader::Backing;
pub use reader::Reader;

/// No honest section shrinks further; this is the most that zlib can do.
const MAX_COMPRESSION: u64 = 1032;
const MAX_SECTION: u64 = 16 << 30;
const MAX_SECTION_COUNT: usize = 1 << 14;
const MAX_NOTE_SECTIONS: usize = 32;
const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;

pub struct Section {
    pub name: String,
    header: elf::SectionHeader64<LE>,
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        let start = self.header.sh_addr(LE);
        start..start.saturating_add(self.header.sh_size(LE))
    }

    fn is_code(&self) -> bool {
        self.header.sh_flags(LE).contains(elf::SHF_EXECINSTR)
    }
}

pub struct Elf {
    image: Image,
    length: u64,
    written: Cell<Option<SystemTime>>,
    sections: Vec<Section>,
    spill: Rc<Spill>,
    pub build_id: Option<Vec<u8>>,
}

impl Elf {
    pub fn parse(image: Image) -> Result<Self> {
        let (length, written) = image.stamp()?;
        let data = &ReadCache::new(image.stream(0));
        let header = elf::FileHeader64::<LE>::parse(data)
            .ok()
            .filter(|header| header.is_little_endian())
            .ok_or(Error::Invalid("not a 64-bit little-endian ELF file"))?;
        if header.shnum(LE, data)? as usize > MAX_SECTION_COUNT {
            return Err(Error::Invalid("too many sections"));
        }
        let table = header.sections(LE, data)?;
        let named = |header: &elf::SectionHeader64<LE>| {
            Ok(Section { name: String::from_utf8_lossy(table.section_name(LE, header)?).into_owned(), header: *header })
        };
        let sections = table.iter().map(named).collect::<Result<_>>()?;
        let elf = Self { image, length, written: written.into(), sections, spill: Rc::default(), build_id: None };
        let build_id =
            elf.sections_of(elf::SHT_NOTE).take(MAX_NOTE_SECTIONS).find_map(|section| elf.build_id_in(section));
        Ok(Self { build_id, ..elf })
    }

    fn build_id_in(&self, section: &Section) -> Option<Vec<u8>> {
        let reader = self.read(section).ok()?;
        let bytes = reader.to_slice().ok()?;
        let alignment = section.header.sh_addralign(LE);
        object::read::elf::NoteIterator::<elf::FileHeader64<LE>>::new(LE, alignment, &bytes)
            .ok()?
            .map_while(|note| note.ok())
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
            .map(|note| note.desc().to_vec())
            .filter(|id| !id.is_empty())
    }

    /// Whether the file still holds what it held when it was parsed. One that was merely touched does.
    pub fn is_intact(&self) -> bool {
        let Ok((length, written)) = self.image.stamp() else { return false };
        let same_build = || Self::parse(self.image.clone()).is_ok_and(|now| now.build_id == self.build_id);
        let intact =
            length == self.length && (written == self.written.get() || self.build_id.is_some() && same_build());
        if intact {
            self.written.set(written);
        }
        intact
    }

    fn sections_of(&self, kind: elf::SectionType) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(move |section| section.header.sh_type(LE) == kind)
    }

    /// The section of that name, if it has contents here. Older tools renamed `.debug_*` when they compressed it.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().rev().find(|section| {
            let named = section.name == name || section.name.strip_prefix(".z") == name.strip_prefix('.');
            named && section.header.file_range(LE).is_some_and(|(_, size)| size > 0)
        })
    }

    /// The contents of the section of that name; empty if there is none.
    pub fn contents(&self, name: &str) -> Result<Reader> {
        self.section(name).map_or_else(|| Ok(Reader::default()), |section| self.read(section))
    }

    /// The section that a symbol or relocation table names as its companion.
    fn linked(&self, section: &Section) -> Result<&Section> {
        self.sections.get(section.header.sh_link(LE) as usize).ok_or(Error::Invalid("a section links to none"))
    }

    fn read(&self, section: &Section) -> Result<Reader> {
        let (offset, size) = section.header.file_range(LE).unwrap_or_default();
        if offset.saturating_add(size) > self.length {
            return Err(Error::Invalid("a section lies past the end of the file"));
        }
        let mut raw = Reader::new(Backing::Plain { image: self.image.clone(), offset }, size as usize);
        let (format, length) = if section.header.sh_flags(LE).contains(elf::SHF_COMPRESSED) {
            let mut header = None;
            raw.split(size_of::<elf::CompressionHeader64<LE>>())?
                .for_each(|found: &elf::CompressionHeader64<LE>| header = Some(*found))?;
            header.map(|header| (header.ch_type.get(LE), header.ch_size.get(LE))).ok_or(gimli::Error::Io)?
        } else if section.name.starts_with(".zdebug") {
            raw.skip("ZLIB".len())?;
            (elf::ELFCOMPRESS_ZLIB, raw.read_u64()?.swap_bytes())
        } else {
            return Ok(raw);
        };
        if length > size.saturating_mul(MAX_COMPRESSION).min(MAX_SECTION) {
            return Err(Error::Invalid("a compressed section claims an impossible size"));
        }
        let packed = self.image.stream(offset + size - raw.len() as u64).take(raw.len() as u64);
        let decoder: Box<dyn Read> = match format {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::read::ZlibDecoder::new(packed)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::new(packed)?),
            _ => return Err(Error::Invalid("a section is compressed in an unknown format")),
        };
        let inflater = Inflater::new(decoder, length as usize, self.spill.clone());
        Ok(Reader::new(Backing::Compressed(inflater), length as usize))
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    pub fn has_symtab(&self) -> bool {
        self.sections_of(elf::SHT_SYMTAB).next().is_some()
    }

    /// The name and checksum of the separate debug file.
    pub fn debug_link(&self) -> Option<(String, u32)> {
        let link = self.contents(".gnu_debuglink").ok()?;
        Some((link.string_at(0).ok()?, link.after(link.len().checked_sub(4)?).ok()?.read_u32().ok()?))
    }

    /// The path and identity of the file that holds what dwz found common to several debug files.
    pub fn supplement_link(&self) -> Option<(String, Vec<u8>)> {
        let Some(section) = self.section(".gnu_debugaltlink") else { return self.standard_supplement_link() };
        let mut link = self.read(section).ok()?;
        Some((link.read_null_terminated_slice().ok()?.text().ok()?, link.to_slice().ok()?.into_owned()))
    }

    /// DWARF 5's form of that link. The supplement has one too, with the same identity and no path.
    pub fn standard_supplement_link(&self) -> Option<(String, Vec<u8>)> {
        const VERSION_AND_FLAG: usize = 3;
        let mut link = self.contents(".debug_sup").ok()?.after(VERSION_AND_FLAG).ok()?;
        let path = link.read_null_terminated_slice().ok()?.text().ok()?;
        let length = link.read_uleb128().ok()?;
        Some((path, link.split(length as usize).ok()?.to_slice().ok()?.into_owned()))
    }

    /// The checksum that a debug link to this file holds.
    pub fn checksum(&self) -> io::Result<u32> {
        let mut summed = flate2::CrcReader::new(self.image.stream(0).take(self.length.min(MAX_SECTION)));
        io::copy(&mut summed, &mut io::sink())?;
        Ok(summed.crc().sum())
    }

    /// MiniDebugInfo: an xz-compressed ELF file with the symbols that `.dynsym` lacks.
    pub fn mini_debug_info(&self) -> Result<Option<Self>> {
        let Some((offset, size)) = self.section(".gnu_debugdata").and_then(|found| found.header.file_range(LE)) else {
            return Ok(None);
        };
        let packed = io::BufReader::new(self.image.stream(offset).take(size));
        let mut bytes = Vec::new();
        lzma_rust2::XzReader::new(packed, false).take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes)?;
        Self::parse(Image::Bytes(bytes.into())).map(Some)
    }
}
