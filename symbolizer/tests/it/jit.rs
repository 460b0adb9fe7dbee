//! `perf-PID.map`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use symbolizer::JitMap;

fn empty_map() -> (Arc<File>, JitMap) {
    let file = Arc::new(tempfile::tempfile().unwrap());
    (file.clone(), JitMap::new(file))
}

#[test]
fn a_growing_map_is_followed_and_later_code_wins() {
    let (mut file, mut map) = empty_map();
    assert_eq!(map.resolve(0x1000), None);
    file.write_all(b"1000 100 julia_step!_123\n2000 10 half a").unwrap();
    assert_eq!(map.resolve(0x10ff).as_deref(), Some("julia_step!_123"));
    assert_eq!([0xfff, 0x1100, 0x2000].map(|address| map.resolve(address)), [None, None, None]);

    file.write_all(b" line\n1040 10 _ZN8__main__4stepB2v1Ex\n").unwrap();
    let names = [0x2000, 0x103f, 0x1040, 0x1050].map(|address| map.resolve(address).unwrap());
    assert_eq!(names, ["half a line", "julia_step!_123", "__main__::step", "julia_step!_123"]);

    file.set_len(0).unwrap();
    file.write_all_at(b"3000 8 again\n", 0).unwrap();
    assert_eq!((map.resolve(0x1000), map.resolve(0x3000).as_deref()), (None, Some("again")));
}

#[test]
fn bad_lines_cost_only_themselves() {
    let (mut file, mut map) = empty_map();
    file.write_all(b"\xef\xbb\xbf0x10 0x8 first\r\n\nnonsense\nffffffffffffffff ff wraps\n20 0 empty\n30 8 \xff\n")
        .unwrap();
    writeln!(file, "40 8 {}\n50 8 last", "long".repeat(100_000)).unwrap();
    let names = [0x10, 0x20, 0x30, 0x50, u64::MAX].map(|address| map.resolve(address));
    assert_eq!(names.each_ref().map(Option::as_deref), [Some("first"), None, Some("\u{fffd}"), Some("last"), None]);
    assert!(map.resolve(0x40).is_some_and(|name| name.starts_with("longlong") && name.len() < 3000));
}
