//! Which engines work here, and the settings that decide it.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use sampler::Engine;
use sampler::access::{is_filtered, kernel_setting};

use super::Finding;

/// The capabilities that matter, with their bits.
const IPC_LOCK: (&str, u32) = ("CAP_IPC_LOCK", 14);
const SYS_PTRACE: (&str, u32) = ("CAP_SYS_PTRACE", 19);
const SYS_ADMIN: (&str, u32) = ("CAP_SYS_ADMIN", 21);
const PERFMON: (&str, u32) = ("CAP_PERFMON", 38);
const BPF: (&str, u32) = ("CAP_BPF", 39);
/// The `perf` engine uses no more locked memory than this.
const ENOUGH_LOCKED_KIB: u64 = 8192;

fn has((_, bit): (&str, u32)) -> bool {
    procfs::process::Process::myself().and_then(|own| own.status()).is_ok_and(|status| status.capeff >> bit & 1 != 0)
}

/// Tries each engine.
pub fn engines() -> Vec<Finding> {
    let engines = [
        (Engine::Bpf, "Python and native stacks, without stopping the target"),
        (Engine::Ptrace, "Python and native stacks, by stopping a thread for some microseconds"),
        (Engine::Perf, "native stacks, without stopping the target"),
    ];
    let try_out = |(engine, gives): (Engine, &str)| match engine.check() {
        Ok(()) if engine == Engine::Ptrace && kernel_setting("yama/ptrace_scope") >= Some(2) && !yama().is_fine => {
            Finding::problem(engine.name(), "Yama forbids it")
        }
        Ok(()) => Finding::fine(engine.name(), gives),
        Err(reason) => Finding::problem(engine.name(), reason.split_once(": ").map_or(&*reason, |it| it.1)),
    };
    engines.map(try_out).into()
}

/// Reads each setting.
pub fn settings() -> Vec<Finding> {
    vec![yama(), paranoid(), capabilities(), seccomp(), locked_memory()]
}

fn yama() -> Finding {
    yama_at(kernel_setting("yama/ptrace_scope"), has(SYS_PTRACE))
}

fn yama_at(scope: Option<i64>, is_privileged: bool) -> Finding {
    let Some(scope) = scope else { return Finding::fine("Yama", "not in this kernel") };
    let problem = |effect| Finding::problem("Yama", format!("ptrace_scope is {scope}: {effect}"));
    let fix = "sudo sysctl kernel.yama.ptrace_scope=0";
    match scope {
        3.. => problem("no process can be read")
            .fixed_by("echo kernel.yama.ptrace_scope=1 | sudo tee /etc/sysctl.d/99-ptrace.conf, and reboot"),
        _ if scope == 0 || is_privileged => Finding::fine("Yama", format!("ptrace_scope is {scope}")),
        1 => problem("`profile`, `Profiler` and `record -- COMMAND` work, but --pid takes sudo").fixed_by(fix),
        _ => problem("only root can read a process").fixed_by(fix),
    }
}

fn paranoid() -> Finding {
    paranoid_at(kernel_setting("perf_event_paranoid"), has(PERFMON) || has(SYS_ADMIN))
}

fn paranoid_at(level: Option<i64>, is_privileged: bool) -> Finding {
    let subject = "perf_event_paranoid";
    match level {
        None => Finding::problem(subject, "this kernel has no perf events, which leaves the ptrace engine"),
        Some(level) if level < 2 || is_privileged => Finding::fine(subject, level.to_string()),
        Some(2) => Finding::fine(subject, "2: the perf engine runs, but does not tick inside system calls"),
        Some(level) => Finding::problem(subject, format!("{level}: the perf engine takes root"))
            .fixed_by("sudo sysctl kernel.perf_event_paranoid=2"),
    }
}

fn capabilities() -> Finding {
    let wanted = [BPF, PERFMON, SYS_PTRACE];
    let lacks = |capability: &(&str, u32)| !has(*capability) && (*capability == SYS_PTRACE || !has(SYS_ADMIN));
    let missing: Vec<_> = wanted.into_iter().filter(lacks).map(|(name, _)| name).collect();
    if missing.is_empty() {
        return Finding::fine("capabilities", "enough for every engine, and for other users' processes");
    }
    let text = format!(
        "no {}: bpf takes the first two, and another user's process the last",
        wanted.map(|it| it.0).join(", ")
    );
    let text = if missing.len() == wanted.len() { text } else { format!("no {}", missing.join(", ")) };
    Finding::problem("capabilities", text).fixed_by(match nix::unistd::geteuid().is_root() {
        true => missing.iter().fold("docker run".into(), |command, name| format!("{command} --cap-add {name}")),
        // The path of a user's environment is not root's.
        false => format!("sudo {} ...", std::env::current_exe().unwrap_or_else(|_| "modelly-spy".into()).display()),
    })
}

fn seccomp() -> Finding {
    let is_blocked = |engine: Engine| engine.check().is_err_and(|reason| reason.contains("seccomp"));
    match is_filtered() {
        false => Finding::fine("seccomp", "no filter"),
        true if [Engine::Ptrace, Engine::Perf, Engine::Bpf].into_iter().any(is_blocked) => {
            Finding::problem("seccomp", "a filter, such as a container's, forbids system calls that an engine makes")
                .fixed_by("docker run --cap-add SYS_PTRACE --cap-add PERFMON --cap-add BPF")
        }
        true => Finding::fine("seccomp", "a filter is in force, and is not in the way"),
    }
}

fn locked_memory() -> Finding {
    let subject = "locked memory";
    let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
    if soft == RLIM_INFINITY || has(IPC_LOCK) {
        return Finding::fine(subject, "no limit");
    } else if soft / 1024 >= ENOUGH_LOCKED_KIB {
        return Finding::fine(subject, format!("{} KiB", soft / 1024));
    }
    let text = format!("{} KiB: with many busy threads, the perf engine may lose samples", soft / 1024);
    Finding::problem(subject, text).fixed_by(match hard / 1024 >= ENOUGH_LOCKED_KIB {
        true => format!("ulimit -l {ENOUGH_LOCKED_KIB}"),
        false => format!("sudo prlimit --pid $$ --memlock={}", ENOUGH_LOCKED_KIB * 1024),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_is_in_the_way_comes_with_its_command() {
        assert!(yama_at(None, false).is_fine && yama_at(Some(0), false).is_fine && yama_at(Some(2), true).is_fine);
        assert_eq!(yama_at(Some(1), false).fix.unwrap(), "sudo sysctl kernel.yama.ptrace_scope=0");
        assert!(yama_at(Some(3), true).fix.unwrap().contains("reboot"));
        assert!(paranoid_at(Some(2), false).is_fine && paranoid_at(Some(4), true).is_fine);
        assert_eq!(paranoid_at(Some(4), false).fix.unwrap(), "sudo sysctl kernel.perf_event_paranoid=2");
    }
}
