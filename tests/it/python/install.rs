//! Installs into a clean environment outside the checkout. The builds are unoptimised, and keep their target folders.

use std::path::{Path, PathBuf};
use std::process::Command;

use support::{need, python, tool};

use super::{CHECKOUT, assert_has, with_models};
use crate::sampling::harness::{Setup, succeed};

fn run(command: &mut Command) -> String {
    succeed(command.output().unwrap())
}

/// An environment that has Modelly, from `python`'s own, and nothing of ours.
fn environment(setup: &Setup, python: &Path) -> PathBuf {
    run(Command::new(python).args(["-m", "venv", "--without-pip", "--system-site-packages"]).arg(setup.path("venv")));
    setup.path("venv")
}

/// The command finds the environment's Python by itself.
fn does_the_main_job(setup: &Setup, venv: &Path) {
    let spy = |words: &str| {
        let mut command = setup.command(venv.join("bin/modelly-spy"));
        run(command.args(words.split(' ')).env_remove("VIRTUAL_ENV").env_remove("CONDA_PREFIX"))
    };
    let report = spy("profile models.py:Town --param n=1000 --steps 50 --rate 199 -o run.mspy");
    assert_has(&report, &["Town: 50 steps", "Gossip|Worker.step (shuffle_do)"]);
    assert_has(&spy("report run.mspy -f folded"), &["[agent] Gossip.step (shuffle_do);Person.step (models.py)"]);
}

/// The newest release of glibc that `binary` asks for a symbol of.
fn newest_glibc(binary: &Path) -> Vec<u32> {
    let versions = run(Command::new("readelf").arg("--version-info").arg(binary));
    let names = versions.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    names.map(|name| name.split('.').map(|number| number.parse().unwrap()).collect()).max().unwrap()
}

#[test]
fn the_wheel_runs_on_old_systems_and_has_everything() {
    let (tools, python, setup) = (need!(python("packaging")), need!(python("3.13")), with_models());
    let target = Path::new(CHECKOUT).join("target/wheel-test");
    let mut build = Command::new(Path::new(CHECKOUT).join("packaging/wheel"));
    build.arg(setup.path("dist")).args(["--config", "profile.dev.package.\"*\".opt-level=0"]);
    build.env("PATH", format!("{}:{}", tools.parent().unwrap().display(), std::env::var("PATH").unwrap()));
    run(build.env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false"));
    let wheel = setup.path("dist").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_has(&wheel.to_string_lossy(), &["py3-none-manylinux_2_28"]);

    let venv = environment(&setup, &python);
    let mut pip = Command::new(&tools);
    run(pip.args(["-m", "pip", "--python"]).arg(venv.join("bin/python")).args(["install", "--no-index"]).arg(wheel));
    does_the_main_job(&setup, &venv);
    let script = "import modelly_spy; print(len(modelly_spy.load('run.mspy').records))";
    assert_eq!(run(setup.command(venv.join("bin/python")).args(["-c", script])), "50\n");
    for file in [
        "share/man/man1/modelly-spy.1",
        "share/bash-completion/completions/modelly-spy",
        "lib/python3.13/site-packages/modelly_spy/py.typed",
    ] {
        assert!(venv.join(file).is_file(), "no {file}");
    }

    // The MPI shim is a library of its own inside the binary, where maturin's check does not look.
    let shims = run(Command::new("find").arg(&target).args(["-name", "shim.so"]));
    assert!(!shims.is_empty());
    for binary in shims.lines().map(PathBuf::from).chain([venv.join("bin/modelly-spy")]) {
        assert!(newest_glibc(&binary) <= vec![2, 28], "{}", binary.display());
    }
}

#[test]
fn cargo_installs_from_a_git_url() {
    let (git, python, setup) = (need!(tool("git")), need!(python("3.13")), with_models());
    // The sources as they are now, in a commit that is the same while they are, so that cargo builds it once.
    let repository = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sources.git");
    let _ = std::fs::remove_dir_all(&repository);
    run(Command::new(&git).args(["init", "--quiet", "--bare"]).arg(&repository));
    for words in [
        "add Cargo.toml Cargo.lock src sampler symbolizer python tests/support fuzz",
        "-c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign --no-verify --message=Sources",
    ] {
        let mut command = Command::new(&git);
        command.current_dir(CHECKOUT).env("GIT_DIR", &repository).env("GIT_WORK_TREE", CHECKOUT);
        let dates = ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2026-01-01T00:00:00Z"));
        run(command.envs(dates).args(words.split(' ')));
    }

    // A profile's folder is shared with the tests, whose dependencies need not be built again.
    let (venv, target) = (environment(&setup, &python), Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--locked", "--debug", "--git", &format!("file://{}", repository.display()), "modelly-spy"]);
    // It builds its binary in the place of the one under test, and then takes it away.
    let (tested, kept) = (env!("CARGO_BIN_EXE_modelly-spy"), tempfile::tempdir_in(target).unwrap());
    std::fs::hard_link(tested, kept.path().join("binary")).unwrap();
    let installed = cargo.arg("--root").arg(&venv).arg("--target-dir").arg(target).output();
    std::fs::rename(kept.path().join("binary"), tested).unwrap();
    succeed(installed.unwrap());
    does_the_main_job(&setup, &venv);
}
