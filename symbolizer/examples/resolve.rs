//! Prints the frames at each hexadecimal address on standard input, then how long that took.
//!
//! Usage: `resolve FILE < ADDRESSES`

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Instant;

use symbolizer::{Image, Options, Source, Symbols};

fn main() -> Result<(), Box<dyn Error>> {
    let path = fs::canonicalize(std::env::args_os().nth(1).ok_or("usage: resolve FILE < ADDRESSES")?)?;
    let source = Source { image: Image::File(Arc::new(File::open(&path)?)), path, root: None };
    let input = io::read_to_string(io::stdin())?;
    let mut output = BufWriter::new(io::stdout());

    let start = Instant::now();
    let mut symbols = Symbols::open(&source, &Options::default());
    let opening = start.elapsed();
    for address in input.split_whitespace() {
        writeln!(output, "{address}")?;
        for frame in symbols.resolve(u64::from_str_radix(address.trim_start_matches("0x"), 16)?) {
            writeln!(output, "  {} at {}:{}", frame.name, frame.file.unwrap_or_default(), frame.line.unwrap_or(0))?;
        }
    }
    output.flush()?;
    let elapsed = start.elapsed();

    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    eprintln!("{:.1} ms, {opening:.1?} of it to open; peak memory {peak}", elapsed.as_secs_f64() * 1e3);
    symbols.take_warning().inspect(|warning| eprintln!("{warning}"));
    Ok(())
}
