//! A recording, from its bytes to an output. Most changes are made inside a chunk, which is then sealed again.
#![no_main]

use std::io::Write;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use modelly_spy::recording::chunk::{Chunk, FILE_HEADER_BYTES, Scanner, file_header};

fn mutated(mut bytes: Vec<u8>) -> Vec<u8> {
    let (size, room) = (bytes.len(), bytes.len() + 64);
    bytes.resize(room, 0);
    let size = fuzzer_mutate(&mut bytes, size, room);
    bytes.truncate(size);
    bytes
}

fn with_a_chunk_changed(bytes: &[u8], random: &mut fastrand::Rng) -> Option<Vec<u8>> {
    let (mut file, mut scanner) = (tempfile::tempfile().ok()?, Scanner::at(FILE_HEADER_BYTES as u64));
    file.write_all(bytes).ok()?;
    let mut chunks = Vec::from_iter(std::iter::from_fn(|| Some(scanner.next(&file, bytes.len() as u64).ok()??.0)));
    let index = random.choice(0..chunks.len())?;
    let (kind, number) = (random.u8(..16), random.u64(..) >> random.u32(..64));
    let chunk = &mut chunks[index];
    match kind {
        0 => drop(chunks.remove(index)),
        1 => chunks.extend_from_within(index..=index),
        2 => {
            *random.choice([&mut chunk.sequence, &mut chunk.elapsed_us, &mut chunk.before_us, &mut chunk.after_us])? =
                number
        }
        3 => *random.choice(&mut chunk.defined)? = number as u32,
        _ => {
            let part = if kind < 9 { &mut chunk.definitions } else { &mut chunk.events };
            *part = zstd::bulk::compress(&mutated(zstd::bulk::decompress(part, 1 << 18).ok()?), 1).ok()?;
        }
    }
    let framed: Result<Vec<_>, _> = chunks.iter().map(Chunk::framed).collect();
    Some([file_header(), framed.ok()?.concat()].concat())
}

fuzz_mutator!(|data: &mut [u8], size: usize, room: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    match with_a_chunk_changed(&data[..size], &mut random).filter(|new| new.len() <= room && random.u8(..8) > 0) {
        Some(new) => {
            data[..new.len()].copy_from_slice(&new);
            new.len()
        }
        None => fuzzer_mutate(data, size, room),
    }
});

fuzz_target!(|bytes: &[u8]| modelly_spy_fuzz::report(bytes));
