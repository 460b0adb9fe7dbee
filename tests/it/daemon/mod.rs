//! `ps` and `daemon`. Each test has a pid namespace of its own, in which they can find nothing but its targets.

mod finding;
mod harm;
mod harness;
mod listener;
mod safety;
mod settings;
mod store;
