//! Builds the MPI shim, which the library embeds. It has no dependencies, so the compiler alone does it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed=src/mpi/layout.rs");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["shim/lib.rs", "--crate-name=shim", "--crate-type=cdylib", "--edition=2024"]);
    // The shim is loaded by programs that use glibc, even where the profiler itself is linked statically.
    rustc.args(["--target", &variable("TARGET").replace("-musl", "-gnu")]);
    rustc.args(["-Copt-level=3", "-Clto", "-Ccodegen-units=1", "-Cstrip=debuginfo"]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join("shim.so"));
    assert!(rustc.status().expect("the compiler runs").success(), "cannot build the MPI shim");
}
