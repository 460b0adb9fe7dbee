//! One binary's call-frame information, decoded a function at a time and cached.

use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    NativeEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use rustc_hash::FxHashMap;

use crate::arch::{PC, REGISTERS, RETURN_SLOT, SP};

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// How many addresses and rules are cached before the cache starts again.
const MOST_CACHED: usize = 1 << 18;

/// The unwind sections; the first two with their addresses.
#[derive(Default)]
pub struct Sections {
    /// `.eh_frame`.
    pub eh_frame: (u64, Vec<u8>),
    /// `.eh_frame_hdr`, its index.
    pub eh_frame_hdr: (u64, Vec<u8>),
    /// `.debug_frame`.
    pub debug_frame: Vec<u8>,
}

/// A binary's code, for the functions that its unwind sections leave out.
pub trait Functions {
    /// The addresses of the function that holds `address`.
    fn around(&self, address: u64) -> Option<Range<u64>>;

    /// The code at those addresses.
    fn code(&self, function: Range<u64>) -> Option<Vec<u8>>;
}

/// How to compute an address.
#[derive(Debug, PartialEq)]
pub enum Formula {
    /// A register plus a constant.
    Register(usize, i64),
    /// The frame's canonical address plus a constant.
    Frame(i64),
    /// A DWARF expression.
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Debug, PartialEq)]
pub enum Saved {
    /// Nowhere. For the return address this marks the root.
    Undefined,
    /// In memory.
    At(Formula),
    /// It is computed.
    Is(Formula),
}

/// How to get from a frame to its caller's, at some address.
#[derive(Debug)]
pub struct Rule {
    /// Where the function starts.
    pub function: u64,
    /// The canonical frame address: the caller's stack pointer.
    pub frame: Formula,
    /// The registers that this frame has changed.
    pub saved: Box<[(usize, Saved)]>,
    /// Whether the caller was interrupted by a signal, and so did not call.
    pub signal: bool,
}

impl Rule {
    /// Whether the frame has a fixed size and ends in its return address, or is the root.
    pub fn is_plain(&self) -> bool {
        let is_usual = |(register, saved): &(usize, Saved)| {
            *register == PC && matches!(saved, Saved::Undefined | Saved::At(Formula::Frame(RETURN_SLOT)))
        };
        let moves_sp = self.saved.iter().any(|(register, _)| *register == SP);
        matches!(self.frame, Formula::Register(SP, _)) && !self.signal && !moves_sp && self.saved.iter().any(is_usual)
    }
}

/// A function's rules, each with the address at which it ends.
pub type Rows = Vec<(u64, Option<Arc<Rule>>)>;

/// The unwind rules of one binary.
pub struct Cfi {
    sections: Sections,
    /// Function starts and the offsets of their entries, for sections that come without an index.
    eh_index: Vec<(u64, usize)>,
    debug_index: Vec<(u64, usize)>,
    functions: FxHashMap<u64, Rows>,
    addresses: FxHashMap<u64, Option<Arc<Rule>>>,
    cached: usize,
}

impl Sections {
    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.eh_frame.0).set_eh_frame_hdr(self.eh_frame_hdr.0)
    }

    fn eh_frame(&self) -> EhFrame<Bytes<'_>> {
        EhFrame::new(&self.eh_frame.1, NativeEndian)
    }

    fn debug_frame(&self) -> DebugFrame<Bytes<'_>> {
        DebugFrame::new(&self.debug_frame, NativeEndian)
    }

    fn header(&self) -> Option<gimli::ParsedEhFrameHdr<Bytes<'_>>> {
        let header = EhFrameHdr::new(&self.eh_frame_hdr.1, NativeEndian).parse(&self.bases(), 8).ok()?;
        header.table().is_some().then_some(header)
    }
}

impl Cfi {
    /// Takes the sections. Broken ones give fewer rules.
    pub fn new(sections: Sections) -> Self {
        let bases = sections.bases();
        let eh_index = if sections.header().is_some() { Vec::new() } else { index(&sections.eh_frame(), &bases) };
        let debug_index = index(&sections.debug_frame(), &bases);
        Self { sections, eh_index, debug_index, functions: <_>::default(), addresses: <_>::default(), cached: 0 }
    }

    /// The rule at an address of the file.
    pub fn rule(&mut self, address: u64, functions: &dyn Functions) -> Option<Arc<Rule>> {
        if let Some(rule) = self.addresses.get(&address) {
            return rule.clone();
        }
        if self.cached > MOST_CACHED {
            (self.functions, self.addresses, self.cached) = Default::default();
        }
        let rows = self.decode(address).or_else(|| self.infer(address, functions)).map(|start| &self.functions[&start]);
        let rule = rows.and_then(|rows| rows.get(rows.partition_point(|(end, _)| *end <= address))?.1.clone());
        self.addresses.insert(address, rule.clone());
        self.cached += 1;
        rule
    }

    /// Works out the rows of the function at `address` from its code, and gives its start.
    fn infer(&mut self, address: u64, functions: &dyn Functions) -> Option<u64> {
        let function = functions.around(address)?;
        self.functions.entry(function.start).or_insert_with(|| {
            let rows = functions.code(function.clone()).and_then(|code| super::infer::rows(&code, function.start));
            rows.inspect(|rows| self.cached += rows.len()).unwrap_or_default()
        });
        Some(function.start)
    }

    /// Decodes the rows of the function at `address`, and gives its start.
    fn decode(&mut self, address: u64) -> Option<u64> {
        let (bases, eh_frame, debug_frame) =
            (self.sections.bases(), self.sections.eh_frame(), self.sections.debug_frame());
        let eh_entry = match self.sections.header() {
            Some(header) => header.table()?.fde_for_address(&eh_frame, &bases, address, EhFrame::cie_from_offset).ok(),
            None => entry(&eh_frame, &bases, &self.eh_index, address),
        };
        let in_eh_frame = eh_entry.is_some();
        let entry = eh_entry.or_else(|| entry(&debug_frame, &bases, &self.debug_index, address))?;
        self.functions.entry(entry.initial_address()).or_insert_with(|| {
            let rows = if in_eh_frame { rows(&eh_frame, &bases, &entry) } else { rows(&debug_frame, &bases, &entry) };
            self.cached += rows.len();
            rows
        });
        Some(entry.initial_address())
    }
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let (mut entries, mut index) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn entry<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    index: &[(u64, usize)],
    address: u64,
) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
    let (_, offset) = *index[..index.partition_point(|(start, _)| *start <= address)].last()?;
    section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok().filter(|entry| entry.contains(address))
}

fn rows<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    entry: &FrameDescriptionEntry<Bytes<'a>>,
) -> Rows {
    let expression = |expression: &UnwindExpression<usize>| {
        let bytes = expression.get(section).ok()?.0.slice();
        (bytes.len() <= 256).then(|| Formula::Expression(bytes.into()))
    };
    let saved = |rule: &RegisterRule<usize>| match rule {
        RegisterRule::Undefined => Some(Saved::Undefined),
        RegisterRule::Offset(offset) => Some(Saved::At(Formula::Frame(*offset))),
        RegisterRule::ValOffset(offset) => Some(Saved::Is(Formula::Frame(*offset))),
        RegisterRule::Register(other) => Some(Saved::Is(Formula::Register(other.0.into(), 0))),
        RegisterRule::Expression(code) => expression(code).map(Saved::At),
        RegisterRule::ValExpression(code) => expression(code).map(Saved::Is),
        _ => None,
    };
    let (mut context, mut rows) = (UnwindContext::new(), Rows::new());
    let Ok(mut table) = entry.rows(section, bases, &mut context) else { return rows };
    while let Ok(Some(row)) = table.next_row()
        && rows.len() < MOST_CACHED
    {
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some(Formula::Register(register.0.into(), *offset)),
            CfaRule::Expression(code) => expression(code),
        };
        let followed = row.registers().filter(|(register, _)| usize::from(register.0) < REGISTERS);
        let saved = followed.filter_map(|(register, rule)| Some((register.0.into(), saved(rule)?))).collect();
        let (function, signal) = (entry.initial_address(), entry.is_signal_trampoline());
        rows.push((row.end_address(), frame.map(|frame| Arc::new(Rule { function, frame, saved, signal }))));
    }
    rows
}
