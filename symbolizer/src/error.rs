//! What can go wrong with a file, and the one warning that comes of it.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("damaged ELF ({0})")]
    Elf(#[from] object::Error),
    #[error("damaged DWARF ({0})")]
    Dwarf(#[from] gimli::Error),
    #[error("{0}")]
    Invalid(&'static str),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Keeps the first problem met. Later ones mostly follow from it.
#[derive(Default)]
pub struct Warning {
    raised: Cell<bool>,
    text: RefCell<Option<String>>,
}

impl Warning {
    pub fn raise(&self, problem: impl Display) {
        if !self.raised.replace(true) {
            self.text.replace(Some(problem.to_string()));
        }
    }

    /// The value, or nothing and a warning.
    pub fn check<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.raise(error)).ok()
    }

    pub fn take(&self) -> Option<String> {
        self.text.take()
    }
}
