//! The same answers as llvm-symbolizer, on thousands of addresses of real code.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use support::need;
use symbolizer::{Frame, Options, Origin, Symbols};

use crate::common::{Workshop, code_addresses, place, source};

const ADDRESSES: usize = 5000;

/// A function's raw name and its place.
type PeerFrame = (String, String);

/// Our frames and llvm-symbolizer's, outermost first, wherever we find a function and the peer a line.
/// Asserts that the two have the same depth and places.
fn side_by_side(workshop: &Workshop, path: &Path) -> Vec<(Vec<Frame>, Vec<PeerFrame>)> {
    let all = code_addresses(path);
    let addresses: Vec<_> = all.iter().step_by(all.len() / ADDRESSES).collect();
    let listed: String = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
    fs::write(workshop.path("addresses"), listed).unwrap();
    let answers =
        workshop.run(&format!("llvm-symbolizer --no-demangle --basenames -e '{}' < addresses", path.display()));

    let mut symbols = Symbols::open(&source(path), &Options::default());
    let (mut pairs, mut unnamed) = (Vec::new(), 0);
    for (&address, answer) in addresses.into_iter().zip(answers.split("\n\n")) {
        let lines: Vec<_> = answer.lines().collect();
        let frame = |pair: &[&str]| (pair[0].to_owned(), pair[1].rsplit_once(':').unwrap().0.to_owned());
        let theirs: Vec<PeerFrame> = lines.chunks(2).rev().map(frame).collect();
        let ours = symbols.resolve(address);
        let has_dwarf = theirs.len() > 1 || !theirs[0].1.ends_with(":0");
        // In the padding between functions, the peer names the one before.
        if has_dwarf && ours.is_empty() {
            unnamed += 1;
        } else if has_dwarf {
            let places: Vec<_> = theirs.iter().map(|(_, place)| place.clone()).collect();
            assert_eq!(ours.iter().map(place).collect::<Vec<_>>(), places, "{address:#x}: {ours:?}, {theirs:?}");
            pairs.push((ours, theirs));
        }
    }
    assert_eq!(symbols.take_warning(), None);
    assert!(pairs.len() > 3000 && unnamed < 150, "{} addresses were compared and {unnamed} unnamed", pairs.len());
    assert!(pairs.iter().filter(|(ours, _)| ours.len() > 1).count() > ADDRESSES / 10, "few had inlined calls");
    pairs
}

/// Asserts that the names are the peer's, as `spell` reads them, or other symbols in `symbol_file` for the same code.
fn assert_same_frames(workshop: &Workshop, path: &Path, symbol_file: &Path, spell: impl Fn(&str) -> String) {
    let listed = workshop.run(&format!("nm --defined-only '{}'", symbol_file.display()));
    let mut starts = HashMap::<String, Vec<&str>>::new();
    listed.lines().for_each(|line| starts.entry(spell(&line[19..])).or_default().push(&line[..16]));
    let are_aliases = |one: &str, other: &str| {
        starts.get(one).zip(starts.get(other)).is_some_and(|(one, other)| one.iter().any(|start| other.contains(start)))
    };
    for (ours, theirs) in side_by_side(workshop, path) {
        for (frame, name) in ours.iter().zip(theirs.iter().map(|(raw, _)| spell(raw))) {
            // Where there is no mangled name, only we add the enclosing scopes. Where DWARF has lines and no function,
            // only we turn to the debug file's symbols.
            let is_symbol = name == "??" && starts.contains_key(&frame.name);
            let is_same = is_symbol || frame.name == name || frame.name.ends_with(&format!("::{name}"));
            assert!(is_same || are_aliases(&frame.name, &name), "{ours:?}, {theirs:?}");
        }
    }
}

#[test]
fn libc_reads_as_it_does_in_llvm_symbolizer() {
    let workshop = need!(Workshop::with(&["gcc", "llvm-symbolizer", "nm"]));
    let libc = fs::canonicalize(workshop.run("gcc -print-file-name=libc.so.6").trim()).unwrap();
    let Some(Origin::DebugFile(debug_file)) = Symbols::open(&source(&libc), &Options::default()).coverage().dwarf
    else {
        return support::skip("libc's debug file").unwrap_or(());
    };
    let plain = |raw: &str| raw.trim_start_matches("__GI_").split(['@', '.']).next().unwrap().to_owned();
    assert_same_frames(&workshop, &libc, &debug_file, plain);
}

#[test]
fn rusts_standard_library_reads_as_it_does_in_llvm_symbolizer() {
    let workshop = need!(Workshop::with(&["rustc", "llvm-symbolizer", "nm"]));
    workshop.run("rustc -O -g traits.rs -o app");
    let app = workshop.path("app");
    assert_same_frames(&workshop, &app, &app, |raw| format!("{:#}", rustc_demangle::demangle(raw)));
}
