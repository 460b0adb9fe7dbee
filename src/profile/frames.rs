//! The frames that a profile shows, shared by all its runs.

use std::sync::Arc;

use indexmap::IndexMap;
use regex::Regex;
use rustc_hash::FxBuildHasher;

use super::calls::Frame;
use super::names::inert;
use crate::Numbered;
use crate::model::rules;

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A label, such as `[step] WolfSheep`.
    Label,
    /// The modeller's own Python.
    User,
    /// The Python code of a runtime that has rules.
    Framework,
    /// Any other Python.
    Python,
    /// Machine code.
    Native,
    /// No code: a thread, a process, or a stand-in such as `[truncated]`.
    Marker,
}

impl From<rules::Origin> for Origin {
    fn from(origin: rules::Origin) -> Self {
        match origin {
            rules::Origin::User => Self::User,
            rules::Origin::Framework => Self::Framework,
            rules::Origin::Python => Self::Python,
            rules::Origin::Native => Self::Native,
        }
    }
}

/// A function, to be shown as `name (file)`.
#[derive(Clone, Copy)]
pub(super) struct Named<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub path: &'a str,
    pub first_line: u32,
    pub origin: Origin,
}

/// A function at a line of a source file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    function: u32,
    line: u32,
    /// The short and the full name of a native line's source file, as texts.
    source: (u32, u32),
}

struct Function {
    name: u32,
    file: u32,
    path: u32,
    first_line: u32,
    origin: Origin,
}

/// Functions are told apart by the text that is shown, so that runs from different folders add up.
#[derive(Default)]
pub(super) struct Frames {
    texts: Numbered<Arc<str>>,
    /// By name and file.
    functions: IndexMap<(u32, u32), Function, FxBuildHasher>,
    sites: Numbered<Site>,
}

impl Frames {
    fn text(&mut self, text: &str) -> u32 {
        let text = inert(text.trim_matches(' '));
        self.texts.get_index_of(&*text).unwrap_or_else(|| self.texts.insert_full(text.into()).0) as u32
    }

    pub fn function(&mut self, named: Named) -> u32 {
        let name = self.text(if named.name.trim_matches(' ').is_empty() { "[unnamed]" } else { named.name });
        let file = self.text(named.file);
        self.functions.get_index_of(&(name, file)).unwrap_or_else(|| {
            let (path, Named { first_line, origin, .. }) = (self.text(named.path), named);
            self.functions.insert_full((name, file), Function { name, file, path, first_line, origin }).0
        }) as u32
    }

    /// The site of `function` at `line`. `source` gives a native line's file, short and in full.
    pub fn site(&mut self, function: u32, line: u32, source: Option<(&str, &str)>) -> u32 {
        let own = &self.functions[function as usize];
        let own = (own.file, own.path);
        let source = source.map_or(own, |(short, full)| (self.text(short), self.text(full)));
        self.sites.insert_full(Site { function, line, source }).0 as u32
    }

    /// The site of something that has only a name.
    pub fn plain(&mut self, name: &str, origin: Origin) -> u32 {
        let function = self.function(Named { name, file: "", path: "", first_line: 0, origin });
        self.site(function, 0, None)
    }

    pub fn matches(&self, site: u32, lines: bool, patterns: &[Regex]) -> bool {
        !patterns.is_empty() && {
            let text = self.frame(self.sites[site as usize], lines).text;
            patterns.iter().any(|pattern| pattern.is_match(&text))
        }
    }

    pub fn whole(&self, function: u32) -> Frame {
        self.frame(Site { function, line: 0, source: (0, 0) }, false)
    }

    fn frame(&self, site: Site, lines: bool) -> Frame {
        let function = &self.functions[site.function as usize];
        let (line, (file, path)) = match lines && site.line != 0 {
            true => (site.line, site.source),
            false => (0, (function.file, function.path)),
        };
        let [name, file, path] = [function.name, file, path].map(|id| self.texts[id as usize].clone());
        let text = match (&*file, line) {
            ("", _) => name.to_string(),
            (_, 0) => format!("{name} ({file})"),
            _ => format!("{name} ({file}:{line})"),
        };
        let Function { first_line, origin, .. } = *function;
        Frame {
            text,
            name,
            file,
            path,
            line,
            first_line,
            origin,
            function: site.function,
            own: 0,
            total: 0,
            recursive: false,
        }
    }

    /// The distinct frames in the order of their texts, and which of them each site is.
    pub fn shown(&self, lines: bool) -> (Vec<Frame>, Vec<u32>) {
        let mut all: Vec<_> = self.sites.iter().map(|&site| self.frame(site, lines)).enumerate().collect();
        all.sort_by(|one, other| one.1.text.cmp(&other.1.text));
        let (mut frames, mut frame_of) = (Vec::<Frame>::new(), vec![0; all.len()]);
        for (site, frame) in all {
            if frames.last().is_none_or(|last| last.text != frame.text) {
                frames.push(frame);
            }
            frame_of[site] = frames.len() as u32 - 1;
        }
        (frames, frame_of)
    }
}
