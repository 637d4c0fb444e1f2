//! What can be done to a function, from either of its screens.

use crate::console::command::{Command, Offer};
use crate::console::screen::Context;
use crate::console::text::line;
use crate::console::theme::Tone;
use crate::control::cluster::figures::counted;
use crate::control::functions::{Blob, FunctionConfig, FunctionName, FunctionView, Health, Operation, Trigger};
use crate::defaults::Precedence;
use crate::events::filter::{Field, term};

/// A notice quotes this much of a triggered call's result.
const RESULT_CHARACTERS: usize = 600;

pub fn offers(view: Option<&FunctionView>) -> Vec<Offer> {
    let stopped = view.is_some_and(|view| view.status.health == Health::Stopped);
    let offers = [
        if stopped { Command::Start.offer("start") } else { Command::Stop.offer("stop") },
        Command::Restart.offer("restart"),
        Command::Scale.offer("scale"),
        Command::Trigger.offer("trigger").unless(stopped, "It is stopped. Start it first."),
        Command::Delete.offer("delete"),
    ];
    offers.into_iter().map(|offer| offer.unless(view.is_none(), "Select a function first.")).collect()
}

/// Returns whether `command` was one of these.
pub fn act(command: Command, view: &FunctionView, cx: &mut Context) -> bool {
    let (name, short) = (view.function.name.clone(), view.function.name.short());
    let effect = |text: &str| vec![line(Tone::Plain, text)];
    match command {
        Command::Watch => cx.go(Command::Traffic, Some(term(Field::Function, &name.to_string()))),
        Command::Start => operate(name, Operation::Start, "Started", cx),
        Command::Stop => {
            let effect = effect("Its input piles up as a backlog until it is started again.");
            cx.confirm(format!("Stop {short}?"), effect, |cx| operate(name, Operation::Stop, "Stopped", cx));
        }
        Command::Restart => {
            let effect = effect("Every instance starts afresh, and is given again the inputs that it had not acked.");
            cx.confirm(format!("Restart {short}?"), effect, |cx| operate(name, Operation::Restart, "Restarted", cx));
        }
        Command::Delete => {
            let effect = vec![line(Tone::Bad, "Its code, config and state are deleted for good. Its topics stay.")];
            cx.confirm(format!("Delete {short}?"), effect, move |cx| {
                cx.act(format!("Deleted {short}."), async |control| control.delete_function(name).await);
            });
        }
        Command::Scale => {
            cx.ask(format!("How many instances of {short}?"), view.function.config.parallelism(), move |text, cx| {
                let instances: u16 = text.parse().ok().filter(|it| *it > 0).ok_or("give a whole number above 0")?;
                let mut patch = FunctionConfig { parallelism: Some(instances.into()), ..FunctionConfig::default() };
                patch.set_name(&name);
                let done = format!("{short} now has {}.", counted(instances.into(), "instance"));
                cx.act(done, async |control| control.update_function(patch, None, Precedence::Existing).await);
                Ok(())
            })
        }
        Command::Trigger => {
            let topic = view.function.config.input_topics().into_iter().next();
            let input = topic.as_ref().map_or("its input", |topic| topic.short());
            cx.ask(format!("Message for {short}. It is really published, to {input}."), "", move |text, cx| {
                let (name, trigger) = (name.clone(), Trigger { topic: topic.clone(), payload: Blob(text.into()) });
                cx.request(async |control| control.trigger_function(name, trigger).await, show_result);
                Ok(())
            });
        }
        _ => return false,
    }
    true
}

fn operate(name: FunctionName, operation: Operation, done: &str, cx: &mut Context) {
    cx.act(format!("{done} {}.", name.short()), async move |control| {
        control.operate_function(name, operation, None).await
    });
}

fn show_result(result: Option<Blob>, cx: &mut Context) {
    let text = result.map_or("nothing".into(), |Blob(bytes)| {
        String::from_utf8_lossy(&bytes).chars().take(RESULT_CHARACTERS).collect::<String>()
    });
    cx.notice(Tone::Good, format!("It returned {text}"));
}
