//! `parkes doctor`.

use itertools::Itertools;
use serde::Serialize;

use crate::cli::{Context, Exit, Result};
use crate::control::cluster::Finding;
use crate::control::printable;

#[derive(Serialize)]
struct Report {
    findings: Vec<Finding>,
}

pub(super) async fn run(context: &Context) -> Result<Exit> {
    let report = Report { findings: context.control().await?.findings().await? };
    context.print(&report, |report| match &report.findings[..] {
        [] => "Nothing needs attention.".into(),
        findings => findings.iter().map(describe).join("\n\n"),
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
