//! Finding interpreters, programs and fixtures.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The CPython builds that `scripts/setup` installs.
pub const PYTHONS: [&str; 7] = ["3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

/// Where `scripts/setup` installs. It is outside the checkout so that an ordinary user can run what is in it.
pub fn tools_dir() -> PathBuf {
    env::var_os("MODELLY_SPY_TOOLS").map_or_else(|| "/var/tmp/modelly-spy-tools".into(), PathBuf::from)
}

/// Reports that a test cannot run for want of `what`, and fails it when `CI` is set.
pub fn skip<T>(what: &str) -> Option<T> {
    assert!(env::var_os("CI").is_none(), "{what} is missing");
    let test = std::thread::current();
    // Not `eprintln!`, which the test harness hides.
    let _ = writeln!(std::io::stderr(), "skipped {}: {what} is missing", test.name().unwrap_or("a test"));
    None
}

/// The interpreter of the environment `name` under [`tools_dir`].
pub fn python(name: &str) -> Option<PathBuf> {
    tool(tools_dir().join(name).join("bin/python"))
}

/// A program, by name on `PATH` or by its full path.
pub fn tool(name: impl AsRef<Path>) -> Option<PathBuf> {
    let name = name.as_ref();
    let found = env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.or_else(|| skip(&name.display().to_string()))
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// A source file under `fixtures/`.
pub fn fixture(name: &str) -> PathBuf {
    checkout().join("fixtures").join(name)
}

/// Has the Makefile build `target/fixtures/NAME`, and gives its path.
pub fn built(name: &str) -> PathBuf {
    let folder = checkout().join("target/fixtures");
    std::fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join(".lock")).unwrap();
    lock.lock().unwrap();
    let made = Command::new("make").current_dir(checkout()).arg(format!("target/fixtures/{name}")).output().unwrap();
    assert!(made.status.success(), "cannot build {name}: {}", String::from_utf8_lossy(&made.stderr));
    folder.join(name)
}
