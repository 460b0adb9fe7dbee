//! Folded text as input: what py-spy, rbspy, inferno and this program write.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::names::inert;
use super::stacks::{Built, Class, Piece};
use super::{MAX_DEPTH, Origin, Point, ProcessInfo, Profile, ThreadInfo};
use crate::model::rules::Rules;
use crate::recording::schema::FunctionKind;

const MAX_LINE_BYTES: u64 = 64 << 20;
/// Ticks are added as doubles, which are exact up to here.
const MAX_TICKS: u64 = 1 << 53;

impl Profile {
    /// Adds folded text, which `name` stands for in titles. Each count is that many ticks at the profile's rate.
    pub fn add_folded(&mut self, name: &str, mut text: impl BufRead) -> Result<()> {
        let (process, thread) = (self.threads.processes.len() as u32, self.threads.threads.len() as u32);
        self.threads.processes.push(ProcessInfo { program: inert(name).into_owned(), ..ProcessInfo::default() });
        self.threads.threads.push(ThreadInfo { process, ..ThreadInfo::default() });
        let rules = Rules::new(&self.view.rules)?;
        let mut pieces: FxHashMap<String, Piece> = FxHashMap::default();
        let mut bytes = Vec::new();
        for number in 1.. {
            bytes.clear();
            if text.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            ensure!(bytes.len() as u64 <= MAX_LINE_BYTES, "line {number} is over the limit of 64 MiB");
            for line in String::from_utf8_lossy(&bytes).split('\r') {
                self.add_line(line, thread, &rules, &mut pieces).with_context(|| format!("line {number}"))?;
            }
        }
        Ok(())
    }

    fn add_line(
        &mut self,
        line: &str,
        thread: u32,
        rules: &Rules,
        pieces: &mut FxHashMap<String, Piece>,
    ) -> Result<()> {
        let Some((frames, ticks)) = parse(line)? else { return Ok(()) };
        self.counts.offered = self.counts.offered.saturating_add(ticks);
        ensure!(self.counts.offered <= MAX_TICKS, "the counts add up to more than 2^53");
        let mut built = Built::default();
        for (depth, frame) in frames.split(';').map(str::trim).filter(|frame| !frame.is_empty()).enumerate() {
            ensure!(depth < MAX_DEPTH as usize, "the stack is over the limit of {MAX_DEPTH} frames");
            let piece = pieces.get(frame).copied().unwrap_or_else(|| {
                let piece = self.folded_frame(frame, rules);
                pieces.insert(frame.to_owned(), piece);
                piece
            });
            built = self.stacks.push(built, piece);
        }
        if ticks > 0 && built.passes(&self.view) {
            let stack = match built.stack {
                0 if frames.is_empty() => self.stacks.marker(0, "[truncated]"),
                0 => self.stacks.all_hidden(&self.view),
                stack => stack,
            };
            self.count(Point { at: 0, thread, stack, ticks: ticks as f64 }, None);
        }
        Ok(())
    }

    /// A frame keeps its text. What that says of its file decides its colour, and whether a view hides it.
    fn folded_frame(&mut self, text: &str, rules: &Rules) -> Piece {
        let place = text.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")).map_or("", |(_, place)| place);
        let file = place.rsplit_once(':').map_or(place, |(file, _)| file);
        let native = [".so", ".c", ".cc", ".cpp", ".h", ".hpp", ".rs", ".f90"].iter().any(|end| file.ends_with(end));
        let (origin, class) = match text {
            "[truncated]" | "[damaged]" => (Origin::Marker, Class::Warning),
            "[gap]" => (Origin::Marker, Class::Native),
            _ if text == "[gc]" || (text.starts_with('[') && text.contains("] ")) => (Origin::Label, Class::Other),
            _ if native || file.contains(".so.") => (Origin::Native, Class::Native),
            _ => match rules.meaning(FunctionKind::Python, "", file).origin.into() {
                Origin::User => (Origin::User, Class::Users { native: false }),
                origin => (origin, Class::Other),
            },
        };
        self.stacks.plain(&self.view, text, origin, class)
    }
}

/// A line's frames and count; nothing for a blank line or a comment.
fn parse(line: &str) -> Result<Option<(&str, u64)>> {
    let line = line.trim_start_matches('\u{feff}').trim_end();
    if line.is_empty() || line.trim_start() == "#" || line.trim_start().starts_with("# ") {
        return Ok(None);
    }
    ensure!(!line.contains('\0'), "it has NUL bytes, so this is neither a recording nor folded text in UTF-8");
    let start = || inert(&line.trim_start().chars().take(60).collect::<String>()).into_owned();
    // py-spy writes a space and a count alone for a thread that had no frames.
    let (frames, count) = line.rsplit_once(char::is_whitespace).unwrap_or((line, ""));
    let whole = count.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    match whole.map_or(count, |(whole, _)| whole).parse() {
        Ok(ticks) => Ok(Some((frames.trim(), ticks))),
        Err(_) if count.parse::<f64>().is_ok() => bail!("the count {} is not a whole number of samples", inert(count)),
        Err(_) => bail!("`{}` is neither a recording nor a folded stack, such as `main;work 12`", start()),
    }
}
