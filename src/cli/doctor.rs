//! `modelly-spy doctor`.

mod host;
mod process;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::profile::names::inert;
use crate::report::destination::Destination;

/// Arguments.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  modelly-spy doctor              which engines work for you here, and how to allow the others
  modelly-spy doctor --pid 1234   also what that process runs, and its files that lack symbols

Exit status: 0; 1 when no engine works, or the process cannot be profiled.")]
pub struct Args {
    /// A process to look at as well. It is sampled for a moment
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// A folder with debug files, searched before the usual places; repeatable
    #[arg(long, value_name = "DIR", requires = "pid")]
    debug_dir: Vec<PathBuf>,
}

/// One thing that was checked.
struct Finding {
    is_fine: bool,
    subject: String,
    text: String,
    /// What to type about it.
    fix: Option<String>,
}

impl Finding {
    fn fine(subject: &str, text: impl Into<String>) -> Self {
        Self { is_fine: true, subject: subject.into(), text: text.into(), fix: None }
    }

    fn problem(subject: &str, text: impl Into<String>) -> Self {
        Self { is_fine: false, ..Self::fine(subject, text) }
    }

    fn fixed_by(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let engines = host::engines();
    let mut works = engines.iter().any(|engine| engine.is_fine);
    let mut sections = vec![("Engines".to_owned(), engines), ("This host".to_owned(), host::settings())];
    if let Some(pid) = args.pid {
        let findings = process::findings(pid, args.debug_dir)?;
        works &= findings.first().is_some_and(|access| access.is_fine);
        sections.push((format!("Process {pid}"), findings));
    }
    Destination::Stdout.write(|out| {
        for (index, (title, findings)) in sections.iter().enumerate() {
            writeln!(out, "{}{title}", if index == 0 { "" } else { "\n" })?;
            let width = findings.iter().map(|finding| finding.subject.len()).max().unwrap_or(0);
            for Finding { is_fine, subject, text, fix } in findings {
                writeln!(out, "  {}  {subject:width$}  {}", if *is_fine { "ok" } else { "NO" }, inert(text))?;
                fix.iter().try_for_each(|fix| writeln!(out, "      {:width$}  fix: {}", "", inert(fix)))?;
            }
        }
        Ok(())
    })?;
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
