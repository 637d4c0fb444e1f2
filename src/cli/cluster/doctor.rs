//! `parkes doctor`.

use itertools::Itertools;
use serde::Serialize;

use crate::cli::{Context, Exit, Result};
use crate::control::cluster::Finding;
use crate::control::printable;

#[derive(Serialize)]
struct Report {
    findings: Vec<Finding>,
    /// What could not be looked at.
    notes: Vec<String>,
}

pub(super) async fn run(context: &Context) -> Result<Exit> {
    let control = context.control().await?;
    let report = Report { findings: control.findings().await?, notes: control.overview().await?.notes };
    context.print(&report, |report| {
        let findings = match &report.findings[..] {
            [] => "Nothing needs attention.".into(),
            findings => findings.iter().map(describe).join("\n\n"),
        };
        let notes = report.notes.iter().map(|note| format!("note: {}", printable(note))).join("\n");
        if notes.is_empty() { findings } else { format!("{findings}\n\n{notes}") }
    })?;
    Ok(if report.findings.is_empty() { Exit::Done } else { Exit::Findings })
}

fn describe(finding: &Finding) -> String {
    let Finding { severity, code, evidence, fix, .. } = finding;
    let since = finding.since.map(|since| format!(", since {since:.0}")).unwrap_or_default();
    let lines = [
        format!("{severity}: {code} at {}{since}", finding.place()),
        format!("  why: {evidence}"),
        format!("  fix: {fix}"),
    ];
    lines.iter().map(|line| printable(line)).join("\n")
}
