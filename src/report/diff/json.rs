//! The differences, for programs.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::{Basis, Diff, Side};

/// Writes what the tables have, in full.
pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    let side = |side: &Side| {
        json!({
            "name": side.name,
            "rate_hz": side.profile.rate_hz(),
            "duration_s": side.profile.duration_s(),
            "samples": side.calls.ticks(),
            "steps": side.steps,
            "notices": side.profile.notices(),
        })
    };
    let document = json!({
        "version": 1,
        "basis": diff.basis,
        "before": side(&diff.before),
        "after": side(&diff.after),
        "step": (diff.basis == Basis::SecondsPerStep).then(|| diff.whole()),
        "operations": diff.operations(),
        "functions": diff.functions(),
    });
    serde_json::to_writer_pretty(&mut *out, &document)?;
    Ok(writeln!(out)?)
}
