//! An ELF file with its symbols and DWARF. A panic that the symbolizer would contain counts too.
#![no_main]

use symbolizer::{Image, Options, Source, Symbols};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = Source { image: Image::Bytes(bytes.into()), path: "/nonexistent/fuzzed".into(), root: None };
    let mut symbols = Symbols::open(&source, &Options::default());
    (0x1000..0x1400).step_by(24).for_each(|address| drop(symbols.resolve(address)));
    symbols.address_of("main");
});
