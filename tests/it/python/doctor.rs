//! `modelly-spy doctor`, the manual and the completions.

use support::{Target, need, python, tool};

use super::{assert_has, with_models};
use crate::sampling::harness::{Setup, succeed};

#[test]
fn doctor_says_what_a_user_lacks_and_what_a_filter_forbids() {
    let setup = Setup::user("auto");
    assert_has(&succeed(setup.spy("doctor").output().unwrap()), &["NO  bpf", "ok  ptrace", "fix: sudo ", "Yama"]);
    let mut filtered = setup.command(setup.built("forbid"));
    let output = filtered.arg("bpf,perf_event_open,ptrace").arg(setup.binary()).arg("doctor").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&output.stdout), &["NO  ptrace", "NO  seccomp", "--cap-add SYS_PTRACE"]);
}

#[test]
fn doctor_names_the_runtime_and_the_stripped_files() {
    let (python, setup) = (need!(python("3.13")), with_models());
    let program = "import models; model = models.Sleeper(); print('up', flush=True); model.run_model()";
    let model = Target::start(setup.command(python).args(["-c", program]));
    let doctor = |target: &Target| succeed(setup.spy(&format!("doctor --pid {}", target.pid())).output().unwrap());
    assert_has(&doctor(&model), &["it can be sampled, by ptrace", "CPython 3.13, Modelly"]);
    // Distributions strip their shells.
    let shell = Target::start(setup.command("bash").args(["-c", "echo up; read"]));
    assert_has(&doctor(&shell), &["native code", "bash names ", "--debug-dir"]);
}

#[test]
fn the_manual_and_the_completions_are_read_by_their_programs() {
    let setup = Setup::user("auto");
    succeed(setup.spy("man pages").output().unwrap());
    let page = setup.command(need!(tool("man"))).args(["-l", "pages/modelly-spy-profile.1"]).output().unwrap();
    assert_has(&succeed(page), &["--sizes", "EXAMPLES", "modelly-spy profile model.py:MyModel"]);
    let script = succeed(setup.spy("completions bash").output().unwrap());
    std::fs::write(setup.path("script"), script).unwrap();
    let typing = "source ./script; COMP_WORDS=(modelly-spy profile --siz); COMP_CWORD=2; \
                  $(complete -p modelly-spy | grep -o '_modelly[^ ]*') modelly-spy --siz profile; echo ${COMPREPLY[*]}";
    assert_eq!(succeed(setup.command("bash").args(["-c", typing]).output().unwrap()), "--sizes --size-param\n");
}
