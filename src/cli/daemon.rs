//! `modelly-spy daemon`.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use clap::{CommandFactory, Parser};
use nix::unistd::geteuid;
use regex::Regex;
use sampler::discover::{Finder, Wanted};

use super::sampling::{SamplingArgs, duration};
use super::view::usage;
use crate::daemon::{self, Settings};
use crate::model::rules::Rules;

const RATE_HZ: f64 = 19.0;
const LEAST_SIZE: ByteSize = ByteSize::kb(10);
/// The settings that are paths, which in a file count from its folder.
const PATHS: [&str; 4] = ["dir", "token-file", "rules", "debug-dir"];

/// Arguments.
#[derive(Parser)]
#[command(args_override_self = true, about = None, long_about = None)]
#[command(mut_arg("rate", |rate| rate.help("Ticks a second [default: 19]")))]
#[command(after_help = "\
Examples:
  modelly-spy daemon --dir ~/profiles                every simulation of yours, from now on
  modelly-spy daemon --dir ~/profiles --match solver --retain 30d
  modelly-spy ps ~/profiles                          the runs that it holds
  modelly-spy report ~/profiles --since 2h --until 1h --pid 1234")]
pub struct Args {
    /// The folder for recordings; daemons on other hosts may share it
    #[arg(long, required_unless_present = "config")]
    dir: Option<PathBuf>,
    /// A TOML file of these settings, such as max-size = "5GB". The command line comes first
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Sample this process, and look for no simulations; repeatable
    #[arg(short, long, num_args = 1.., value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pid: Vec<i32>,
    /// Sample the processes whose command line matches, and look for no simulations; repeatable
    #[arg(long = "match", value_name = "REGEX")]
    patterns: Vec<Regex>,
    /// Start a new recording after this long
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "1h")]
    rotate: Duration,
    /// Delete recordings that are older than this
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "7d")]
    retain: Duration,
    /// Delete the oldest recordings when this host's take more than this
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "5GB")]
    max_size: u64,
    /// Serve metrics, pprof and reports at HOST:PORT, or at a PORT of 127.0.0.1
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The file with the token that requests must carry [default: DIR/HOST/.token, made at random]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Labels for another runtime, whose models are then found too; repeatable
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    sampling: SamplingArgs,
}

fn size(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= LEAST_SIZE);
    size.map(|size| size.0).ok_or_else(|| "expected a size of 10kB or more, such as 500MB or 2GiB".into())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.parse().ok().map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    let found = on_loopback.or_else(|| text.to_socket_addrs().ok()?.next());
    found.ok_or_else(|| "expected a port, or an address such as 127.0.0.1:9747".into())
}

/// The settings in a file as arguments, so that both are read by one set of rules.
fn arguments_in(file: &Path) -> Result<Vec<OsString>> {
    let table: toml::Table = std::fs::read_to_string(file)?.parse()?;
    let (command, mut arguments) = (Args::command(), Vec::new());
    for (key, value) in table {
        let name = key.replace('_', "-");
        let option = command.get_arguments().find(|option| option.get_long() == Some(&name) && name != "config");
        let action =
            option.with_context(|| format!("there is no setting `{key}`; `daemon --help` lists them"))?.get_action();
        let values = match value {
            toml::Value::Array(values) if matches!(action, clap::ArgAction::Append) => values,
            value => vec![value],
        };
        for value in values {
            let text: OsString = match (value, action.takes_values()) {
                (toml::Value::Boolean(is_set), false) => {
                    arguments.extend(is_set.then(|| format!("--{name}").into()));
                    continue;
                }
                (_, false) => bail!("`{key}` must be true or false"),
                (toml::Value::String(path), _) if PATHS.contains(&name.as_str()) => {
                    let from_home =
                        path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
                    from_home.unwrap_or_else(|| file.with_file_name(&path)).into()
                }
                (toml::Value::String(text), _) => text.into(),
                (number @ (toml::Value::Integer(_) | toml::Value::Float(_)), _) => number.to_string().into(),
                (other, _) => bail!("`{key}` cannot be of the type {}", other.type_str()),
            };
            arguments.push(OsString::from_iter([format!("--{name}=").into(), text]));
        }
    }
    Ok(arguments)
}

/// The settings of the file, then those of the command line.
fn with_file(file: &Path) -> Result<Args> {
    let parse = || {
        let typed = std::env::args_os().skip_while(|word| word != "daemon").skip(1);
        let words = [OsString::from("daemon")].into_iter().chain(arguments_in(file)?).chain(typed);
        let first_line =
            |error: clap::Error| error.to_string().lines().next().unwrap_or_default().replace("error: ", "");
        Args::try_parse_from(words).map_err(|error| anyhow!(first_line(error)))
    };
    parse().map_err(|error| usage(format!("cannot use the settings in {}: {error:#}", file.display())))
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let args = args.config.clone().map_or(Ok(args), |file| with_file(&file))?;
    let dir = args.dir.ok_or_else(|| usage("say where recordings go: --dir DIR, or `dir` in the settings"))?;
    if args.token_file.is_some() && args.listen.is_none() {
        return Err(usage("--token-file is of no use without --listen"));
    }
    let rules = args.rules.iter().map(|path| Rules::read_file(path)).collect::<Result<Vec<_>>>()?;
    let mut options = args.sampling.options(&rules)?;
    options.sampling.rate_hz = args.sampling.rate.unwrap_or(RATE_HZ);
    if geteuid().is_root() {
        // Any user could otherwise have root ask a server for the files of their choice.
        options.symbols.debuginfod_urls.clear();
    }
    let patterns = args.patterns;
    let wanted = match options.sampling.probes.clone() {
        _ if !patterns.is_empty() => {
            Wanted::Commands(Box::new(move |line| patterns.iter().any(|it| it.is_match(line))))
        }
        Some(probes) if args.pid.is_empty() => Wanted::Simulations(probes),
        _ => Wanted::Named,
    };
    let finder = Finder::new(wanted, &args.pid, options.sampling.follow_children)?;
    let Args { retain, max_size, listen, token_file, .. } = args;
    // A recording is deleted whole, so none may outlast what is to be kept.
    let rotate = args.rotate.min(retain).max(Duration::from_secs(1));
    daemon::run(Settings { dir, options, rotate, retain, max_size, listen, token_file }, finder)?;
    Ok(ExitCode::SUCCESS)
}
