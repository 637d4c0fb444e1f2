//! What a screen is, and the effects that it can ask for. A screen never waits and never touches the terminal.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use ratatui::layout::Rect;

use super::app::Request;
use super::canvas::{Canvas, Click};
use super::command::{Command, Offer};
use super::text::Line;
use super::theme::Tone;
use crate::control::Control;

pub trait Screen: Any + Send {
    /// This screen's part of the breadcrumbs.
    fn title(&self) -> String;

    /// The commands that it takes now, most useful first.
    fn offers(&self) -> Vec<Offer>;

    /// Asks for fresh data.
    fn refresh(&mut self, _cx: &mut Context) {}

    fn refresh_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// Whether a main screen is left as it is while another is open. Otherwise it opens afresh.
    fn is_kept(&self) -> bool {
        true
    }

    fn update(&mut self, command: Command, cx: &mut Context);

    fn click(&mut self, _click: Click, _cx: &mut Context) {}

    fn view(&self, canvas: &mut Canvas, area: Rect);

    /// The filter in force, for a screen that has one.
    fn filter(&self) -> Option<&str> {
        None
    }

    /// Called for each keystroke in the filter. A filter with a fault leaves the previous one in force.
    fn set_filter(&mut self, _text: &str, _cx: &mut Context) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether a filter ends in what may be the start of a keyword, and so waits for more or for Enter.
    fn is_unfinished(&self, _text: &str) -> bool {
        false
    }

    /// Ways to go on with a filter typed up to `text`.
    fn complete(&self, _text: &str) -> Vec<Suggestion> {
        Vec::new()
    }

    /// The selection, as text for the clipboard.
    fn copy(&self) -> Option<String> {
        None
    }

    /// Everything that the screen shows, as data.
    fn export(&self) -> serde_json::Value;
}

/// What is wrong with typed text, and at which character.
#[derive(Debug, Clone)]
pub struct Fault {
    pub column: usize,
    pub message: String,
}

#[derive(Debug, Clone)]
pub struct Suggestion {
    /// The whole input once the suggestion is taken.
    pub text: String,
    pub label: String,
    pub help: String,
}

/// What to do with a screen once something slow has finished, or the operator has answered.
pub type Continuation = Box<dyn FnOnce(&mut dyn Screen, &mut Context) + Send>;
pub type Answer = Box<dyn Fn(&mut dyn Screen, &str, &mut Context) -> Result<(), String> + Send>;
pub type Work = Box<dyn FnOnce(Arc<dyn Control>) -> BoxFuture<'static, Result<Continuation, String>> + Send>;

pub enum Effect {
    /// A read. At most one runs for each name, and the newest replaces one that is waiting.
    Load(&'static str, Work),
    /// A request of the operator's. Each one runs, and its failure is reported.
    Act(Work),
    Open(Box<dyn Screen>),
    /// Opens one of the main screens, with a filter.
    Go(Command, Option<String>),
    Notice(Tone, String),
    /// A `live` answer is given at each keystroke, and the suggested one again on Esc.
    Ask {
        question: String,
        suggested: String,
        answer: Answer,
        live: bool,
    },
    Confirm {
        title: String,
        effect: Vec<Line>,
        then: Continuation,
    },
    Refresh,
    Terminal(Request),
}

pub struct Context {
    pub now: Timestamp,
    pub(super) effects: Vec<Effect>,
    /// Whether the frame must be drawn again.
    pub(super) changed: bool,
}

impl Context {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { now, effects: Vec::new(), changed: true }
    }

    /// Reads from the cluster off the draw loop, then hands the result to the screen that asked.
    pub fn load<S: Screen, T: Send + 'static, E: Display, F: Future<Output = Result<T, E>> + Send + 'static>(
        &mut self,
        name: &'static str,
        request: impl FnOnce(Arc<dyn Control>) -> F + Send + 'static,
        then: impl FnOnce(&mut S, T, &mut Context) + Send + 'static,
    ) {
        self.effects.push(Effect::Load(name, work(request, then)));
    }

    /// Carries out a request of the operator's, then goes on with its result.
    pub fn request<T: Send + 'static, E: Display, F: Future<Output = Result<T, E>> + Send + 'static>(
        &mut self,
        request: impl FnOnce(Arc<dyn Control>) -> F + Send + 'static,
        then: impl FnOnce(T, &mut Context) + Send + 'static,
    ) {
        self.effects.push(Effect::Act(Box::new(|control| {
            let resume = |value| Box::new(|_: &mut dyn Screen, cx: &mut Context| then(value, cx)) as Continuation;
            request(control).map(|result| result.map(resume).map_err(|error| error.to_string())).boxed()
        })));
    }

    /// Changes the cluster, and says `done` when that has worked.
    pub fn act<T: Send + 'static, E: Display, F: Future<Output = Result<T, E>> + Send + 'static>(
        &mut self,
        done: String,
        request: impl FnOnce(Arc<dyn Control>) -> F + Send + 'static,
    ) {
        self.request(request, |_, cx| {
            cx.notice(Tone::Good, done);
            cx.refresh();
        });
    }

    /// Asks for a line of text. The question stays open while `answer` refuses it.
    pub fn ask(
        &mut self,
        question: impl Display,
        suggested: impl Display,
        answer: impl Fn(&str, &mut Context) -> Result<(), String> + Send + 'static,
    ) {
        let answer: Answer = Box::new(move |_, text, cx| answer(text, cx));
        let (question, suggested) = (question.to_string(), suggested.to_string());
        self.effects.push(Effect::Ask { question, suggested, answer, live: false });
    }

    /// Edits a value of the screen's, which follows the typing.
    pub fn edit<S: Screen>(
        &mut self,
        question: impl Display,
        suggested: impl Display,
        answer: impl Fn(&mut S, &str, &mut Context) -> Result<(), String> + Send + 'static,
    ) {
        let answer: Answer = Box::new(move |screen, text, cx| cast(screen).map_or(Ok(()), |it| answer(it, text, cx)));
        let (question, suggested) = (question.to_string(), suggested.to_string());
        self.effects.push(Effect::Ask { question, suggested, answer, live: true });
    }

    /// States an effect and asks whether to go ahead. `then` holds its own target, whatever the table does meanwhile.
    pub fn confirm(&mut self, title: String, effect: Vec<Line>, then: impl FnOnce(&mut Context) + Send + 'static) {
        self.effects.push(Effect::Confirm { title, effect, then: Box::new(|_, cx| then(cx)) });
    }

    pub fn open(&mut self, screen: impl Screen) {
        self.effects.push(Effect::Open(Box::new(screen)));
    }

    pub fn go(&mut self, screen: Command, filter: Option<String>) {
        self.effects.push(Effect::Go(screen, filter));
    }

    pub fn notice(&mut self, tone: Tone, text: impl Display) {
        self.effects.push(Effect::Notice(tone, text.to_string()));
    }

    pub fn refresh(&mut self) {
        self.effects.push(Effect::Refresh);
    }

    /// Says that a reply brought nothing new, which spares a frame.
    pub fn unchanged(&mut self) {
        self.changed = false;
    }
}

fn cast<S: Screen>(screen: &mut dyn Screen) -> Option<&mut S> {
    (screen as &mut dyn Any).downcast_mut()
}

fn work<S: Screen, T: Send + 'static, E: Display, F: Future<Output = Result<T, E>> + Send + 'static>(
    request: impl FnOnce(Arc<dyn Control>) -> F + Send + 'static,
    then: impl FnOnce(&mut S, T, &mut Context) + Send + 'static,
) -> Work {
    let resume = |value| -> Continuation {
        Box::new(|screen, cx| {
            if let Some(screen) = cast(screen) {
                then(screen, value, cx);
            }
        })
    };
    Box::new(|control| request(control).map(|result| result.map(resume).map_err(|error| error.to_string())).boxed())
}
