//! A daemon that runs as root, among users.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;

use support::{Target, built, need, python, tool};

use super::harness::{Daemon, flock, on_a_host, phases, recordings, refusal};
use crate::sampling::harness::succeed;

const NOBODY: u32 = 65534;
const OTHER: u32 = 65533;

fn unit(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging/systemd").join(name)
}

#[test]
fn with_the_units_capabilities_each_user_gets_their_own_data_alone() {
    let (setpriv, python) = (need!(tool("setpriv")), need!(python("3.13")));
    on_a_host(|host| {
        let root = &host.root;
        let text = std::fs::read_to_string(unit("modelly-spy.service")).unwrap();
        let capabilities = text.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
        let bound =
            format!("--bounding-set=-all,{}", capabilities.to_lowercase().replace("cap_", "+").replace(' ', ","));
        let _nobodys = flock(&host.user, &python, "modelly 500 0.001");
        let _others = Target::start(root.command(root.public(&built("daemon/phases"))).uid(OTHER).gid(OTHER));
        let mut command = root.command(&setpriv);
        command.args([&bound, "--no-new-privs"]).arg(root.binary());
        command.args("daemon --dir store --rate 199 --rotate 1s --match flock.py|phases$".split(' '));
        let mut daemon = Daemon::run(root, command);
        daemon.await_frame("", "Bird.step");
        daemon.await_frame("", ";first ");
        daemon.stop();

        for (path, uid) in [("alpha/nobody", NOBODY), ("alpha/65533", OTHER)] {
            let (folder, owner_and_mode) =
                (daemon.store.join(path), |path: &Path| path.metadata().map(|it| (it.uid(), it.mode() & 0o777)));
            assert_eq!(owner_and_mode(&folder).unwrap(), (uid, 0o700));
            assert_eq!(owner_and_mode(&recordings(&folder)[0]).unwrap(), (uid, 0o600));
        }
        let as_nobody = |words| succeed(host.user.spy(words).arg(&daemon.store).output().unwrap());
        let (report, runs) = (as_nobody("report"), as_nobody("ps"));
        assert!(report.contains("Bird.step") && report.contains("(bpf)") && !report.contains("phases"), "{report}");
        assert!(runs.contains("flock.py") && !runs.contains("phases"), "{runs}");
    });
}

#[test]
fn no_file_is_read_for_a_target_that_its_user_could_not_read() {
    on_a_host(|host| {
        let program = built("daemon/stripped");
        let start = |folder: &str, mode| {
            let folder = host.user.path(folder);
            std::fs::create_dir(&folder).unwrap();
            std::fs::copy(&program, folder.join("stripped")).unwrap();
            std::fs::copy(program.with_extension("debug"), folder.join("stripped.debug")).unwrap();
            std::fs::set_permissions(folder.join("stripped.debug"), Permissions::from_mode(mode)).unwrap();
            folder.join("stripped")
        };
        let (open, closed) = (start("open", 0o644), start("closed", 0o640));
        let [open, closed_too] = [&open, &closed].map(|path| Target::start(&mut host.user.command(path)));
        // Root's own process must not lend its rights to a child that has become a user.
        let script = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {}; true", closed.display());
        let wrapper = Target::start(host.root.command("sh").args(["-c", &script]));
        let daemon = Daemon::start(&host.root, "--match stripped");
        daemon.await_frame(&format!("--pid {}", host.pid(&open)), ";first ");
        for target in [&closed_too, &wrapper] {
            let only = format!("--pid {}", host.pid(target));
            daemon.await_frame(&only, "(stripped)");
            assert!(!daemon.folded(&only).contains("first"), "{}", daemon.folded(&only));
        }
    });
}

#[test]
fn a_link_that_a_user_planted_is_not_followed() {
    on_a_host(|host| {
        let (root, _target) = (&host.root, phases(&host.user));
        let precious = root.path("precious");
        std::fs::create_dir(&precious).unwrap();
        let plant =
            |name: &str| symlink(&precious, root.path(name)).and_then(|()| lchown(root.path(name), Some(NOBODY), None));
        plant("linked").unwrap();
        assert!(
            refusal(root.spy("daemon --dir linked/ --match none$"), 1).contains("is a link that belongs to nobody")
        );
        std::fs::create_dir(root.path("store")).unwrap();
        plant("store/alpha").unwrap();
        assert!(refusal(root.spy("daemon --dir store --match none$"), 1).contains("cannot use store/alpha"));
        std::fs::remove_file(root.path("store/alpha")).unwrap();
        std::fs::create_dir(root.path("store/alpha")).unwrap();
        plant("store/alpha/nobody").unwrap();
        let daemon = Daemon::start(root, "--match phases$");
        daemon.await_line("cannot use store/alpha/nobody");
        assert_eq!((precious.read_dir().unwrap().count(), precious.metadata().unwrap().uid()), (0, 0));

        std::fs::remove_file(root.path("store/alpha/nobody")).unwrap();
        daemon.await_frame("", ";first ");
    });
}

#[test]
fn systemd_accepts_the_units() {
    let (analyze, folder) = (need!(tool("systemd-analyze")), support::scratch());
    for name in ["modelly-spy.service", "modelly-spy-user.service"] {
        // It checks that the program is there.
        let text = std::fs::read_to_string(unit(name)).unwrap();
        let text = text.replace("ExecStart=modelly-spy", concat!("ExecStart=", env!("CARGO_BIN_EXE_modelly-spy")));
        std::fs::write(folder.path().join(name), text).unwrap();
        let said = std::process::Command::new(&analyze).arg("verify").arg(folder.path().join(name)).output().unwrap();
        assert!(said.status.success() && !String::from_utf8_lossy(&said.stderr).contains(name), "{said:?}");
    }
}
