//! The options that every command with a view shares.
