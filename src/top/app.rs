//! The state of the view: which tab, which row, and what the sheet holds.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::File;

use rustc_hash::FxHashMap;

use super::sheet::{Item, Line, Order, Sheet};
use super::stacks::Stacks;
use super::tabs::{self, Tab};
use super::tally::Tally;
use crate::model::results::Model;
use crate::profile::{Calls, Filter};
use crate::report::Style;
use crate::report::mpi::Overview;

/// Where the user is in one sheet.
#[derive(Clone, Default)]
pub struct Place {
    /// The selected line.
    pub cursor: usize,
    /// Its row's key once the user has moved, so that the selection stays with a row that changes its rank.
    pub follows: Option<u64>,
    /// The first line on the screen.
    pub first: usize,
    /// How far names are scrolled sideways.
    pub left: usize,
    pub order: Order,
    pub search: String,
}

/// What the last line of the screen is asking for.
#[derive(Default, PartialEq)]
pub enum Prompt {
    #[default]
    None,
    Search,
    Save(String),
}

#[derive(Default)]
pub struct App {
    pub tally: Tally,
    pub style: Style,
    /// What a launched command prints.
    pub output: Option<File>,
    /// The tab that the user chose. Until then it is the first, which changes when a model is found.
    pub chosen: Option<Tab>,
    places: FxHashMap<Tab, Place>,
    /// The functions that the user has stepped into, the last of which is shown.
    pub trail: Vec<(String, Place)>,
    /// Branches of the tree that the user has opened or closed.
    pub opened: FxHashMap<u64, bool>,
    /// While one thread or process is shown: its title, and the filter to go back to.
    pub only: Option<(String, Filter)>,
    pub prompt: Prompt,
    pub help: bool,
    /// Shown until the next key.
    pub message: Option<String>,
    pub sheet: Sheet,
    /// The columns and lines that the sheet has on the screen.
    pub room: (usize, usize),
    pub models: Vec<Model>,
    pub mpi: Option<Overview>,
    /// The tabs of the analyses that have had anything to show. They stay, so that the others keep their numbers.
    analysed: BTreeSet<Tab>,
    /// The call tree without lines and with them, each made when it is first needed.
    calls: [OnceCell<Calls>; 2],
}

impl App {
    pub fn new(tally: Tally, style: Style, output: Option<File>) -> Self {
        let mut app = Self { tally, style, output, ..Self::default() };
        app.refresh();
        app
    }

    /// The tabs that have something to show.
    pub fn tabs(&self) -> Vec<Tab> {
        let mut tabs = Vec::from_iter(self.analysed.iter().copied().chain([Tab::Functions, Tab::Tree, Tab::Threads]));
        tabs.extend(self.output.as_ref().map(|_| Tab::Output));
        tabs.extend(self.tally.profile.notices().first().map(|_| Tab::Notes));
        tabs
    }

    pub fn tab(&self) -> Tab {
        self.chosen.unwrap_or_else(|| self.tabs()[0])
    }

    pub fn place(&mut self) -> &mut Place {
        let tab = self.tab();
        match self.trail.last_mut() {
            Some((_, place)) => place,
            None => self.places.entry(tab).or_default(),
        }
    }

    pub fn selected(&mut self) -> Option<&Item> {
        let cursor = self.place().cursor;
        self.sheet.item(cursor)
    }

    pub fn calls(&self, lines: bool) -> &Calls {
        self.calls[usize::from(lines)].get_or_init(|| self.tally.profile.calls_with(lines))
    }

    /// Shows the profile as it is now.
    pub fn refresh(&mut self) {
        self.calls = Default::default();
        self.models = self.tally.profile.analyses().model.models();
        self.mpi = Overview::of(&self.tally.profile, tabs::ROWS);
        self.analysed.extend(self.models.first().map(|_| Tab::Operations));
        self.analysed.extend(self.mpi.as_ref().map(|_| Tab::Mpi));
        self.rebuild();
    }

    /// Makes the sheet again from the same samples, and finds the selected row in it.
    pub fn rebuild(&mut self) {
        let mut place = self.place().clone();
        let was_at_end = place.cursor + 1 >= self.sheet.lines.len();
        let mut sheet = Sheet::new(place.order, &place.search, self.room.0.max(20) - 1);
        self.fill(&mut sheet);
        let mut lines = 0..sheet.lines.len();
        let followed =
            place.follows.and_then(|key| lines.clone().find(|&at| sheet.item(at).is_some_and(|it| it.key == key)));
        let last = sheet.lines.len().saturating_sub(1);
        place.cursor = match followed {
            Some(line) => line,
            None if self.tab() == Tab::Output && (was_at_end || place.cursor == 0) => last,
            None if place.cursor == 0 => lines.find(|&at| sheet.item(at).is_some()).unwrap_or(0),
            None => place.cursor.min(last),
        };
        self.sheet = sheet;
        *self.place() = place;
    }

    fn fill(&self, sheet: &mut Sheet) {
        let profile = &self.tally.profile;
        let stacks = |lines| Stacks { calls: self.calls(lines), rate_hz: profile.rate_hz() };
        let lines = self.tally.choice.view.lines;
        match (self.trail.last(), self.tab()) {
            (_, Tab::Output) => self.output.iter().for_each(|file| tabs::output(file, sheet)),
            (_, Tab::Notes) => profile.notices().iter().for_each(|notice| sheet.text("- ", notice)),
            _ if profile.ticks() == 0 => sheet.text("", &self.why_empty()),
            (Some((function, _)), _) => stacks(false).neighbours(function, self.calls(true), sheet),
            (None, Tab::Operations) => tabs::operations(&self.models, sheet),
            (None, Tab::Mpi) => tabs::mpi(self.mpi.as_ref(), sheet),
            (None, Tab::Functions) => stacks(lines).functions(sheet),
            (None, Tab::Tree) => stacks(lines).tree(&self.opened, sheet),
            (None, Tab::Threads) => tabs::threads(profile, sheet),
        }
    }

    fn why_empty(&self) -> String {
        let (profile, filters) = (&self.tally.profile, self.tally.choice.view.filter.names().join(" and "));
        let offered = profile.was_offered_samples() && profile.duration_s().is_none_or(|seconds| seconds > 0.0);
        match (offered, filters.is_empty()) {
            (false, _) if self.tally.is_live() => "Waiting for samples.".into(),
            (_, false) => format!("No samples match {filters}."),
            (false, true) => "There are no samples.".into(),
            (true, true) => "No samples count, since no thread ran. Press i to count those that sleep.".into(),
        }
    }

    /// Moves the selection by `lines`, past headings and empty lines.
    pub fn move_by(&mut self, lines: isize) {
        let (from, count) = (self.place().cursor, self.sheet.lines.len());
        let stops = |at: &usize| match &self.sheet.lines[*at] {
            Line::Text(text) => !text.is_empty(),
            line => matches!(line, Line::Item(..)),
        };
        let wanted = from.saturating_add_signed(lines).min(count.saturating_sub(1));
        let (after, before) = ((wanted..count).find(stops), (0..count.min(wanted + 1)).rfind(stops));
        let cursor = if lines > 0 { after.or(before) } else { before.or(after) }.unwrap_or(0);
        let item = self.sheet.item(cursor);
        let (follows, indent) = (item.map(|it| it.key), item.map(|it| it.row.depth));
        // In a deep tree the selected name would be off the screen.
        let reach = (self.tab() == Tab::Tree && self.trail.is_empty()).then_some(self.room.0 / 4);
        let place = self.place();
        (place.cursor, place.follows) = (cursor, follows);
        if let Some((indent, reach)) = indent.zip(reach) {
            place.left = place.left.clamp(indent.saturating_sub(reach), indent);
        }
    }
}
