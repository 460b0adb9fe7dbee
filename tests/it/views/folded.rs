//! Folded text as input.

use std::io::Write;
use std::process::Stdio;

use super::{FOUR, FOUR_TOTALS, MadeRun, Place, totals};

#[test]
fn text_as_people_save_it_reads_like_clean_text() {
    for text in [
        FOUR.replace('\n', "\r\n"),
        FOUR.replace('\n', "\r"),
        format!("\u{feff}{FOUR}"),
        format!("# saved from a run\n\n{}", FOUR.replace('\n', "  \n\n")),
        FOUR.replace(' ', "\t"),
        FOUR.replace(" 1", "   1.0"),
        FOUR.replace(' ', "; "),
        FOUR.trim_end().to_owned(),
    ] {
        assert_eq!(Place::with_folded(&text).totals("in.folded"), totals(&FOUR_TOTALS), "{text:?}");
    }
}

#[test]
fn frames_of_other_profilers_keep_their_text() {
    let lines = [
        "<main> - /app/x.rb:9;block in work - /app/x.rb:3 2",
        "<module> (m.py:9);thread 7;work (m.py:3) 5",
        "java;vfs_read_[k] 1",
    ];
    let place = Place::with_folded(&format!("{}\n 4\nnever 0\n", lines.join("\n")));
    assert_eq!(place.stacks("in.folded"), [lines[0], lines[1], "[truncated] 4", lines[2]]);
}

#[test]
fn a_bad_line_is_named() {
    for (text, words) in [
        ("a 1\n\nmain;work\n", "line 3: `main;work` is"),
        ("a -1\n", "line 1: the count -1"),
        ("a 1.5\n", "line 1: the count 1.5"),
        ("a 9007199254740992\na 1\n", "line 2: the counts add up"),
        ("\x7fELF\0\0\x01", "neither a recording nor folded text"),
        (&format!("{} 1", "f;".repeat(250_001)), "limit of 250000 frames"),
    ] {
        Place::with_folded(text).fails("report in.folded", 1, words);
    }
}

#[test]
fn text_has_no_rate_steps_or_times() {
    let place = Place::with_folded(FOUR);
    let report = place.json("report in.folded");
    assert!(["engine", "rate_hz", "duration_s"].iter().all(|key| report[key].is_null()), "{report}");
    place.fails("report in.folded --steps 1..2", 1, "is not a recording, which --steps needs");
    place.fails("report in.folded -o out.mspy", 1, "cannot become a recording");
    assert!(!place.path("out.mspy").exists());
}

#[test]
fn both_kinds_of_input_come_through_a_pipe() {
    let place = Place::with_run(MadeRun::of("a;b 2"));
    for (input, expected) in [(b"a;b 2".to_vec(), "a;b 2\n"), (place.bytes("in.mspy"), "a (model.py);b (model.py) 2\n")]
    {
        let mut child = place.command("report - -f raw").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&input).unwrap();
        assert_eq!(child.wait_with_output().unwrap().stdout, expected.as_bytes());
    }
}
