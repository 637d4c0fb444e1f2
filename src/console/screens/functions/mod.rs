//! Which function is the bottleneck, and what is it doing?

mod actions;
mod function;
mod graph;
mod tree;

pub use self::function::FunctionScreen;
pub use self::graph::GraphScreen;
use crate::console::screens::changes::SETTING;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::functions::{Function, Health};
use crate::defaults::Setting;

impl From<Health> for Tone {
    fn from(health: Health) -> Self {
        match health {
            Health::Running => Self::Good,
            Health::Starting => Self::Accent,
            Health::Stopped => Self::Muted,
            Health::Failing | Health::Stuck => Self::Bad,
        }
    }
}

/// The seven settings, each with its origin.
fn merged_config(function: &Function) -> impl Iterator<Item = Line> {
    Setting::ALL.iter().map(|setting| {
        let (value, origin) = function.producer.settings.get(*setting);
        line(Tone::Muted, setting)
            .padded(SETTING)
            .and(Tone::Plain, value)
            .padded(SETTING + 21)
            .and(origin.into(), origin)
    })
}

/// Its runtime and its code.
fn code(function: &Function) -> String {
    let config = &function.config;
    match (&config.builtin, config.runtime) {
        (Some(builtin), _) => format!("built-in {builtin}"),
        (None, runtime) => {
            format!(
                "{} {}",
                runtime.map(|it| it.to_string()).unwrap_or_default(),
                config.class_name.as_deref().unwrap_or_default()
            )
        }
    }
}
