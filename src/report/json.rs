//! `json`: the tables, for programs.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::Report;
use crate::model::Comparison;
use crate::model::results::{Model, Operation, Step};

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
    models: &'a [Model],
    mpi: Option<crate::mpi::Summary>,
    #[serde(flatten)]
    sizes: Option<Comparison>,
    #[serde(flatten)]
    counted: Option<Counted<'a>>,
}

/// The model that was counted, again at the top, where programs written for `modelly.profile` look.
#[derive(Serialize)]
struct Counted<'a> {
    model: &'a str,
    sample_every: u64,
    profiled_wall_s: f64,
    operations: &'a [Operation],
    steps: &'a [Step],
    hints: &'a [String],
}

impl<'a> Counted<'a> {
    fn of(counted: &'a Model) -> Option<Self> {
        let Model { model, operations, steps, hints, .. } = counted;
        let (sample_every, profiled_wall_s) = (counted.sample_every?, counted.profiled_wall_s);
        Some(Self { model, sample_every, profiled_wall_s, operations, steps, hints })
    }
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
    let (models, sizes) = (profile.analyses().model.models_with_steps(), profile.analyses().model.sizes());
    let document = Document {
        version: 1,
        engine: profile.engine(),
        rate_hz: profile.rate_hz(),
        duration_s: profile.duration_s(),
        samples: report.calls.ticks(),
        lost: profile.lost(),
        notices: profile.notices(),
        functions: frames.iter().map(|it| Function { name: &it.text, own: it.own, total: it.total }).collect(),
        models: &models,
        mpi: profile.analyses().mpi.summary(),
        counted: models.first().filter(|_| sizes.is_none()).and_then(Counted::of),
        sizes,
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    Ok(writeln!(out)?)
}
