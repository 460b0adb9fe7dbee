//! `top` on recordings with known answers.

use modelly_spy::recording::{Existing, Writer};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use support::{need, wait_until};

use super::terminal::Terminal;
use super::{AWKWARD, awkward_place, spelled_out};
use crate::views::run::MadeRun;
use crate::views::{FOUR, Place, RECURSIVE};

#[test]
fn four_stacks_agree_in_every_tab() {
    let place = Place::with_folded(FOUR);
    let top = need!(Terminal::running(&place, "spy top in.folded"));
    top.see("75.00 75.00 d\n25.00 50.00 c\n0.00 75.00 a\n0.00 75.00 b\n");
    top.press("s");
    top.see("75.00 75.00 d\n0.00 75.00 a\n0.00 75.00 b\n25.00 50.00 c\n");
    top.press("s S");
    top.see("d\n25.00 50.00 c\n0.00 75.00 b\n0.00 75.00 a\n");

    top.press("Down Down Enter");
    top.see("b\n75.00% total, 0.00% self\n\n% total called by\n50.00 a\n\n% total calls\n50.00 c\n25.00 d\n");
    top.press("Down Enter");
    top.see("c\n50.00% total, 25.00% self");
    top.press("BSpace");
    top.see("b\n75.00% total");

    top.press("2");
    top.see("75.00 0.00 ▾ a\n50.00 0.00 ▾ b\n50.00 25.00 ▾ c\n25.00 25.00 · d\n25.00 25.00 · d\n25.00 0.00 ▾ b\n");
    top.press("Down Space");
    top.see("75.00 0.00 ▾ a\n50.00 0.00 ▸ b\n25.00 25.00 · d\n25.00 0.00 ▾ b\n");
    top.press("Space");
    top.enter("/c");
    top.see("▾ a\n50.00 0.00 ▾ b\n50.00 25.00 ▾ c\n25.00 25.00 · d\n\n");
    top.press("?");
    top.see("collapse recursion");
}

#[test]
fn recursion_counts_once_and_collapses() {
    let place = Place::with_folded(RECURSIVE);
    let top = need!(Terminal::running(&place, "spy top in.folded"));
    top.see("60.00 60.00 leaf\n30.00 90.00 f\n10.00 100.00 main\n0.00 50.00 g\n");
    top.press("2");
    top.see("100.00 10.00 ▾ main\n90.00 0.00 ▾ f\n50.00 0.00 ▾ g\n50.00 0.00 ▸ f\n40.00 0.00 ▸ f\n\n");
    top.press("c");
    top.see("100.00 10.00 ▾ main\n90.00 30.00 ▾ f\n60.00 60.00 · leaf\n\n");
}

#[test]
fn long_tables_and_names_scroll_at_any_size() {
    let long = format!("{}_the_end", "x".repeat(150));
    let rows: String = (1..200).map(|number| format!("f{number:03} {}\n", 200 - number)).collect();
    let place = Place::with_folded(&format!("{long} 500\n{rows}"));
    let top = need!(Terminal::running(&place, "spy top in.folded"));
    top.see("xxx…\n");
    top.press(&["Right"; 20].join(" "));
    top.see("xxx_the_end\n");
    top.press("Home End");
    top.see(" f199\n? help");
    assert!(top.screen().contains("% self % total name\n"), "the heading stays:\n{}", top.screen());
    top.enter("/F15");
    top.see("name\n0.25 0.25 f150\n");
    top.press("Escape");
    top.see("/ search s sort l lines");

    for (width, height) in [("3", "2"), ("30", "6"), ("220", "60")] {
        top.tmux(&["resize-window", "-x", width, "-y", height]);
        top.press("? Down 2 Enter w Tab C-u x BSpace Enter 3 1 Home");
    }
    top.see(&format!("{long}\n"));
    top.see(" f050\n");
}

#[test]
fn lines_threads_and_the_recent_window() {
    let mut run = MadeRun::new(100);
    run.ticks("main#1;early#10", 1200).ticks("main#2;early#11", 300);
    run.on_thread(100, 1, None, 101, "helper").ticks("work#5;late#20", 1000);
    let place = Place::with_run(run);
    let top = need!(Terminal::running(&place, "spy top in.mspy"));
    top.see("25.0 s at 100 Hz (ptrace), 2500 samples");
    top.see("60.00 60.00 15.00 15.00 early (model.py)\n");
    top.press("l");
    top.see("48.00 48.00 12.00 12.00 early (model.py:10)\n");
    top.press("l t");
    top.see("last 10s\n10.0 s at 100 Hz (ptrace), 1000 samples");
    top.see("100.00 100.00 10.00 10.00 late (model.py)\n");
    top.enter("w");
    top.see("wrote flamegraph.svg");
    let saved = String::from_utf8(place.bytes("flamegraph.svg")).unwrap();
    assert!(saved.contains("late (model.py)") && !saved.contains("early"));
    top.press("w C-u");
    top.enter("in.mspy");
    top.see("in.mspy exists");

    top.press("t 3");
    top.see("process 100 (model.py)\n60.00 60 15.00 thread 100 (main)\n40.00 40 10.00 thread 101 (helper)\n");
    top.press("Down Enter");
    top.see("only thread 100 (main)");
    top.see("100.00 100.00 15.00 15.00 early (model.py)\n");
    top.press("BSpace");
    top.see("2500 samples");
}

#[test]
fn a_growing_recording_is_followed_paused_and_reset() {
    let mut run = MadeRun::new(100);
    run.ticks("one", 200).ticks("two", 200).ticks("three", 300).ticks("four", 100).ticks("five", 100);
    run.batches.last_mut().unwrap().finished = true;
    let place = Place::new();
    let (mut writer, mut batches) =
        (Writer::open(&place.path("in.mspy"), Existing::Refuse).unwrap(), run.batches.iter());
    let top = need!(Terminal::new(&place));
    let mut write = |seconds| batches.by_ref().take(seconds).for_each(|batch| writer.write(batch).unwrap());
    write(2);
    top.enter("spy top --interval 0.05 --window 3s .");
    top.see("live model.py last 3s\n2.0 s at 100 Hz (ptrace), 200 samples, 0 lost; 100 Hz achieved");
    write(2);
    top.see("66.67 66.67 2.00 2.00 two (model.py)\n33.33 33.33 1.00 1.00 one");

    top.press("p");
    top.see("paused");
    write(3);
    top.press("t");
    top.see("paused model.py everything\n4.0 s at 100 Hz (ptrace), 400 samples");
    top.press("p");
    top.see("live model.py everything\n7.0 s at 100 Hz (ptrace), 700 samples");
    top.press("r");
    top.see("Waiting for samples");
    write(1);
    top.see("since reset\n1.0 s at 100 Hz (ptrace), 100 samples");

    let mut later = MadeRun::new(100);
    later.header().start_unix_us += 60_000_000;
    later.ticks("elsewhere", 300);
    later.save(&place.path("later.part"));
    std::fs::rename(place.path("later.part"), place.path("later.mspy")).unwrap();
    write(2);
    top.see("recorded model.py since reset\n5.0 s at 100 Hz (ptrace), 500 samples");
}

#[test]
fn awkward_names_stay_text() {
    let place = awkward_place();
    let top = need!(Terminal::running(&place, "spy top in.folded"));
    AWKWARD.iter().for_each(|name| top.see(&spelled_out(name)));
    assert!(!top.variable("pane_title").contains("owned"));
}

#[test]
fn no_color_leaves_out_colours() {
    let place = Place::with_run(MadeRun::of(FOUR));
    let colour = regex::Regex::new(r"\x1b\[(\d+;)*([349][0-8]|10[0-7])[;m]").unwrap();
    for (command, coloured) in [("spy top in.mspy", true), ("NO_COLOR=1 spy top in.mspy", false)] {
        let top = need!(Terminal::running(&place, command));
        top.see("q quit");
        let screen = top.tmux(&["capture-pane", "-p", "-e"]);
        assert_eq!(colour.is_match(&screen), coloured, "{screen:?}");
        assert!(screen.contains("\x1b[7m"), "the selection shows: {screen:?}");
    }
}

#[test]
fn the_terminal_is_given_back_however_it_ends() {
    let place = Place::with_folded(FOUR);
    let top = need!(Terminal::new(&place));
    let pid = || Pid::from_raw(String::from_utf8(place.bytes("pid")).unwrap().trim().parse().unwrap());
    // A script, since an interactive shell would repair the terminal itself.
    place.put("run", "trap : INT QUIT; stty -g > before; sh -c 'echo $$ > pid; exec spy top in.folded'; stty -g | cmp before && echo as it was");
    for (round, ending) in ["q", "C-c", "C-\\", "SIGTERM", "SIGHUP", "SIGINT"].into_iter().enumerate() {
        top.enter(&format!("sh run; echo round $(({round}))."));
        top.see("q quit");
        assert_eq!([top.variable("alternate_on"), top.variable("cursor_flag")], ["1", "0"]);
        match ending.parse::<Signal>() {
            Ok(signal) => kill(pid(), signal).unwrap(),
            Err(_) => top.press(ending),
        }
        top.see(&format!("as it was\nround {round}."));
        assert_eq!([top.variable("alternate_on"), top.variable("cursor_flag")], ["0", "1"], "{ending}");
    }

    top.enter("sh -c 'echo $$ > pid; exec spy top in.folded'");
    top.see("q quit");
    top.press("C-z");
    top.see("Stopped");
    assert_eq!(top.variable("alternate_on"), "0");
    top.enter("fg");
    top.see("75.00 75.00 d");
    drop(top);
    let runs =
        || procfs::process::Process::new(pid().as_raw()).and_then(|it| it.stat()).is_ok_and(|it| it.state != 'Z');
    wait_until("it ends with its terminal", || !runs());
}

#[test]
fn without_a_terminal_it_prints_tables_or_says_what_is_wrong() {
    let place = Place::with_run(MadeRun::of(FOUR));
    assert_eq!(place.ok("top in.mspy"), place.ok("report in.mspy"));
    place.put("empty.folded", "");
    place.put("bad.folded", "a;b 1\na;b many\n");
    place.fails("top empty.folded", 1, "the profile is empty");
    place.fails("top bad.folded", 1, "line 2");
    place.fails("top in.mspy --focus nowhere", 1, "no samples match --focus");
    place.fails("top missing.mspy", 1, "cannot read missing.mspy");
    place.fails("top", 2, "say what to show");
    place.fails("top in.mspy --rate 10", 2, "--rate");
}
