//! `profile`, the Python package, notebooks, `doctor` and the ways to install.

mod doctor;
mod install;
mod package;
mod profile;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use support::fixture;

use crate::sampling::harness::{Setup, succeed};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Without privilege, with the fixtures' models in its folder.
fn with_models() -> Setup {
    let setup = Setup::user("auto");
    for name in ["python/models.py", "python/forest.py"] {
        setup.public(&fixture(name));
    }
    setup
}

fn profile(setup: &Setup, python: &Path, words: &str) -> Command {
    setup.spy(&format!("profile --python {} {words}", python.display()))
}

fn json(command: &mut Command) -> Value {
    serde_json::from_str(&succeed(command.output().unwrap())).unwrap()
}

fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}
