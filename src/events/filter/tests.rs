use proptest::prelude::*;

use super::*;
use crate::wire::{MessageId, TopicName, now_us};

fn event() -> Event {
    Event {
        topic: TopicName::parse("orders-partition-2").ok(),
        subscription: Some("Billing".into()),
        consumer: Some("c 1".into()),
        function: Some("public/default/score".into()),
        message_id: Some(MessageId::new(3, 10)),
        entries: 5,
        count: 50,
        size: Some(10_000),
        largest: Some(2048),
        latency_us: Some(1500),
        ..Event::new(Kind::MessageDispatched, now_us())
    }
}

fn assert_verdicts(expected: Verdict, filters: &[&str]) {
    for text in filters {
        assert_eq!(Filter::parse(text).unwrap().judge_event(&event()), expected, "{text}");
    }
}

#[test]
fn filters_that_hold() {
    assert_verdicts(
        Verdict::Yes,
        &[
            "",
            "billing",
            "orders billing",
            r#"kind == message_dispatched and topic ~ "orders""#,
            "KIND=Dispatched AND Topic==orders",
            "kind ~ ^message && !(producer == p)",
            "kind in (acked, dispatched)",
            "topic == persistent://public/default/orders-partition-2",
            r"topic ~ '^orders-partition-\d$'",
            "consumer == 'c 1' and function == score and function == public/default/score",
            "producer != p and producer !~ .",
            "size > 1KiB and size <= 2KiB and latency > 1ms and latency < 1501us and count == 50",
            "id >= 3:10 and message_id <= 3:14 and id > 2:99",
            "time > -1h and time > 2020-01-01T00:00:00Z",
            "nothing and nothing or orders",
            "orders or key == k",
            "kind not in (acked) and topic NOT IN (a, in)",
            "\u{feff}orders\r\n",
            "default/orders and default/score and score",
        ],
    );
}

#[test]
fn filters_that_fail() {
    assert_verdicts(
        Verdict::No,
        &[
            "dispatched",
            "or.ers",
            "fault or pub",
            "kind not in (acked, dispatched)",
            "topic == order",
            "topic == orders-partition",
            "subscription == billing",
            "function == core",
            "size > 2KiB",
            "id == 3:15",
            "redeliveries > 0",
            "nothing and (nothing or orders)",
            "not orders billing",
            "nothing and key == k",
        ],
    );
}

#[test]
fn filters_that_need_the_log() {
    assert_verdicts(Verdict::Maybe, &["key == k", "not key ~ k", "id == 3:12", "id != 3:10", "size == 2000"]);
}

#[test]
fn errors_point_at_their_cause() {
    for (text, pointer, message) in [
        ("topci == a", "^^^^^", "did you mean `topic`?"),
        ("kind == message_akced", "        ^^^^^^^^^^^^^", "did you mean `message_acked`?"),
        ("topic ==", "        ^", "expected a topic"),
        ("topic > a", "      ^", "cannot take `>`"),
        ("latency > 5", "          ^", "such as 5ms"),
        ("size > 4 KiB", "         ^^^", "no space"),
        ("topic in orders", "         ^^^^^^", "expected a list"),
        ("key == “a”", "       ^^^", "curly"),
        ("a and", "     ^", "expected a comparison"),
        ("a (b or c", "  ^", "never closed"),
        ("a)", " ^", "closes nothing"),
        ("key == \"a b", "       ^^^^", "never closed"),
        ("topic ~ *a", "        ^^", "regular expression"),
        ("注文 & b", "     ^", "expected `and`"),
    ] {
        let error = Filter::parse(text).unwrap_err();
        assert!(error.pointer(text) == pointer && error.message.contains(message), "{text}: {error:?}");
    }
    assert_eq!(Filter::parse("注文 & b").unwrap_err().column, 4);
}

#[test]
fn filters_past_a_limit_are_refused() {
    for (text, limit) in
        [("(".repeat(2000), "32 deep"), ("a ".repeat(65), "64 terms"), ("é".repeat(3000), "4096 bytes")]
    {
        assert!(Filter::parse(&text).unwrap_err().message.contains(limit));
    }
    assert!(Filter::parse("key ~ '((a{999}){999}){999}'").is_err());
    assert_verdicts(Verdict::Yes, &[&"orders ".repeat(64)]);
}

#[test]
fn each_field_of_an_event_makes_a_filter_that_finds_it() {
    let event =
        Event { entries: 1, size: Some(2048), key: Some("and".into()), detail: Some("a \"b\"".into()), ..event() };
    for (field, value) in event.fields() {
        assert_eq!(Filter::parse(&term(field, &value)).unwrap().judge_event(&event), Verdict::Yes, "{field} {value}");
    }
}

#[test]
fn completion_follows_the_grammar() {
    for (typed, completed) in [
        ("to|", "topic"),
        ("a and (sub|", "a and (subscription"),
        ("topic |", "topic =="),
        ("topic ==|", "topic ==orders"),
        ("topic == \"my t|", "topic == \"my topic\""),
        ("topic == o|x and a", "topic == orders and a"),
        ("kind == ack|", "kind == message_acked"),
        ("kind in (gap, redel|", "kind in (gap, redelivery_requested"),
        ("kind not in (redel|", "kind not in (redelivery_requested"),
        ("key == topic |", "key == topic and"),
        ("(a) o|", "(a) or"),
    ] {
        let (cursor, mut text) = (typed.find('|').unwrap(), typed.replace('|', ""));
        let completion = complete(&text, cursor, |_| vec!["orders".into(), "my topic".into()]);
        text.replace_range(completion.replace, &completion.candidates[0].text);
        assert_eq!(text, completed);
    }
}

proptest! {
    #[test]
    fn any_half_typed_text_is_safe(text in r#"(kind|topic|id|size|time|in|and|not| |[()=!~<>&|,"'\\:*é注3-])*"#, cursor in 0..60usize) {
        match Filter::parse(&text) {
            Ok(filter) => drop(filter.judge_event(&event())),
            Err(error) => prop_assert!(text.get(error.span).is_some()),
        }
        prop_assert!(text.get(complete(&text, cursor, |_| Vec::new()).replace).is_some());
    }

    #[test]
    fn any_value_can_be_quoted(name in r#"(or|[ a"'\\()=é“\n\x{feff}])*"#) {
        let filter = Filter::parse(&term(Field::Consumer, &name)).unwrap();
        prop_assert_eq!(filter.judge_event(&Event { consumer: Some(name), ..event() }), Verdict::Yes);
    }
}
