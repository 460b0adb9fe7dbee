//! The HTML report, as its reader sees and uses it.

use serde_json::json;
use support::need;

use super::browser::Browser;
use super::{AWKWARD, awkward_place, spelled_out, village};
use crate::views::run::MadeRun;
use crate::views::{FOUR, Place, RECURSIVE};

const FLAME: &str = "#flame canvas";

fn open(browser: &mut Browser, place: &Place, arguments: &str) {
    place.ok(&format!("report {arguments} -o page.html"));
    browser.open(&place.path("page.html"));
}

fn functions(browser: &mut Browser) -> Vec<String> {
    browser.texts("#functions tbody tr")
}

fn boxes(browser: &mut Browser) -> Vec<String> {
    let mut boxes = browser.texts("#graph .box");
    boxes.sort();
    boxes
}

#[test]
fn known_stacks_agree_in_every_part() {
    let (mut page, place) = (need!(Browser::start()), Place::with_folded(FOUR));
    open(&mut page, &place, "in.folded");
    assert_eq!(page.texts("h2"), ["Flame graph", "Functions", "Call graph"]);
    let rows = ["d 75.00% 3 75.00% 3", "c 25.00% 1 50.00% 2", "a 0.00% 0 75.00% 3", "b 0.00% 0 75.00% 3"];
    assert_eq!(functions(&mut page), rows);
    page.click("#functions th:nth-child(4) button");
    assert_eq!(functions(&mut page), [rows[0], rows[2], rows[3], rows[1]]);
    page.click("#functions th.name button");
    assert_eq!(functions(&mut page), [rows[2], rows[3], rows[1], rows[0]]);
    assert_eq!(boxes(&mut page), ["a 75.0%", "b 75.0%", "c 50.0%, self 25.0%", "d 75.0%, self 75.0%"]);
    assert_eq!(page.texts("#graph .call").len(), 5);

    // There are five rows, and the first is the root.
    assert_eq!(page.hover(FLAME, (0.7, 0.3)), "a total 75.00%, 3 samples self 0.00%, 0 samples");
    assert_eq!(page.hover(FLAME, (0.9, 0.3)), "b total 25.00%, 1 sample self 0.00%, 0 samples");
    page.drag(FLAME, (0.1, 0.5), (0.1, 0.5));
    assert_eq!(page.hover(FLAME, (0.9, 0.7)), "c total 50.00%, 2 samples self 25.00%, 1 sample");
    page.click("#flame-reset");
    assert_eq!(page.hover(FLAME, (0.9, 0.7)), "");
    page.type_into("#flame-search", "D");
    assert_eq!(page.texts("#flame-found"), ["75.00% matched"]);

    page.type_into("#functions-search", "c");
    assert_eq!(functions(&mut page), [rows[1]]);
    page.click("#functions tbody tr");
    assert_eq!(boxes(&mut page), ["a 50.0%", "b 50.0%", "c 50.0%, self 25.0%", "d 25.0%, self 25.0%"]);

    let place = Place::with_folded(RECURSIVE);
    open(&mut page, &place, "in.folded");
    let rows = ["leaf 60.00% 6 60.00% 6", "f 30.00% 3 90.00% 9", "main 10.00% 1 100.00% 10", "g 0.00% 0 50.00% 5"];
    assert_eq!(functions(&mut page), rows);
    assert_eq!(boxes(&mut page)[..2], ["f 90.0%, self 30.0%, recursive", "g 50.0%, recursive"]);

    let place = Place::with_folded(&format!("{}bottom 1\n", "down;".repeat(20_000)));
    open(&mut page, &place, "in.folded");
    page.eval("document.querySelector('#flame-scroll').scrollTop = 1e9");
    assert!(page.hover("#flame-scroll", (0.5, 0.99)).starts_with("bottom total 100.00%"));
}

#[test]
fn a_dragged_range_filters_the_rest() {
    let mut run = MadeRun::new(100);
    run.ticks("main#1;early#10", 1000).ticks("main#2;late#20;cos@/lib/libm.so.6", 3000);
    let (mut page, place) = (need!(Browser::start()), Place::with_run(run));
    open(&mut page, &place, "in.mspy");
    let whole = functions(&mut page);
    assert_eq!(whole[..2], ["cos libm.so.6 75.00% 30.0 s 75.00% 30.0 s", "early model.py 25.00% 10.0 s 25.00% 10.0 s"]);
    assert_eq!(page.texts("#lines tr"), ["75.0% line 20", "25.0% line 10"]);

    page.drag("#lanes", (0.0, 0.5), (0.2, 0.5));
    assert_eq!(page.texts("#lines tr"), ["100.0% line 10"]);
    assert_eq!(boxes(&mut page), ["early 100.0%, self 100.0%", "main 100.0%"]);
    assert!(page.hover(FLAME, (0.9, 0.9)).starts_with("early model.py total 100.00%"));

    // A range across the change has what `report` has for the same times.
    page.drag("#lanes", (0.6, 0.5), (0.2, 0.5));
    let chip = page.texts("#chips button").concat();
    let words: Vec<_> = chip.split(' ').collect();
    let same = place.json(&format!("report in.mspy --since +{} --until +{}", words[0], words[3]));
    assert_eq!(words[5].replace(',', ""), same["samples"].to_string(), "{chip}");
    let share = 100.0 * same["functions"][0]["self"].as_f64().unwrap() / same["samples"].as_f64().unwrap();
    assert!(share < 90.0 && functions(&mut page)[0].starts_with(&format!("cos libm.so.6 {share:.2}%")));

    page.click("#chips button");
    assert_eq!(functions(&mut page), whole);
}

#[test]
fn a_real_model_has_its_tables_hints_timeline_and_lines() {
    let (place, target) = (Place::new(), support::Target::start(&mut need!(village())));
    place.ok(&format!("record -d 3 -r 499 -o in.mspy -p {}", target.pid()));
    drop(target);
    let mut page = need!(Browser::start());
    open(&mut page, &place, "in.mspy");
    assert_eq!(page.texts("h1"), ["Village"]);
    assert!(page.texts(".tile").iter().any(|tile| tile.starts_with("Agents 300")));
    assert_eq!(page.texts("#lanes b")[..3], ["Operations", "Step time", "Agents"]);

    let printed = place.ok("report in.mspy -f model");
    let printed: Vec<_> = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    let hints = page.texts(".hints li");
    assert!(
        hints.iter().any(|hint| hint.starts_with("Gossip is") && printed.contains(&format!("- {hint}"))),
        "{hints:?}"
    );
    let cells = page.texts("#operations .scroll:first-child tbody tr:first-child td");
    assert!(printed.contains(&format!("{} {}", cells[2..].join(" "), cells[0])), "{cells:?}");
    assert!(
        page.texts("#lines tr").iter().any(|line| line.contains('%') && line.ends_with("total += number * number"))
    );

    page.drag("#lanes", (0.0, 0.5), (1.2, 0.5));
    assert!(page.texts("#chips button")[0].contains(", steps "));
    assert_eq!(page.texts("#operations tbody tr:first-child td")[..4], cells[..4], "the whole range is the whole");

    let text =
        String::from_utf8(place.bytes("page.html")).unwrap() + page.eval("JSON.stringify(data)").as_str().unwrap();
    assert!(!text.contains("fixtures/pages") && !text.contains("site-packages"), "no folder of this machine is named");
    let metrics = json!({"width": 400, "height": 800, "deviceScaleFactor": 2, "mobile": false});
    page.call("Emulation.setDeviceMetricsOverride", metrics);
    support::wait_until("it fits a phone", || page.eval("document.documentElement.scrollWidth <= innerWidth") == true);
}

#[test]
fn names_stay_text_in_any_setting() {
    let (mut page, place) = (need!(Browser::start()), awkward_place());
    let title = "<b>&amp;@@data@@";
    std::fs::rename(place.path("in.folded"), place.path(title)).unwrap();
    open(&mut page, &place, title);
    let (names, boxes) = (page.texts("#functions td.name"), boxes(&mut page).concat());
    for name in AWKWARD.map(spelled_out) {
        assert!(names.contains(&name), "{name} is not in {names:?}");
        assert!(boxes.contains(&name.chars().take(7).collect::<String>()));
        assert!(page.eval("document.querySelector('#plain').textContent").as_str().unwrap().contains(&name));
    }
    assert_eq!(
        page.eval("[document.title, document.scripts.length, document.images.length]"),
        json!([format!("{title} · modelly-spy"), 2, 0])
    );

    let background = |page: &mut Browser| page.eval("getComputedStyle(document.body).backgroundColor");
    let light = background(&mut page);
    page.call("Emulation.setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}));
    support::wait_until("it follows the system into the dark", || background(&mut page) != light);
    page.click("#theme");
    assert_eq!(background(&mut page), light);

    // As a notebook shows it: in a frame that may run scripts and nothing else.
    let report = "<script>setInterval(() => parent.postMessage(document.body.dataset.state, '*'), 20)</script>";
    let inner =
        (String::from_utf8(place.bytes("page.html")).unwrap() + report).replace('&', "&amp;").replace('"', "&quot;");
    let listen = "<script>onmessage = event => document.body.dataset.state = event.data</script>";
    place.put(
        "notebook.html",
        format!("<meta charset=utf-8>{listen}<iframe sandbox=allow-scripts srcdoc=\"{inner}\"></iframe>"),
    );
    page.open(&place.path("notebook.html"));
}
