//! A table of figures, built once and then printed, browsed in `top` or put on the page.

use std::fmt;

/// A number, and how it is written.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    /// What it sorts by; `None` where it was not measured.
    pub value: Option<f64>,
    spell: fn(f64) -> String,
}

impl Figure {
    /// A figure that `spell` writes, or `-` for `None`.
    pub fn new(value: impl Into<Option<f64>>, spell: fn(f64) -> String) -> Self {
        Self { value: value.into(), spell }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.value.map_or_else(|| "-".into(), self.spell))
    }
}

/// Some figures, and what they are about.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// One for each of [`Table::columns`].
    pub figures: Vec<Figure>,
    /// Safe to print.
    pub name: String,
    /// A row is a part of the nearest row above it that is less deep.
    pub depth: usize,
    /// From 0 to 1, where a bar can stand for the row.
    pub share: Option<f64>,
}

/// Columns of figures, then a column of names.
#[derive(Clone, Debug, Default)]
pub struct Table<Heading = &'static str> {
    /// The headings of the figures.
    pub columns: Vec<Heading>,
    /// The heading of the names.
    pub subject: &'static str,
    /// The rows.
    pub rows: Vec<Row>,
}

impl<Heading: fmt::Display> fmt::Display for Table<Heading> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut lines = vec![(self.columns.iter().map(|it| it.to_string()).collect::<Vec<_>>(), 0, self.subject)];
        for row in &self.rows {
            lines.push((row.figures.iter().map(Figure::to_string).collect(), 2 * row.depth, &row.name));
        }
        let widest = |column: usize| lines.iter().map(|line| line.0[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.columns.len()).map(widest).collect();
        for (cells, indent, name) in &lines {
            for (cell, width) in cells.iter().zip(&widths) {
                write!(out, "  {cell:>width$} ")?;
            }
            writeln!(out, " {:indent$}{name}", "")?;
        }
        Ok(())
    }
}
