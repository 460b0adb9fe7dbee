//! `top` in a real terminal, and the HTML report in a real browser.

mod browser;
mod live;
mod page;
mod sources;
mod terminal;
mod top;

use std::process::Command;

use crate::views::Place;

/// Names that would do harm if they were taken for markup, a template's slots or a terminal's codes.
const AWKWARD: [&str; 6] = [
    "</script><script>document.title='owned'</script>",
    "<img src=x onerror=\"document.title='owned'\">",
    "</pre></title><!-- @@data@@ &amp ${x}",
    "__proto__",
    "羊が草を食べる",
    "\x1b]0owned\x07\x1b[2J\u{202e}",
];

/// How reports show a name of [`AWKWARD`].
fn spelled_out(name: &str) -> String {
    modelly_spy::profile::names::inert(name).into_owned()
}

fn awkward_place() -> Place {
    Place::with_folded(&AWKWARD.map(|name| format!("main;{name} 5\n")).concat())
}

/// The command that runs a model in which the 20 Gossips of 300 agents take most of the time.
fn village() -> Option<Command> {
    let mut command = Command::new(support::python("3.13")?);
    command.arg(support::fixture("pages/village.py"));
    Some(command)
}
