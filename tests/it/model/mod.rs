//! Labels and the model report.

mod examples;
mod harness;
mod made_up;
mod mesa;
mod rules;
mod several;
mod steps;
mod workloads;
