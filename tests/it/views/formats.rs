//! The views that people read: tables, trees, flame graphs and call graphs.

use std::process::Command;

use modelly_spy::recording::schema::FunctionKind;
use support::{need, tool};

use super::{FOUR, FOUR_TOTALS, MadeRun, Place, RECURSIVE, RECURSIVE_TOTALS, boxes, printed, totals};

/// Names that some format or other could take for its own syntax.
pub const AWKWARD: [&str; 9] = [
    "semi;colon",
    "new\nline",
    "</text><script>alert(1)</script>&amp;]]>",
    "\x1b[31mred\x07",
    "quote\"back\\N\\",
    "(7) Ωμέγα 世界",
    "rank 3",
    "# comment",
    "nul\0\u{ffff}",
];

/// One stack of one tick for each awkward name, which is also the name of a thread.
pub fn awkward_run() -> MadeRun {
    let mut run = MadeRun::new(100);
    for name in AWKWARD {
        // A marker has no file after its name, which would hide a trailing number.
        let frame = run.on_thread(100, 1, None, 100, name).frame(FunctionKind::Marker, name, "", 0, "");
        run.sample(&[frame], 1);
    }
    run
}

#[test]
fn four_stacks_give_the_table_worked_out_by_hand() {
    let place = Place::with_folded(FOUR);
    let table = "4 samples\n\n% self  % total  name\n 75.00    75.00  d\n 25.00    50.00  c\n  0.00    75.00  a\n  0.00    75.00  b\n";
    assert_eq!(place.ok("report in.folded"), table);
    assert_eq!(place.ok("report in.folded -f summary"), table);
    assert!(place.ok("report in.folded --limit 1").ends_with("d\n 25.00        -  (3 more; see --limit)\n"));
    assert_eq!(place.totals("in.folded"), totals(&FOUR_TOTALS));
}

#[test]
fn the_tree_has_roots_at_the_margin() {
    let place = Place::with_folded(FOUR);
    let tree = |options: &str| {
        Vec::from_iter(place.ok(&format!("report in.folded -f tree {options}")).lines().skip(3).map(String::from))
    };
    let expected = [
        "  75.00    0.00  a",
        "  50.00    0.00  ├ b",
        "  50.00   25.00  │ └ c",
        "  25.00   25.00  │   └ d",
        "  25.00   25.00  └ d",
        "  25.00    0.00  b",
        "  25.00   25.00  └ d",
    ];
    assert_eq!(tree(""), expected);
    assert_eq!(tree("--min-percent 60"), [expected[0], "  75.00       -  └ (2 more)", "  25.00       -  (1 more)"]);
    assert_eq!(tree("--reverse")[..2], ["  75.00   75.00  d", "  25.00       -  ├ a"]);
}

#[test]
fn recursion_is_counted_once() {
    let place = Place::with_folded(RECURSIVE);
    assert_eq!(place.totals("in.folded"), totals(&RECURSIVE_TOTALS));
    assert_eq!(place.totals("in.folded --collapse-recursion"), totals(&RECURSIVE_TOTALS));
    assert_eq!(place.stacks("in.folded --collapse-recursion"), ["main 1", "main;f 3", "main;f;leaf 6"]);
    let tree = [
        " 100.00   10.00  main",
        "  90.00   30.00  └ f  [recursive]",
        "  60.00   60.00    ├ leaf",
        "  50.00    0.00    └ g  [recursive]",
    ];
    assert_eq!(Vec::from_iter(place.ok("report in.folded -f tree").lines().skip(3)), tree);
}

#[test]
fn a_very_deep_stack_reaches_its_root_in_every_format() {
    let place = Place::with_folded(&format!("root;{}leaf 3\n", "f;g;".repeat(10_000)));
    assert_eq!(place.totals("in.folded"), totals(&[("f", 0, 3), ("g", 0, 3), ("leaf", 3, 3), ("root", 0, 3)]));
    for format in ["tree", "dot", "callgrind", "speedscope", "flamegraph", "folded --reverse"] {
        let text = place.ok(&format!("report in.folded -o - -f {format}"));
        assert!(text.contains("root") && text.contains("leaf"), "{format}");
    }
}

#[test]
fn the_flame_graph_has_each_stack_once() {
    let titles = |place: &Place, options: &str| {
        let svg = place.ok(&format!("report in.folded -f flamegraph -o - {options}"));
        let mut titles = Vec::from_iter(boxes(&svg).into_iter().map(|(title, _)| title.replace(" samples, ", " ")));
        titles.sort();
        titles.join(" ")
    };
    let place = Place::with_folded(FOUR);
    let plain =
        "a (3 75.00%) all (4 100%) b (1 25.00%) b (2 50.00%) c (2 50.00%) d (1 25.00%) d (1 25.00%) d (1 25.00%)";
    assert_eq!(titles(&place, ""), plain);
    assert_eq!(titles(&place, "--inverted"), plain);
    assert!(place.ok("report in.folded -f flamegraph -o - --inverted").contains("var inverted = true"));
    assert!(titles(&place, "--reverse").ends_with("c (1 25.00%) c (1 25.00%) d (3 75.00%)"));
    // As text, `f (x)` sorts between `f` and `f;g`.
    let place = Place::with_folded("f 1\nf2 1\nf;g 2\n");
    assert_eq!(titles(&place, ""), "all (4 100%) f (3 75.00%) f2 (1 25.00%) g (2 50.00%)");
}

#[test]
fn colours_tell_whose_code_a_frame_is() {
    let stack = "advance<Town>;do@/e/site-packages/modelly/x.py;dot@/e/site-packages/numpy/a.py;gemm@/lib/libblas.so 1";
    let mut run = MadeRun::of(stack);
    run.header().rules.push("[[rule]]\nrole = 'step'\nfunction = 'advance'\n".into());
    let svg = Place::with_run(run).ok("report in.mspy -f flamegraph -o -");
    let channels = |fill: &str| Vec::from_iter(fill[4..fill.len() - 1].split(',').map(|it| it.parse::<u8>().unwrap()));
    for (frame, words) in [
        ("[step]", "label"),
        ("advance", "your code"),
        ("do ", "framework"),
        ("dot", "other Python"),
        ("gemm", "native"),
    ] {
        let (_, fill) = boxes(&svg).into_iter().find(|(title, _)| title.starts_with(frame)).unwrap();
        let swatch = svg.split_once(&format!("\">■</tspan> {words}")).unwrap().0.rsplit('"').next().unwrap();
        assert!(channels(&fill).iter().zip(channels(swatch)).all(|(one, other)| one.abs_diff(other) < 16), "{frame}");
    }
}

#[test]
fn the_flame_graph_zooms_and_searches_in_a_browser() {
    let chromium = need!(tool("chromium"));
    let place = Place::with_folded(FOUR);
    place.ok("report in.folded -o out.svg");
    let page = |query: &str| {
        let mut command = Command::new(&chromium);
        command.args(["--headless", "--no-sandbox", "--disable-background-networking", "--virtual-time-budget=1000"]);
        command.arg(format!("--user-data-dir={}", place.path("browser").display())).arg("--dump-dom");
        printed(command.arg(format!("file://{}?{query}", place.path("out.svg").display())))
    };
    assert!(page("s=%5Ec").contains("Matched: 50.0%"));
    let svg = String::from_utf8(place.bytes("out.svg")).unwrap();
    let y = svg.split_once("<title>c (").unwrap().1.split_once(" y=\"").unwrap().1.split('"').next().unwrap();
    let zoomed = page(&format!("x=0&y={y}"));
    assert!(zoomed.split_once("<title>c (").unwrap().1.split_once("</g>").unwrap().0.contains(" width=\"100.0"));
}

/// The lines of text in the picture that Graphviz draws.
fn drawn(place: &Place, input: &str) -> Option<Vec<String>> {
    place.ok(&format!("report {input} -o out.dot"));
    let svg = printed(Command::new(tool("dot")?).arg("-Tsvg").arg(place.path("out.dot")));
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    Some(document.descendants().filter(|it| it.has_tag_name("text")).map(|it| it.text().unwrap().into()).collect())
}

#[test]
fn graphviz_draws_the_totals_of_the_table() {
    for (text, rows, ticks, arrows) in [(FOUR, FOUR_TOTALS, 4, 5), (RECURSIVE, RECURSIVE_TOTALS, 10, 3)] {
        let lines = need!(drawn(&Place::with_folded(text), "in.folded"));
        for (name, own, total) in rows {
            let figures = format!("{}.00% total, {}.00% self", 100 * total / ticks, 100 * own / ticks);
            assert!(lines.windows(2).any(|pair| pair[0] == name && pair[1].starts_with(&figures)), "{name}: {lines:?}");
        }
        assert_eq!(lines.iter().filter(|line| line.ends_with('%')).count(), arrows);
    }
}

#[test]
fn awkward_names_stay_one_inert_frame() {
    let place = Place::with_run(awkward_run());
    let names: Vec<String> = place.totals("in.mspy").into_keys().collect();
    assert_eq!(names.len(), AWKWARD.len());
    for format in ["summary", "tree", "folded", "dot", "callgrind"] {
        let text = place.ok(&format!("report in.mspy -t -f {format}"));
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{format}");
    }
    place.ok("report in.mspy -o out.folded");
    assert!(place.totals("out.folded").into_values().eq([(1, 1); AWKWARD.len()]));

    let svg = place.ok("report in.mspy -f flamegraph -o -");
    assert_eq!(svg.matches("<script").count(), 1);
    let titles = Vec::from_iter(boxes(&svg).into_iter().map(|(title, _)| title.replace('\u{a0}', " ")));
    let lines = need!(drawn(&place, "in.mspy"));
    for name in &names {
        assert!(titles.iter().any(|title| title.contains(&format!("{} (1 samples", name.replace(';', ":")))), "{name}");
        assert!(lines.contains(name), "{name}: {lines:?}");
    }
}
