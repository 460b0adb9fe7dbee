//! Which processes are found, and how they are followed.

use std::io::Write;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use support::{Target, need, python, tool, wait_until};

use super::harness::{Daemon, flock, json, on_a_host, phases, ranks, recordings};
use crate::sampling::harness::{signal, succeed};

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn ps_shows_each_model_and_stops_none() {
    let (modelly, mesa) = (need!(python("3.13")), need!(python("mesa3")));
    on_a_host(|host| {
        let user = &host.user;
        let (napping, on_mesa) = (flock(user, &modelly, "modelly 70 0.01"), flock(user, &mesa, "mesa 3000"));
        let roots = flock(&host.root, &modelly, "modelly 5 0.01");
        let _plain = Target::start(user.command(&modelly).args(["-c", "print('up', flush=True); input()"]));
        let _native = phases(user);
        // A stop would be a switch that the thread did not ask for, and count as voluntary.
        let switches = || host.status(&on_mesa.child, "voluntary_ctxt_switches");
        let before = switches();

        let rows = json(user, "ps --json");
        assert_eq!(switches(), before);
        assert_eq!(column(&rows, "pid"), json!([host.pid(&napping), host.pid(&on_mesa)]));
        assert_eq!((column(&rows, "model"), column(&rows, "agents")), (json!(["Flock", "Flock"]), json!([70, 3000])));
        assert!(rows[0]["cpu_percent"].as_f64().unwrap() < 50.0, "{rows}");
        let all = json(&host.root, "ps --json");
        assert_eq!(all[2]["pid"], host.pid(&roots));
        assert!(all[0]["step"].as_u64().unwrap() > rows[0]["step"].as_u64().unwrap(), "{rows} {all}");
        let table = succeed(user.spy("ps").output().unwrap());
        assert!(table.starts_with("PID ") && table.lines().nth(1).unwrap().contains(" Flock "), "{table}");
    });
}

#[test]
fn ps_shows_ranks_and_not_their_launcher() {
    let mpirun = need!(tool("mpirun.openmpi"));
    on_a_host(|host| {
        let _job = ranks(&host.user, &mpirun);
        assert_eq!(column(&json(&host.user, "ps --json"), "rank"), json!([0, 1]));
    });
}

#[test]
fn simulations_are_found_and_nothing_else_is_touched() {
    let (modelly, mesa) = (need!(python("3.13")), need!(python("mesa3")));
    on_a_host(|host| {
        let (user, mut daemon) = (&host.user, Daemon::start(&host.user, ""));
        let other = Target::start(user.command(&modelly).args(["-c", "print('up', flush=True)\nwhile True: pass"]));
        let switches = host.status(&other.child, "voluntary_ctxt_switches");
        let models = [flock(user, &modelly, "modelly 500 0.001"), flock(user, &mesa, "mesa 500 0.001")];
        let pids = models.each_ref().map(|model| host.pid(model));
        pids.iter().for_each(|pid| daemon.await_frame(&format!("--pid {pid}"), "[step] Flock;"));
        daemon.stop();

        assert_eq!(host.status(&other.child, "voluntary_ctxt_switches"), switches);
        assert_eq!(column(&json(user, "ps store --json"), "pid"), json!(pids));
        let report = json(user, &format!("report store -f json --since 1h --pid {}", pids[0]));
        assert_eq!(report["models"][0]["agents_last"], 500);
    });
}

#[test]
fn a_run_goes_through_exec_and_its_end_frees_what_it_held() {
    on_a_host(|host| {
        let (mut target, _other) = (phases(&host.root), phases(&host.root));
        let pid = host.pid(&target);
        let mut daemon = Daemon::start(&host.root, &format!("--pid {pid}"));
        daemon.await_frame("", ";first ");
        writeln!(target.child.stdin.as_ref().unwrap()).unwrap();
        daemon.await_frame("", ";second ");
        writeln!(target.child.stdin.as_ref().unwrap()).unwrap();
        assert!(target.child.wait().unwrap().success());
        assert!(daemon.child.wait().unwrap().success());

        assert_eq!(column(&json(&host.root, "ps store --json"), "pid"), json!([pid]));
        let said = host.root.spy("report store").output().unwrap();
        assert!(!format!("{said:?}").contains("without its end"), "{said:?}");
    });
}

#[test]
fn descriptors_are_given_back() {
    on_a_host(|host| {
        let _stays = phases(&host.user);
        let daemon = Daemon::start(&host.user, "--match phases$ --rotate 1h");
        wait_until("the first is written", || recordings(&daemon.store).len() == 1);
        let own = host.status(&daemon.child, "NSpid:");
        let descriptors = || std::fs::read_dir(format!("/proc/{own}/fd")).unwrap().count();
        let (before, passing) = (descriptors(), [(); 4].map(|()| phases(&host.user)));
        wait_until("all are followed", || daemon.log().matches("following").count() == 5);
        drop(passing);
        wait_until("all have ended", || daemon.log().matches("has ended").count() == 4);
        wait_until("descriptors are closed", || descriptors() <= before);
    });
}

#[test]
fn a_process_and_its_children_are_one_run() {
    on_a_host(|host| {
        let program = host.user.public(&support::built("daemon/phases"));
        let shell = Target::start(host.user.command("sh").arg("-c").arg(format!("{}; true", program.display())));
        let mut daemon = Daemon::start(&host.user, "--match phases");
        daemon.await_frame("", ";first ");
        daemon.stop();
        assert_eq!(column(&json(&host.user, "ps store --json"), "pid"), json!([host.pid(&shell)]));
    });
}

#[test]
fn a_debugger_and_record_get_in_and_sampling_goes_on_after_them() {
    let gdb = need!(tool("gdb"));
    on_a_host(|host| {
        let (user, target) = (&host.user, phases(&host.user));
        let pid = host.pid(&target).to_string();
        let daemon = Daemon::start(user, &format!("--pid {pid} --engine ptrace --rate 19"));
        daemon.await_frame("", "main");
        // Either may come during a tick, which on a busy host lasts until the target gets a core.
        let record = || user.spy(&format!("record --engine ptrace -d 0.3 -f folded -p {pid}")).output().unwrap();
        let debug = || user.command(&gdb).args(["-nx", "-batch", "-ex", "bt", "-p", &pid]).output().unwrap();
        assert!((0..5).any(|_| String::from_utf8_lossy(&record().stdout).contains(";main ")));
        assert!((0..5).any(|_| String::from_utf8_lossy(&debug().stdout).contains(" main ")));
        // Suspended, it could be holding the target.
        signal(&daemon.child, Signal::SIGTSTP);
        writeln!(target.child.stdin.as_ref().unwrap()).unwrap();
        daemon.await_frame("", ";second ");
    });
}
