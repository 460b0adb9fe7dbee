//! The memory of an interpreter: its offsets, threads, frames, code and objects.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sampler::hostile::interpreter(bytes);
});
