//! What the store keeps, and reading it.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use support::wait_until;

use super::harness::{Daemon, json, on_a_host, phases, recordings, refusal};
use crate::sampling::harness::succeed;

/// Puts a recording that ended `hours` ago beside `model`, as the run of process `pid`.
fn plant(model: &Path, pid: u32, hours: u64, bytes: u64) -> std::path::PathBuf {
    let path = model.with_file_name(format!("20200101T000000Z-{pid}-old@20200101T000000.000Z+3600.mspy"));
    std::fs::copy(model, &path).unwrap();
    age(&path, hours, bytes);
    path
}

fn age(path: &Path, hours: u64, bytes: u64) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(bytes).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
}

#[test]
fn a_killed_daemon_leaves_its_recordings_and_its_place_to_the_next() {
    on_a_host(|host| {
        let (user, _target) = (&host.user, phases(&host.user));
        let first = Daemon::start(user, "--match phases$");
        assert!(refusal(user.spy("daemon --dir store --match none$"), 1).contains("another daemon on this host"));
        wait_until("it has rotated", || recordings(&first.store).len() >= 3);
        drop(first);
        let samples = || json(user, "report store -f json")["samples"].as_u64().unwrap();
        let (before, middle) = (samples(), jiff::Timestamp::now());
        assert!(before > 0);

        let mut second = Daemon::start(user, "--match phases$");
        second.await_frame(&format!("--since {middle}"), ";first ");
        second.stop();
        assert_eq!(json(user, &format!("report store -f json --until {middle}"))["samples"], before);
        assert_eq!(json(user, "ps store --json").as_array().unwrap().len(), 1);
        let diff = format!("diff store --before-period ..{middle} --after-period {middle}..");
        assert!(succeed(user.spy(&diff).output().unwrap()).contains("first"));
        assert!(succeed(user.spy("top store").output().unwrap()).contains("first"));
    });
}

#[test]
fn only_this_hosts_own_old_recordings_are_deleted() {
    on_a_host(|host| {
        let (root, _target) = (&host.root, phases(&host.root));
        let mut alpha = Daemon::start(root, "--match phases$");
        nix::unistd::sethostname("beta").unwrap();
        let mut beta = Daemon::start(root, "--match phases$");
        let first_on = |name| recordings(&root.path("store").join(name)).into_iter().next();
        wait_until("both hosts have written", || first_on("alpha").and(first_on("beta")).is_some());
        alpha.stop();
        beta.stop();
        assert_eq!(json(root, "ps store --json").as_array().unwrap().len(), 2);

        let (theirs, model) = (first_on("alpha").unwrap(), first_on("beta").unwrap());
        let [expired, oldest, newer] =
            [(1, 100, 100), (2, 3, 600_000), (3, 2, 600_000)].map(|it| plant(&model, it.0, it.1, it.2));
        let (elsewhere, renamed, other) =
            (plant(&theirs, 1, 100, 100), model.with_file_name("keep.mspy"), plant(&model, 4, 0, 0));
        std::fs::rename(plant(&model, 5, 100, 2_000_000), &renamed).unwrap();
        std::fs::write(&other, "notes").unwrap();
        age(&other, 100, 5);
        Daemon::start(root, "--match none$ --retain 1d --max-size 1MB").stop();
        assert!(!expired.exists() && !oldest.exists());
        assert!([newer, elsewhere, renamed, other, model].iter().all(|path| path.exists()));
    });
}

#[test]
fn recording_goes_on_after_a_user_has_cleared_up() {
    on_a_host(|host| {
        let _target = phases(&host.user);
        let mut daemon = Daemon::start(&host.user, "--match phases$");
        for (folder, is_survived) in [("alpha/nobody", true), ("alpha", false)] {
            daemon.await_frame("", ";first ");
            wait_until("it is removed", || std::fs::remove_dir_all(daemon.store.join(folder)).is_ok());
            if !is_survived {
                assert_eq!(daemon.child.wait().unwrap().code(), Some(1));
            }
        }
        assert!(daemon.log().contains("store/alpha has been removed"));
    });
}

#[test]
fn a_full_disk_is_reported_and_survived() {
    on_a_host(|host| {
        let (root, _target) = (&host.root, phases(&host.root));
        let store = root.path("store");
        std::fs::create_dir(&store).unwrap();
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=1m", "small"])
                .arg(&store)
                .status()
                .unwrap()
                .success()
        );
        let mut daemon = Daemon::start(root, "--match phases$");
        daemon.await_frame("", ";first ");
        let kept = recordings(&store)[0].clone();
        assert!(std::fs::write(store.join("filler"), vec![1; 1 << 20]).is_err());
        daemon.await_line("there is no room");
        assert!(daemon.folded("").contains(";first "));

        std::fs::remove_file(store.join("filler")).unwrap();
        daemon.await_line("works again");
        daemon.await_frame(&format!("--since {}", jiff::Timestamp::now()), ";first ");
        daemon.stop();
        let said = format!("{:?}", root.spy("report store").output().unwrap());
        assert!(kept.exists() && !said.contains("damaged") && !said.contains("cut short before"), "{said}");
        assert!(Command::new("umount").arg(&store).status().unwrap().success());
    });
}
