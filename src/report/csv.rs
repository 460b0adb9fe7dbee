//! `csv`: a row for each sampled step and for each operation in it, in the columns of `modelly.profile`.

use std::borrow::Cow;
use std::io::Write;

use anyhow::{Result, ensure};

use super::Report;
use super::model::NO_MODEL;

const COLUMNS: [&str; 11] =
    ["step", "time", "kind", "owner", "name", "calls", "agents", "wall_s", "cpu_s", "births", "deaths"];

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    if let Some(comparison) = report.profile.analyses().model.sizes() {
        return super::sizes::write_csv(&comparison, out);
    }
    let mut models = report.profile.analyses().model.models_with_steps();
    // Nothing in a row would tell a counted model's steps from those sampled beside it, as in its workers.
    if models.iter().any(|model| model.sample_every.is_some()) {
        models.retain(|model| model.sample_every.is_some());
    }
    ensure!(!models.is_empty(), NO_MODEL);
    ensure!(models.iter().any(|model| !model.steps.is_empty()), "csv has a row for each step, and no step was counted");
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    csv.write_record(COLUMNS)?;
    let nothing = None::<u64>;
    for model in &models {
        for step in &model.steps {
            let (number, time) = (step.step, step.time);
            let (what, times) = (("step", as_text(&model.model), "step"), (rounded(step.wall_s), rounded(step.cpu_s)));
            csv.serialize((number, time, what, 1, step.agents, times, step.births, step.deaths))?;
            for it in &step.operations {
                let what = (as_text(&it.kind), as_text(&it.owner), as_text(&it.name));
                let times = (rounded(it.wall_s), rounded(it.cpu_s));
                csv.serialize((number, time, what, it.calls, it.agents, times, nothing, nothing))?;
            }
        }
    }
    Ok(csv.flush()?)
}

/// To the nanosecond, without the digits that adding leaves behind.
fn rounded(seconds: Option<f64>) -> Option<f64> {
    seconds.map(|seconds| (seconds * 1e9).round() / 1e9)
}

/// A name that a spreadsheet would run as a formula gets a quote in front.
pub(super) fn as_text(name: &str) -> Cow<'_, str> {
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}").into() } else { name.into() }
}
