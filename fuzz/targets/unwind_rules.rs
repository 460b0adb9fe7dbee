//! Call-frame information, applied to a stack.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sampler::hostile::unwind_rules(bytes, bytes);
});
