//! A payload as JSON, text or hex.

use itertools::Itertools;
use serde_json::Value;

use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::cluster::figures::bytes;
use crate::control::traffic::{Content, MessageDetail};

/// Longer lines are cut, so that a huge payload costs a frame no more than a small one.
const LINE_CHARACTERS: usize = 4000;
const PREVIEW_CHARACTERS: usize = 400;

/// The payload in the form that it is copied in.
pub fn as_text(message: &MessageDetail) -> String {
    match &message.content {
        Content::Null => String::new(),
        Content::Json(value) => value.to_string(),
        Content::Text(text) => text.clone(),
        Content::Binary => hex::encode(&message.payload.0),
    }
}

/// The key and the start of the payload, on one line.
pub fn preview(message: &MessageDetail) -> Line {
    let key = message.key.as_ref().map_or_else(Line::default, |key| line(Tone::Key, format!("{key} ")));
    let start = &message.payload.0[..message.payload.0.len().min(PREVIEW_CHARACTERS)];
    match &message.content {
        Content::Null => key.and(Tone::Muted, "no value"),
        Content::Binary => key.and(Tone::Muted, hex::encode(start)),
        // JSON that came as text reads best as it was written.
        Content::Json(value) if !start.starts_with(b"{") => {
            key.and(Tone::Plain, cut(&value.to_string(), PREVIEW_CHARACTERS))
        }
        Content::Json(_) => key.and(Tone::Plain, String::from_utf8_lossy(start)),
        Content::Text(text) => key.and(Tone::Plain, cut(text, PREVIEW_CHARACTERS)),
    }
}

/// At most `limit` lines of the payload, in its most telling form.
pub fn decoded(message: &MessageDetail, width: u16, limit: usize) -> Vec<Line> {
    let mut lines: Vec<_> = message.schema_error.iter().map(|why| line(Tone::Warning, format!("▲ {why}"))).collect();
    match &message.content {
        Content::Null => lines.push(line(Tone::Muted, "No value, as opposed to an empty one.")),
        Content::Json(value) => json(&mut lines, limit, (0, Line::default()), value, ""),
        Content::Text(text) => {
            lines.extend(text.lines().take(limit).map(|it| line(Tone::Plain, cut(it, LINE_CHARACTERS))))
        }
        Content::Binary => return lines.into_iter().chain(hex_dump(message, width, limit)).collect(),
    }
    noting_the_cut(lines, limit, message)
}

pub fn hex_dump(message: &MessageDetail, width: u16, limit: usize) -> Vec<Line> {
    let per_row = [16, 8].into_iter().find(|count| 4 * count + 7 <= width.into()).unwrap_or(4);
    let rows = message.payload.0.chunks(per_row).take(limit).enumerate().map(|(row, bytes)| {
        let text: String =
            bytes.iter().map(|it| if it.is_ascii_graphic() || *it == b' ' { *it as char } else { '.' }).collect();
        let digits =
            line(Tone::Plain, bytes.iter().map(|byte| format!("{byte:02x}")).join(" ")).padded(3 * per_row + 1);
        line(Tone::Muted, format!("{:04x}  ", row * per_row)).join(digits).and(Tone::Accent, text)
    });
    noting_the_cut(rows.collect(), limit, message)
}

fn noting_the_cut(mut lines: Vec<Line>, limit: usize, message: &MessageDetail) -> Vec<Line> {
    if lines.len() >= limit {
        lines.push(line(Tone::Muted, format!("… {} in all; export the view for the rest", bytes(message.size as u64))));
    }
    lines
}

fn cut(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

fn json(lines: &mut Vec<Line>, limit: usize, (depth, name): (usize, Line), value: &Value, comma: &str) {
    let indent = Line::default().padded(2 * depth);
    let start = indent.clone().join(name);
    let (open, close, children): (_, _, Vec<_>) = match value {
        Value::Array(items) if !items.is_empty() => ("[", "]", items.iter().take(limit).map(|it| (None, it)).collect()),
        Value::Object(fields) if !fields.is_empty() => {
            ("{", "}", fields.iter().take(limit).map(|(key, it)| (Some(key), it)).collect())
        }
        scalar => {
            let tone = if scalar.is_string() { Tone::Good } else { Tone::Second };
            let text = scalar
                .as_str()
                .map_or_else(|| scalar.to_string(), |text| Value::from(cut(text, LINE_CHARACTERS)).to_string());
            return lines.push(start.and(tone, text).and(Tone::Muted, comma));
        }
    };
    lines.push(start.and(Tone::Muted, open));
    for (index, (key, child)) in children.iter().enumerate() {
        if lines.len() >= limit {
            return;
        }
        let name =
            key.map_or_else(Line::default, |key| line(Tone::Accent, Value::from(key.as_str())).and(Tone::Muted, ": "));
        json(lines, limit, (depth + 1, name), child, if index + 1 < children.len() { "," } else { "" });
    }
    lines.push(indent.and(Tone::Muted, format!("{close}{comma}")));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_reads_as_serde_would_print_it() {
        let value = serde_json::json!({"a": [1, {"b": null}, []], "c": "x\"y", "d": {}});
        let mut lines = Vec::new();
        json(&mut lines, 100, (0, Line::default()), &value, "");
        assert_eq!(lines.iter().map(Line::plain).join("\n"), serde_json::to_string_pretty(&value).unwrap());
    }
}
