//! `modelly-spy completions` and `modelly-spy man`: what is made from the definition of the command line.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::report::destination::Destination;

/// Arguments of `completions`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  modelly-spy completions bash > ~/.local/share/bash-completion/completions/modelly-spy
  modelly-spy completions fish > ~/.config/fish/completions/modelly-spy.fish")]
pub struct Args {
    /// The shell
    shell: Shell,
}

/// Arguments of `man`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  modelly-spy man | man -l -
  modelly-spy man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Write a page for each command into this folder, and not the main page to standard output
    folder: Option<PathBuf>,
}

/// The command line as users know it. The shells' scripts would offer hidden commands as well.
pub(super) fn public() -> Command {
    let all = super::Cli::command();
    let mut public = Command::new("modelly-spy").version(env!("CARGO_PKG_VERSION")).disable_help_subcommand(true);
    public = public.about(all.get_about().cloned().unwrap_or_default());
    public = public.after_help(all.get_after_help().cloned().unwrap_or_default());
    public.subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// Prints a shell's completions.
pub fn run(args: Args) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut public(), "modelly-spy", &mut script);
    // For bash, clap_complete 4.6 spells a name that has a hyphen in two ways, and then completes no option.
    let script = String::from_utf8(script)?.replace("modelly__subcmd__spy", "modelly__spy");
    Destination::Stdout.write(|out| Ok(out.write_all(script.as_bytes())?))?;
    Ok(ExitCode::SUCCESS)
}

/// Writes the manual.
pub fn man(args: ManArgs) -> Result<ExitCode> {
    let mut main = public();
    main.build();
    let Some(folder) = args.folder else {
        Destination::Stdout.write(|out| page(&main, out))?;
        return Ok(ExitCode::SUCCESS);
    };
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for command in std::iter::once(&main).chain(main.get_subcommands()) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        Destination::File(folder.join(format!("{name}.1"))).write(|out| page(command, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A command's page. Its examples keep their lines, which the library would run together.
fn page(command: &Command, out: &mut dyn Write) -> Result<()> {
    let source = concat!("modelly-spy ", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone().after_help(None)).source(source).render(out)?;
    if let Some(text) = command.get_after_help().map(ToString::to_string) {
        writeln!(out, ".SH EXAMPLES\n.nf")?;
        for line in text.trim_start_matches("Examples:\n").lines() {
            writeln!(out, "\\&{}", line.trim_start().replace('\\', "\\e").replace('-', "\\-"))?;
        }
        writeln!(out, ".fi")?;
    }
    Ok(())
}
