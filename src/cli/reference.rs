//! Keeps the command reference equal to the definition of the command line. With `REWRITE=1`, the test writes it again.

use std::collections::BTreeMap;

use clap::{Arg, Command};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
const INTRODUCTION: &str = "\
# Commands

This page is made from the command line's definition, as `--help` and `modelly-spy man` are. The exit status is 0, 1 for
a failure, or 2 for a bad command line. With `-- COMMAND` it is that command's, or 128 + N if signal N ended it.
";

/// An option's name and its meaning, as two cells of a table.
fn cells(arg: &Arg) -> String {
    let value = arg.get_value_names().filter(|_| arg.get_action().takes_values()).map(|names| names[0].to_string());
    let flags = [arg.get_short().map(|short| format!("-{short},")), arg.get_long().map(|long| format!("--{long}"))];
    let name = Vec::from_iter(flags.into_iter().chain([value]).flatten()).join(" ");
    let mut meaning = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let values = Vec::from_iter(arg.get_possible_values().iter().map(|value| value.get_name().to_owned()));
        meaning.extend((!values.is_empty()).then(|| format!(" [{}]", values.join(", "))));
        meaning.extend(arg.get_default_values().iter().map(|default| format!(" [default: {}]", default.display())));
    }
    format!("| `{}` | {} |", name.replace('|', "\\|"), meaning.replace('|', "\\|"))
}

fn shown(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help")
}

fn page() -> String {
    let mut main = super::completions::public();
    main.build();
    // The options under a heading, in their order, with the commands that take each.
    let mut shared: Vec<((&str, String), Vec<&str>)> = Vec::new();
    for (command, arg) in main.get_subcommands().flat_map(|command| shown(command).map(move |arg| (command, arg))) {
        let Some(key) = arg.get_help_heading().map(|heading| (heading, cells(arg))) else { continue };
        match shared.iter_mut().find(|known| known.0 == key) {
            Some(known) => known.1.push(command.get_name()),
            None => shared.push((key, vec![command.get_name()])),
        }
    }
    shared.retain(|(_, commands)| commands.len() > 1);

    let mut page = INTRODUCTION.to_owned();
    for command in main.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
        let usage = command.clone().render_usage().to_string();
        page += &format!("\n## {name}\n\n{about}.\n\n```\n{}\n```\n", usage.trim_start_matches("Usage: "));
        let taken = Vec::from_iter(shared.iter().filter(|(_, commands)| commands.contains(&name)).map(|it| &it.0));
        let own = shown(command).map(cells).filter(|row| taken.iter().all(|(_, shared)| shared != row));
        page += &format!("\n| Option | Meaning |\n|---|---|\n{}", String::from_iter(own.map(|row| row + "\n")));
        let mut links = Vec::from_iter(taken.iter().map(|(it, _)| format!("[{it}](#{})", it.to_lowercase())));
        links.sort();
        links.dedup();
        page.extend((!links.is_empty()).then(|| format!("\nShared options: {}.\n", links.join(", "))));
    }
    let mut tables: BTreeMap<&str, String> = BTreeMap::new();
    for ((heading, cells), commands) in &shared {
        *tables.entry(heading).or_default() += &format!("{cells} {} |\n", commands.join(", "));
    }
    page += "\n## Shared options\n";
    for (heading, rows) in tables {
        page += &format!("\n### {heading}\n\n| Option | Meaning | Commands |\n|---|---|---|\n{rows}");
    }
    page
}

#[test]
fn the_command_reference_is_current() {
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page(), "{PAGE} is out of date: run this test with REWRITE=1");
}
