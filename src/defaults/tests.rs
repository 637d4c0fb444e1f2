use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::json;

use super::*;

const MODES: [Precedence; 3] = [Precedence::Inherited, Precedence::Existing, Precedence::Cluster];

fn partial() -> impl Strategy<Value = PartialSettings> {
    let value = |&setting: &Setting| {
        let delays = [1, 10, i32::MAX as u32].map(Value::Millis).to_vec();
        let choices = Some(setting.choices()).filter(|choices| !choices.is_empty()).unwrap_or(delays);
        (Just(setting), proptest::option::of(select(choices)))
    };
    Setting::ALL.iter().map(value).collect::<Vec<_>>().prop_map(|values| {
        let mut settings = PartialSettings::default();
        for (setting, value) in values {
            value.into_iter().for_each(|value| settings.set(setting, value).unwrap());
        }
        settings
    })
}

fn settings() -> impl Strategy<Value = Settings> {
    partial().prop_map(|partial| Settings::default().with(&partial)).prop_filter("valid", |it| it.validate().is_ok())
}

fn resolved() -> impl Strategy<Value = Resolved> {
    (settings(), subsequence(Setting::ALL, 0..=7))
        .prop_map(|(values, custom)| Resolved { values, custom: custom.into_iter().collect() })
}

prop_compose! {
    fn producer()(
        settings in resolved(),
        counts in [(); 4].map(|()| proptest::option::of(1..=i32::MAX as u32)),
        use_thread_local_producers: Option<bool>,
        batch_builder in proptest::option::of(select(&[BatchBuilder::Default, BatchBuilder::KeyBased])),
    ) -> FunctionProducer {
        let [max_pending_messages, max_pending_messages_across_partitions, batching_max_messages, batching_max_bytes] = counts;
        let tuning = Tuning {
            max_pending_messages,
            max_pending_messages_across_partitions,
            use_thread_local_producers,
            batch_builder,
            batching_max_messages,
            batching_max_bytes,
        };
        FunctionProducer { settings, tuning }
    }
}

fn asking(values: PartialSettings) -> Request {
    Request { values, ..Request::default() }
}

fn config(value: serde_json::Value) -> Result<ProducerConfig, String> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn the_first_layer_that_has_a_value_wins(cluster in settings(), existing in resolved(), request in partial()) {
        for (mode, existing) in MODES.into_iter().cartesian_product([Some(&existing), None]) {
            let merged = merge(&cluster, existing, &asking(request), mode);
            for &setting in Setting::ALL {
                let (asked, default) = (request.get(setting), Some(cluster.get(setting)));
                let had = existing.map(|existing| existing.values.get(setting));
                let custom = had.filter(|_| existing.is_some_and(|existing| existing.custom.contains(&setting)));
                let expected = match mode {
                    Precedence::Existing => asked.or(had).or(default),
                    Precedence::Cluster => asked.or(default).or(had),
                    Precedence::Inherited => asked.or(custom).or(default),
                };
                let is_custom = match asked {
                    Some(_) if asked == had => custom.is_some(),
                    Some(_) => true,
                    None => custom.is_some() && mode != Precedence::Cluster,
                };
                let origin = if is_custom { Origin::Custom } else { Origin::Inherited };
                let decision = merged.decisions[setting as usize];
                prop_assert_eq!((Some(decision.value), decision.origin), (expected, origin), "{} in {}", setting, mode);
                prop_assert_eq!(merged.unchecked().get(setting), (decision.value, decision.origin));
            }
            let values = merged.unchecked().values;
            prop_assert_eq!(merged.resolved().is_err(), values.chunking_enabled && !values.batching_disabled);
        }
    }

    #[test]
    fn merging_again_changes_nothing(cluster in settings(), existing in resolved(), request in partial(), mode in select(&MODES)) {
        let once = merge(&cluster, Some(&existing), &asking(request), mode);
        let twice = merge(&cluster, Some(once.unchecked()), &asking(request), mode);
        prop_assert_eq!(once.unchecked(), twice.unchecked());
    }

    #[test]
    fn pinning_keeps_a_value_and_releasing_inherits_it(
        cluster in settings(), existing in resolved(), setting in select(Setting::ALL), mode in select(&MODES),
    ) {
        let outcome = |request| merge(&cluster, Some(&existing), &request, mode).unchecked().get(setting);
        let pinned = outcome(Request { pin: [setting].into(), ..Request::default() });
        prop_assert_eq!(pinned, (existing.values.get(setting), Origin::Custom));
        let released = outcome(Request { release: [setting].into(), ..asking(existing.values.into()) });
        prop_assert_eq!(released, (cluster.get(setting), Origin::Inherited));
    }

    #[test]
    fn a_producer_survives_its_spec(producer in producer()) {
        prop_assert_eq!(FunctionProducer::decode(&producer.encode()).unwrap(), producer);
    }

    #[test]
    fn a_config_survives_registering_storing_and_reading_back(producer in producer(), cluster in settings(), mode in select(&MODES)) {
        let shown = serde_json::to_value(producer.to_config()).unwrap();
        let registered = FunctionProducer::resolve(&cluster, None, &config(shown.clone()).unwrap(), mode).unwrap();
        let stored = FunctionProducer::decode(&registered.encode()).unwrap();
        prop_assert_eq!(&serde_json::to_value(stored.to_config()).unwrap(), &shown);
        // Sent back as an update, it keeps every origin.
        prop_assert_eq!(FunctionProducer::resolve(&cluster, Some(&producer), &config(shown).unwrap(), mode).unwrap(), producer);
    }

    #[test]
    fn an_update_changes_only_what_it_names(producer in producer(), cluster in settings()) {
        let update = config(json!({"maxPendingMessages": 7})).unwrap();
        let updated = FunctionProducer::resolve(&cluster, Some(&producer), &update, Precedence::Existing).unwrap();
        let tuning = Tuning { max_pending_messages: Some(7), ..producer.tuning };
        prop_assert_eq!(updated, FunctionProducer { tuning, ..producer });
    }
}

#[test]
fn the_spec_has_the_proposals_field_numbers_and_tells_unset_from_zero() {
    let tuning = Tuning { use_thread_local_producers: Some(false), ..Tuning::default() };
    let bytes = FunctionProducer { tuning, ..FunctionProducer::default() }.encode();
    let fields: Vec<_> = bytes.chunks(2).map(|field| (field[0] >> 3, field[1])).collect();
    assert_eq!(fields, [(3, 0), (6, 0), (7, 0), (8, 0), (9, 0), (10, 0), (11, 0), (12, 10)]);
    assert_eq!(FunctionProducer::decode(&[]).unwrap().settings.values.batching_max_publish_delay, 10);
    assert!(FunctionProducer::decode(&[12 << 3, 0]).is_err());
}

#[test]
fn two_valid_layers_that_merge_badly_are_both_named() {
    let cluster = Settings { batching_disabled: true, chunking_enabled: true, ..Settings::default() };
    let request = config(json!({"batchingConfig": {"enabled": true}})).unwrap();
    let error = FunctionProducer::resolve(&cluster, None, &request, Precedence::Existing).unwrap_err().to_string();
    assert!(
        error.contains("true (from the cluster defaults)") && error.contains("false (from the request)"),
        "{error}"
    );
}

#[test]
fn of_two_spellings_the_edited_one_wins() {
    let existing = FunctionProducer::default();
    let delay = |existing, outer: u32, inner: u32| {
        let both =
            config(json!({"batchingMaxPublishDelay": outer, "batchingConfig": {"batchingMaxPublishDelayMs": inner}}));
        FunctionProducer::resolve(&Settings::default(), existing, &both.unwrap(), Precedence::Existing)
            .map(|producer| producer.settings.values.batching_max_publish_delay)
    };
    assert_eq!((delay(Some(&existing), 25, 10), delay(Some(&existing), 10, 25)), (Ok(25), Ok(25)));
    let contradiction = Err(Invalid::Contradiction(Setting::BatchingMaxPublishDelay));
    assert_eq!((delay(Some(&existing), 5, 25), delay(None, 10, 25)), (contradiction.clone(), contradiction));
}

#[test]
fn what_clients_send_for_unset_is_unset_and_mistakes_are_refused() {
    let unset = json!({"maxPendingMessages": 0, "cryptoConfig": null, "batchBuilder": "", "compressionType": "",
        "batchingConfig": {"batchingMaxPublishDelayMs": 0, "batchingMaxBytes": -1}});
    assert_eq!(config(unset), Ok(ProducerConfig::default()));
    for (sent, expected) in [
        (json!({"cryptoConfig": {"encryptionKeys": ["k"]}}), "cannot encrypt"),
        (json!({"compressionType": "GZIP"}), "allowed: NONE, LZ4, ZLIB, ZSTD, SNAPPY"),
        (json!({"maxPendingMessages": -1}), "from 1 to"),
        (json!({"batchingMaxPublishDelay": 0}), "from 1 to"),
        (json!({"batchingMaxPublishDelay": 1.5}), "whole milliseconds"),
        (json!({"hashingSchema": "JavaStringHash"}), "did you mean `hashingScheme`"),
    ] {
        let error = config(sent).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_review_names_what_bites() {
    let partitioned = Output { topic: "out".into(), partitions: 4, persistent: true, ..Output::default() };
    let plain = Output { partitions: 0, ..partitioned.clone() };
    let key_shared = Output { key_shared_subscriptions: vec!["billing".into()], ..plain.clone() };
    let (none, ordered) = (Promises::default(), Promises { ordered: true, ..Promises::default() });
    let once = Promises { effectively_once: true, ..none };
    let moving = "hashingScheme=JavaStringHash messageRoutingMode=RoundRobinPartition";
    for (changes, promises, output, warning, refusal) in [
        ("compressionType=ZSTD", ordered, &partitioned, "", ""),
        ("messageRoutingMode=RoundRobinPartition", ordered, &partitioned, "", ""),
        (moving, none, &partitioned, "keys would move", ""),
        (moving, ordered, &partitioned, "", "breaks the order"),
        (moving, once, &partitioned, "", "breaks the order"),
        (moving, ordered, &plain, "no partitioned topic", ""),
        ("hashingScheme=JavaStringHash", ordered, &partitioned, "CustomPartition always", ""),
        ("batchingDisabled=true batchingMaxPublishDelay=5", none, &plain, "batching is disabled", ""),
        ("batchingMaxPublishDelay=50", none, &key_shared, "Key_Shared subscription billing", ""),
        ("blockIfQueueFullDisabled=true", Promises { at_most_once: true, ..none }, &plain, "output is lost", ""),
        ("batchingMaxPublishDelay=50", once, &key_shared, "consumer; disable batching", ""),
        ("blockIfQueueFullDisabled=true", once, &plain, "always waits", ""),
        ("batchingDisabled=true chunkingEnabled=true", none, &Output::default(), "", "persistent topic"),
    ] {
        let after = producer_with(changes).settings.values;
        let review = review(&FunctionProducer::default(), &after, promises, std::slice::from_ref(output), None);
        for (said, expected) in [(review.warnings.join("\n"), warning), (review.refusals.join("\n"), refusal)] {
            assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "{changes}: {said:?}");
        }
    }
}

#[test]
fn a_sample_of_the_output_topic_vouches_neither_for_other_topics_nor_for_a_guarantee() {
    let before = producer_with("messageRoutingMode=SinglePartition");
    let keyed = Prediction {
        moved_keys: Some(0.0),
        has_keyless: false,
        ..predict(&batches(1), &FunctionProducer::default(), &Settings::default()).unwrap()
    };
    let output = |topic: &str, partitions| Output { topic: topic.into(), partitions, ..Output::default() };
    let after = producer_with("messageRoutingMode=RoundRobinPartition hashingScheme=JavaStringHash").settings.values;
    let warnings = review(&before, &after, Promises::default(), &[output("out", 0), output("side", 4)], Some(&keyed));
    let said = warnings.warnings.join("\n");
    assert!(said.starts_with("keys would move") && said.contains("spread over the partitions of side"), "{said}");

    let of = |ordered| {
        let promises = Promises { ordered, ..Promises::default() };
        review(&before, &Settings::default(), promises, &[output("out", 4)], Some(&keyed))
    };
    assert_eq!((of(false), of(true).refusals.len()), (Review::default(), 1));
}

#[test]
fn output_of_earlier_settings_is_not_taken_for_the_present() {
    let unbatched = producer_with("compressionType=NONE batchingDisabled=true");
    let (sample, after) = (batches(1), unbatched.settings.values);
    let before_the_change = predict(&sample, &producer_with("compressionType=NONE"), &after).unwrap();
    let afterwards = predict(&sample, &unbatched, &after).unwrap();
    assert_eq!((afterwards.now, afterwards.then), (before_the_change.then, before_the_change.then));
}

#[test]
fn a_shorter_delay_does_not_part_the_results_of_one_input_batch() {
    let predicted_batch = |results_per_input_entry| {
        let before = producer_with("compressionType=NONE");
        let after = Settings { batching_max_publish_delay: 2, ..before.settings.values };
        predict(&batches(results_per_input_entry), &before, &after).unwrap().then.messages_per_entry.round()
    };
    assert_eq!((predicted_batch(1), predicted_batch(20)), (5.0, 20.0));
}

fn producer_with(changes: &str) -> FunctionProducer {
    let changes = PartialSettings::from_assignments(&changes.split(' ').collect_vec()).unwrap();
    let settings = Resolved { values: Settings::default().with(&changes), ..Resolved::default() };
    FunctionProducer { settings, ..FunctionProducer::default() }
}

/// Uncompressed batches of 20 results, 10 ms apart.
fn batches(results_per_input_entry: i64) -> Sample {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use prost::Message;

    use crate::wire::proto::{KeyValue, MessageIdData, MessageMetadata, SingleMessageMetadata};
    use crate::wire::{MessageId, batch, entry};

    let write = |index: i64| {
        let (mut payload, mut bytes) = (Vec::new(), Vec::new());
        for number in index * 20..(index + 1) * 20 {
            let id = MessageIdData::from(MessageId::new(1, number / results_per_input_entry)).encode_to_vec();
            let properties = KeyValue::list([("__pfn_input_msg_id__", BASE64_STANDARD.encode(id))]);
            batch::append(&mut payload, &SingleMessageMetadata { properties, ..Default::default() }, b"");
        }
        let publish_time = 10 * index as u64;
        let metadata = MessageMetadata { publish_time, num_messages_in_batch: Some(20), ..Default::default() };
        entry::write(&mut bytes, &metadata, &payload);
        bytes.into()
    };
    Sample { partitions: vec![(0..100).map(write).collect()], ..Sample::default() }
}
