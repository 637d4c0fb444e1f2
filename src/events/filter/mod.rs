//! The filter language, as in `kind == message_acked and topic ~ "orders"`.
//!
//! A filter is judged in steps, each with more facts: an event's kind and names, then its numbers, then what the log
//! says of each message. Until the facts suffice, the verdict is `Maybe`.

mod complete;
mod field;
mod figures;
mod lexer;
mod parser;
mod term;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use unicode_width::UnicodeWidthStr;

pub use complete::{Candidate, Completion, complete};
pub use field::Field;
pub(super) use figures::{Figures, Key};
pub use lexer::quote;
use term::Term;

use super::event::{Event, Kind};
use super::note::{Actor, Names};
use crate::wire::TopicName;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("column {column} of the filter: {message}")]
pub struct FilterError {
    pub message: String,
    /// The bytes at fault; empty when something is missing.
    pub span: Range<usize>,
    /// Where the span starts, in characters from 1.
    pub column: usize,
}

impl FilterError {
    fn new(text: &str, span: Range<usize>, message: String) -> Self {
        Self { message, column: text[..span.start].chars().count() + 1, span }
    }

    /// A line to print under `text`, with `^` below the fault.
    pub fn pointer(&self, text: &str) -> String {
        let width = |range: Range<usize>| text.get(range).unwrap_or_default().width();
        " ".repeat(width(0..self.span.start)) + &"^".repeat(width(self.span.clone()).max(1))
    }
}

/// A filter that picks events whose `field` is `value`.
pub fn term(field: Field, value: &str) -> String {
    format!("{field} == {}", quote(value))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Verdict {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

#[derive(Debug, Clone)]
enum Expression {
    Term(usize),
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
}

impl Expression {
    fn judge(&self, term: &impl Fn(usize) -> Verdict) -> Verdict {
        match self {
            Self::Term(index) => term(*index),
            Self::Not(inner) => match inner.judge(term) {
                Verdict::Maybe => Verdict::Maybe,
                settled => (settled == Verdict::No).into(),
            },
            Self::All(parts) => parts.iter().map(|part| part.judge(term)).min().unwrap_or(Verdict::Yes),
            Self::Any(parts) => parts.iter().map(|part| part.judge(term)).max().unwrap_or(Verdict::No),
        }
    }
}

/// What a filter made of an event's kind and names.
#[derive(Debug, Clone, Copy)]
pub(super) struct Heading {
    /// A bit for each term that holds.
    holds: u64,
    pub verdict: Verdict,
}

/// The default, like the empty text, passes everything.
#[derive(Debug, Clone)]
pub struct Filter {
    expression: Expression,
    terms: Vec<Term>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { expression: Expression::All(Vec::new()), terms: Vec::new() }
    }
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        parser::parse(text).map(|(expression, terms)| Self { expression, terms })
    }

    /// `Maybe` when only part of a run matches, or when the answer lies in the log.
    pub fn judge_event(&self, event: &Event) -> Verdict {
        self.judge(self.heading(event.kind, event.names(), event.detail.as_deref()), &Figures::of(event))
    }

    /// What the topic's name alone says of an event.
    pub fn judge_topic(&self, topic: Option<&TopicName>) -> Verdict {
        let names = Names { topic, ..Names::default() };
        self.expression.judge(&|index| match &self.terms[index] {
            term @ Term::Text(Field::Topic, _) => term.holds_for(Kind::MessageProduced, &names, None).into(),
            _ => Verdict::Maybe,
        })
    }

    pub fn asks_for_keys(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::Text(Field::Key, _)))
    }

    pub fn asks_for_sizes(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::Number(Field::Size, ..)))
    }

    pub(super) fn judge_kind(&self, kind: Kind) -> Verdict {
        self.expression.judge(&|index| match &self.terms[index] {
            Term::Kinds(kinds) => kinds.contains(&kind).into(),
            _ => Verdict::Maybe,
        })
    }

    pub(super) fn heading(&self, kind: Kind, names: Names<'_>, detail: Option<&str>) -> Heading {
        if kind == Kind::Gap {
            return Heading { holds: 0, verdict: Verdict::Yes };
        }
        let bit = |(index, term): (usize, &Term)| u64::from(term.holds_for(kind, &names, detail)) << index;
        let holds: u64 = self.terms.iter().enumerate().map(bit).sum();
        let verdict = self.expression.judge(&|index| match self.terms[index].needs_figures() {
            true => Verdict::Maybe,
            false => (holds >> index & 1 == 1).into(),
        });
        Heading { holds, verdict }
    }

    pub(super) fn judge(&self, heading: Heading, figures: &Figures<'_>) -> Verdict {
        if heading.verdict != Verdict::Maybe {
            return heading.verdict;
        }
        self.expression.judge(&|index| match &self.terms[index] {
            term if term.needs_figures() => term.judge(figures),
            _ => (heading.holds >> index & 1 == 1).into(),
        })
    }
}

#[cfg(test)]
mod tests;
