//! Files that are corrupt, cut, or changed while they are held.

use std::fs::{self, File};
use std::time::SystemTime;

use object::{Object, ObjectSection};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use support::need;

use crate::common::{Stacks, Workshop, code_addresses};

/// The ranges of a file that are parsed: its header, its section table and its sections other than code.
fn parsed_ranges(bytes: &[u8]) -> Vec<(usize, usize)> {
    let file = object::File::parse(bytes).unwrap();
    let table = file.sections().count() * 64;
    let sections = file.sections().filter(|section| section.kind() != object::SectionKind::Text);
    let ranges =
        sections.filter_map(|section| section.file_range()).map(|(start, size)| (start as usize, size as usize));
    ranges.filter(|&(_, size)| size > 0).chain([(0, 64)]).chain([(bytes.len() - table, table); 4]).collect()
}

#[test]
fn any_damage_costs_names_and_at_most_one_warning() {
    let workshop = need!(Workshop::with(&["g++", "clang++", "objcopy", "strip", "xz", "dwz", "dwp"]));
    workshop.run(
        "build='-O2 -g classes.cpp'
         g++ $build -o gcc; clang++ $build -o clang; g++ -flto $build -o lto; g++ -gz $build -o zlib
         g++ -gsplit-dwarf $build -o split; mv split*.dwo kept; ln -s kept split-classes.dwo
         g++ -gsplit-dwarf -gdwarf-4 $build -o packed; dwp packed*.dwo -o packed.dwp
         cp gcc shared; cp gcc twin; dwz -m common shared twin
         xz -k gcc; strip gcc -o mini; objcopy --add-section .gnu_debugdata=gcc.xz mini",
    );
    let alone = ["gcc", "clang", "lto", "zlib", "mini"].map(|name| (name, name));
    for (binary, victim) in alone.into_iter().chain([("split", "kept"), ("packed", "packed.dwp"), ("shared", "common")])
    {
        let addresses = code_addresses(&workshop.path(binary));
        let whole = fs::read(workshop.path(victim)).unwrap();
        let ranges = parsed_ranges(&whole);
        let byte = prop_oneof![Just(0), Just(1), Just(0xff), any::<u8>()];
        let edits = prop::collection::vec((any::<(Index, Index)>(), byte, prop_oneof![Just(1), 1..12usize]), 1..8);
        let cut = prop::option::weighted(0.1, any::<Index>());
        let cases = Config::default().cases.max(300);
        let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let warned = std::cell::Cell::new(0);
        let outcome = TestRunner::new(config).run(&(edits, cut), |(edits, cut)| {
            let mut bytes = whole.clone();
            for ((range, at), byte, run) in edits {
                let (start, size) = *range.get(&ranges);
                bytes.iter_mut().skip(start + at.index(size)).take(run).for_each(|old| *old = byte);
            }
            bytes.truncate(cut.map_or(whole.len(), |cut| cut.index(whole.len())));
            fs::write(workshop.path(victim), bytes).unwrap();

            let mut symbols = workshop.open(binary);
            let mut warnings = Vec::new();
            for &address in addresses.iter().step_by(5) {
                symbols.resolve(address);
                warnings.extend(symbols.take_warning());
            }
            symbols.address_of("physics::Pair::compute");
            warnings.extend(symbols.take_warning());
            prop_assert!(warnings.len() <= 1 && warnings.iter().all(|text| !text.contains("panic")), "{warnings:?}");
            warned.set(warned.get() + warnings.len());
            Ok(())
        });
        assert!(outcome.is_ok(), "{victim}: {outcome:?}");
        assert!(warned.get() > 20, "{victim}: the damage was hardly noticed");
    }
}

#[test]
fn damaged_dwarf_leaves_the_symbols() {
    let workshop = need!(Workshop::with_app(&["objcopy"]));
    workshop.run("yes | head -c 4000 > junk; objcopy --update-section .debug_info=junk app");
    let stacks = workshop.stacks("app");
    stacks.assert_warns("damaged DWARF");
    stacks.assert_names("damaged", &["advance", "scaled"]);
}

#[test]
fn entries_nested_without_end_do_not_overflow_the_stack() {
    let workshop = need!(Workshop::with(&["gcc"]));
    workshop.run("gcc -shared -nostdlib nested.s -o lib");
    let stacks = workshop.stacks("lib");
    stacks.assert_warns("damaged DWARF");
    stacks.assert_names("nested", &["nested"]);
}

#[test]
fn a_file_changed_in_place_gives_no_more_names() {
    let workshop = need!(Workshop::with_app(&[]));
    workshop.run("cp app original; gcc -O1 -g plain.c second.c -o other");
    for change in [": > app", "truncate -s 9000 app", "cat other > app"] {
        workshop.run("cp original app");
        let mut symbols = workshop.open("app");
        workshop.run(change);
        let stacks = Stacks::of(&mut symbols, &workshop.path("original"));
        stacks.assert_warns("overwritten");
        assert_eq!(stacks.names(), [String::new()].into(), "{change}");
    }
}

#[test]
fn split_dwarf_that_is_rebuilt_in_place_is_not_believed() {
    let workshop = need!(Workshop::with(&["gcc"]));
    let compile = "gcc -O2 -g -gsplit-dwarf -c plain.c second.c";
    workshop.run(&format!("{compile} -Dmiddle=others; mv plain.dwo rebuilt; {compile}; gcc plain.o second.o -o app"));
    let mut symbols = workshop.open("app");
    let start = symbols.address_of("advance").unwrap();
    assert!(symbols.resolve(start)[0].line.is_some());
    workshop.run("cat rebuilt > plain.dwo");
    let stacks = Stacks::of(&mut symbols, &workshop.path("app"));
    stacks.assert_warns("overwritten");
    stacks.assert_names("rebuilt", &["advance", "relax > middle"]);
}

#[test]
fn a_file_that_is_touched_or_deleted_keeps_its_names() {
    let workshop = need!(Workshop::with_app(&[]));
    let mut symbols = workshop.open("app");
    File::open(workshop.path("app")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    workshop.run("cp app original; rm app");
    Stacks::of(&mut symbols, &workshop.path("original")).assert_whole_app("deleted");
}
