//! How a unit's entries nest. Entries have no link to their parent, yet a name needs the names around it.

use gimli::{Abbreviation, EntriesRaw, Reader as _, UnitOffset};

use crate::elf::Reader;
use crate::error::{Error, Result};

/// addr2line recurses into nested entries, so deeper nesting could overflow the stack.
const MAX_DEPTH: usize = 1000;

/// An entry whose name is part of the names within it.
struct Scope {
    start: usize,
    end: usize,
    /// An index into the same list.
    parent: Option<u32>,
}

/// The scopes that have a function somewhere in them, in order.
pub struct Scopes(Vec<Scope>);

/// What the walk needs of an abbreviation, worked out once.
struct Shape<'unit> {
    abbreviation: &'unit Abbreviation,
    /// That of the attributes, unless it varies.
    size: Option<usize>,
}

impl Scopes {
    /// Walks the whole unit, and so also checks that its nesting is sane.
    pub fn find(unit: &gimli::Unit<Reader>) -> Result<Self> {
        let shape = |code| {
            let abbreviation = unit.abbreviations.get(code)?;
            let size = abbreviation.attributes().iter().map(|attribute| attribute.size(&unit.header)).sum();
            Some(Shape { abbreviation, size })
        };
        // Compilers number abbreviations from 1 up.
        let shapes: Vec<_> = (1..).map_while(shape).collect();

        let mut scopes = Vec::<Scope>::new();
        let mut open = Vec::<(usize, u32)>::new();
        let (mut depth, mut last_function) = (0, 0);
        let mut rest = unit.header.range_from(unit.header.root_offset()..)?;
        let end = unit.header.length_including_self();
        while !rest.is_empty() {
            let start = end - rest.len();
            let code = rest.read_uleb128()?;
            if code == 0 {
                depth = usize::saturating_sub(depth, 1);
                if let Some((_, index)) = open.pop_if(|(outer, _)| *outer == depth) {
                    scopes[index as usize].end = start;
                    scopes.pop_if(|scope| scope.start >= last_function);
                }
                continue;
            }
            let (abbreviation, size) = match shapes.get(code as usize - 1) {
                Some(shape) => (shape.abbreviation, shape.size),
                None => (unit.abbreviations.get(code).ok_or(Error::Invalid("unknown DWARF abbreviation"))?, None),
            };
            rest.skip(size.map_or_else(|| measure(unit, &rest, abbreviation), Ok)?)?;
            if abbreviation.tag() == gimli::DW_TAG_subprogram {
                last_function = start;
            }
            if abbreviation.has_children() {
                if is_scope(abbreviation.tag()) {
                    let parent = open.last().map(|&(_, index)| index);
                    open.push((depth, scopes.len() as u32));
                    scopes.push(Scope { start, end, parent });
                }
                depth += 1;
                if depth > MAX_DEPTH {
                    return Err(Error::Invalid("DWARF entries nest too deeply"));
                }
            }
        }
        scopes.shrink_to_fit();
        Ok(Self(scopes))
    }

    /// The innermost scope that `entry` is in.
    pub fn around(&self, entry: UnitOffset) -> Option<UnitOffset> {
        let last = self.0[..self.0.partition_point(|scope| scope.start < entry.0)].last();
        let mut outwards = std::iter::successors(last, |scope| scope.parent.map(|index| &self.0[index as usize]));
        outwards.find(|scope| entry.0 < scope.end).map(|scope| UnitOffset(scope.start))
    }
}

/// The size of the attributes at the start of `rest`.
fn measure(unit: &gimli::Unit<Reader>, rest: &Reader, abbreviation: &Abbreviation) -> gimli::Result<usize> {
    let mut entries = EntriesRaw::new(rest.clone(), unit.encoding(), &unit.abbreviations, UnitOffset(0));
    entries.skip_attributes(abbreviation.attributes())?;
    Ok(entries.next_offset().0)
}

fn is_scope(tag: gimli::DwTag) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_namespace
            | gimli::DW_TAG_module
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_structure_type
            | gimli::DW_TAG_union_type
            | gimli::DW_TAG_subprogram
    )
}
