use std::time::Duration;

use super::*;
use crate::events::interceptor::Removal;
use crate::events::testing::Topic;
use crate::events::{Interceptor, Recorder};
use crate::wire::now_us;

fn follow<const N: usize>(topics: [&Topic; N], target: Target) -> Result<Trace, NotFound> {
    trace(&topics[0].recorder, &topics, &topics[0].producer.topic, &target)
}

fn steps(trace: &Trace) -> Vec<String> {
    trace.steps.iter().map(|step| format!("{} {}", step.event.kind, step.event.ids_text().unwrap())).collect()
}

fn outcome(topic: &Topic, id: MessageId) -> Outcome {
    follow([topic], Target::Id(id)).unwrap().messages[0].subscriptions[0].outcome
}

#[test]
fn a_message_is_followed_through_a_function() {
    let recorder = Recorder::new(1000);
    let (mut input, mut output) = (Topic::new(&recorder, "in", 1), Topic::new(&recorder, "out", 2));
    input.produce(&[&["a"], &["b"], &["c"]]);
    input.dispatch(0..3, 0);
    std::thread::sleep(Duration::from_millis(1));
    output.produce(&[&["a", "b", "c"]]);
    let pairs = (0..3).map(|index| (input.id(index.into()), output.id(0).in_batch(index)));
    recorder.function_processed("public/default/f", "in", "out", Duration::ZERO, pairs);
    std::thread::sleep(Duration::from_millis(1));
    input.ack(0..3);
    output.standing = Standing::Waiting;

    let trace = follow([&input, &output], Target::Key("b".into())).unwrap();
    let expected = ["produced 1:1", "dispatched 1:1", "function_processed 1:1", "produced 2:0:1", "acked 1:1"];
    assert_eq!(steps(&trace).iter().map(|step| step.trim_start_matches("message_")).collect::<Vec<_>>(), expected);
    let outcomes: Vec<_> = trace.messages.iter().map(|it| (it.hop, it.subscriptions[0].outcome)).collect();
    assert_eq!((outcomes, trace.notes), (vec![(0, Outcome::Acked), (1, Outcome::Waiting)], vec![]));
    assert!(trace.steps[2].elapsed_us >= 1000);
}

#[test]
fn a_message_of_a_batch_gets_the_ack_that_settled_it() {
    let mut topic = Topic::new(&Recorder::new(1000), "t", 1);
    topic.produce(&[&["a", "b", "c"]]);
    topic.dispatch(0..1, 0);
    topic.ack_part(0, 0b110);
    topic.ack_part(0, 0b100);
    topic.dispatch(0..1, 1);
    topic.ack(0..1);
    let ending = |index| {
        let steps = follow([&topic], Target::Id(topic.id(0).in_batch(index))).unwrap().steps;
        (steps.len(), steps.last().unwrap().event.ack_set.clone())
    };
    assert_eq!([0, 1, 2].map(ending), [(3, vec![0b110]), (3, vec![0b100]), (4, vec![])]);
    assert!(follow([&topic], Target::Id(topic.id(0).in_batch(3))).is_err());
    assert_eq!(follow([&topic], Target::Id(topic.id(0))).unwrap().steps.len(), 6, "the whole batch has them all");
    assert_eq!(topic.events("kind == acked and key == c").len(), 1);
}

#[test]
fn what_is_not_recorded_is_not_said_not_to_have_happened() {
    let mut topic = Topic::new(&Recorder::new(100), "t", 1);
    for _ in 0..200 {
        let ids = topic.produce(&[&["a"]]);
        topic.ack(ids);
    }
    let trace = follow([&topic], Target::Id(topic.id(0))).unwrap();
    assert_eq!((steps(&trace), trace.steps[0].recorded), (vec!["message_produced 1:0".to_owned()], false));
    assert!(trace.notes[0].contains("may have happened"));
    assert_eq!(outcome(&topic, topic.id(0)), Outcome::NotRecorded);
    assert_eq!(outcome(&topic, topic.id(199)), Outcome::Acked);

    topic.produce(&[&["a"], &["a"]]);
    topic.recorder.message_removed(now_us(), &topic.consumer.subscription, Removal::Expired, &[topic.span(200..201)]);
    assert_eq!([200, 201].map(|entry| outcome(&topic, topic.id(entry))), [Outcome::Expired, Outcome::PassedOver]);
}

#[test]
fn searches_say_where_they_stopped() {
    let mut topic = Topic::new(&Recorder::new(1000), "t", 1);
    topic.produce(&[&["a"][..]; 600]);
    let trace = follow([&topic], Target::Key("a".into())).unwrap();
    assert_eq!(trace.messages.iter().map(|it| it.message_id.entry).collect::<Vec<_>>(), Vec::from_iter(580..600));
    assert!(trace.notes[0].contains("newest 20"));
    assert!(follow([&topic], Target::Key("b".into())).unwrap_err().0.contains("Every stored entry"));
    assert!(follow([&topic], Target::Id(topic.id(600))).unwrap_err().0.ends_with("it stores 1:0..599"));
}

#[test]
fn a_function_that_feeds_itself_ends_the_trace() {
    let recorder = Recorder::new(1000);
    let mut topic = Topic::new(&recorder, "t", 1);
    topic.produce(&[&["a"][..]; 100]);
    let pairs = (0..99).map(|entry| (topic.id(entry), topic.id(entry + 1)));
    recorder.function_processed("public/default/f", "t", "t", Duration::ZERO, pairs);
    let trace = follow([&topic], Target::Id(topic.id(0))).unwrap();
    assert_eq!(trace.messages.len(), 16);
    assert!(trace.notes[0].contains("16 hops"));
}
