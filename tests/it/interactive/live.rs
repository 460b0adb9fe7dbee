//! `top` on running targets.

use support::{Target, need};

use super::terminal::Terminal;
use super::village;
use crate::views::Place;

#[test]
fn a_running_model_is_shown_in_its_own_terms_and_saved() {
    let (place, mut target) = (Place::new(), Target::start(&mut need!(village())));
    let top = need!(Terminal::running(&place, &format!("spy top --interval 0.1 --pid {}", target.pid())));
    top.see("live village.py everything");
    top.number_before(" samples,", |samples| samples >= 150.0);
    for text in ["Village step ", " steps/s 300 agents GC ", " Hz achieved", "Gossip|Villager.step"] {
        top.see(text);
    }
    let first = top.number_before(" time ", |_| true);
    top.number_before(" time ", |step| step > first);
    let share = top.until("the Gossips' row", |screen| {
        screen.lines().find(|line| line.ends_with(" Gossip"))?.split_once('%')?.0.parse::<f64>().ok()
    });
    assert!(share > 60.0, "{}", top.screen());
    top.press("Down Enter");
    top.see("[agent] Gossip.step (shuffle_do)\n");
    top.see("Villager.step (village.py)");

    top.press("w Tab Tab Enter");
    top.see("wrote profile.mspy");
    let saved = place.json("report profile.mspy");
    assert!(saved["samples"].as_u64().unwrap() >= 150 && saved["notices"] == serde_json::json!([]), "{saved}");
    assert_eq!(saved["models"][0]["model"], "Village");

    top.press("C-z");
    top.see("Stopped");
    let ran = || procfs::process::Process::new(target.child.id() as i32).unwrap().stat().unwrap().utime;
    let before = ran();
    support::wait_until("the target runs while top is stopped", || ran() > before + 5);
    top.enter("fg");
    top.see("live village.py");

    drop(target.child.stdin.take());
    top.see("ended village.py");
    top.press("q");
    top.see("ready>");
    assert!(target.child.wait().unwrap().success());
    assert_eq!(top.litter(), [""; 0]);
}

#[test]
fn a_launched_command_keeps_its_output_and_status() {
    let (place, python) = (Place::new(), need!(support::python("3.13")));
    let script = support::fixture("pages/chatty.py");
    let command = format!("spy top --interval 0.1 -- {} {} enough; echo status $?", python.display(), script.display());
    let top = need!(Terminal::running(&place, &command));
    top.see("toil (chatty.py)");
    assert!(!top.screen().contains("first words"));
    top.press("4");
    top.see("first words \\u{1b}]0;retitled\\u{7}\na complaint\n");
    top.press("q");
    top.see("the command runs on");
    top.see("first words\na complaint\n");
    place.put("enough", "");
    top.see("last words\nstatus 7\n");

    std::fs::remove_file(place.path("enough")).unwrap();
    top.enter(&command);
    top.see("toil (chatty.py)");
    top.press("C-c");
    top.see("interrupted\nstatus 9\n");
    assert_eq!(top.litter(), [""; 0]);
}

#[test]
fn without_a_terminal_tables_come_at_intervals() {
    let (place, target) = (Place::new(), Target::start(&mut need!(village())));
    let mut top = Target::spawn(&mut place.command(&format!("top --interval 0.1 --pid {}", target.pid())));
    for _ in 0..2 {
        while !top.line().ends_with("Gossip|Villager.step (shuffle_do)") {}
    }
    drop(top);
    let printed = place.ok(&format!("top --duration 0.5 --engine ptrace --pid {}", target.pid()));
    assert!(printed.contains("% self  % total  name") && !printed.contains('\x1b'), "{printed}");

    let output = place.command("top -- sh -c").arg("echo own; exit 3").output().unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(3), &b"own\n"[..]));
}
