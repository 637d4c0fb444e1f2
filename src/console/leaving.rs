//! Quitting and suspending. Both take an embedded broker along, so its clients are counted first.

use super::app::{App, Confirmation, Overlay, Request};
use super::screen::{Continuation, Effect};
use super::text::line;
use super::theme::Tone;
use crate::control::cluster::figures::counted;

impl App {
    pub(super) fn leave(&mut self, request: Request) {
        if self.options.embeds_broker { self.jobs.count_clients(request) } else { self.requests.push(request) }
    }

    /// `clients` is `None` if the broker would not say.
    pub(super) fn leave_unless_used(&mut self, request: Request, clients: Option<u64>) {
        let clients = match clients {
            Some(0) => return self.requests.push(request),
            Some(clients) => counted(clients, "client connection"),
            None => "every client connection".into(),
        };
        let (title, harm, comfort) = match request {
            Request::Suspend => ("Suspend the broker too?", "Suspending stalls", "It goes on when you run `fg`."),
            _ => ("Quit and stop the broker?", "Quitting closes", "Messages, functions and history are kept."),
        };
        let effect = vec![
            line(Tone::Plain, format!("The broker runs inside this console. {harm} {clients}.")),
            line(Tone::Plain, comfort),
            line(Tone::Muted, "For a broker that outlives its console, run `parkes serve`, then `parkes`."),
        ];
        let then: Continuation = Box::new(|_, cx| cx.effects.push(Effect::Terminal(request)));
        self.overlay = Some(Overlay::Confirm(Confirmation { title: title.into(), effect, then }));
        self.changed = true;
    }
}
