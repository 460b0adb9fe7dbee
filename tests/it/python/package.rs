//! The Python package, in a script and in a notebook.

use std::path::Path;
use std::process::Command;

use support::{fixture, need, python};

use super::{CHECKOUT, assert_has, json, with_models};
use crate::sampling::harness::{Setup, succeed};

/// Runs a fixture that can import the package.
fn script(setup: &Setup, python: &Path, name: &str) -> Command {
    let package = Path::new(CHECKOUT).join("python/modelly_spy");
    assert!(Command::new("cp").arg("-r").arg(package).arg(setup.folder.path()).status().unwrap().success());
    let mut command = setup.command(python);
    command.arg(setup.public(&fixture(name))).env("MODELLY_SPY", setup.binary()).env("HOME", setup.folder.path());
    command
}

#[test]
fn a_script_profiles_a_block_and_compares_sizes() {
    let setup = with_models();
    succeed(script(&setup, &need!(python("3.13")), "python/api.py").output().unwrap());
}

#[test]
fn a_notebook_shows_cells_and_hides_the_kernel() {
    let setup = with_models();
    let cells = json(&mut script(&setup, &need!(python("packaging")), "python/notebook.py"));
    let of = |cell: usize, what: &str| cells[cell][what].as_str().unwrap();
    assert_has(of(2, "text"), &["Nest: 50 steps", "1000.0", "Ant.step (do)", "Ant.step (Cell In[2]:6)"]);
    assert_has(of(3, "text"), &["begun", "<module> (Cell In[4]:4)", "<module> (Cell In[4]:5)"]);
    assert_eq!(of(3, "value"), "1");
    let stacks = std::fs::read_to_string(setup.path("cell.folded")).unwrap();
    assert!(stacks.lines().all(|line| line.starts_with("<module> (Cell In[4])")), "{stacks}");
    assert_has(&format!("{}{}", of(4, "text"), of(4, "error")), &["called Hive (it has Nest)"]);
    assert_has(of(6, "text"), &["Nest: 30 steps", "500.0"]);
    assert_has(of(6, "error"), &["late"]);
    for cell in [2, 3, 6] {
        assert_has(of(cell, "page"), &["<iframe", "Flame graph"]);
        assert!(
            !of(cell, "text").contains("IPython") && !of(cell, "text").contains("ipykernel"),
            "{}",
            of(cell, "text")
        );
    }
}
