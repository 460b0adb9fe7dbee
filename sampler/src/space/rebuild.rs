//! Makes an ELF file again from its mappings, for a library that was deleted or replaced and cannot be opened.
//!
//! Section headers are not mapped, so the few that name and unwind code are written anew from the program headers
//! and the dynamic table. Only exported functions get names.

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{NativeEndian as Native, U32, U64, elf, pod};
use procfs::process::{MMPermissions, MemoryMap};

use crate::memory::Memory;

/// The largest file that is rebuilt.
const MOST_BYTES: u64 = 512 << 20;

type Header = elf::FileHeader64<Native>;

/// The file that `mappings` show parts of, in address order.
pub fn rebuild(mappings: &[&MemoryMap], memory: &dyn Memory) -> Option<Vec<u8>> {
    let first = mappings.iter().find(|map| map.offset == 0 && map.perms.contains(MMPermissions::READ))?;
    let start = memory.bytes(first.address.0, 4096)?;
    let segments = Header::parse(&*start).ok()?.program_headers(Native, &*start).ok()?;
    let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(Native) == kind);
    let bias = first.address.0.wrapping_sub(of_type(elf::PT_LOAD).next()?.p_vaddr(Native));
    let end =
        |segment: &elf::ProgramHeader64<Native>| segment.p_offset(Native).saturating_add(segment.p_filesz(Native));

    let size = of_type(elf::PT_LOAD).map(end).max().filter(|size| *size <= MOST_BYTES)?;
    let mut image = vec![0; size.next_multiple_of(8) as usize];
    // Code is left out: untouched pages take no memory, and nothing reads it from here.
    let is_only_code = |segment: &elf::ProgramHeader64<Native>| {
        segment.p_flags(Native).contains(elf::PF_X)
            && segment.p_offset(Native) != 0
            && of_type(elf::PT_LOAD).count() > 3
    };
    for segment in of_type(elf::PT_LOAD).filter(|segment| !is_only_code(segment)) {
        let part = image.get_mut(segment.p_offset(Native) as usize..end(segment) as usize)?;
        memory.read(bias.wrapping_add(segment.p_vaddr(Native)), part)?;
    }

    // The offset of an address, and how much of its segment follows it.
    let locate = |address: u64| {
        of_type(elf::PT_LOAD).find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr(Native))?;
            Some((segment.p_offset(Native) + inside.min(size), segment.p_filesz(Native).checked_sub(inside)?))
        })
    };
    let dynamic = of_type(elf::PT_DYNAMIC).next()?.dynamic(Native, &*image).ok()??.to_vec();
    let value = |tag| dynamic.iter().find(|entry| entry.d_tag(Native) == tag).map(|entry| entry.d_val(Native));
    // The loader has usually added the bias to these.
    let table = |tag| value(tag).map(|address| address.checked_sub(bias).unwrap_or(address));
    let symbols = table(elf::DT_SYMTAB)?;
    let neighbours = [elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_GNU_HASH, elf::DT_HASH, elf::DT_RELA];
    let symbols_end = neighbours.into_iter().filter_map(table).filter(|address| *address > symbols).min();
    let symbols_size = symbols_end.map_or(locate(symbols)?.1, |end| end - symbols) / 24 * 24;

    let mut sections = vec![
        (".dynstr", elf::SHT_STRTAB, table(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?),
        (".dynsym", elf::SHT_DYNSYM, symbols, symbols_size),
    ];
    if let Some(index) = of_type(elf::PT_GNU_EH_FRAME).next() {
        let (address, bytes) = (index.p_vaddr(Native), index.data(Native, &*image).ok()?);
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address);
        let parsed = gimli::EhFrameHdr::new(bytes, gimli::NativeEndian).parse(&bases, 8).ok()?;
        let rules = parsed.eh_frame_ptr().direct().ok()?;
        sections.push((".eh_frame_hdr", elf::SHT_PROGBITS, address, bytes.len() as u64));
        sections.push((".eh_frame", elf::SHT_PROGBITS, rules, locate(rules)?.1));
    }
    let mut notes = of_type(elf::PT_NOTE).filter(|note| note.p_align(Native) == 4);
    sections.extend(notes.next().map(|n| (".note.gnu.build-id", elf::SHT_NOTE, n.p_vaddr(Native), n.p_filesz(Native))));
    let code = of_type(elf::PT_LOAD).filter(|segment| segment.p_flags(Native).contains(elf::PF_X));
    sections.extend(code.map(|code| (".text", elf::SHT_PROGBITS, code.p_vaddr(Native), code.p_filesz(Native))));

    let placed = sections.into_iter().map(|(name, kind, at, size)| Some((name, kind, at, locate(at)?.0, size)));
    let placed = placed.collect::<Option<Vec<_>>>()?;
    // Symbols name their sections by the old numbers.
    let table = image.get_mut(placed[1].3 as usize..)?.get_mut(..symbols_size as usize)?;
    for symbol in pod::slice_from_all_bytes_mut::<elf::Sym64<Native>>(table).ok()? {
        if symbol.st_shndx.get(Native) != elf::SHN_UNDEF {
            symbol.st_shndx.set(Native, elf::SymbolSection(placed.len() as u16));
        }
    }
    append_sections(&mut image, &placed)?;
    Some(image)
}

/// Appends a section table of (name, type, address, offset, size), whose first entry is the symbols' string table.
fn append_sections(image: &mut Vec<u8>, sections: &[(&str, elf::SectionType, u64, u64, u64)]) -> Option<()> {
    let header = |name: usize, kind, flags, address, offset, size| elf::SectionHeader64 {
        sh_name: U32::new(Native, name as u32),
        sh_type: U32::new(Native, kind),
        sh_flags: U64::new(Native, flags),
        sh_addr: U64::new(Native, address),
        sh_offset: U64::new(Native, offset),
        sh_size: U64::new(Native, size),
        sh_link: U32::new(Native, u32::from(kind == elf::SHT_DYNSYM)),
        sh_info: U32::new(Native, 0),
        sh_addralign: U64::new(Native, 4),
        sh_entsize: U64::new(Native, if kind == elf::SHT_DYNSYM { 24 } else { 0 }),
    };
    let none = elf::SectionFlags(0);
    let (mut names, mut table) = (vec![0], vec![header(0, elf::SHT_NULL, none, 0, 0, 0)]);
    for &(name, kind, address, offset, size) in sections {
        let flags = if name == ".text" { elf::SHF_ALLOC | elf::SHF_EXECINSTR } else { elf::SHF_ALLOC };
        table.push(header(names.len(), kind, flags, address, offset, size));
        names.extend(name.bytes().chain([0]));
    }
    names.resize(names.len().next_multiple_of(8), 0);
    table.push(header(0, elf::SHT_STRTAB, none, 0, image.len() as u64, names.len() as u64));
    image.extend(names);
    let table_offset = image.len() as u64;
    image.extend(pod::bytes_of_slice(&table));
    let (file, _) = pod::from_bytes_mut::<Header>(image).ok()?;
    file.e_shoff.set(Native, table_offset);
    file.e_shnum.set(Native, table.len() as u16);
    file.e_shentsize.set(Native, size_of::<elf::SectionHeader64<Native>>() as u16);
    file.e_shstrndx.set(Native, elf::SymbolSection(table.len() as u16 - 1));
    Some(())
}
