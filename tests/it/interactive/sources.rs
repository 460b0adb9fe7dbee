//! Which source text gets onto the page.

use std::fs::{File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use serde_json::{Value, json};

use crate::views::Place;
use crate::views::run::{MadeRun, START_US};

const MODEL: &str = "\u{feff}def step(self):\r\n\tgraze()\r\n\r\nKEY = 'private'\r\n";

fn put_before_the_run(place: &Place, name: &str, text: &str) {
    place.put(name, text);
    let before = UNIX_EPOCH + Duration::from_micros(START_US) - Duration::from_secs(60);
    File::open(place.path(name)).unwrap().set_modified(before).unwrap();
}

/// A recording of `step` on line 2 of each of `names`.
fn record(place: &Place, names: &[&str]) {
    let mut run = MadeRun::new(100);
    for name in names {
        let path = place.path(name).display().to_string();
        let frame = run.frame(modelly_spy::recording::schema::FunctionKind::Python, "Sheep.step", &path, 2, "");
        run.sample(&[frame], 1);
    }
    run.batches[0].functions.iter_mut().for_each(|function| function.first_line = 1);
    run.save(&place.path("in.mspy"));
}

/// The text that the page has, by file, for those that have any.
fn quoted(report: &mut Command) -> Value {
    let page = String::from_utf8(report.output().unwrap().stdout).unwrap();
    let packed = page.split_once("octet-stream\">").unwrap().1.split_once('<').unwrap().0;
    let (packed, mut text) = (base64::engine::general_purpose::STANDARD.decode(packed).unwrap(), String::new());
    flate2::read::GzDecoder::new(&*packed).read_to_string(&mut text).unwrap();
    let data: Value = serde_json::from_str(&text).unwrap();
    let functions = data["lines"]["functions"].as_array().unwrap().iter().filter(|it| it["source"] != json!({}));
    functions.map(|it| (it["file"].as_str().unwrap(), it["source"].clone())).collect()
}

#[test]
fn only_what_was_plausibly_sampled_is_quoted() {
    let place = Place::new();
    for name in ["good.py", "edited.py", "secret"] {
        put_before_the_run(&place, name, MODEL);
    }
    File::open(place.path("edited.py"))
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_micros(START_US + 1_000_000))
        .unwrap();
    put_before_the_run(&place, "other.py", "def stepper(self):\n    other()\n");
    put_before_the_run(&place, "short.py", "def step(self): pass\n");
    put_before_the_run(&place, "binary.py", &format!("{MODEL}\0"));
    put_before_the_run(&place, "huge.py", &format!("{MODEL}{}", "#\n".repeat(2 << 20)));
    symlink("secret", place.path("link.py")).unwrap();
    symlink("/dev/zero", place.path("device.py")).unwrap();
    nix::unistd::mkfifo(&place.path("pipe.py"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let names = "good.py edited.py secret other.py short.py binary.py huge.py link.py device.py pipe.py missing.py";
    record(&place, &Vec::from_iter(names.split(' ')));

    let expected = json!({"good.py": {"1": "def step(self):", "2": "    graze()", "3": ""}});
    assert_eq!(quoted(&mut place.command("report in.mspy -f html -o -")), expected);
    assert_eq!(quoted(&mut place.command("report in.mspy -f html -o - --no-source")), json!({}));
}

#[test]
fn under_sudo_only_the_users_files_are_read() {
    support::need!(nix::unistd::geteuid().is_root().then_some(()).or_else(|| support::skip("root")));
    let place = Place::new();
    for (name, mode) in [("open.py", 0o644), ("roots.py", 0o640)] {
        put_before_the_run(&place, name, MODEL);
        std::fs::set_permissions(place.path(name), Permissions::from_mode(mode)).unwrap();
    }
    record(&place, &["open.py", "roots.py"]);
    let mut report = place.command("report in.mspy -f html -o -");
    let files = |quoted: Value| Vec::from_iter(quoted.as_object().unwrap().keys().cloned());
    assert_eq!(files(quoted(report.env_remove("SUDO_UID"))), ["open.py", "roots.py"]);
    assert_eq!(files(quoted(report.env("SUDO_UID", "65534").env("SUDO_GID", "65534"))), ["open.py"]);
}
