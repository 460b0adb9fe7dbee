//! Folded text, from its bytes to an output.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| modelly_spy_fuzz::report(text));
