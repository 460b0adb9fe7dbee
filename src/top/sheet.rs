//! What a tab shows: lines of text and of tables, searched and sorted.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use ratatui::text::Span;
use rustc_hash::FxBuildHasher;

use crate::profile::Origin;
use crate::report::table::{Row, Table};

/// What Enter does on a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opens {
    Nothing,
    /// The callers and callees of the function with this [`crate::profile::Frame::function`].
    Function(u32),
    /// The same for the label that the row is named after, if there is one.
    Label,
    /// A node of the call tree, which has this function and is open, closed or a leaf.
    Branch(u32, Option<bool>),
    /// Only the samples of the process with this index.
    Process(u32),
    /// Only the samples of the thread with this id.
    Thread(u32),
}

/// A row of a table.
pub struct Item {
    pub row: Row,
    /// The same from one refresh to the next.
    pub key: u64,
    pub origin: Option<Origin>,
    pub opens: Opens,
}

impl Item {
    /// The row `row` below the row with the key `parent`.
    pub fn new(parent: u64, row: Row, opens: Opens) -> Self {
        Self { key: key(parent, &row.name), row, origin: None, opens }
    }
}

/// The key of the row `name` below the row with the key `parent`.
pub fn key(parent: u64, name: &str) -> u64 {
    FxBuildHasher.hash_one((parent, name))
}

/// A table's headings.
pub struct Heading {
    /// Each with the width of its column.
    pub columns: Vec<(&'static str, usize)>,
    pub subject: &'static str,
    /// Columns a level of depth.
    pub indent: usize,
    pub has_shares: bool,
}

pub enum Line {
    Text(String),
    Title(String),
    /// With an index into [`Sheet::headings`].
    Heading(usize),
    Item(usize, Item),
}

/// The order of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Order {
    /// A column of figures, largest first; one past them for the names; none for the table's own order.
    pub column: Option<usize>,
    pub reversed: bool,
}

/// The content of a tab.
#[derive(Default)]
pub struct Sheet {
    pub lines: Vec<Line>,
    pub headings: Vec<Heading>,
    pub order: Order,
    /// In lower case.
    search: String,
    /// Where text is wrapped.
    width: usize,
}

impl Sheet {
    pub fn new(order: Order, search: &str, width: usize) -> Self {
        Self { order, search: search.to_lowercase(), width, ..Self::default() }
    }

    pub fn is_searched(&self) -> bool {
        !self.search.is_empty()
    }

    pub fn finds(&self, name: &str) -> bool {
        self.search.is_empty() || name.to_lowercase().contains(&self.search)
    }

    /// Adds an empty line, unless it would be the first.
    pub fn gap(&mut self) {
        if !self.lines.is_empty() {
            self.lines.push(Line::Text(String::new()));
        }
    }

    pub fn title(&mut self, text: &str) {
        self.gap();
        self.lines.push(Line::Title(text.to_owned()));
    }

    /// Adds a paragraph, with `bullet` before its first line.
    pub fn text(&mut self, bullet: &str, text: &str) {
        let (mut line, mut used) = (bullet.to_owned(), bullet.len());
        for word in text.split_inclusive(' ') {
            let width = Span::raw(word).width();
            if used + width > self.width && used > bullet.len() {
                self.lines.push(Line::Text(std::mem::replace(&mut line, " ".repeat(bullet.len()))));
                used = bullet.len();
            }
            line.push_str(word);
            used += width;
        }
        self.lines.push(Line::Text(line));
    }

    /// Adds a table that an analysis made.
    pub fn table(&mut self, table: Table, opens: Opens) {
        let mut keys = vec![self.headings.len() as u64];
        let item = |row: Row| {
            keys.truncate(row.depth + 1);
            let item = Item::new(keys[keys.len() - 1], row, opens);
            keys.push(item.key);
            item
        };
        let items = table.rows.into_iter().map(item).collect();
        self.items(&table.columns, table.subject, self.found(items), 2);
    }

    /// The rows that the search finds, with their parts and with what they are parts of.
    pub fn found(&self, items: Vec<Item>) -> Vec<Item> {
        if !self.is_searched() {
            return items;
        }
        let (parents, mut kept) = (parents(&items), Vec::<bool>::new());
        for (item, parent) in items.iter().zip(&parents) {
            kept.push(parent.is_some_and(|parent| kept[parent]) || self.finds(&item.row.name));
        }
        for (index, parent) in parents.iter().enumerate().rev() {
            if let Some(parent) = *parent {
                kept[parent] |= kept[index];
            }
        }
        items.into_iter().zip(kept).filter_map(|(item, kept)| kept.then_some(item)).collect()
    }

    /// Adds a table of `items`, in order.
    pub fn items(&mut self, columns: &[&'static str], subject: &'static str, items: Vec<Item>, indent: usize) {
        let width = |column: usize| {
            let figures = || items.iter().map(|item| item.row.figures[column]);
            // Writing out every figure of a long table would take longer than all the rest.
            let largest = figures().max_by(|one, other| compare(one.value, other.value));
            let widest = figures().take(100).chain(largest).map(|figure| figure.to_string().chars().count()).max();
            widest.unwrap_or(0).max(columns[column].chars().count())
        };
        let (table, columns_shown) = (self.headings.len(), columns.len());
        let columns = (0..columns_shown).map(|at| (columns[at], width(at))).collect();
        let has_shares = items.iter().any(|item| item.row.share.is_some());
        self.headings.push(Heading { columns, subject, indent, has_shares });
        self.lines.push(Line::Heading(table));
        if items.is_empty() {
            self.lines.push(Line::Text(if self.is_searched() { "  nothing matches" } else { "  none" }.into()));
        }
        self.lines.extend(sorted(items, self.order, columns_shown).into_iter().map(|item| Line::Item(table, item)));
    }

    pub fn item(&self, line: usize) -> Option<&Item> {
        if let Line::Item(_, item) = self.lines.get(line)? { Some(item) } else { None }
    }
}

fn compare(one: Option<f64>, other: Option<f64>) -> Ordering {
    one.unwrap_or(f64::MIN).total_cmp(&other.unwrap_or(f64::MIN))
}

fn parents(items: &[Item]) -> Vec<Option<usize>> {
    let mut above: Vec<usize> = Vec::new();
    let parent = |(index, item): (usize, &Item)| {
        while above.pop_if(|last| items[*last].row.depth >= item.row.depth).is_some() {}
        let parent = above.last().copied();
        above.push(index);
        parent
    };
    items.iter().enumerate().map(parent).collect()
}

/// Sorts the parts of each row among themselves.
fn sorted(items: Vec<Item>, order: Order, columns: usize) -> Vec<Item> {
    if order == Order::default() {
        return items;
    }
    let parents = parents(&items);
    let mut indices: Vec<usize> = (0..items.len()).collect();
    indices.sort_by(|&one, &other| {
        let (this, that) = (&items[one].row, &items[other].row);
        let ordering = match order.column {
            None => one.cmp(&other),
            Some(at) if at < columns => compare(that.figures[at].value, this.figures[at].value),
            Some(_) => this.name.cmp(&that.name),
        };
        parents[one].cmp(&parents[other]).then(if order.reversed { ordering.reverse() } else { ordering })
    });
    let parts = |of: Option<usize>| {
        let start = indices.partition_point(|&index| parents[index] < of);
        &indices[start..indices.partition_point(|&index| parents[index] <= of)]
    };
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    let (mut waiting, mut sorted) = (Vec::from_iter(parts(None).iter().rev()), Vec::new());
    while let Some(&next) = waiting.pop() {
        sorted.extend(items[next].take());
        waiting.extend(parts(Some(next)).iter().rev());
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::table::Figure;

    fn shown(order: Order, search: &str) -> String {
        let rows = [("b", 0, Some(5.0)), ("x", 1, None), ("y", 1, Some(4.0)), ("a", 0, Some(7.0)), ("z", 1, Some(7.0))];
        let row = |(name, depth, value): (&str, usize, Option<f64>)| Row {
            figures: vec![Figure::new(value, |value| value.to_string())],
            name: name.into(),
            depth,
            share: None,
        };
        let mut sheet = Sheet::new(order, search, 80);
        sheet.table(Table { columns: vec!["ms"], subject: "name", rows: rows.map(row).into() }, Opens::Nothing);
        (0..sheet.lines.len()).filter_map(|line| sheet.item(line)).map(|item| item.row.name.as_str()).collect()
    }

    #[test]
    fn parts_stay_with_their_row_in_any_order() {
        assert_eq!(shown(Order::default(), ""), "bxyaz");
        assert_eq!(shown(Order { column: Some(0), reversed: false }, ""), "azbyx");
        assert_eq!(shown(Order { column: Some(0), reversed: true }, ""), "bxyaz");
        assert_eq!(shown(Order { column: Some(1), reversed: false }, ""), "azbxy");
    }

    #[test]
    fn a_search_keeps_what_is_above_and_below_a_match() {
        assert_eq!(shown(Order::default(), "Y"), "by");
        assert_eq!(shown(Order::default(), "b"), "bxy");
        assert_eq!(shown(Order::default(), "q"), "");
    }
}
