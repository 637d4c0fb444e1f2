//! Tokens to an expression. From loosest to tightest: `or`, `and` (or nothing but a space), `not`.

use std::ops::Range;

use bytesize::ByteSize;
use itertools::Itertools;
use strum::IntoEnumIterator;

use super::field::{Field, Operator};
use super::lexer::{CURLY_QUOTES, Lexeme, Token, tokens};
use super::term::{Term, suggestion};
use super::{Expression, FilterError};

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 32;
/// One bit for each in the matcher's memory of names.
const MAX_TERMS: usize = 64;

pub(super) fn parse(text: &str) -> Result<(Expression, Vec<Term>), FilterError> {
    if text.len() > MAX_BYTES {
        let start = text.floor_char_boundary(MAX_BYTES);
        return Err(FilterError::new(text, start..text.len(), format!("a filter may take at most {MAX_BYTES} bytes")));
    }
    let mut parser = Parser { text, tokens: tokens(text), next: 0, terms: Vec::new() };
    let expression = if parser.tokens.is_empty() { Expression::All(Vec::new()) } else { parser.any(0)? };
    match parser.peek(0) {
        None => Ok((expression, parser.terms)),
        Some(Lexeme::Close) => Err(parser.error("this `)` closes nothing")),
        Some(_) => Err(parser.error("expected `and`, `or` or the end; put a value with symbols in quotes")),
    }
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    next: usize,
    terms: Vec<Term>,
}

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Result<Expression, FilterError> {
        let mut parts = vec![self.all(depth)?];
        while self.eat(&Lexeme::Or) {
            parts.push(self.all(depth)?);
        }
        Ok(joined(parts, Expression::Any))
    }

    fn all(&mut self, depth: usize) -> Result<Expression, FilterError> {
        let mut parts = vec![self.single(depth)?];
        while self.eat(&Lexeme::And)
            || matches!(self.peek(0), Some(Lexeme::Word(_) | Lexeme::Quoted { .. } | Lexeme::Not | Lexeme::Open))
        {
            parts.push(self.single(depth)?);
        }
        Ok(joined(parts, Expression::All))
    }

    fn single(&mut self, depth: usize) -> Result<Expression, FilterError> {
        if depth > MAX_DEPTH {
            return Err(self.error(format!("a filter may nest at most {MAX_DEPTH} deep")));
        }
        let start = self.span();
        if self.eat(&Lexeme::Not) {
            return Ok(Expression::Not(Box::new(self.single(depth + 1)?)));
        }
        if self.eat(&Lexeme::Open) {
            let inner = self.any(depth + 1)?;
            return self.close(start).map(|()| inner);
        }
        match (self.peek(0), self.peek(1), self.peek(2)) {
            (Some(Lexeme::Word(name)), Some(&Lexeme::Operator(operator)), _) => {
                let field = self.field(name)?;
                self.next += 1;
                self.comparison(field, operator)
            }
            (Some(Lexeme::Word(name)), Some(word), next)
                if word.is_in() && (next == Some(&Lexeme::Open) || name.parse::<Field>().is_ok()) =>
            {
                let field = self.field(name)?;
                self.next += 2;
                self.list(field)
            }
            (Some(Lexeme::Word(name)), Some(Lexeme::Not), Some(word))
                if word.is_in() && (self.peek(3) == Some(&Lexeme::Open) || name.parse::<Field>().is_ok()) =>
            {
                let field = self.field(name)?;
                self.next += 3;
                Ok(Expression::Not(Box::new(self.list(field)?)))
            }
            _ => self.term("a comparison such as `topic == orders`, or a word to search for", Term::search),
        }
    }

    fn field(&self, name: &str) -> Result<Field, FilterError> {
        name.parse().map_err(|_| {
            self.error(format!("there is no field `{name}`; {}", suggestion(name, Field::iter().map(Into::into))))
        })
    }

    fn comparison(&mut self, field: Field, operator: Operator) -> Result<Expression, FilterError> {
        if !field.operators().contains(&operator) {
            let allowed = field.operators().iter().join(" ");
            return Err(self.error(format!("`{field}` cannot take `{operator}`; use one of {allowed}")));
        }
        self.next += 1;
        let term = self.term(field.help(), |value| Term::compare(field, operator, value))?;
        // Else `size > 4 KiB` would search the names for `KiB`.
        let is_unit =
            |word: &str| word.starts_with(char::is_alphabetic) && format!("1{word}").parse::<ByteSize>().is_ok();
        if field == Field::Size && matches!(self.peek(0), Some(Lexeme::Word(word)) if is_unit(word)) {
            return Err(self.error("write the unit with no space before it, as in 4KiB"));
        }
        Ok(if operator.is_negative() { Expression::Not(Box::new(term)) } else { term })
    }

    fn list(&mut self, field: Field) -> Result<Expression, FilterError> {
        let open = self.span();
        if self.peek(0) != Some(&Lexeme::Open) {
            return Err(self.error(format!("expected a list, as in `{field} in (a, b)`")));
        }
        let mut parts = Vec::new();
        while self.eat(if parts.is_empty() { &Lexeme::Open } else { &Lexeme::Comma }) {
            parts.push(self.term(field.help(), |value| Term::compare(field, Operator::Equal, value))?);
        }
        self.close(open).map(|()| Expression::Any(parts))
    }

    fn term(
        &mut self,
        expected: &str,
        build: impl FnOnce(&str) -> Result<Term, String>,
    ) -> Result<Expression, FilterError> {
        let term = match self.peek(0) {
            _ if self.terms.len() == MAX_TERMS => Err(format!("a filter may have at most {MAX_TERMS} terms")),
            Some(Lexeme::Word(text)) if text.starts_with(CURLY_QUOTES) => {
                Err("this quote is a curly one; use \" or '".to_owned())
            }
            Some(Lexeme::Word(text) | Lexeme::Quoted { text, closed: true }) => build(text),
            Some(Lexeme::Quoted { .. }) => Err("this quote is never closed".to_owned()),
            _ => Err(format!("expected {expected}")),
        };
        self.terms.push(term.map_err(|message| self.error(message))?);
        self.next += 1;
        Ok(Expression::Term(self.terms.len() - 1))
    }

    fn close(&mut self, open: Range<usize>) -> Result<(), FilterError> {
        match self.peek(0) {
            None => Err(FilterError::new(self.text, open, "this `(` is never closed".to_owned())),
            Some(_) => self.eat(&Lexeme::Close).then_some(()).ok_or_else(|| self.error("expected `)`")),
        }
    }

    fn peek(&self, ahead: usize) -> Option<&Lexeme> {
        self.tokens.get(self.next + ahead).map(|token| &token.lexeme)
    }

    fn eat(&mut self, lexeme: &Lexeme) -> bool {
        let found = self.peek(0) == Some(lexeme);
        self.next += usize::from(found);
        found
    }

    fn span(&self) -> Range<usize> {
        self.tokens.get(self.next).map_or(self.text.len()..self.text.len(), |token| token.span.clone())
    }

    fn error(&self, message: impl Into<String>) -> FilterError {
        FilterError::new(self.text, self.span(), message.into())
    }
}

fn joined(parts: Vec<Expression>, join: fn(Vec<Expression>) -> Expression) -> Expression {
    <[Expression; 1]>::try_from(parts).map_or_else(join, |[only]| only)
}
