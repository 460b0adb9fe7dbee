//! Reads a Python program's variables from outside, as rules ask.

mod expression;

pub use expression::{Expression, SyntaxError};
