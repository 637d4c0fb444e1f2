//! What could be typed next.

use std::ops::Range;

use strum::IntoEnumIterator;

use super::field::Field;
use super::lexer::{Lexeme, Token, quote, tokens};
use crate::events::Kind;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Completion {
    /// The bytes of the text that a candidate replaces.
    pub replace: Range<usize>,
    /// Those that start with what is typed come first, then those that contain it.
    pub candidates: Vec<Candidate>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate {
    pub text: String,
    pub help: &'static str,
}

/// Completes at the byte offset `cursor`. `values` gives the names known for a field, such as the topics.
pub fn complete(text: &str, cursor: usize, values: impl FnOnce(Field) -> Vec<String>) -> Completion {
    let cursor = text.floor_char_boundary(cursor);
    let mut before = tokens(&text[..cursor]);
    let (start, typed) = match before.pop_if(|token| token.span.end == cursor && is_growing(token, text)) {
        Some(Token { lexeme: Lexeme::Quoted { text, .. }, span }) => (span.start, text.to_lowercase()),
        Some(Token { span, .. }) => (span.start, text[span].to_lowercase()),
        None => (cursor, String::new()),
    };
    let whole = tokens(text).into_iter().find(|token| token.span.start == start && start < cursor);
    let lexemes: Vec<Lexeme> = before.into_iter().map(|token| token.lexeme).collect();
    let mut candidates = expected(&lexemes, values);
    candidates.retain(|candidate| candidate.text.to_lowercase().contains(&typed));
    candidates.sort_by_key(|candidate| !candidate.text.to_lowercase().starts_with(&typed));
    Completion { replace: start..whole.map_or(cursor, |token| token.span.end), candidates }
}

fn is_growing(token: &Token, text: &str) -> bool {
    match token.lexeme {
        Lexeme::Word(_) => true,
        Lexeme::Quoted { closed, .. } => !closed,
        Lexeme::And | Lexeme::Or | Lexeme::Not => text[token.span.clone()].starts_with(char::is_alphabetic),
        _ => false,
    }
}

fn expected(before: &[Lexeme], values: impl FnOnce(Field) -> Vec<String>) -> Vec<Candidate> {
    let candidate = |text: &str, help| Candidate { text: text.to_owned(), help };
    if let Some(name) = awaiting_value(before) {
        let Ok(field) = name.parse::<Field>() else { return Vec::new() };
        let values = match field {
            Field::Kind => Kind::iter().map(|kind| kind.to_string()).collect(),
            Field::Size => vec!["1KiB".to_owned(), "1MiB".to_owned()],
            Field::Latency => vec!["1ms".to_owned(), "100ms".to_owned(), "1s".to_owned()],
            Field::Time => vec!["-1m".to_owned(), "-1h".to_owned()],
            _ => values(field),
        };
        return values.iter().map(|value| candidate(&quote(value), "")).collect();
    }
    let field = match before {
        [earlier @ .., Lexeme::Word(name)] if awaiting_value(earlier).is_none() => name.parse::<Field>().ok(),
        _ => None,
    };
    match (field, before.last()) {
        (Some(field), _) => {
            field.operators().iter().map(|operator| candidate(&operator.to_string(), operator.help())).collect()
        }
        (None, Some(Lexeme::Word(_) | Lexeme::Quoted { .. } | Lexeme::Close)) => {
            vec![candidate("and", "both"), candidate("or", "either")]
        }
        _ => Field::iter().map(|field| candidate(field.into(), field.help())).chain([candidate("not", "")]).collect(),
    }
}

/// The name of the field whose value comes next, if one does.
fn awaiting_value(mut before: &[Lexeme]) -> Option<&str> {
    while let [earlier @ .., _value, Lexeme::Comma] = before {
        before = earlier;
    }
    match before {
        [.., Lexeme::Word(name), Lexeme::Operator(_)] => Some(name),
        [.., Lexeme::Word(name), word, Lexeme::Open] | [.., Lexeme::Word(name), Lexeme::Not, word, Lexeme::Open]
            if word.is_in() =>
        {
            Some(name)
        }
        _ => None,
    }
}
