//! The model's and the ranks' tables, as the page takes them.

use serde::Serialize;

use crate::model::results;
use crate::profile::Profile;
use crate::report::{model, mpi, table};

/// The most rows of one table, not counting an operation's parts.
const ROWS: usize = 100;
const PARTS: usize = 12;

#[derive(Serialize)]
struct Table {
    columns: Vec<&'static str>,
    subject: &'static str,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    figures: Vec<String>,
    name: String,
    depth: usize,
    share: Option<f64>,
}

impl From<table::Table> for Table {
    fn from(table: table::Table) -> Self {
        let row = |table::Row { figures, name, depth, share }| Row {
            figures: figures.iter().map(ToString::to_string).collect(),
            name,
            depth,
            share,
        };
        Self { columns: table.columns, subject: table.subject, rows: table.rows.into_iter().map(row).collect() }
    }
}

#[derive(Serialize)]
pub struct Model {
    header: Vec<String>,
    operations: Table,
    split: Table,
    points: Table,
    /// As in the `json` format.
    facts: results::Model,
}

impl Model {
    pub fn of(facts: results::Model) -> Self {
        Self {
            header: model::header(&facts),
            operations: model::operations(&facts, ROWS, PARTS).into(),
            split: model::split(&facts).into(),
            points: model::points(&facts, ROWS).into(),
            facts: results::Model { operations: Vec::new(), points: Vec::new(), ..facts },
        }
    }
}

#[derive(Serialize)]
pub struct Mpi {
    sentences: Vec<String>,
    tables: Vec<(&'static str, Table)>,
    notes: Vec<String>,
}

impl Mpi {
    pub fn of(profile: &Profile) -> Option<Self> {
        let mpi::Overview { sentences, tables, notes } = mpi::Overview::of(profile, ROWS)?;
        Some(Self { sentences, tables: tables.into_iter().map(|(title, it)| (title, it.into())).collect(), notes })
    }
}
