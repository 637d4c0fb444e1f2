//! Splits any text into tokens, even while it is half typed.

use std::ops::Range;

use super::field::Operator;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Lexeme {
    Word(String),
    Quoted {
        text: String,
        closed: bool,
    },
    Operator(Operator),
    And,
    Or,
    Not,
    Open,
    Close,
    Comma,
    /// Symbols that spell no operator.
    Unknown,
}

impl Lexeme {
    /// `in` is a keyword only after a field, as it is a likely name for a topic.
    pub fn is_in(&self) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case("in"))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Token {
    pub lexeme: Lexeme,
    /// In bytes.
    pub span: Range<usize>,
}

const SYMBOLS: &str = "=!~<>&|";
const QUOTES: &str = "\"'";
/// What word processors and chat programs make of quotes.
pub(super) const CURLY_QUOTES: [char; 3] = ['“', '‘', '„'];

fn is_space(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

fn ends_word(character: char) -> bool {
    is_space(character) || ["(),", SYMBOLS, QUOTES].iter().any(|set| set.contains(character))
}

pub(super) fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start_matches(is_space);
    while let Some(first) = rest.chars().next() {
        let (lexeme, length) = match first {
            '(' => (Lexeme::Open, 1),
            ')' => (Lexeme::Close, 1),
            ',' => (Lexeme::Comma, 1),
            _ if QUOTES.contains(first) => quoted(rest, first),
            _ if SYMBOLS.contains(first) => symbol(rest),
            _ => word(rest),
        };
        let start = text.len() - rest.len();
        tokens.push(Token { lexeme, span: start..start + length });
        rest = rest[length..].trim_start_matches(is_space);
    }
    tokens
}

fn word(text: &str) -> (Lexeme, usize) {
    let word = &text[..text.find(ends_word).unwrap_or(text.len())];
    let lexeme = match word.to_ascii_lowercase().as_str() {
        "and" => Lexeme::And,
        "or" => Lexeme::Or,
        "not" => Lexeme::Not,
        _ => Lexeme::Word(word.to_owned()),
    };
    (lexeme, word.len())
}

fn symbol(text: &str) -> (Lexeme, usize) {
    let known = [2, 1].into_iter().find_map(|length| {
        let lexeme = match text.get(..length)? {
            "&&" => Lexeme::And,
            "||" => Lexeme::Or,
            "!" => Lexeme::Not,
            other => Lexeme::Operator(other.parse().ok()?),
        };
        Some((lexeme, length))
    });
    known.unwrap_or((Lexeme::Unknown, 1))
}

/// A backslash escapes the quote or a backslash. Before anything else it stays, so that `"\d+"` is the pattern it looks.
fn quoted(source: &str, quote: char) -> (Lexeme, usize) {
    let mut text = String::new();
    let mut characters = source.char_indices().skip(1).peekable();
    while let Some((offset, character)) = characters.next() {
        if character == quote {
            return (Lexeme::Quoted { text, closed: true }, offset + 1);
        }
        let escaped = characters.next_if(|&(_, next)| character == '\\' && (next == quote || next == '\\'));
        text.push(escaped.map_or(character, |(_, next)| next));
    }
    (Lexeme::Quoted { text, closed: false }, source.len())
}

/// Writes `value` so that it reads back as one value.
pub fn quote(value: &str) -> String {
    if !value.is_empty() && !value.starts_with(CURLY_QUOTES) && word(value).0 == Lexeme::Word(value.to_owned()) {
        return value.to_owned();
    }
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}
