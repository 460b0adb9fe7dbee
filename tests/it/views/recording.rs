//! The file: what survives a cut, damage, a full disk and a second run.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use modelly_spy::profile::MAX_DEPTH;
use modelly_spy::recording::schema::{Batch, Stack};
use modelly_spy::recording::{Existing, MAX_CHUNK_BYTES, Reader, Writer};

use super::{MadeRun, Place};

/// Each second has 50 ticks in a new function and 50 in that of the second before.
fn growing(seconds: u32) -> MadeRun {
    let mut run = MadeRun::new(100);
    for second in 0..seconds {
        run.ticks(&format!("main;f{second}"), 50).ticks(&format!("main;f{}", second.saturating_sub(1)), 50);
    }
    run
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Batch>> {
    let mut reader = Reader::open(path)?;
    std::iter::from_fn(|| reader.next_batch().transpose()).collect()
}

fn samples(batches: &[Batch]) -> usize {
    batches.iter().map(|batch| batch.samples.len()).sum()
}

#[test]
fn a_file_cut_at_any_byte_gives_every_whole_batch() {
    let place = Place::new();
    let ends = growing(3).save(&place.path("in.mspy"));
    let file = File::options().write(true).open(place.path("in.mspy")).unwrap();
    for length in (0..=ends[3]).rev() {
        file.set_len(length).unwrap();
        let whole = ends[..3].iter().filter(|&&end| end <= length).count();
        assert_eq!(samples(&read(&place.path("in.mspy")).unwrap()), 100 * whole, "cut at {length}");
    }
}

#[test]
fn a_cut_file_says_so() {
    let place = Place::new();
    let ends = growing(3).save(&place.path("in.mspy"));
    place.put("cut.mspy", &place.bytes("in.mspy")[..ends[1] as usize + 20]);
    assert!(place.ok("report cut.mspy").contains("stops after 2.0 s without its end"));
    assert_eq!(place.json("report in.mspy")["notices"], serde_json::json!([]));
}

#[test]
fn a_damaged_byte_costs_at_most_its_second_and_no_names() {
    let place = Place::new();
    let ends = growing(4).save(&place.path("in.mspy"));
    let whole = place.bytes("in.mspy");
    let functions = |batches: &[Batch]| Vec::from_iter(batches.iter().flat_map(|batch| batch.functions.clone()));
    let all_functions = functions(&read(&place.path("in.mspy")).unwrap());
    for at in 12..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x41;
        place.put("bad.mspy", bytes);
        let batches = read(&place.path("bad.mspy")).unwrap();
        assert_eq!(samples(&batches), if at < ends[3] as usize { 300 } else { 400 }, "damage at {at}");
        assert_eq!(functions(&batches), all_functions, "damage at {at}");
    }
}

#[test]
fn a_lost_disk_block_leaves_later_samples_their_names() {
    let place = Place::new();
    let ends = growing(150).save(&place.path("in.mspy"));
    let mut bytes = place.bytes("in.mspy");
    bytes[4096..8192].fill(0);
    // Its recorder was killed too.
    place.put("bad.mspy", &bytes[..ends[148] as usize]);
    let hit = ends.windows(2).filter(|ends| ends[1] > 4096 && ends[0] < 8192).count();
    let report = place.json("report bad.mspy");
    assert_eq!(report["samples"], 100 * (149 - hit));
    assert!(report["notices"][0].as_str().unwrap().contains(&format!("{hit}.0 s of samples are missing")), "{report}");
    assert!(place.stacks("bad.mspy").iter().all(|line| line.starts_with("main;f")));
}

#[test]
fn frames_whose_names_are_lost_twice_are_marked() {
    let place = Place::new();
    let ends = growing(4).save(&place.path("in.mspy"));
    let mut bytes = place.bytes("in.mspy");
    bytes[ends[1] as usize - 1] ^= 1;
    place.put("bad.mspy", &bytes[..ends[3] as usize]);
    assert_eq!(place.stacks("bad.mspy"), ["[damaged] 50", "main;f0 100", "main;f2 100", "main;f3 50"]);
}

#[test]
fn a_run_is_added_after_a_torn_tail() {
    let place = Place::new();
    let ends = growing(2).save(&place.path("whole.mspy"));
    for (length, kept) in [(5, 0), (ends[0] - 30, 0), (ends[1] - 1, 100), (ends[2] - 1, 200)] {
        place.put("in.mspy", &place.bytes("whole.mspy")[..length as usize]);
        MadeRun::of("later 7").save(&place.path("in.mspy"));
        assert_eq!(place.json("report in.mspy")["samples"], kept + 7);
        assert_eq!(place.stacks("in.mspy")[0], "later 7");
    }
}

#[test]
fn a_reader_follows_a_file_that_grows_by_any_amount() {
    let place = Place::new();
    growing(3).save(&place.path("whole.mspy"));
    let mut file = File::create(place.path("live.mspy")).unwrap();
    let (mut reader, mut seen) = (Reader::open(&place.path("live.mspy")).unwrap(), Vec::new());
    for piece in place.bytes("whole.mspy").chunks(7) {
        file.write_all(piece).unwrap();
        seen.extend(std::iter::from_fn(|| reader.next_batch().unwrap()));
    }
    assert_eq!(seen, read(&place.path("whole.mspy")).unwrap());
    assert_eq!(reader.notices(), [""; 0]);
}

#[test]
fn a_recording_is_private_and_has_one_writer() {
    let place = Place::with_folded("a 1\n");
    let path = place.path("new.mspy");
    let writer = Writer::open(&path, Existing::Refuse).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let refusal = |path: &Path, existing| format!("{:#}", Writer::open(path, existing).err().unwrap());
    assert!(refusal(&path, Existing::Refuse).contains("--force"));
    assert!(refusal(&path, Existing::Replace).contains("another recorder"));
    assert!(refusal(&place.path("in.folded"), Existing::Append).contains("not a recording"));
    assert!(refusal(Path::new("/dev/full"), Existing::Append).contains("no room"));
    drop(writer);
}

#[test]
fn a_later_format_is_refused_by_name() {
    let place = Place::with_run(growing(1));
    let mut bytes = place.bytes("in.mspy");
    bytes[8] = 2;
    place.put("in.mspy", bytes);
    place.fails("report in.mspy", 1, "format version 2");
}

#[test]
fn limits_are_refused_by_name() {
    let place = Place::new();
    let mut run = MadeRun::of("a 1");
    run.batches[0].stacks.extend((1..=MAX_DEPTH).map(|parent| Stack { parent, frame: 1 }));
    run.save(&place.path("deep.mspy"));
    place.fails("report deep.mspy", 1, "limit of 250000 frames");

    let mut run = MadeRun::of("a 1");
    run.batches[0].strings.push("x".repeat(MAX_CHUNK_BYTES));
    let mut writer = Writer::open(&place.path("large.mspy"), Existing::Refuse).unwrap();
    assert!(writer.write(&run.batches[0]).unwrap_err().to_string().contains("limit of 64 MiB"));
}

#[test]
fn false_chunk_headers_do_not_take_quadratic_time() {
    let place = Place::with_run(growing(1));
    let false_header = [&b"\xf5CK\xa7"[..], &1_000_000u32.to_le_bytes(), &[0; 4]].concat();
    place.put("bad.mspy", [place.bytes("in.mspy")[..12].to_vec(), false_header.repeat(200_000)].concat());
    place.fails("report bad.mspy", 1, "damaged beyond reading");
}

#[test]
fn a_small_file_cannot_ask_for_much_memory() {
    let place = Place::with_run(growing(1));
    let frame = zstd::bulk::compress(&[0; 20_000], 3).unwrap();
    // The first batch of run 0, with six tables of length 0 and the frame as its definitions.
    let payload = [&[0x10, 1, 0x3a, 6, 0, 0, 0, 0, 0, 0, 0x42, frame.len() as u8][..], &frame].concat();
    let [length, checksum] = [payload.len() as u32, crc32fast::hash(&payload)].map(u32::to_le_bytes);
    place.put("bad.mspy", [&place.bytes("in.mspy")[..16], &length, &checksum, &payload].concat());
    place.fails("report bad.mspy", 1, "limit of 32 times");
}
