//! The command line and the file of settings.

use super::harness::{Daemon, on_a_host, refusal};

#[test]
fn a_file_gives_the_same_settings_and_the_command_line_comes_first() {
    on_a_host(|host| {
        let user = &host.user;
        std::fs::create_dir(user.path("etc")).unwrap();
        let text = "\u{feff}dir = '../store'\r\n\r\nrate = 7\r\nmatch = ['none$']\r\nmax_size = '1 GB'\r\nno-subprocesses = true\r\n";
        std::fs::write(user.path("etc/spy.toml"), text).unwrap();
        for (more, rate) in [("", 7), ("--rate 11", 11)] {
            let daemon = Daemon::run(user, user.spy(&format!("daemon --config etc/spy.toml {more}")));
            assert!(daemon.log().contains(&format!("at {rate} Hz")) && daemon.store.is_dir(), "{}", daemon.log());
        }
    });
}

#[test]
fn a_bad_setting_is_named_and_nothing_is_made() {
    on_a_host(|host| {
        let user = &host.user;
        for (words, status, cause) in [
            ("--max-size 5", 2, "a size of 10kB or more"),
            ("--retain never", 2, "expected a time"),
            ("--match (", 2, "--match"),
            ("--listen 127.0.0.1", 2, "expected a port"),
            ("--token-file x", 2, "without --listen"),
            ("--pid 99999", 1, "no running process 99999"),
            ("--pid 1", 1, "belongs to root"),
            ("--config missing.toml", 2, "missing.toml"),
        ] {
            let said = refusal(user.spy(&format!("daemon --dir store {words}")), status);
            assert!(said.contains(cause), "{words}: {said}");
        }
        for (text, cause) in [
            ("retian = '1d'", "no setting `retian`"),
            ("rate = 0", "--rate"),
            ("dir = [1]", "type array"),
            ("x", "line 1"),
        ] {
            std::fs::write(user.path("spy.toml"), text).unwrap();
            let said = refusal(user.spy("daemon --dir store --config spy.toml"), 2);
            assert!(said.contains("spy.toml") && said.contains(cause), "{text}: {said}");
        }
        assert!(!user.path("store").exists());
        std::fs::write(user.path("token"), "long-enough-but-public").unwrap();
        assert!(
            refusal(user.spy("daemon --dir store --listen 0 --token-file token"), 1).contains("every user has access")
        );
    });
}
