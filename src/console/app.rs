//! The console's state: which screens are open, what is laid over them, and the work they have asked for.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crossterm::event::Event;
use jiff::{SignedDuration, Timestamp};

use super::command::{Command, Group, Offer};
use super::jobs::{Jobs, Reply};
use super::prompt::{Prompt, Purpose};
use super::screen::{Context, Continuation, Effect, Screen};
use super::text::Line;
use super::theme::Tone;
use super::{Options, screens};
use crate::control::cluster::Summary;

const SUMMARY_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
const PATIENCE: SignedDuration = SignedDuration::from_secs(5);
const GREETING_TIME: SignedDuration = SignedDuration::from_secs(15);
const NOTICE_TIME: SignedDuration = SignedDuration::from_secs(6);

/// A screen, and how fresh its data is.
pub struct Page {
    pub id: u64,
    pub screen: Box<dyn Screen>,
    pub opened: Timestamp,
    /// Its first reads have yet to end.
    pub is_loading: bool,
    /// When it last asked for data; `None` when it should ask at once.
    asked: Option<Timestamp>,
    pub answered: Option<Timestamp>,
    /// Why the latest read of each name failed.
    pub errors: HashMap<&'static str, String>,
}

pub struct Confirmation {
    pub title: String,
    pub effect: Vec<Line>,
    pub then: Continuation,
}

pub enum Overlay {
    Prompt(Prompt),
    Confirm(Confirmation),
}

pub struct Notice {
    pub tone: Tone,
    pub text: String,
    until: Timestamp,
}

/// Something that only the terminal can do.
#[derive(Debug, PartialEq)]
pub enum Request {
    Quit,
    Suspend,
    Copy(String),
}

pub struct App {
    pub(super) options: Options,
    pub(super) now: Timestamp,
    /// The main screen that is open, and the screens opened from it.
    pub(super) tab: Command,
    pub(super) pages: Vec<Page>,
    /// Main screens keep their filter, selection and edits while another one is open.
    parked: HashMap<Command, Page>,
    pages_opened: u64,
    pub(super) overlay: Option<Overlay>,
    pub(super) notice: Option<Notice>,
    pub(super) summary: Option<Summary>,
    summary_error: Option<String>,
    summary_asked: Timestamp,
    pub(super) summary_answered: Timestamp,
    pub(super) jobs: Jobs,
    /// Keys that wait for data.
    pub(super) held: VecDeque<Event>,
    pub(super) requests: Vec<Request>,
    pub(super) changed: bool,
}

impl App {
    pub fn new(options: Options, now: Timestamp) -> Self {
        let mut app = Self {
            tab: options.screen,
            options,
            now,
            pages: Vec::new(),
            parked: HashMap::new(),
            pages_opened: 0,
            overlay: None,
            notice: None,
            summary: None,
            summary_error: None,
            summary_asked: Timestamp::UNIX_EPOCH,
            summary_answered: now,
            jobs: Jobs::default(),
            held: VecDeque::new(),
            requests: Vec::new(),
            changed: true,
        };
        app.go(app.tab, None);
        app.notice =
            app.options.greeting.take().map(|text| Notice { tone: Tone::Accent, text, until: now + GREETING_TIME });
        app
    }

    pub(super) fn page(&self) -> &Page {
        self.pages.last().expect("the main screen is never closed")
    }

    fn page_mut(&mut self) -> &mut Page {
        self.pages.last_mut().expect("the main screen is never closed")
    }

    /// What the open screen offers, with changes disabled in a read-only console.
    pub(super) fn offers(&self) -> Vec<Offer> {
        let refuse = |offer: Offer| {
            let changes = offer.command.group() == Group::Changing;
            offer.unless(changes && self.options.read_only, "This console is read-only.")
        };
        self.page().screen.offers().into_iter().map(refuse).collect()
    }

    /// Why the cluster is not being heard from, if it is not.
    pub(super) fn silence(&self) -> Option<&str> {
        let overdue = self.now.duration_since(self.summary_answered) > PATIENCE;
        self.summary_error.as_deref().or(overdue.then_some("no answer yet"))
    }

    /// Starts the reads that are due, and returns how long there is until the next.
    pub fn tick(&mut self, now: Timestamp) -> Duration {
        self.now = now;
        self.note_loaded();
        self.catch_up();
        self.changed |= self.notice.take_if(|notice| notice.until <= now).is_some();
        // Absolute, so that a clock set back does not stop the refreshing.
        let since = |then: Timestamp| now.duration_since(then).abs();
        if since(self.summary_asked) >= SUMMARY_INTERVAL {
            self.summary_asked = now;
            self.jobs.load_summary();
            self.changed |= self.silence().is_some() || self.page().is_loading;
        }
        let interval = self.page().screen.refresh_interval();
        if self.page().asked.is_none_or(|asked| since(asked).unsigned_abs() >= interval) {
            self.page_mut().asked = Some(now);
            self.with_screen(|screen, cx| {
                cx.unchanged();
                screen.refresh(cx);
            });
            // A screen that reads nothing has no reply to wake the keys that wait for it.
            if self.note_loaded() {
                return Duration::ZERO;
            }
        }
        let waited = self.page().asked.map_or(interval, |asked| since(asked).unsigned_abs());
        interval.saturating_sub(waited).min((SUMMARY_INTERVAL - since(self.summary_asked)).unsigned_abs())
    }

    /// Returns whether the open screen's first reads have just ended.
    fn note_loaded(&mut self) -> bool {
        let page = self.page();
        let has_ended = page.is_loading && page.asked.is_some() && !self.jobs.is_loading(page.id);
        self.page_mut().is_loading &= !has_ended;
        self.changed |= has_ended;
        has_ended
    }

    pub fn receive(&mut self, reply: Reply) {
        self.jobs.finished(&reply);
        match reply {
            Reply::Summary(Ok(summary)) => {
                (self.summary, self.summary_error, self.summary_answered) = (Some(summary), None, self.now);
                self.changed = true;
            }
            Reply::Summary(Err(error)) => {
                self.summary_error = Some(error);
                self.changed = true;
            }
            Reply::Acted(Ok(then)) => self.with_screen(then),
            Reply::Acted(Err(error)) => self.notify(Tone::Bad, error),
            Reply::Clients { count, then } => self.leave_unless_used(then, count),
            Reply::Loaded { page, name, result } => self.loaded(page, name, result),
        }
    }

    fn loaded(&mut self, id: u64, name: &'static str, result: Result<Continuation, String>) {
        let Some(page) = self.pages.iter_mut().chain(self.parked.values_mut()).find(|page| page.id == id) else {
            return;
        };
        let mut cx = Context::new(self.now);
        match result {
            Ok(then) => {
                self.changed |= page.errors.remove(name).is_some();
                page.answered = Some(self.now);
                then(page.screen.as_mut(), &mut cx);
            }
            Err(error) => drop(page.errors.insert(name, error)),
        }
        self.apply(id, cx);
    }

    pub(super) fn with_screen<T>(&mut self, update: impl FnOnce(&mut dyn Screen, &mut Context) -> T) -> T {
        let mut cx = Context::new(self.now);
        let page = self.page_mut();
        let (id, result) = (page.id, update(page.screen.as_mut(), &mut cx));
        self.apply(id, cx);
        result
    }

    fn apply(&mut self, page: u64, cx: Context) {
        self.changed |= cx.changed;
        for effect in cx.effects {
            match effect {
                Effect::Load(name, work) => self.jobs.load(page, name, work),
                Effect::Act(work) => self.jobs.act(work),
                Effect::Open(screen) => self.open(screen),
                Effect::Go(screen, filter) => self.go(screen, filter.as_deref()),
                Effect::Notice(tone, text) => self.notify(tone, text),
                Effect::Ask { question, suggested, answer, live } => {
                    let purpose = Purpose::Answer { answer, before: live.then(|| suggested.clone()) };
                    self.overlay = Some(Overlay::Prompt(Prompt::new(question, suggested, purpose)));
                }
                Effect::Confirm { title, effect, then } => {
                    self.overlay = Some(Overlay::Confirm(Confirmation { title, effect, then }));
                }
                Effect::Refresh => self.refresh(),
                Effect::Terminal(request) => self.requests.push(request),
            }
        }
    }

    pub(super) fn notify(&mut self, tone: Tone, text: impl Into<String>) {
        // A failure stays until the next key.
        let until = if tone == Tone::Bad { Timestamp::MAX } else { self.now + NOTICE_TIME };
        self.notice = Some(Notice { tone, text: text.into(), until });
        self.changed = true;
    }

    pub(super) fn open(&mut self, screen: Box<dyn Screen>) {
        self.pages_opened += 1;
        self.pages.push(Page {
            id: self.pages_opened,
            screen,
            opened: self.now,
            is_loading: true,
            asked: None,
            answered: None,
            errors: HashMap::new(),
        });
        // Whatever was being asked was about the screen underneath.
        self.overlay = None;
    }

    pub(super) fn go(&mut self, tab: Command, filter: Option<&str>) {
        let Some(fresh) = screens::main_screen(tab) else { return };
        self.parked
            .extend(self.pages.drain(..).next().filter(|page| page.screen.is_kept()).map(|page| (self.tab, page)));
        (self.tab, self.overlay) = (tab, None);
        match self.parked.remove(&tab) {
            Some(page) => self.pages.push(page),
            None => self.open(fresh),
        }
        self.refresh();
        if let Some(Err(fault)) = filter.map(|filter| self.with_screen(|screen, cx| screen.set_filter(filter, cx))) {
            self.notify(Tone::Bad, fault.message);
        }
    }

    pub(super) fn back(&mut self) {
        if self.pages.len() > 1 {
            self.pages.pop();
            self.overlay = None;
            self.refresh();
        }
    }

    fn refresh(&mut self) {
        self.page_mut().asked = None;
    }
}
