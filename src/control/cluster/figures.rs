//! Numbers and names as an operator reads them, in findings and on screens alike.

use jiff::Timestamp;

/// Exact up to 99,999, then to three figures.
pub fn count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        1000..100_000 => format!("{},{:03}", count / 1000, count % 1000),
        _ => amount(count as f64),
    }
}

/// A count with its noun: "1 message", "3 messages", "2 entries".
pub fn counted(how_many: u64, noun: &str) -> String {
    match (how_many, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ries", count(how_many)),
        (_, None) => format!("{} {noun}s", count(how_many)),
    }
}

/// At most three figures: "0", "2.5", "340", "12.3k", "1.20M".
pub fn amount(amount: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match units.into_iter().find(|(size, _)| amount >= size * 0.9995) {
        Some((size, unit)) => format!("{}{unit}", three_figures(amount / size)),
        None if amount < 9.95 => format!("{amount:.1}").trim_end_matches(".0").to_owned(),
        None => format!("{amount:.0}"),
    }
}

fn three_figures(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

pub fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

pub fn seconds(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0 if seconds <= 0.0 => "0".to_owned(),
        0 if seconds < 0.001 => format!("{:.0}µs", seconds * 1e6),
        0 => format!("{}ms", amount(seconds * 1e3)),
        1..60 => format!("{}s", amount(seconds)),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        3600..86_400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        _ => format!("{}d{:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// How long before `now` something happened, in whole seconds.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs() {
        ..1 => "<1s".to_owned(),
        whole => seconds(whole as f64),
    }
}

/// A topic's or function's name, without the parts that clients may leave out too.
pub fn short(name: &str) -> &str {
    let name = name.strip_prefix("persistent://").unwrap_or(name);
    name.strip_prefix("public/default/").unwrap_or(name)
}

/// A sentence with every name in it [`short`].
pub fn with_short_names(text: &str) -> String {
    text.split(' ').map(short).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_stay_short_across_their_boundaries() {
        assert_eq!([999, 1000, 99_999, 100_000, 999_999].map(count), ["999", "1,000", "99,999", "100k", "1.00M"]);
        assert_eq!([0.0, 2.54, 9.99, 999.6, 12_340.0].map(amount), ["0", "2.5", "10", "1.00k", "12.3k"]);
        assert_eq!([0.000_25, 0.0123, 5.0, 61.0, 90_000.0].map(seconds), ["250µs", "12ms", "5s", "1m01s", "1d01h"]);
        assert_eq!([counted(1, "entry"), counted(2, "entry"), counted(0, "key")], ["1 entry", "2 entries", "0 keys"]);
    }
}
