//! From the recording to every output, on made-up runs with known answers.

mod diff;
mod exports;
mod folded;
mod formats;
mod outputs;
mod profile;
mod properties;
mod recording;
mod released;
pub mod run;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use nix::sys::resource::{Resource, setrlimit};
use run::MadeRun;
use tempfile::TempDir;

/// Four stacks whose totals are easy to work out by hand.
pub const FOUR: &str = "a;d 1\nb;d 1\na;b;c 1\na;b;c;d 1\n";
/// Each function of [`FOUR`], with its own ticks and its total.
const FOUR_TOTALS: [(&str, u64, u64); 4] = [("a", 0, 3), ("b", 0, 3), ("c", 1, 2), ("d", 3, 3)];
/// Direct and mutual recursion.
pub const RECURSIVE: &str = "main;f;f;f;leaf 4\nmain;f;g;f;g;f 3\nmain;f;g;f;leaf 2\nmain 1\n";
const RECURSIVE_TOTALS: [(&str, u64, u64); 4] = [("f", 3, 9), ("g", 0, 5), ("leaf", 6, 6), ("main", 1, 10)];

/// Own and total ticks by name.
type Totals = BTreeMap<String, (u64, u64)>;

fn totals(rows: &[(&str, u64, u64)]) -> Totals {
    rows.iter().map(|&(name, own, total)| (name.to_owned(), (own, total))).collect()
}

/// A folder in which commands run.
pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        Self(support::scratch())
    }

    /// One that holds `text` as `in.folded`.
    pub fn with_folded(text: &str) -> Self {
        let place = Self::new();
        place.put("in.folded", text);
        place
    }

    /// One that holds `run` as `in.mspy`.
    pub fn with_run(run: MadeRun) -> Self {
        let place = Self::new();
        run.save(&place.path("in.mspy"));
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_modelly-spy"));
        command.current_dir(self.0.path()).env("TZ", "UTC").args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// What a command that succeeds prints.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        printed(&mut self.command(arguments))
    }

    /// Asserts that a command ends with `status` and a message that has `words`, under a cap on memory and CPU time.
    #[track_caller]
    pub fn fails(&self, arguments: &str, status: i32, words: &str) {
        let mut command = self.command(arguments);
        let caps = [(Resource::RLIMIT_DATA, 400 << 20), (Resource::RLIMIT_CPU, 20)];
        // SAFETY: between fork and exec this makes only system calls.
        unsafe { command.pre_exec(move || Ok(caps.iter().try_for_each(|&(what, most)| setrlimit(what, most, most))?)) };
        let output = command.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && message.contains(words), "{:?}: {message}", output.status);
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{arguments} -f json"))).unwrap()
    }

    /// The folded lines of `report`, without the ` (model.py)` of a made-up run's frames.
    #[track_caller]
    pub fn stacks(&self, arguments: &str) -> Vec<String> {
        let text = self.ok(&format!("report {arguments} -f folded"));
        text.lines().map(|line| line.replace(" (model.py)", "")).collect()
    }

    #[track_caller]
    pub fn totals(&self, arguments: &str) -> Totals {
        let document = self.json(&format!("report {arguments}"));
        let row = |it: &serde_json::Value| {
            (it["name"].as_str().unwrap().to_owned(), (it["self"].as_u64().unwrap(), it["total"].as_u64().unwrap()))
        };
        document["functions"].as_array().unwrap().iter().map(row).collect()
    }
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The totals of stacks that are given root first.
fn add_up(stacks: impl IntoIterator<Item = (Vec<String>, u64)>) -> Totals {
    let mut totals = Totals::new();
    for (mut frames, ticks) in stacks {
        totals.entry(frames.last().unwrap().clone()).or_default().0 += ticks;
        frames.sort();
        frames.dedup();
        frames.into_iter().for_each(|frame| totals.entry(frame).or_default().1 += ticks);
    }
    totals
}

/// The title and the fill of each box of a flame graph.
fn boxes(svg: &str) -> Vec<(String, String)> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(svg, options).unwrap();
    let titles = document.descendants().filter(|node| node.has_tag_name("title"));
    let fill = |title: roxmltree::Node| title.next_sibling_element().unwrap().attribute("fill").unwrap().to_owned();
    titles.map(|title| (title.text().unwrap().to_owned(), fill(title))).collect()
}
