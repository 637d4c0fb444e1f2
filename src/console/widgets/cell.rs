//! A value in a table: how it reads, and how it sorts.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::Timestamp;

use crate::console::canvas::Canvas;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::cluster::{Flow, figures};

pub enum Value<'a> {
    Text(Cow<'a, str>),
    Count(u64),
    /// Shown in full.
    Integer(i64),
    /// A rate or a ratio.
    Amount(f64),
    Bytes(u64),
    Seconds(f64),
    /// How long ago something happened.
    Age(Timestamp),
    Time(Timestamp),
    /// Drawn by the screen itself.
    Drawn(Line),
    /// Does not apply, or is not known.
    Missing,
}

pub struct Cell<'a> {
    value: Value<'a>,
    tone: Tone,
}

impl<'a> From<Value<'a>> for Cell<'a> {
    fn from(value: Value<'a>) -> Self {
        Self { value, tone: Tone::Plain }
    }
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Value::Text(text.into()).into()
    }

    pub fn count(count: u64) -> Self {
        Value::Count(count).into()
    }

    pub fn amount(amount: f64) -> Self {
        Value::Amount(amount).into()
    }

    pub fn bytes(bytes: u64) -> Self {
        Value::Bytes(bytes).into()
    }

    pub fn rate(flow: Flow) -> Self {
        Self::maybe(flow.known_rate().map(Value::Amount))
    }

    pub fn byte_rate(flow: Flow) -> Self {
        Self::maybe(flow.known_rate().map(|rate| Value::Bytes(rate as u64)))
    }

    pub fn total(flow: Flow) -> Self {
        Self::maybe(flow.known_total().map(Value::Count))
    }

    pub fn only_if(self, known: bool) -> Self {
        if known { self } else { Value::Missing.into() }
    }

    pub fn age(since: Option<Timestamp>) -> Self {
        Self::maybe(since.map(Value::Age))
    }

    pub fn maybe(value: Option<Value<'a>>) -> Self {
        value.unwrap_or(Value::Missing).into()
    }

    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    pub fn toned_if(self, condition: bool, tone: Tone) -> Self {
        if condition { self.toned(tone) } else { self }
    }

    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        match &self.value {
            Value::Text(text) => Some(text.as_ref().into()),
            Value::Drawn(line) => Some(line.plain().into()),
            _ => None,
        }
    }

    fn magnitude(&self) -> f64 {
        match self.value {
            Value::Count(count) | Value::Bytes(count) => count as f64,
            Value::Integer(integer) => integer as f64,
            Value::Amount(amount) | Value::Seconds(amount) => amount,
            Value::Age(since) => -(since.as_millisecond() as f64),
            Value::Time(time) => time.as_millisecond() as f64,
            Value::Text(_) | Value::Drawn(_) | Value::Missing => f64::MIN,
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.magnitude().total_cmp(&other.magnitude()).then_with(|| self.as_text().cmp(&other.as_text()))
    }

    pub fn into_line(self, canvas: &Canvas) -> Line {
        // Zeroes recede, so that the eye finds what is moving.
        let tone = if self.magnitude() == 0.0 && self.tone == Tone::Plain { Tone::Muted } else { self.tone };
        match self.value {
            Value::Text(text) => line(tone, text),
            Value::Count(count) => line(tone, figures::count(count)),
            Value::Integer(integer) => line(tone, integer),
            Value::Amount(amount) => line(tone, figures::amount(amount)),
            Value::Bytes(bytes) => line(tone, figures::bytes(bytes)),
            Value::Seconds(seconds) => line(tone, figures::seconds(seconds)),
            Value::Age(since) => line(tone, figures::age(since, canvas.now)),
            Value::Time(time) => line(tone, canvas.precise_time(time)),
            Value::Drawn(line) => line,
            Value::Missing => line(Tone::Muted, "–"),
        }
    }
}
