//! Findings about functions.

use itertools::Itertools;
use jiff::Timestamp;

use super::{Code, Finding};
use crate::control::cluster::figures::age;
use crate::control::functions::{FunctionStatus, FunctionView, Health};
use crate::defaults::Settings;
use crate::events::timestamp;

/// Evidence quotes at most this much of an error; the function's screen has it all.
const QUOTED_CHARACTERS: usize = 300;

pub(super) fn diagnose(view: &FunctionView, defaults: &Settings, now: Timestamp) -> Vec<Finding> {
    let trouble = match view.status.health {
        Health::Failing => Some(failing(&view.status)),
        Health::Stuck => stuck(&view.status, now),
        Health::Running | Health::Starting | Health::Stopped => None,
    };
    let about = |finding: Finding| Finding {
        function: Some(view.function.name.clone()),
        topic: finding.topic.or_else(|| view.function.config.input_topics().into_iter().next()),
        subscription: Some(view.function.config.subscription()),
        ..finding
    };
    trouble.into_iter().chain(behind(view, defaults)).map(about).collect()
}

fn failing(status: &FunctionStatus) -> Finding {
    let current = status.instances.iter().find_map(|instance| instance.error.as_deref());
    let error = current.or(status.latest_error().map(|failure| failure.text.as_str())).unwrap_or("no error was given");
    let evidence = format!("It makes no progress: {}", gist(error).chars().take(QUOTED_CHARACTERS).collect::<String>());
    let fix = "Read its errors and mend the cause. If one message is to blame, maxMessageRetries sets it aside.";
    Finding::new(Code::FunctionFailing, evidence, fix)
}

/// The line of a stack trace that says what went wrong: Python's is the last, and Java's the first.
pub fn gist(error: &str) -> &str {
    let mut unindented = error.lines().filter(|line| !line.is_empty() && !line.starts_with(char::is_whitespace));
    let line =
        if error.contains("Traceback (most recent call last)") { unindented.next_back() } else { unindented.next() };
    line.unwrap_or(error)
}

fn stuck(status: &FunctionStatus, now: Timestamp) -> Option<Finding> {
    let (instance, call) = status.instances.iter().find_map(|it| Some((it.id, it.stuck.as_ref()?)))?;
    let since = timestamp(call.since_ms * 1000);
    let evidence =
        format!("Instance {instance} has been in one call for {}, on message {}.", age(since, now), call.message_id);
    let fix = "Its stack shows what it waits for. Restarting it retries the message; timeoutMs bounds such calls.";
    Some(Finding {
        since: Some(since),
        topic: call.topic.parse().ok(),
        ..Finding::new(Code::FunctionStuck, evidence, fix)
    })
}

fn behind(view: &FunctionView, defaults: &Settings) -> Option<Finding> {
    let settings = &view.function.producer.settings;
    let differences = settings
        .behind(defaults)
        .into_iter()
        .map(|it| format!("{it} is {}, and the default is now {}", settings.values.get(it), defaults.get(it)))
        .join("; ");
    let fix = "Preview the change with `parkes plan`, then `parkes rollout`.";
    (!differences.is_empty()).then(|| Finding::new(Code::FunctionBehind, format!("Its {differences}."), fix))
}
