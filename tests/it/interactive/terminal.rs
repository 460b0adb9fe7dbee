//! A shell in a tmux server of its own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::views::Place;

pub struct Terminal {
    tmux: PathBuf,
    folder: TempDir,
}

impl Terminal {
    /// An 80×24 terminal with a shell in `place`, where `spy` is the program under test.
    pub fn new(place: &Place) -> Option<Self> {
        let terminal = Self { tmux: support::tool("tmux")?, folder: TempDir::new().unwrap() };
        let (own, start) = (terminal.folder.path().display().to_string(), place.path("").display().to_string());
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_modelly-spy"), format!("{own}/spy")).unwrap();
        let shell = format!(
            "env -u NO_COLOR PATH={own}:\"$PATH\" PS1='ready> ' HISTFILE= TMPDIR={own} bash --norc --noediting"
        );
        terminal.tmux(&["-u", "-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "-c", &start, &shell]);
        terminal.see("ready>");
        Some(terminal)
    }

    /// The same, running `command`.
    pub fn running(place: &Place, command: &str) -> Option<Self> {
        Self::new(place).inspect(|terminal| terminal.enter(command))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.tmux);
        command.env_remove("TMUX").env("LC_ALL", "C.UTF-8").env("SHELL", "/bin/sh");
        command.arg("-S").arg(self.folder.path().join("socket")).args(arguments);
        command
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "tmux {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Presses keys, by tmux's names for them.
    pub fn press(&self, keys: &str) {
        self.tmux(&["send-keys"].into_iter().chain(keys.split(' ')).collect::<Vec<_>>());
    }

    /// Types a line.
    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    /// One of tmux's variables.
    pub fn variable(&self, name: &str) -> String {
        self.tmux(&["display-message", "-p", &format!("#{{{name}}}")]).trim().to_owned()
    }

    /// The screen, with one space for each run of them and none at the ends of a line.
    pub fn screen(&self) -> String {
        let screen = self.tmux(&["capture-pane", "-p"]);
        screen.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
    }

    /// Waits until `find` gets something from the screen.
    #[track_caller]
    pub fn until<T>(&self, what: &str, find: impl Fn(&str) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            let screen = self.screen();
            if let Some(found) = find(&screen) {
                return found;
            }
            assert!(start.elapsed() < Duration::from_secs(40), "the screen never had {what}:\n{screen}");
            std::thread::sleep(Duration::from_millis(15));
        }
    }

    /// Waits until the screen has `text`.
    #[track_caller]
    pub fn see(&self, text: &str) {
        self.until(text, |screen| screen.contains(text).then_some(()));
    }

    /// Waits until the number before `words` on the screen is one that is `wanted`.
    #[track_caller]
    pub fn number_before(&self, words: &str, wanted: impl Fn(f64) -> bool) -> f64 {
        self.until(&format!("the right number before {words}"), |screen| {
            screen.split_once(words)?.0.split_whitespace().next_back()?.parse().ok().filter(|number| wanted(*number))
        })
    }

    /// The files in the programs' temporary folder that are theirs.
    pub fn litter(&self) -> Vec<String> {
        let names = self.folder.path().read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name != "spy" && name != "socket").collect()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).output();
    }
}
