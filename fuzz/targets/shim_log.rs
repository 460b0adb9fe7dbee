//! The log that a rank shares with the recorder.
#![no_main]

libfuzzer_sys::fuzz_target!(|log: ([u64; 7], bool, &[u8], &[u8])| {
    let (words, wild_head, iterations, definitions) = log;
    sampler::hostile::shim_log(definitions, iterations, words, wild_head);
});
