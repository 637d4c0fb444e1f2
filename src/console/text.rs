//! Lines of toned text. Every string is escaped on its way into a line, and only lines can be drawn.

use std::fmt::Display;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::theme::Tone;
use crate::control::printable;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line(Vec<(Tone, String)>);

/// Starts a line.
pub fn line(tone: Tone, text: impl Display) -> Line {
    Line::default().and(tone, text)
}

/// A muted label of a fixed width, for a value to follow.
pub fn label(text: &str, width: usize) -> Line {
    line(Tone::Muted, text).padded(width.saturating_sub(1)).and(Tone::Muted, " ")
}

impl Line {
    pub fn and(mut self, tone: Tone, text: impl Display) -> Self {
        self.0.push((tone, printable(&text.to_string()).into_owned()));
        self
    }

    pub fn join(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn spans(&self) -> impl Iterator<Item = (Tone, &str)> {
        self.0.iter().map(|(tone, text)| (*tone, text.as_str()))
    }

    pub fn plain(&self) -> String {
        self.spans().map(|(_, text)| text).collect()
    }

    pub fn width(&self) -> usize {
        self.spans().map(|(_, text)| text.width()).sum()
    }

    pub fn padded(self, width: usize) -> Self {
        let missing = width.saturating_sub(self.width());
        self.and(Tone::Plain, " ".repeat(missing))
    }

    /// Without the padding at its end.
    pub fn trimmed(mut self) -> Self {
        while self.0.pop_if(|(_, text)| text.trim_end().is_empty()).is_some() {}
        self
    }

    pub fn right_aligned(self, width: usize) -> Self {
        Self::default().padded(width.saturating_sub(self.width())).join(self)
    }

    /// Cuts the line to `width` columns, marking the cut.
    pub fn clipped(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let kept = Self::from_characters(within(width.saturating_sub(1), self.characters()));
        if width == 0 { kept } else { kept.and(Tone::Muted, "…") }
    }

    /// Cuts the middle out instead, for names that differ at either end.
    pub fn abridged(self, width: usize) -> Self {
        if self.width() <= width || width < 8 {
            return self.clipped(width);
        }
        let head = Self::from_characters(within(width / 2, self.characters()));
        let tail: Vec<_> = within(width - 1 - head.width(), self.characters().rev()).collect();
        head.and(Tone::Muted, "…").join(Self::from_characters(tail.into_iter().rev()))
    }

    /// Breaks the line at spaces where it can, starting each later row after `indent` columns.
    pub fn wrapped(self, width: usize, indent: usize) -> Vec<Self> {
        if self.width() <= width {
            return vec![self];
        }
        let indent = indent.min(width / 2);
        let characters: Vec<_> = self.characters().collect();
        let (mut rest, mut rows) = (characters.as_slice(), Vec::new());
        while !rest.is_empty() {
            let margin = if rows.is_empty() { 0 } else { indent };
            let fitting = within(width - margin, rest.iter().copied()).count().max(1);
            let space = rest.get(..=fitting).and_then(|row| row.iter().rposition(|(_, it)| *it == ' '));
            let (end, next) = space.filter(|at| *at > fitting / 2).map_or((fitting, fitting), |at| (at, at + 1));
            rows.push(Self::default().padded(margin).join(Self::from_characters(rest[..end].iter().copied())));
            rest = &rest[next..];
        }
        rows
    }

    fn characters(&self) -> impl DoubleEndedIterator<Item = (Tone, char)> {
        self.0.iter().flat_map(|(tone, text)| text.chars().map(|character| (*tone, character)))
    }

    fn from_characters(characters: impl Iterator<Item = (Tone, char)>) -> Self {
        let mut spans: Vec<(Tone, String)> = Vec::new();
        for (tone, character) in characters {
            match spans.last_mut() {
                Some((last, text)) if *last == tone => text.push(character),
                _ => spans.push((tone, character.into())),
            }
        }
        Self(spans)
    }
}

fn within(width: usize, characters: impl Iterator<Item = (Tone, char)>) -> impl Iterator<Item = (Tone, char)> {
    let mut used = 0;
    characters.take_while(move |(_, character)| {
        used += character.width().unwrap_or(0);
        used <= width
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(line(Tone::Plain, "a\x1b[2J\n\u{202e}é").plain(), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn wrapping_prefers_spaces_and_indents() {
        let rows = line(Tone::Plain, "fix: restart the consumer now").wrapped(17, 5);
        assert_eq!(rows.iter().map(Line::plain).collect::<Vec<_>>(), ["fix: restart the", "     consumer now"]);
    }

    #[test]
    fn abridging_keeps_both_ends() {
        assert_eq!(line(Tone::Plain, "orders-eu-west-partition-12").abridged(14).plain(), "orders-…ion-12");
    }

    proptest! {
        #[test]
        fn nothing_overflows_or_is_lost(text in "[a-c 漢字\u{1b}\t]{0,60}", width in 4..40usize, indent in 0..9usize) {
            let whole = line(Tone::Plain, &text);
            prop_assert!(whole.clone().clipped(width).width() <= width);
            prop_assert!(whole.clone().abridged(width).width() <= width);
            let rows = whole.clone().wrapped(width, indent);
            prop_assert!(rows.iter().all(|row| row.width() <= width));
            let joined: String = rows.iter().map(Line::plain).collect();
            prop_assert_eq!(joined.replace(' ', ""), whole.plain().replace(' ', ""));
        }
    }
}
