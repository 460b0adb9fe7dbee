//! `json`: the tables, for programs.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::Report;
use crate::model::results::Model;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    engine: Option<String>,
    rate_hz: Option<f64>,
    duration_s: Option<f64>,
    samples: u64,
    lost: &'a BTreeMap<String, u64>,
    notices: &'a [String],
    functions: Vec<Function<'a>>,
    models: Vec<Model>,
    mpi: Option<crate::mpi::Summary>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let (profile, frames) = (report.profile, report.calls.by_cost());
    let document = Document {
        version: 1,
        engine: profile.engine(),
        rate_hz: profile.rate_hz(),
        duration_s: profile.duration_s(),
        samples: report.calls.ticks(),
        lost: profile.lost(),
        notices: profile.notices(),
        functions: frames.iter().map(|it| Function { name: &it.text, own: it.own, total: it.total }).collect(),
        models: profile.analyses().model.models_with_steps(),
        mpi: profile.analyses().mpi.summary(),
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    Ok(writeln!(out)?)
}
