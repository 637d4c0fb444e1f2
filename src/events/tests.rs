use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::prelude::*;

use super::interceptor::ConnectionInfo;
use super::note::Run;
use super::ring::RECORD_BYTES;
use super::testing::{Topic, connection};
use super::*;

fn read(recorder: &Recorder, filter: &str, position: Position, limit: usize) -> Page {
    recorder.read(&Filter::parse(filter).unwrap(), &position, limit, &NoLog)
}

fn brief(events: &[Event]) -> Vec<String> {
    events.iter().map(|event| format!("{} x{}", event.ids_text().unwrap_or_default(), event.count)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_follower_sees_or_is_told_of_every_message_once(
        capacity in 1..300usize,
        rounds in prop::collection::vec((0..120usize, 1..40usize), 1..12),
        filter in prop::sample::select(vec!["", "kind == acked or kind == connection_created"]),
    ) {
        let recorder = Recorder::new(capacity);
        let mut topic = Topic::new(&recorder, "t", 1);
        let (mut position, mut seen, mut messages) = (Position::Oldest, Vec::new(), 0);
        let mut follow = |limit| {
            let page = read(&recorder, filter, position.clone(), limit);
            seen.extend(page.events);
            position = Position::After(page.cursor);
            page.more
        };
        for &(writes, limit) in &rounds {
            recorder.connection_created(0, &connection());
            for _ in 0..writes {
                let ids = topic.produce(&[&["a", "b"], &["c"]]);
                topic.ack(ids);
                messages += 3;
            }
            follow(limit);
        }
        while follow(7) {}

        let total = |kind| seen.iter().map(|it| if it.kind == kind { it.count } else { *it.missed.get(&kind).unwrap_or(&0) }).sum::<u64>();
        prop_assert_eq!(total(Kind::MessageAcked), messages);
        prop_assert_eq!(seen.iter().map(|event| event.count).sum::<u64>(), if filter.is_empty() { 2 * messages } else { messages });
        prop_assert_eq!(seen.iter().filter(|event| event.kind == Kind::ConnectionCreated).count(), rounds.len());
        prop_assert!(seen.is_sorted_by_key(|event| event.seq));
    }

    #[test]
    fn scrolling_back_gives_what_reading_forwards_does(capacity in 1..200usize, writes in 0..300usize, limit in 1..20usize) {
        let recorder = Recorder::new(capacity);
        let mut topic = Topic::new(&recorder, "t", 1);
        for write in 0..writes {
            topic.produce(&[&["a"]]);
            if write % 17 == 0 {
                recorder.connection_created(0, &connection());
            }
        }
        let mut page = read(&recorder, "", Position::Newest(None), limit);
        let mut seen = page.events.clone();
        while page.more {
            page = read(&recorder, "", Position::Before(page.older), limit);
            seen.splice(0..0, page.events.clone());
        }
        prop_assert_eq!(seen, topic.events(""));
    }

    #[test]
    fn latencies_of_any_age_survive_to_the_millisecond(micros in 0..3_000_000_000_000u64) {
        let kept = Run::at(micros).since(0).latency_us();
        prop_assert!(micros - kept < 1000);
    }
}

#[test]
fn memory_is_bounded_by_the_capacity() {
    assert_eq!(RECORD_BYTES, 40);
    let recorder = Recorder::new(1000);
    let mut topic = Topic::new(&recorder, "t", 1);
    topic.produce(&[&["a"]]);
    (0..20_000).for_each(|_| topic.ack(0..1));
    let status = recorder.status();
    assert!((700..=1250).contains(&status.records), "{status:?}");
    assert_eq!(status.messages[&Kind::MessageAcked], 20_000);
}

#[test]
fn a_tail_takes_only_what_is_new() {
    let recorder = Recorder::new(1000);
    let mut topic = Topic::new(&recorder, "t", 1);
    topic.produce(&[&["a"]]);
    let cursor = read(&recorder, "", Position::Newest(None), 2).cursor;
    assert_eq!(read(&recorder, "", Position::Newest(Some(cursor.clone())), 2).events, []);
    for _ in 0..3 {
        topic.produce(&[&["a"]]);
    }
    let page = read(&recorder, "", Position::Newest(Some(cursor)), 2);
    assert_eq!((brief(&page.events), page.more), (vec!["1:2 x1".to_owned(), "1:3 x1".to_owned()], true));
}

#[test]
fn a_cursor_from_before_a_restart_gets_a_gap_and_starts_over() {
    let cursor = read(&Recorder::new(10), "", Position::Oldest, 1).cursor;
    std::thread::sleep(std::time::Duration::from_millis(1));
    let restarted = Recorder::new(10);
    restarted.connection_created(0, &connection());
    let kinds: Vec<Kind> = read(&restarted, "", Position::After(cursor), 9).events.iter().map(|it| it.kind).collect();
    assert_eq!(kinds, [Kind::Gap, Kind::ConnectionCreated]);
}

#[test]
fn runs_are_cut_down_to_the_messages_that_match() {
    let recorder = Recorder::new(1000);
    let mut topic = Topic::new(&recorder, "t", 1);
    let long = "x".repeat(500);
    topic.produce(&[&["a"], &["a"], &["b", "a", "c"], &[&long], &["a", "a"]]);
    assert_eq!(brief(&topic.events("")), ["1:0..4 x8"]);
    assert_eq!(brief(&topic.events("key == a")), ["1:0..2 x3", "1:4 x2"]);
    assert_eq!(brief(&topic.events("key == c")), ["1:2:2 x1"]);
    assert_eq!(brief(&topic.events("key != a and size < 500")), ["1:2 x2"]);
    assert_eq!(brief(&topic.events("size > 500")), ["1:3 x1"]);
    assert_eq!(brief(&topic.events("id >= 1:1 and id < 1:3")), ["1:1..2 x4"]);

    topic.trimmed = 2;
    let page = recorder.read(&Filter::parse("key == a").unwrap(), &Position::Oldest, 9, &[&topic]);
    assert_eq!((brief(&page.events), page.undecided), (vec!["1:2:1 x1".to_owned(), "1:4 x2".to_owned()], 2));
}

#[test]
fn a_huge_run_takes_bounded_work() {
    let recorder = Recorder::new(1000);
    let (topic, message_id, count) = ("t".parse().ok(), "1:0".parse().ok(), 50_000_000);
    recorder.record(Event { topic, message_id, entries: count, count, ..Event::new(Kind::MessageAcked, 0) });
    assert_eq!(
        brief(&read(&recorder, "id != 1:7", Position::Oldest, 9).events),
        ["1:0..6 x7", "1:8..49999999 x49999992"]
    );
    assert_eq!(read(&recorder, "key == a", Position::Oldest, 9).undecided, count);
}

#[test]
fn events_survive_json() {
    let recorder = Recorder::new(1000);
    let mut topic = Topic::new(&recorder, "t", 1);
    recorder.consumer_created(1_000_000, &topic.consumer);
    topic.produce(&[&["a", "b"]]);
    topic.dispatch(0..1, 2);
    topic.ack_part(0, 0b10);
    let events = topic.events("");
    assert_eq!(events[3].ack_set, [0b10]);
    let json = serde_json::to_string(&events).unwrap();
    assert!(json.starts_with(r#"[{"kind":"consumer_created","time":"1970-01-01T00:00:01.000000Z","topic""#), "{json}");
    assert_eq!(serde_json::from_str::<Vec<Event>>(&json).unwrap(), events);
}

#[test]
fn a_panicking_interceptor_is_counted_and_shown_and_the_next_one_runs() {
    struct Panics;
    impl Interceptor for Panics {
        fn connection_created(&self, _: u64, _: &Arc<ConnectionInfo>) {
            panic!("on purpose");
        }
    }
    struct Counts(Arc<AtomicU64>);
    impl Interceptor for Counts {
        fn connection_created(&self, _: u64, _: &Arc<ConnectionInfo>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
    let (recorder, calls) = (Recorder::new(1000), Arc::new(AtomicU64::new(0)));
    let mut list = Interceptors::recording(&recorder);
    list.push("panics", Panics);
    list.push("counts", Counts(calls.clone()));
    (0..5).for_each(|_| list.connection_created(0, &connection()));

    assert_eq!(calls.load(Ordering::Relaxed), 5);
    assert_eq!(list.statuses().iter().map(|status| status.failures).collect::<Vec<_>>(), [0, 5, 0]);
    let shown = read(&recorder, "kind == interceptor_failed", Position::Newest(None), 1).events;
    assert_eq!(shown[0].detail.as_deref(), Some("interceptor panics, failure 4: on purpose"));
}

#[test]
fn a_page_stops_at_its_cap_and_the_next_has_the_rest() {
    let recorder = Recorder::new(100_000);
    let mut topics = [Topic::new(&recorder, "a", 1), Topic::new(&recorder, "b", 2)];
    (0..MAX_PAGE + 50).for_each(|index| _ = topics[index % 2].produce(&[&["k"]]));
    let first = read(&recorder, "kind == produced", Position::Oldest, usize::MAX);
    let second = read(&recorder, "kind == produced", Position::After(first.cursor), usize::MAX);
    assert_eq!([(first.events.len(), first.more), (second.events.len(), second.more)], [(MAX_PAGE, true), (50, false)]);
}
