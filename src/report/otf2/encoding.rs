//! The bytes of OTF2 3.0: records in chunks, and the anchor file.

/// The size of a chunk of events: the least that the format allows.
pub const EVENT_CHUNK: usize = 256 << 10;
/// The size of a chunk of definitions, one of which may list a million ranks.
pub const DEFINITION_CHUNK: usize = 4 << 20;
/// A reference to nothing.
pub const UNDEFINED: Field = Field::Byte(0xff);

/// Starts a chunk, and says that numbers are little-endian.
const CHUNK_HEADER: [u8; 2] = [0x03, 0x42];
const END_OF_FILE: [u8; 2] = [0x02, 0x01];
const TIMESTAMP: u8 = 0x05;
/// A timestamp, a kind, the longest length, and the end of the file.
const OVERHEAD: usize = 9 + 1 + 9 + END_OF_FILE.len();

/// A field of a record.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    /// A number or a reference.
    Number(u64),
    /// A value of an enumeration.
    Byte(u8),
    /// Text without a NUL.
    Text(&'a str),
    /// A count, and that many numbers.
    List(&'a [usize]),
}

/// A reference to a definition.
pub fn id(index: usize) -> Field<'static> {
    Field::Number(index as u64)
}

impl Field<'_> {
    fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Number(u64::MAX) => UNDEFINED.write(out),
            Self::Number(number) => {
                let length = 8 - number.leading_zeros() as usize / 8;
                out.push(length as u8);
                out.extend_from_slice(&number.to_le_bytes()[..length]);
            }
            Self::Byte(byte) => out.push(byte),
            Self::Text(text) => out.extend(text.bytes().chain([0])),
            Self::List(items) => [items.len()].iter().chain(items).for_each(|&item| id(item).write(out)),
        }
    }
}

/// A file of events or of definitions.
pub struct Records {
    /// How many it has.
    pub count: u64,
    /// The time of the last event.
    pub time: u64,
    bytes: Vec<u8>,
    chunk_size: usize,
    chunk_start: usize,
    /// Whether the current chunk has a timestamp yet.
    stamped: bool,
    fields: Vec<u8>,
}

impl Records {
    pub fn new(chunk_size: usize) -> Self {
        let (bytes, fields) = Default::default();
        let mut records = Self { count: 0, time: 0, bytes, chunk_size, chunk_start: 0, stamped: false, fields };
        records.start_chunk();
        records
    }

    fn start_chunk(&mut self) {
        (self.chunk_start, self.stamped) = (self.bytes.len(), false);
        self.bytes.extend(CHUNK_HEADER);
        self.bytes.extend([self.events() + 1, 0].into_iter().flat_map(u64::to_le_bytes));
    }

    /// Definitions are not numbered.
    fn events(&self) -> u64 {
        if self.chunk_size == EVENT_CHUNK { self.count } else { 0 }
    }

    /// Fills in the number of the chunk's last event.
    fn end_chunk(&mut self) {
        let last = self.events().to_le_bytes();
        self.bytes[self.chunk_start + 10..][..8].copy_from_slice(&last);
    }

    fn make_room(&mut self, fields: &[Field]) {
        self.fields.clear();
        fields.iter().for_each(|field| field.write(&mut self.fields));
        if self.bytes.len() + self.fields.len() + OVERHEAD > self.chunk_start + self.chunk_size {
            self.end_chunk();
            self.bytes.resize(self.chunk_start + self.chunk_size, 0);
            self.start_chunk();
        }
        self.count += 1;
    }

    fn append(&mut self, kind: u8, with_length: bool) {
        self.bytes.push(kind);
        match self.fields.len() {
            _ if !with_length => {}
            length @ ..0xff => self.bytes.push(length as u8),
            length => self.bytes.extend([0xff].into_iter().chain((length as u64).to_le_bytes())),
        }
        self.bytes.extend_from_slice(&self.fields);
    }

    pub fn definition(&mut self, kind: u8, fields: &[Field]) {
        self.make_room(fields);
        self.append(kind, true);
    }

    /// Adds an event, at `time` or at that of the one before if that is later.
    pub fn event(&mut self, time: u64, kind: u8, fields: &[Field]) {
        self.make_room(fields);
        if !self.stamped || time > self.time {
            (self.time, self.stamped) = (self.time.max(time), true);
            self.bytes.push(TIMESTAMP);
            self.bytes.extend(self.time.to_le_bytes());
        }
        // The oldest kinds of event, where they have a single field, have no length.
        self.append(kind, fields.len() != 1 || kind > super::events::REQUEST_CANCELLED);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.end_chunk();
        self.bytes.extend(END_OF_FILE);
        self.bytes
    }
}

/// The file that readers are pointed at.
pub fn anchor(locations: u64, definitions: u64, trace_id: u64) -> Vec<u8> {
    let creator = concat!("modelly-spy ", env!("CARGO_PKG_VERSION"), "\0");
    [
        &CHUNK_HEADER[..],
        b"OTF2\0",
        // The formats of the anchor and of the trace, and the version of OTF2.
        &[3, 2, 3, 0, 2],
        &(EVENT_CHUNK as u64).to_le_bytes(),
        &(DEFINITION_CHUNK as u64).to_le_bytes(),
        // Plain files, not compressed.
        &[1, 1],
        &locations.to_le_bytes(),
        &definitions.to_le_bytes(),
        // No machine's name, the creator, no description and no properties.
        b"\0",
        creator.as_bytes(),
        b"\0",
        &[0; 4],
        &trace_id.to_le_bytes(),
        // No snapshots and no thumbnails.
        &[0; 8],
        &END_OF_FILE,
        &[0],
    ]
    .concat()
}
