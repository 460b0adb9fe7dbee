//! Reads real interpreters, and memory that only looks like one.

use std::cell::Cell;
use std::process::Command;

use proptest::prelude::*;
use support::{PYTHONS, Target, fixture, need, python, scratch};

use super::Expression;
use super::hostile::read;
use super::offsets::{self, Offsets};
use crate::memory::{Live, Memory};
use crate::python::{Layout, Runtime};
use crate::space::{AddressSpace, Registry};

/// What `objects.py` holds. `None` is for what must not be read.
const EXPECTED: &[(&str, Option<&str>)] = &[
    ("model.inline.field2", Some("1002")),
    ("model.inline.field3", None),
    ("model.inline.method", None),
    ("model.materialised.field1", Some("1001")),
    ("model.shared['field2']", Some("1002")),
    ("model.crowded.field99 - 99", Some("1000")),
    ("model.unpickled.field0", Some("1000")),
    ("model.pruned", Some("field0=1000, field2=1002")),
    ("model.mixed.first", Some("one")),
    ("model.mixed.second", Some("two")),
    ("model.mixed.unset or model.mixed.field2", Some("1002")),
    ("model.registry.label", Some("naïve ≠ 😀")),
    ("len(model.registry)", Some("2")),
    ("key(model.registry, model.inline)", Some("Slotted")),
    ("key(model.registry, model.mixed)", None),
    ("keys(model.registry)[0].numbers[model] - 1", Some("41")),
    ("model.heir.numbers[model] + 0", Some("42")),
    ("model.heir.numbers[model.inline] + 0", None),
    ("model.heir.numbers[model.mixed]", None),
    ("model.heir.label", Some("own")),
    ("model.failure.code", Some("7")),
    ("model.numbers", Some("(0, -5, 1099511627777, <int>, 0.25, True, None)")),
    ("model.numbers[7]", None),
    ("without(model.settings, 'rng')", Some("reach=200, grid=[1, <tuple>], rate=1.0")),
    ("keys(model.view)[1]", Some("rng")),
    ("len(model.sized[0])", Some("9")),
    ("len(model.sized[1])", Some("100000")),
    ("len(model.sized[2])", Some("1")),
    ("len(model.sized[3]) or len(model.sized[3].data)", Some("1")),
    ("model.callables", Some("(Plain.method, Plain.method, Plain)")),
    ("str(model.callables[0])", Some("")),
    ("'yes' if isinstance(model.mixed, '__main__.Plain') else 'no'", Some("yes")),
    ("'yes' if isinstance(model.mixed, 'other.Plain') else 'no'", Some("no")),
    ("'yes' if isinstance(model.registry, 'dict') else 'no'", Some("yes")),
    ("'yes' if model.numbers[0] else 'no' if not model.numbers[6] else 'wrong'", Some("no")),
    ("'same' if model.registry is model.registry else 'other'", Some("same")),
];

/// `objects.py`, the layout of its interpreter and the address of its root.
fn start(python: &std::path::Path) -> (Target, Live, Layout, u64) {
    let mut target = Target::start(Command::new(python).arg(fixture("model/objects.py")));
    let (root, live) = (target.line().parse().unwrap(), Live { tid: target.child.id() as i32 });
    let runtime = Runtime::find(&AddressSpace::new(live, &mut Registry::default()), &live).unwrap().unwrap();
    (target, live, *runtime.layout, root)
}

#[test]
fn every_kind_of_object_is_read_in_every_version() {
    for name in PYTHONS {
        let (_target, live, layout, root) = start(&need!(python(name)));
        for (expression, expected) in EXPECTED {
            assert_eq!(read(&layout, &live, root, expression).as_deref(), *expected, "{name}: {expression}");
        }
    }
}

#[test]
fn every_offset_is_the_one_in_the_headers() {
    for name in PYTHONS {
        let (python, folder) = (need!(python(name)), scratch());
        let output = |command: &mut Command| String::from_utf8(command.output().unwrap().stdout).unwrap();
        let include = output(Command::new(&python).args(["-c", "import sysconfig as s; print(s.get_path('include'))"]));
        let printer = folder.path().join("layout");
        let mut compile = Command::new("cc");
        compile.arg(fixture("model/layout.c")).args(["-I", include.trim(), "-o"]).arg(&printer);
        assert!(compile.status().unwrap().success());

        let ours = format!(
            "{:?}, keys_log2_index_bytes: {}, keys_kind: {}, keys_entries: {}, keys_indices: {}, member_size: {},",
            Offsets::of(&start(&python).2),
            offsets::KEYS_LOG2_INDEX_BYTES,
            offsets::KEYS_KIND,
            offsets::KEYS_ENTRIES,
            offsets::KEYS_INDICES,
            offsets::MEMBER_SIZE,
        );
        let (ours, headers) = (ours.replace(" }", ""), output(&mut Command::new(printer)));
        assert!(headers.lines().count() > 20);
        for line in headers.lines() {
            assert!(ours.contains(&format!(" {line},")), "{name}: {line} is not in {ours}");
        }
    }
}

/// A process's memory with some reads spoiled, which counts the bytes that are asked of it.
struct Spoiled {
    live: Live,
    random: Cell<u64>,
    bytes: Cell<usize>,
}

impl Memory for Spoiled {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let mut random = fastrand::Rng::with_seed(self.random.get());
        self.random.set(random.u64(..));
        self.bytes.set(self.bytes.get() + buffer.len());
        self.live.read(address, buffer)?;
        let words = buffer.as_chunks_mut::<8>().0;
        if !words.is_empty() && random.u8(..24) == 0 {
            let spoiled = [0, 1, u64::MAX, i64::MAX as u64, 1 << 63, address, random.u64(..)][random.usize(..7)];
            words[random.usize(..words.len())] = spoiled.to_ne_bytes();
        }
        Some(())
    }
}

#[test]
fn memory_that_lies_costs_a_bounded_amount() {
    for name in ["3.11", "3.12", "3.14t"] {
        let (_target, live, layout, root) = start(&need!(python(name)));
        for seed in 0..100 {
            let spoiled = Spoiled { live, random: Cell::new(seed), bytes: Cell::new(0) };
            for (expression, _) in EXPECTED {
                read(&layout, &spoiled, root, expression);
                assert!(spoiled.bytes.take() < 4 << 20, "{name}, seed {seed}: {expression}");
            }
        }
    }
}

#[test]
fn a_bad_expression_says_what_is_wrong() {
    let error = |text: &str| text.parse::<Expression>().unwrap_err().to_string();
    assert_eq!(error("self."), "expected an attribute's name, but the expression ends");
    assert_eq!(error("a b"), "expected the end, found `b`");
    assert_eq!(error("a if b"), "expected `else`, but the expression ends");
    assert_eq!(error("len(a, b)"), "`len` takes 1 argument(s), not 2");
    assert!(error("open('x')").starts_with("`open` cannot be called"));
    for deep in ["not ".repeat(100_000), "a[".repeat(100_000), "a.".repeat(100_000), "len(".repeat(100_000)] {
        assert_eq!(error(&deep), "an expression may have at most 200 parts");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_path_parses_the_same_however_it_is_spaced(parts in prop::collection::vec(r"\.x[a-zé]{0,3}|\[[0-9]{1,5}\]|\['\w*'\]", 0..20)) {
        let (tight, loose) = (format!("self{}", parts.concat()), format!(" self\r\n{} ", parts.join("\t")));
        prop_assert_eq!(tight.parse::<Expression>().unwrap(), loose.parse::<Expression>().unwrap());
    }

    #[test]
    fn any_text_is_an_expression_or_has_a_reason(text in r"([a-c.,'()\[\]+é-]| if | else | or |not |len|9{1,22}){0,12}") {
        prop_assert!(text.parse::<Expression>().err().is_none_or(|error| !error.to_string().is_empty()));
    }
}
