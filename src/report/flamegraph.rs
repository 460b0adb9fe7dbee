//! `flamegraph`: inferno's SVG, coloured by whose code each frame is.

use std::fmt::Write as _;
use std::io::Write;

use anyhow::{Context, Result};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use super::folded::{each_stack, texts};
use super::{Report, Style};
use crate::profile::{Calls, Frame, Origin};

/// A browser slows down past this many boxes, so the narrowest beyond it are left out.
const MOST_BOXES: usize = 30_000;

const INFERNO_START_UP: &str = r#"onload="init(evt)"#;
/// Python's imports make a thin tower several screens high, so a browser would open on blank space. This scrolls down
/// to the roots, and keeps the title, the legend and the buttons in sight.
const SHOW_ROOTS: &str = "; const follow = () => document.querySelectorAll('#title, #subtitle, #search, #unzoom')\
    .forEach(it => it.setAttribute('transform', `translate(0 ${window.scrollY})`)); \
    window.addEventListener('scroll', follow); window.scrollTo(0, svg.getBBox().height); follow()";

/// Each origin's words in a legend, and its colour. They differ in lightness too, for those who see fewer hues.
pub const LEGEND: [(Origin, &str, [u8; 3]); 5] = [
    (Origin::Label, "label", [190, 150, 235]),
    (Origin::User, "your code", [250, 150, 70]),
    (Origin::Framework, "framework", [110, 200, 150]),
    (Origin::Python, "other Python", [240, 215, 110]),
    (Origin::Native, "native", [140, 185, 235]),
];

pub(super) fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let calls = &report.calls;
    let reversed = report.style.reverse.then(|| calls.reversed(least_ticks(calls)));
    let used = |origin| calls.frames.iter().any(|frame| frame.origin == origin);
    let legend = LEGEND.iter().filter(|entry| used(entry.0)).map(|&(_, words, colour)| (words, colour)).collect();
    let title = format!("{}: {}", report.profile.subject(), report.profile.headline());
    let picture = Picture { title, legend, style: &report.style };
    picture.draw(reversed.as_ref().unwrap_or(calls), &Vec::from_iter(calls.frames.iter().map(colour)), out)
}

/// The origin's colour, a little lighter or darker by name so that neighbours stand apart.
pub fn colour(frame: &Frame) -> [u8; 3] {
    let base = LEGEND.iter().find(|entry| entry.0 == frame.origin).map_or([200; 3], |entry| entry.2);
    let shift = (crc32fast::hash(frame.name.as_bytes()) % 29) as i8 - 14;
    base.map(|channel| channel.saturating_add_signed(shift))
}

/// The fewest ticks that get a box: a ten-thousandth of all.
pub(super) fn least_ticks(calls: &Calls) -> u64 {
    calls.ticks().div_ceil(10_000).max(1)
}

/// What surrounds the boxes of a flame graph.
pub(super) struct Picture<'a> {
    pub title: String,
    pub legend: Vec<(&'static str, [u8; 3])>,
    pub style: &'a Style,
}

impl Picture<'_> {
    /// Draws `calls`, with a colour for each of its frames.
    pub fn draw(self, calls: &Calls, colours: &[[u8; 3]], out: &mut dyn Write) -> Result<()> {
        if calls.ticks() == 0 {
            let text = r#"<text x="10" y="25" font-family="monospace">no samples</text>"#;
            return Ok(writeln!(
                out,
                r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="40">{text}</svg>"#
            )?);
        }
        let mut palette = PaletteMap::default();
        palette.insert("", Color::new(215, 215, 215));
        let texts: Vec<String> = texts(calls).into_iter().map(for_inferno).collect();
        for (text, &[r, g, b]) in texts.iter().zip(colours) {
            palette.insert(text, Color::new(r, g, b));
        }
        let mut lines = String::new();
        each_stack(calls, &texts, least_drawn(calls), |stack, _, ticks| Ok(writeln!(lines, "{stack} {ticks}")?))?;

        let mut options = Options::default();
        options.title = self.title;
        options.subtitle = Some(String::new());
        options.palette_map = Some(&mut palette);
        options.bgcolors = Some(BackgroundColor::Flat(Color::new(252, 252, 250)));
        options.direction = if self.style.inverted { Direction::Inverted } else { Direction::Straight };
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.min_width = 0.0;
        // This mode keeps our order, backwards. Sorting lines as text would part `f` from `f;g` by `f (x)`.
        options.flame_chart = true;
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.lines().rev(), &mut svg)?;

        let find = |from: usize, what: &str| memchr::memmem::find(&svg[from..], what.as_bytes()).map(|at| from + at);
        let subtitle = find(0, r#"<text id="subtitle""#).and_then(|start| find(start, "</text>"));
        let (before, after) = svg.split_at(subtitle.context("the flame graph has no place for its legend")?);
        let start_up =
            find(0, INFERNO_START_UP).filter(|&at| at < before.len()).context("the flame graph has no script")?;
        let (opening, before) = before.split_at(start_up + INFERNO_START_UP.len());
        out.write_all(opening)?;
        out.write_all(if self.style.inverted { "" } else { SHOW_ROOTS }.as_bytes())?;
        out.write_all(before)?;
        for (words, [r, g, b]) in self.legend {
            write!(out, r#"<tspan dx="16" font-size="16" fill="rgb({r},{g},{b})">■</tspan> {words}"#)?;
        }
        out.write_all(after)?;
        Ok(writeln!(out)?)
    }
}

fn least_drawn(calls: &Calls) -> u64 {
    let least = least_ticks(calls);
    let mut totals: Vec<u64> = calls.nodes.iter().map(|node| node.total).filter(|&total| total >= least).collect();
    let Some(excess) = totals.len().checked_sub(MOST_BOXES + 1) else { return least };
    // A box that holds a hundredth of the time is drawn however deep its stack is.
    (*totals.select_nth_unstable(excess).1 + 1).min(calls.ticks().div_ceil(100))
}

/// Inferno reads a number after a space as a second count. It leaves a no-break space alone.
fn for_inferno(mut text: String) -> String {
    if let Some(space) = text.rfind(' ').filter(|&at| text[at + 1..].bytes().all(|c| c.is_ascii_digit() || c == b'.')) {
        text.replace_range(space..=space, "\u{a0}");
    }
    text
}
