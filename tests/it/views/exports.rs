//! Each export, as its real reader sees it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use support::{fixture, need, python, tool, tools_dir};

use super::formats::awkward_run;
use super::{FOUR, FOUR_TOTALS, MadeRun, Place, RECURSIVE, RECURSIVE_TOTALS, Totals, add_up, printed, totals};

fn reader(name: &str) -> Option<PathBuf> {
    tool(tools_dir().join("readers/bin").join(name))
}

/// Asserts that `read`, which exports an input and reads it back, finds the totals of the tables.
fn agrees(read: impl Fn(&Place, &str) -> Totals) {
    assert_eq!(read(&Place::with_folded(FOUR), "in.folded"), totals(&FOUR_TOTALS));
    let in_model = |(name, ticks)| (format!("{name} (model.py)"), ticks);
    let expected = Totals::from_iter(totals(&RECURSIVE_TOTALS).into_iter().map(in_model));
    assert_eq!(read(&Place::with_run(MadeRun::of(RECURSIVE)), "in.mspy"), expected);
    let place = Place::with_run(awkward_run());
    assert_eq!(read(&place, "in.mspy"), place.totals("in.mspy"));
}

#[test]
fn callgrind_annotate_agrees() {
    let annotate = need!(tool("callgrind_annotate"));
    agrees(|place, input| {
        place.ok(&format!("report {input} -o callgrind.out.1"));
        let mut totals = Totals::new();
        for inclusive in ["no", "yes"] {
            let options = ["--auto=no", "--show-percs=no", "--threshold=100", &format!("--inclusive={inclusive}")];
            let output = Command::new(&annotate).args(options).arg(place.path("callgrind.out.1")).output().unwrap();
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
            let text = String::from_utf8(output.stdout).unwrap();
            let rows = text.split_once("file:function").unwrap().1.lines().filter_map(|it| it.trim().split_once(' '));
            for (ticks, place) in rows.filter(|row| !row.1.ends_with("[all]")) {
                let row = totals.entry(place.split_once(':').unwrap().1.to_owned()).or_default();
                *(if inclusive == "no" { &mut row.0 } else { &mut row.1 }) = ticks.parse().unwrap_or(0);
            }
        }
        totals
    });
}

#[test]
fn callgrind_has_costs_by_line() {
    let annotate = need!(tool("callgrind_annotate"));
    let place = Place::new();
    let source = place.path("m.py").display().to_string();
    place.put("m.py", "def f():\n    cheap\n    costly\n");
    MadeRun::of(&format!("f@{source}#2 1\nf@{source}#3 9")).save(&place.path("in.mspy"));
    place.ok("report in.mspy -o out.callgrind");
    let text = printed(Command::new(annotate).arg("--show-percs=no").arg(place.path("out.callgrind")));
    assert!(text.lines().any(|line| line.split_whitespace().eq(["9", "costly"])), "{text}");
}

#[test]
fn gprof2dot_agrees() {
    let gprof2dot = need!(reader("gprof2dot"));
    let place = Place::with_folded(FOUR);
    place.ok("report in.folded -o out.callgrind");
    let graph = printed(Command::new(gprof2dot).args(["-f", "callgrind"]).arg(place.path("out.callgrind")));
    for (name, own, total) in FOUR_TOTALS {
        assert!(graph.contains(&format!("{name}\\n{}.00%\\n({}.00%)", 25 * total, 25 * own)), "{name}: {graph}");
    }
}

fn pprof(place: &Place, options: &str) -> Option<String> {
    let mut command = Command::new(tool("go")?);
    command.args(["tool", "pprof", "-sample_index=samples"]).args(options.split(' ')).arg(place.path("out.pb.gz"));
    Some(printed(command.env("PPROF_TMPDIR", place.path(""))))
}

#[test]
fn pprof_agrees() {
    need!(tool("go"));
    agrees(|place, input| {
        place.ok(&format!("report {input} -o out.pb.gz"));
        let row = |line: &str| {
            let words: Vec<&str> = line.split_whitespace().collect();
            (words[5..].join(" "), (words[0].parse().unwrap(), words[3].parse().unwrap()))
        };
        pprof(place, "-top").unwrap().split_once("cum%\n").unwrap().1.lines().map(row).collect()
    });
}

#[test]
fn pprof_filters_by_step_rank_and_thread() {
    let mut run = MadeRun::new(100);
    for (step, rank, thread, ticks) in [(1, 0, "main", 1), (2, 0, "worker", 2), (2, 1, "main", 4)] {
        run.step = Some(step);
        run.on_thread(200 + rank, 1, Some(rank), 300, thread).ticks("f#7", ticks);
    }
    let place = Place::with_run(run);
    place.ok("report in.mspy -o out.pb.gz");
    for (label, ticks) in [("step=^2$", 6), ("rank=^0$", 3), ("thread=main", 5)] {
        let text = need!(pprof(&place, &format!("-top -lines -tagfocus {label}")));
        assert!(text.contains(&format!("accounting for {ticks},")) && text.contains("/work/model.py:7"), "{text}");
    }
    assert!(need!(pprof(&place, "-top -sample_index=wall")).contains("Total samples = 70ms"));
}

#[test]
fn speedscope_files_follow_the_schema_and_agree() {
    let python = need!(python("readers"));
    let schema =
        need!(tool(tools_dir().join("readers/lib/node_modules/speedscope/dist/release/file-format-schema.json")));
    agrees(|place, input| {
        place.ok(&format!("report {input} -o out.speedscope.json"));
        let file = place.path("out.speedscope.json");
        printed(Command::new(&python).arg(fixture("views/check_speedscope.py")).arg(&schema).arg(file));
        let file: Value = serde_json::from_slice(&place.bytes("out.speedscope.json")).unwrap();
        let list = |value: &Value| value.as_array().unwrap().clone();
        let name =
            |index: Value| file["shared"]["frames"][index.as_u64().unwrap() as usize]["name"].as_str().unwrap().into();
        add_up(list(&file["profiles"]).into_iter().flat_map(|thread| {
            let rate = if thread["unit"] == "seconds" { 100.0 } else { 1.0 };
            (list(&thread["samples"]).into_iter().zip(list(&thread["weights"]))).map(move |(stack, weight)| {
                (list(&stack).into_iter().map(name).collect(), (weight.as_f64().unwrap() * rate).round() as u64)
            })
        }))
    });
}

#[test]
fn speedscope_keeps_the_order_of_samples() {
    let file = Place::with_run(MadeRun::of("b 2\na 1\nb 1")).ok("report in.mspy -f speedscope");
    assert!(file.contains(r#""samples":[[1],[0],[1]],"weights":[0.02,0.01,0.01]"#), "{file}");
}

/// The Firefox Profiler's own command line, with a file loaded until this is dropped.
struct Firefox<'a>(&'a Place);

impl Firefox<'_> {
    fn command(&self, arguments: &str) -> Command {
        let bin = tools_dir().join("readers/bin");
        let mut command = Command::new(bin.join("node"));
        command.arg(bin.join("profiler-cli")).args(arguments.split(' ')).current_dir(self.0.path(""));
        command.env("PROFILER_CLI_SESSION_DIR", self.0.path("sessions")).env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        command
    }
}

impl Drop for Firefox<'_> {
    fn drop(&mut self) {
        let _ = self.command("stop").output();
    }
}

#[test]
fn the_firefox_profiler_agrees() {
    need!(reader("profiler-cli"));
    agrees(|place, input| {
        place.ok(&format!("report {input} -o out.profile.json.gz"));
        let firefox = Firefox(place);
        printed(&mut firefox.command("load out.profile.json.gz"));
        let threads = (0..if place.totals(input).len() > 4 { 9 } else { 1 }).map(|index| format!("t-{index}"));
        printed(&mut firefox.command(&format!("thread select {}", Vec::from_iter(threads).join(","))));
        let answer: Value = serde_json::from_str(&printed(&mut firefox.command("thread functions --json"))).unwrap();
        let row = |it: &Value| {
            let ticks = |key: &str| it[key].as_u64().unwrap();
            (it["name"].as_str().unwrap().to_owned(), (ticks("selfSamples"), ticks("totalSamples")))
        };
        answer["functions"].as_array().unwrap().iter().map(row).collect()
    });
}
